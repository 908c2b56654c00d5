//! Episodes about what follows a call's first outcome: a conversation of several turns, in which
//! calls are declined, undone, compensated, half done, approved, or retried across a deploy.

mod agent;
mod approver;
mod errand;
mod host;
mod model;
mod operator;
mod oracle;
mod plot;
mod provider;
mod queue;
mod reconciler;
mod stage;
mod webhooks;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Either, join5, select};
use tokio::time::sleep;

use crate::episode::{Report, in_simulated_time};
use crate::host::Host;
use crate::sabotage::Sabotage;
use crate::world::{Weather, World};
use plot::Plot;
pub use plot::Topic;
use stage::Stage;

pub const HOSTS: [Host; 4] = [Host::Builder, Host::Macro, Host::Toolbox, Host::Http];

/// Longer than the reconciler's longest pause.
const MINUTES_TO_CLEAR_DOUBT: usize = 70;

/// The topic and the host that a seed stands for. The HTTP host has no parts.
pub fn cast(seed: u64) -> (Topic, Host) {
    let (seed, topics) = (seed as usize, Topic::ALL.len());
    let topic = Topic::ALL[seed % topics];
    let hosts = if topic == Topic::Checkouts { &HOSTS[..3] } else { &HOSTS };
    (topic, hosts[seed / topics % hosts.len()])
}

/// Checks the promises through a storm.
pub fn check(seed: u64, (topic, host): (Topic, Host), sabotage: Option<Sabotage>) -> Report {
    in_simulated_time(seed, async {
        let world = World::new(seed, Weather::Storm, sabotage);
        let plot = Plot::draw(&world, topic, host);
        world.trace(format_args!("{plot:?}"));
        let stage = &Arc::new(Stage::new(&world, plot));
        let conversation = async {
            let ending = queue::converse(stage).await;
            await_the_end_of_doubt(&world).await;
            ending
        };
        let bystanders = join5(
            operator::operate(stage),
            approver::decide(stage),
            webhooks::deliver(stage),
            reconciler::reconcile(stage),
            reconciler::reconcile(stage),
        );
        let Either::Left((ending, _)) = select(pin!(conversation), pin!(bystanders)).await else {
            unreachable!("the operator never stops")
        };
        let errors = oracle::judge(stage, &ending);
        let (broken, tally) = (world.broken.lock().clone(), world.tally.lock().clone());
        Report { broken, errors, tally }
    })
}

async fn await_the_end_of_doubt(world: &World) {
    // Whatever is still on its way gets the chance to do harm.
    sleep(Duration::from_secs(150)).await;
    let open = async || world.records().await.into_iter().find(|it| it.state().is_unresolved());
    for _ in 0..MINUTES_TO_CLEAR_DOUBT {
        if open().await.is_none() {
            return;
        }
        sleep(Duration::from_secs(60)).await;
    }
    let left = open().await;
    world.require(left.is_none(), || format!("a doubt is left: {}", left.unwrap()));
}
