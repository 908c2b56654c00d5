//! Retries and repeats, cancellation and tasks.

use crate::support::*;

#[test]
fn where_repeats_run_a_call_repeated_the_moment_its_result_arrives_runs_each_time() {
    let (folder, options) = (Folder::configured("repeats = 'run'"), ["--config", "idem.toml"]);
    let mut session = folder.proxy(&options);
    for id in 1..=50 {
        session.charge_runs(id, &format!("ch_{id}"));
    }
    session.end();
    folder.proxy(&options).charge_runs(1, "ch_51");
}

#[test]
fn with_no_options_each_repeat_takes_a_pass_and_another_call_takes_none() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.charge_runs(1, "ch_1");
    for id in 2..=25 {
        session.charge_runs_with_a_pass(id, &format!("ch_{id}"));
        session.client.say(request(
            id,
            "tools/call",
            json!({ "name": "charge", "arguments": { "cents": id } }),
        ));
        let other = session.server.expect("tools/call");
        session.server.answer(&other, text("another"));
        session.client.hear();
    }
    session.end();
    folder.proxy(&[]).charge_runs_with_a_pass(1, "ch_26");
}

#[test]
fn a_retry_that_waits_for_its_twin_is_told_of_progress() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let (heard, mut retry) = (session.start_charge(1), charge(2));
    retry["params"]["_meta"] = json!({ "progressToken": "retry" });
    session.client.say(retry);
    let [first, second] =
        [(); 2].map(|()| session.client.expect("notifications/progress")["params"].take());
    assert!(
        first["progressToken"] == "retry"
            && first["progress"].as_f64() < second["progress"].as_f64()
    );
    session.server.answer(&heard, text("ch_1"));
    let replay = std::iter::repeat_with(|| session.client.hear()).find(|it| it["id"] == 2).unwrap();
    assert_replay(&replay, 2, "ch_1");
}

#[test]
fn a_doubt_is_verified_through_a_read_tool() {
    let verify = "tools.charge.verify = { tool = 'balance', arguments = { near = '{cents}' }, find = 'took {cents}' }";
    let folder = Folder::configured(verify);
    let mut session = folder.proxy(&["--config", "idem.toml"]);
    let id = session.start_charge(1)["id"].clone();
    session.server.say(
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32603, "message": "timed out" } }),
    );
    assert_failure(&session.client.hear(), 1);
    session.client.say(charge(2));
    let lookup = session.server.expect("tools/call");
    assert_eq!(
        json!([lookup["params"]["name"], lookup["params"]["arguments"]]),
        json!(["balance", { "near": 4000 }])
    );
    session.server.answer(&lookup, text("ch_1 took 4000"));
    assert_replay(&session.client.hear(), 2, "ch_1 took 4000");
    session.is_quiet();
}

#[test]
fn a_cancelled_write_finishes_unanswered_and_its_retry_replays() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let heard = session.start_charge(1);
    session.client.say(cancel(1));
    session.is_quiet();
    session.server.answer(&heard, text("ch_1"));
    session.charge_replays(2, "ch_1");
    session.charge_runs_with_a_pass(3, "ch_2");
}

#[test]
fn a_cancellation_that_crosses_the_result_makes_the_next_call_a_retry() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.charge_runs(1, "ch_1");
    session.client.say(cancel(1));
    session.charge_replays(2, "ch_1");
    session.charge_runs_with_a_pass(3, "ch_2");
}

#[test]
fn a_forwarded_cancellation_leaves_the_write_in_doubt() {
    let folder = Folder::configured("[tools.charge]\ncancel = \"forward\"");
    let mut session = folder.proxy(&["--config", "idem.toml"]);
    let heard = session.start_charge(1);
    session.client.say(cancel(1));
    let cancellation = session.server.expect("notifications/cancelled");
    assert_eq!(cancellation["params"]["requestId"], heard["id"]);
    session.charge_is_in_doubt(2);
}

#[test]
fn a_write_cancelled_before_it_was_sent_is_never_sent() {
    let folder = Folder::new();
    let mut session = folder.unlisted(&[]);
    session.client.say(charge(1));
    let listing = session.server.expect("tools/list");
    session.client.say(cancel(1));
    session.is_quiet();
    session.server.answer(&listing, tools());
    session.end();
    assert_eq!(folder.states(), [""; 0]);
}

#[test]
fn a_server_that_never_answers_leaves_the_write_in_doubt() {
    let folder = Folder::new();
    let mut session = folder.proxy(&["--timeout", "1s"]);
    let heard = session.start_charge(1);
    assert_failure(&session.client.hear(), 1);
    session.server.answer(&heard, text("late"));
    session.charge_is_in_doubt(2);
}

#[test]
fn a_rerun_of_a_turn_replays_and_another_server_shares_nothing() {
    let folder = Folder::new();
    let mut first = folder.proxy(&["--turn", "t1"]);
    first.charge_runs(1, "ch_1");
    first.end();
    let mut rerun = folder.proxy(&["--turn", "t1"]);
    rerun.charge_replays(1, "ch_1");
    rerun.end();
    let other = format!("{BRIDGE} # another");
    folder.bridge(&mut folder.idem(&["mcp", "--turn", "t1"]), &other).listed().charge_runs(1, "x");
}

/// The key is the one that `tests/keys/reference.py` computes.
#[test]
fn a_writes_key_never_changes() {
    let folder = Folder::new();
    folder.proxy(&["--turn", "t1"]).charge_runs(1, "ch_1");
    let mut rerun = folder.proxy(&["--turn", "t1"]);
    rerun.client.say(charge(1));
    let key = "22cd866569b2e1b85c6c28a83bef87daa2e87045327ff46089f4c8db333ba9ba";
    let meta = &rerun.client.hear()["result"]["_meta"];
    let age = meta["idem/age_seconds"].as_u64().unwrap();
    let labels = json!({ "idem/outcome": "replayed", "idem/record": key, "idem/age_seconds": age, "idem/pass": meta["idem/pass"] });
    assert_eq!(*meta, labels);
}
