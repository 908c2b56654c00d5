//! Writes that go on as tasks.

use crate::support::*;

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
        session.charge_runs_with_a_pass(4, "ch_2");
        assert_eq!(folder.states().iter().filter(|state| *state == "done").count(), 2);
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

fn as_task(id: u64) -> Value {
    let mut call = charge(id);
    call["params"]["task"] = json!({ "ttl": 60_000 });
    call
}

#[test]
fn a_task_that_outlives_its_proxy_is_settled_by_the_next() {
    for is_killed in [true, false] {
        let folder = Folder::new();
        let mut first = folder.proxy(&["--grace", "10ms"]);
        first.client.say(as_task(1));
        let heard = first.server.expect("tools/call");
        first.server.answer(&heard, json!({ "task": { "taskId": "t", "status": "working" } }));
        first.client.hear();
        if is_killed {
            first.program.signal("KILL");
            assert_eq!(first.program.exit_code(), None);
        } else {
            first.end();
        }

        let mut second = folder.proxy(&[]);
        second.passes(request(1, "tasks/result", json!({ "taskId": "another" })), text("not it"));
        second.passes(request(2, "tasks/result", json!({ "taskId": "t" })), text("ch_1"));
        second.charge_replays(3, "ch_1");
    }
}

#[test]
fn a_request_that_asked_for_a_task_gets_its_replay_or_its_hold_as_one() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.charge_runs(1, "ch_1");
    session.client.say(cancel(1));
    for outcome in ["replayed", "held"] {
        let mut ask = |request: Value| {
            session.client.say(request);
            session.client.hear()
        };
        let task = ask(as_task(2))["result"]["task"].take();
        let which = json!({ "taskId": task["taskId"] });
        assert!(task["status"] == "completed" && task["createdAt"].is_string(), "{task}");
        assert_eq!(ask(request(3, "tasks/get", which.clone()))["result"], task);
        assert_eq!(ask(request(4, "tasks/cancel", which.clone()))["error"]["code"], -32602);
        let result = ask(request(5, "tasks/result", which.clone()))["result"].take();
        assert_eq!(result["_meta"]["io.modelcontextprotocol/related-task"], which);
        assert!(
            result["_meta"]["idem/outcome"] == outcome && result.to_string().contains("ch_1"),
            "{result}"
        );
    }
    session.is_quiet();
}
