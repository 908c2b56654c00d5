//! Approval by the client's user, in both generations of the protocol.

use crate::support::*;

fn start(folder: &Folder, capabilities: Value) -> Session {
    let mut session = folder.proxy(&["--config", "idem.toml"]);
    session.passes(request(9, "initialize", json!({ "capabilities": capabilities })), json!({}));
    session
}

fn accept(approve: bool) -> Value {
    json!({ "action": "accept", "content": { "approve": approve } })
}

#[test]
fn the_users_answer_decides_and_the_server_hears_nothing_of_it() {
    let folder = Folder::configured("tools.charge.approval = true");
    let mut session = start(&folder, json!({ "elicitation": {} }));
    let answers = [
        (json!({ "action": "cancel" }), "awaiting_approval"),
        (json!({ "action": "decline" }), "rejected"),
        (accept(false), "rejected"),
    ];
    for (answer, outcome) in answers {
        session.client.say(charge(1));
        let question = session.client.expect("elicitation/create");
        assert_eq!(question["params"]["message"], r#"May "charge" run once, with {"cents":4000}?"#);
        session.client.answer(&question, answer);
        assert_eq!(session.client.hear()["result"]["_meta"]["idem/outcome"], outcome);
        session.is_quiet();
    }
    session.client.say(charge(2));
    let question = session.client.expect("elicitation/create");
    session.client.answer(&question, accept(true));
    let heard = session.server.expect("tools/call");
    session.server.answer(&heard, text("ch_1"));
    assert_eq!(session.client.hear(), reply(&charge(2), text("ch_1")));
}

#[test]
fn nobody_is_asked_if_the_client_takes_no_forms_or_only_an_operator_may_approve() {
    for (approval, elicitation) in
        [("true", json!(null)), ("true", json!({ "url": {} })), ("'operator'", json!({}))]
    {
        let folder = Folder::configured(&format!("tools.charge.approval = {approval}"));
        let mut session = start(&folder, json!({ "elicitation": elicitation }));
        session.client.say(charge(1));
        assert_eq!(session.client.hear()["result"]["_meta"]["idem/outcome"], "awaiting_approval");
    }
}

#[test]
fn a_stateless_clients_answer_comes_with_its_retry_and_is_for_those_arguments_alone() {
    let folder = Folder::configured("tools.charge.approval = true");
    let (mut session, mut call) = (folder.proxy(&["--config", "idem.toml"]), charge(1));
    call["params"]["_meta"] = stateless_meta();
    call["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"]["elicitation"] =
        json!({ "form": {} });
    let first = call["params"].clone();
    session.client.say(&call);
    let asked = session.client.hear()["result"].take();
    assert_eq!(asked["inputRequests"]["idem_approval"]["method"], "elicitation/create");

    call["params"]["requestState"] = asked["requestState"].clone();
    call["params"]["inputResponses"] = json!({ "idem_approval": accept(true) });
    let mut larger = call.clone();
    larger["params"]["arguments"]["cents"] = json!(9000);
    session.client.say(larger);
    assert_eq!(session.client.hear()["result"]["resultType"], "input_required");
    session.client.say(call);
    assert_eq!(session.server.expect("tools/call")["params"], first);
}
