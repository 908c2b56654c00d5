//! `idem::call`, which also carries the keys that idem's own are compared with.

use std::sync::Arc;

use futures_util::future::join_all;
use idem::{Arguments, Key, Role, Step};

use super::turn::in_step;
use super::{Answers, CONVERSATION};
use crate::errand::Errand;
use crate::model::{Request, Wording};
use crate::provider::ToolError;
use crate::tool::{Keying, Tool};

pub fn dispatch<'a>(
    step: &'a Step,
    errand: &'a Arc<Errand>,
    requests: &'a [Request],
) -> Answers<'a> {
    let keys = requests.iter().map(|request| (request, key(errand.tool, step, request)));
    let keyed: Vec<_> = keys.collect();
    if errand.world.pick(0..2) == 0 {
        step.announce(keyed.iter().filter_map(|(it, key)| Some((&*it.id, key.as_ref()?))));
    }
    let calls = keyed.into_iter().map(|(it, key)| in_step(step, it, call(errand, key, it.wording)));
    Box::pin(join_all(calls))
}

fn key(tool: Tool, step: &Step, &Request { wording, number, .. }: &Request) -> Option<Key> {
    let name = tool.name();
    let order = if tool.keying == Keying::Business { Role::Key } else { Role::Plain };
    let memo = if tool.ignores_memo { Role::Ignore } else { Role::Plain };
    let mut arguments = Arguments::new();
    arguments.add("cents", Role::Plain, &wording.charge.cents);
    arguments.add("order", order, &wording.charge.order).add("memo", memo, &wording.memo);
    let key = match tool.keying {
        Keying::Unguarded => return None,
        Keying::RequestHash => Key::derive(CONVERSATION, 0, name, wording),
        Keying::CallCounter => Key::derive(step.turn().id(), number, name, wording),
        Keying::Step | Keying::Business => Key::from_args(name, arguments),
        Keying::Once(scope) => Key::from_args(name, arguments).and_then(|key| key.once(scope)),
    };
    Some(key.unwrap())
}

async fn call(errand: &Errand, key: Option<Key>, wording: Wording) -> Result<usize, ToolError> {
    let Some(key) = key else { return errand.run_unguarded(wording).await };
    let (tool, body) = (errand.tool, async || errand.run(wording).await);
    let call = idem::call(key).on_unknown(tool.on_unknown).replan(tool.replan);
    let returned = match tool.has_parts {
        true => call.classify(|error| tool.classify(error)).resumable().run(body).await,
        false => errand.with_recovery(call, body).await,
    };
    Ok(returned?.value)
}
