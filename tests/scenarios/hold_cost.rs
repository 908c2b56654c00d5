//! The hold check reads no more in a long conversation than in a short one.

use std::sync::Arc;

use idem::{Key, Ledger, Once, Turn};

use crate::support::*;

const SHORT: usize = 10;
/// With the refusals and holds among them, 5,600 calls.
const LONG: usize = 4000;

/// How a tool's calls are keyed.
type Keying = Option<Once>;

async fn post(turn: &Turn, once: Keying, text: &str, reply: ToolResult<()>) -> ToolResult<()> {
    let key = Key::step("post", text)?;
    let key = once.into_iter().try_fold(key, Key::once)?;
    shown(turn, idem::call(key).classify(sort_error).run(async || reply)).await.map(drop)
}

/// One post that gets through. Some are refused first, and some follow one that stays in doubt.
async fn converse(turn: &Turn, once: Keying, number: usize) -> Result<()> {
    let (draft, text) = (format!("draft {number}"), format!("text {number}"));
    match number % 10 {
        2 => assert!(post(turn, once, &text, Err(ToolError::RateLimited)).await.is_err()),
        4 => assert!(post(turn, once, &draft, Err(ToolError::RateLimited)).await.is_err()),
        6 => {
            assert!(post(turn, once, &draft, Err(ToolError::TimedOut)).await.is_err());
            assert_held_by(post(turn, once, &text, Ok(())).await, &[&draft]);
        }
        _ => {}
    }
    Ok(post(turn, once, &text, Ok(())).await?)
}

/// Compares what one more post reads after a short history and after a long one.
fn assert_flat(history: impl AsyncFn(&Ledger, Keying, usize) -> Result<Turn>) -> Result<()> {
    let cost = async |once, posts| -> Result<Reads> {
        let meter = Arc::new(Meter::default());
        let ledger = Ledger::new(Arc::clone(&meter), options())?;
        let turn = history(&ledger, once, posts).await?;
        ledger.flush().await;
        meter.take();
        post(&turn, once, "one more", Ok(())).await?;
        Ok(meter.take())
    };
    finish(async {
        for once in [None, Some(Once::Turn)] {
            let short = cost(once, SHORT).await?;
            assert!(short.lookups > 0);
            assert_eq!(cost(once, LONG).await?, short, "with once = {once:?}");
        }
        Ok(())
    })
}

#[test]
fn in_one_long_turn() -> Result<()> {
    assert_flat(async |ledger, once, posts| {
        let turn = ledger.turn("conversation-1", "message-1")?;
        for number in 0..posts {
            converse(&turn, once, number).await?;
        }
        Ok(turn)
    })
}

#[test]
fn over_many_turns() -> Result<()> {
    assert_flat(async |ledger, once, posts| {
        for number in 0..posts {
            converse(&ledger.turn("conversation-1", number.to_string())?, once, number).await?;
        }
        Ok(ledger.turn("conversation-1", "the last")?)
    })
}

/// The redelivery never meets the calls that were not applied, so it must learn to skip them.
#[test]
fn in_a_long_turn_that_was_redelivered() -> Result<()> {
    assert_flat(async |ledger, once, posts| {
        let numbers = || (0..posts).filter(|number| number % 10 != 6);
        let first = ledger.turn("conversation-1", "message-1")?;
        for number in numbers() {
            converse(&first, once, number).await?;
        }
        let redelivery = ledger.turn("conversation-1", "message-1")?;
        for number in numbers() {
            post(&redelivery, once, &format!("text {number}"), Err(ToolError::Declined)).await?;
        }
        post(&redelivery, once, "its first new post", Ok(())).await?;
        Ok(redelivery)
    })
}

/// The calls are made one after another, or all at once as the toolbox makes them.
#[test]
fn in_a_step_whose_calls_all_fall_into_doubt() -> Result<()> {
    let reads_for_each = async |calls: usize, is_parallel: bool| -> Result<usize> {
        let meter = Arc::new(Meter::default());
        let step = Ledger::new(Arc::clone(&meter), options())?.turn("conversation-1", "1")?.step();
        let post = |number| {
            let time_out = async || {
                tokio::task::yield_now().await;
                ToolResult::<()>::Err(ToolError::TimedOut)
            };
            step.scope(idem::run(Key::step("post", number).unwrap(), time_out))
        };
        for batch in Vec::from_iter(0..calls).chunks(if is_parallel { calls } else { 1 }) {
            for result in futures_util::future::join_all(batch.iter().copied().map(post)).await {
                assert_matches!(result, Err(ToolError::TimedOut));
            }
        }
        Ok(meter.take().records.div_ceil(calls))
    };
    finish(async {
        for is_parallel in [false, true] {
            assert_eq!(
                reads_for_each(2000, is_parallel).await?,
                reads_for_each(200, is_parallel).await?
            );
        }
        Ok(())
    })
}
