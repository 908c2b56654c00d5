//! The server dies, the client leaves, or the proxy is told to stop.

use std::process::Command;

use crate::support::*;

#[test]
fn a_server_that_dies_fails_every_waiting_request_and_leaves_doubt() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.start_charge(1);
    session.client.say(balance(2));
    session.server.expect("tools/call");
    session.server.hang_up();
    let mut replies = [session.client.hear(), session.client.hear()];
    replies.sort_by_key(|reply| reply["id"].as_u64());
    assert_failure(&replies[0], 1);
    assert_failure(&replies[1], 2);
    assert_eq!(session.program.exit_code(), Some(5));
    assert_eq!(folder.states(), ["unknown"]);
    folder.proxy(&[]).charge_is_in_doubt(1);
}

#[test]
fn a_write_that_ends_after_the_order_to_stop_replays_in_the_next_proxy() {
    for signal in [None, Some("INT"), Some("TERM")] {
        let folder = Folder::new();
        let mut session = folder.proxy(&["--grace", "1m"]);
        let heard = session.start_charge(1);
        match signal {
            Some(signal) => session.program.signal(signal),
            None => session.client.hang_up(),
        }
        eventually(|| session.program.log().contains("1 running").then_some(()));
        session.server.answer(&heard, text("ch_1"));
        assert_eq!(session.program.exit_code(), Some(0));
        folder.proxy(&[]).charge_replays(1, "ch_1");
    }
}

#[test]
fn a_write_that_outlasts_the_grace_is_in_doubt() {
    let folder = Folder::new();
    let mut session = folder.proxy(&["--grace", "10ms"]);
    session.start_charge(1);
    session.end();
    assert_eq!(folder.states(), ["unknown"]);
}

#[test]
fn a_signal_from_a_client_that_has_left_cuts_the_grace_short() {
    let folder = Folder::new();
    let mut session = folder.proxy(&["--grace", "1h"]);
    session.start_charge(1);
    session.client.hang_up();
    eventually(|| session.program.log().contains("1 running").then_some(()));
    session.program.signal("TERM");
    assert_eq!(session.program.exit_code(), Some(0));
    assert_eq!(folder.states(), ["unknown"]);
}

#[test]
fn a_write_lost_with_a_killed_proxy_is_not_sent_again() {
    let folder = Folder::new();
    let mut session = folder.proxy(&[]);
    session.start_charge(1);
    session.program.signal("KILL");
    assert_eq!(session.program.exit_code(), None);
    folder.proxy(&[]).charge_is_in_doubt(1);
}

#[test]
fn a_child_and_a_grandchild_that_ignore_sigterm_die_with_the_proxy() {
    let folder = Folder::new();
    let stubborn = format!("trap '' TERM; sleep 90 & echo $$,$! >pids; ({BRIDGE}); wait");
    let session = folder.bridge(&mut folder.idem(&["mcp"]), &stubborn);
    let pids = std::fs::read_to_string(folder.path("pids")).unwrap();
    let living = || {
        let states = Command::new("ps").args(["-o", "stat=", "-p", pids.trim()]).output().unwrap();
        let states = String::from_utf8(states.stdout).unwrap();
        states.lines().filter(|state| !state.starts_with('Z')).count()
    };
    assert_eq!(living(), 2);
    session.end();
    eventually(|| (living() == 0).then_some(()));
}

#[test]
#[cfg(target_os = "linux")]
fn the_ledger_defaults_to_the_users_data_directory() {
    let folder = Folder::new();
    let mut command = folder.idem(&["mcp"]);
    folder.bridge(command.env_remove("IDEM_LEDGER"), BRIDGE).listed().charge_runs(1, "ch_1");
    assert!(folder.path(".local/share/idem/ledger.db").exists());
}

#[test]
fn a_server_that_cannot_start_is_named() {
    let ran = Folder::new().idem(&["mcp", "--", "./missing", "--token=hunter2"]).output().unwrap();
    let said = String::from_utf8(ran.stderr).unwrap();
    assert_eq!((ran.status.code(), ran.stdout.len()), (Some(5), 0));
    assert!(said.contains("./missing") && !said.contains("hunter2"), "{said}");
}

#[test]
fn the_server_gets_the_environment_without_the_proxys_credentials() {
    let folder = Folder::new();
    let mut command = folder.idem(&["mcp"]);
    command.envs([("IDEM_TOKEN", "t"), ("IDEM_HEADERS", "A: b"), ("BANK_TOKEN", "its own")]);
    folder.bridge(&mut command, &format!("env >environment; {BRIDGE}")).end();
    let environment = std::fs::read_to_string(folder.path("environment")).unwrap();
    assert!(environment.contains("BANK_TOKEN=") && !environment.contains("IDEM_"), "{environment}");
}
