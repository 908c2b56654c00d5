//! What an error, or a request for input, says about the effect.

use serde_json::json;

use crate::support::*;

const FORTY: &str = r#"{"order": "A", "cents": 4000}"#;
const FIFTY: &str = r#"{"order": "A", "cents": 5000}"#;
const KEY: &str = "key = 'order'";

#[tokio::test]
async fn a_tool_that_throws_after_its_effect_runs_once() {
    for (options, told) in [("", "held"), (KEY, "unknown"), ("once = 'conversation'", "unknown")] {
        for (turn, code) in [None, Some("7")]
            .into_iter()
            .flat_map(|turn| [0, -32600, -32601, -32602].map(|it| (turn, it)))
        {
            let host = Host::new(options, turn);
            host.respond(FORTY, if code == 0 { failure("KeyError") } else { error(code) }).await;
            for _retry in 0..3 {
                assert_eq!(host.call(FORTY).await, told, "{options} {code}");
            }
            assert_eq!(host.effects(), 1);
        }
    }
}

#[tokio::test]
async fn without_a_key_a_corrected_call_runs_and_the_hold_does_not_call_an_error_a_success() {
    let host = Host::new("", None);
    host.respond(FORTY, failure("no such order")).await;
    let hold = host.respond(FORTY, ok()).await;
    assert!(
        text(&hold).contains(r#"reported the error \"no such order\""#)
            && !text(&hold).contains("succeeded")
    );
    assert_eq!([host.call(FIFTY).await, host.call(&passing(FORTY, &hold)).await], ["untouched"; 2]);
}

#[tokio::test]
async fn an_error_that_is_named_as_a_rejection_frees_the_key() {
    for (turn, key) in [None, Some("7")].into_iter().flat_map(|turn| [(turn, ""), (turn, KEY)]) {
        let host = Host::new(&format!("{key}\nrejections = ['card declined', -32001]"), turn);
        assert_eq!(label(&host.respond(FORTY, failure("Error: card declined")).await), "untouched");
        assert_eq!(label(&host.respond(FORTY, error(-32001)).await), "error");
        assert_eq!((&*host.call(FORTY).await, host.effects()), ("untouched", 3));
    }
}

#[tokio::test]
async fn the_rounds_of_one_exchange_have_one_provider_key() {
    let asks = || result(r#"{"resultType": "input_required", "requestState": "s"}"#);
    for (turn, key) in [None, Some("7")].into_iter().flat_map(|turn| [(turn, ""), (turn, KEY)]) {
        let options = format!("{key}\nprovider_dedupes = '24h'");
        let host = Host::new(&options, turn);
        assert_eq!(label(&host.respond(FORTY, asks()).await), "untouched");
        assert_eq!(label(&host.respond(FORTY, error(-32042)).await), "error");
        let host = host.restart("bank", &options, turn).await;
        assert_eq!(label(&host.respond(FORTY, error(-32020)).await), "error");
        assert_eq!(host.call(FORTY).await, "untouched");
        let keys: Vec<_> =
            host.sent().iter().map(|[_, meta]| meta["idem/provider_key"].clone()).collect();
        assert_eq!(json!(keys), json!(vec![keys[0].as_str().unwrap(); 4]), "{turn:?} {key}");
        assert_ne!(host.call(FORTY).await, "untouched");
    }
}

#[tokio::test]
async fn an_exchange_that_was_abandoned_blocks_no_correction() {
    for key in ["", KEY] {
        let host = Host::new(key, None);
        host.respond(FORTY, error(-32042)).await;
        assert_eq!(host.call(FIFTY).await, "untouched");
    }
}
