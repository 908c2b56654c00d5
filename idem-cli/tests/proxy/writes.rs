//! Retries and repeats, cancellation and tasks.

use crate::support::*;

#[test]
fn a_call_repeated_the_moment_its_result_arrives_runs_each_time() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    for id in 1..=50 {
        session.charge_runs(id, &format!("ch_{id}"));
    }
    session.end();
    folder.proxy(&[]).charge_runs(1, "ch_51");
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
    session.charge_runs(3, "ch_2");
}

#[test]
fn a_cancellation_that_crosses_the_result_makes_the_next_call_a_retry() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.charge_runs(1, "ch_1");
    session.client.say(cancel(1));
    session.charge_replays(2, "ch_1");
    session.charge_runs(3, "ch_2");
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

#[test]
fn a_tasks_result_settles_the_call_that_started_it() {
    let task = json!({ "taskId": "t", "status": "working", "pollIntervalMs": 3_600_000 });
    let mut handle = task.clone();
    handle["resultType"] = json!("task");
    let completed = json!({ "taskId": "t", "status": "completed", "result": text("ch_1") });
    for (handle, method, ending) in
        [(handle, "tasks/get", completed), (json!({ "task": task }), "tasks/result", text("ch_1"))]
    {
        let folder = Folder::new();
        let mut session = folder.proxy(&[]);
        let heard = session.start_charge(1);
        session.server.answer(&heard, handle.clone());
        assert_eq!(session.client.hear(), reply(&charge(1), handle));
        session.passes(request(2, "tasks/get", json!({ "taskId": "t" })), task.clone());
        assert_eq!(folder.states(), ["pending"]);
        session.passes(request(3, method, json!({ "taskId": "t" })), ending);
        session.charge_runs(4, "ch_2");
        assert_eq!(folder.states(), ["done", "done"]);
    }
}

#[test]
fn the_proxy_polls_a_task_whose_handle_the_client_never_got() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    let heard = session.start_charge(1);
    session.client.say(cancel(1));
    session.is_quiet();
    let handle = json!({ "resultType": "task", "taskId": "t", "pollIntervalMs": 1 });
    session.server.answer(&heard, handle);
    let poll = session.server.expect("tasks/get");
    let completed = json!({ "taskId": "t", "status": "completed", "result": text("ch_1") });
    session.server.answer(&poll, completed);
    session.charge_replays(2, "ch_1");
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
    let labels = json!({ "idem/outcome": "replayed", "idem/record": key, "idem/age_seconds": age });
    assert_eq!(*meta, labels);
}

#[test]
fn invalid_params_leaves_doubt_only_for_a_tool_whose_errors_do() {
    for (errors, state) in [("outcome", "not_applied"), ("unknown", "unknown")] {
        let folder = Folder::configured(&format!("[tools.charge]\nerrors = '{errors}'"));
        let mut session = folder.proxy(&["--config", "idem.toml"]);
        let id = session.start_charge(1)["id"].clone();
        let error = json!({ "code": -32602, "message": "the output misses its schema" });
        session.server.say(json!({ "jsonrpc": "2.0", "id": id, "error": error }));
        assert_failure(&session.client.hear(), 1);
        assert_eq!(folder.states(), [state]);
    }
}
