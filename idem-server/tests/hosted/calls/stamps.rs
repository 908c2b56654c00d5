//! A client that keeps stamps. It is its own provider: each `run` is an effect.

use std::cell::Cell;

use super::*;

struct Shop {
    client: Client,
    claims: Cell<u8>,
    effects: Cell<u64>,
}

impl Shop {
    async fn new() -> Self {
        Self { client: Client::start().await, claims: 0.into(), effects: 0.into() }
    }

    /// The answer to begin, and the stamp to store.
    async fn call(&self, cents: u64, extra: Value) -> (Value, Value) {
        let number = self.claims.replace(self.claims.get() + 1);
        let call = with(charge(number, cents), extra);
        let answer = self.client.begin(call.clone()).await;
        if answer["answer"] != "run" {
            return (answer.clone(), answer["stamp"].clone());
        }
        self.effects.set(self.effects.get() + 1);
        let report = json!({"state": "done", "result": self.effects.get(), "stamp": answer["stamp"],
            "conversation": "chat", "turn": call["turn"], "lane": call["lane"]});
        let settled = self.client.settle(&answer, number, report).await;
        (answer, settled["stamp"].clone())
    }
}

#[tokio::test]
async fn a_repeat_runs_once_the_stamps_have_the_result_and_its_retry_replays() {
    let (shop, mut stamps) = (Shop::new().await, json!([]));
    for (turn, effects) in [("1", 1), ("1", 2), ("1", 3), ("2", 4)] {
        let (_, stamp) = shop.call(40, json!({"turn": turn, "stamps": stamps})).await;
        let (retry, same) = shop.call(40, json!({"turn": turn, "stamps": stamps})).await;
        assert_eq!(
            (&retry["result"], shop.effects.get(), &same),
            (&json!(effects), effects, &stamp)
        );
        stamps = json!([stamp]);
    }
}

#[tokio::test]
async fn a_reworded_retry_under_a_new_turn_id_is_held_until_the_stamps_have_the_hold() {
    let shop = Shop::new().await;
    shop.call(40, json!({"stamps": []})).await;
    let (held, stamp) = shop.call(41, json!({"turn": "2", "stamps": []})).await;
    assert_eq!((&held["answer"], shop.effects.get()), (&json!("held"), 1));
    shop.call(41, json!({"turn": "2", "stamps": [stamp]})).await;
    assert_eq!(shop.effects.get(), 2);
}

#[tokio::test]
async fn identical_calls_of_one_step_each_run_whether_it_is_listed_whole_or_as_it_grows() {
    let listed: Vec<_> = [("a", 40), ("b", 40), ("c", 50)]
        .map(|(id, cents)| json!({"call_id": id, "arguments": {"cents": cents}}))
        .into();
    for is_whole in [true, false] {
        let (shop, mut stamps) = (Shop::new().await, Vec::new());
        for effects in [3, 6, 9] {
            let earlier = std::mem::take(&mut stamps);
            for (at, call) in listed.iter().enumerate().chain(listed.iter().enumerate()) {
                let step = if is_whole { &listed[..] } else { &listed[..=at] };
                let extra = json!({"stamps": earlier, "step": step, "call_id": call["call_id"]});
                stamps.push(shop.call(call["arguments"]["cents"].as_u64().unwrap(), extra).await.1);
            }
            assert_eq!(shop.effects.get(), effects);
        }
    }
}

#[tokio::test]
async fn the_stamp_that_came_with_the_claim_serves_if_the_settles_answer_is_lost() {
    let shop = Shop::new().await;
    let (granted, _lost) = shop.call(40, json!({"stamps": []})).await;
    let (retry, _) = shop.call(40, json!({"stamps": [granted["stamp"]]})).await;
    assert_eq!(retry["answer"], "replay");
    shop.call(40, json!({"stamps": [granted["stamp_if_done"]]})).await;
    assert_eq!(shop.effects.get(), 2);
}

#[tokio::test]
async fn lanes_and_stamps_are_those_of_rust() {
    let shop = Shop::new().await;
    shop.call(40, json!({"stamps": [], "lane": "left"})).await;
    let (_, stamp) = shop.call(40, json!({"stamps": [], "lane": "right/1"})).await;
    for (stamps, expected) in [(None, 2), (stamp.as_str(), 77)] {
        let step =
            shop.client.ledger.step_after("chat", "1", stamps).unwrap().lane("right/1").unwrap();
        let key = Key::step("charge", json!({"cents": 40})).unwrap();
        let call = idem_core::run(key, async || Ok::<_, Error>(77));
        assert_eq!(step.scope(call).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn stamps_without_a_turn_are_refused() {
    let (status, problem) =
        Client::start().await.post("/v1/calls", with(refund(0), json!({"stamps": []}))).await;
    assert_eq!(status, 400);
    assert!(problem["detail"].as_str().unwrap().contains("send a conversation and a turn"));
}
