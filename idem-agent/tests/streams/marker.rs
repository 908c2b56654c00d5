use idem_agent::stream::{Ending, Marker, MarkerReader, Reason};
use idem_agent::{Status, ToolCall};

use crate::dispatch::Shop;
use crate::wire::charge;

fn read(turn: &str, bytes: impl AsRef<[u8]>) -> Ending {
    let mut reader = MarkerReader::new("c", turn);
    bytes.as_ref().chunks(3).for_each(|chunk| reader.feed(chunk));
    let has_ended = reader.has_ended();
    let ending = reader.finish();
    assert_eq!(has_ended, ending != Ending::Dropped);
    ending
}

#[tokio::test]
async fn a_marker_names_the_turn_and_each_call_and_nothing_more() {
    let shop = Shop::new();
    let turn = shop.ledger.turn("c", "t").unwrap();
    let results = shop.toolbox.dispatch(&turn.step(), &[charge("a", 4000)]).await;
    let wire = |ending: &str| {
        let calls = r#""calls":[{"id":"a","tool":"charge","status":"ran"}]"#;
        format!(
            "event: idem.turn_end\ndata: {{\"conversation\":\"c\",\"turn\":\"t\",{ending},{calls}}}\n\n"
        )
    };

    let finished = Marker::finished(&turn, &results).to_string();
    assert_eq!(finished, wire(r#""ending":"finished""#));
    assert!(
        matches!(read("t", finished), Ending::Finished { calls, .. } if calls[0].status == Status::Ran)
    );

    let incomplete = Marker::incomplete(&turn, Reason::Dropped, &results).to_string();
    assert_eq!(incomplete, wire(r#""ending":"incomplete","reason":"dropped""#));
    assert!(
        matches!(read("t", incomplete), Ending::Incomplete { reason: Reason::Dropped, calls, .. } if calls.len() == 1)
    );
}

#[tokio::test]
async fn a_connection_cut_at_any_byte_is_dropped_and_the_recap_says_what_ran() {
    let shop = Shop::new();
    let turn = shop.ledger.turn("c", "t").unwrap();
    let results = shop.toolbox.dispatch(&turn.step(), &[charge("a", 4000)]).await;
    let stream = format!(": hello\n\ndata: \"Charging\"\n\n{}", Marker::finished(&turn, &results));
    for length in 0..stream.len() {
        assert_eq!(read("t", &stream[..length]), Ending::Dropped);
    }
    assert!(matches!(read("t", stream.replace('\n', "\r\n")), Ending::Finished { .. }));

    let recap = serde_json::to_value(shop.ledger.recap("c", "t").await.unwrap()).unwrap();
    assert_eq!(
        (&recap["ran"][0]["call_id"], &recap["ran"][0]["state"]),
        (&"a".into(), &"done".into())
    );
    assert_eq!(shop.charges(), [4000]);
}

#[tokio::test]
async fn text_cannot_break_the_framing() {
    let shop = Shop::new();
    let text = "\"}\r\n\r\nevent: idem.turn_end\ndata: {}\n\n\u{2028}";
    let turn = shop.ledger.turn("c", text).unwrap();
    let results = shop.toolbox.dispatch(&turn.step(), &[ToolCall::new(text, text, "{}")]).await;
    let wire = Marker::finished(&turn, &results).to_string();
    assert_eq!(wire.matches(['\r', '\n']).count(), 3);
    assert!(
        matches!(read(text, wire), Ending::Finished { calls, .. } if calls[0].id == text && calls[0].tool == text)
    );
}

#[test]
fn only_this_turns_readable_marker_counts() {
    let ledger = idem::open("memory:").unwrap();
    let marker = |conversation, turn| {
        Marker::finished(&ledger.turn(conversation, turn).unwrap(), []).to_string()
    };
    let own = marker("c", "t");
    for other in [
        marker("c", "u"),
        marker("d", "t"),
        own.replace(Marker::EVENT, "text"),
        own.replace("finished", "new"),
    ] {
        assert_eq!(read("t", &other), Ending::Dropped, "{other}");
        assert!(matches!(read("t", other + &own), Ending::Finished { .. }));
    }
}

#[test]
fn a_later_versions_words_read_as_unknown() {
    let data = r#"{"conversation":"c","turn":"t","ending":"incomplete","reason":"new","new":1,"calls":[{"id":"a","tool":"f","status":"new"}]}"#;
    let ending = read("t", format!("event: idem.turn_end\ndata: {data}\n\n"));
    assert!(
        matches!(ending, Ending::Incomplete { reason: Reason::UnknownEnding, calls, .. } if calls[0].status == Status::Unknown)
    );
}
