use std::io::{BufRead, BufReader};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn events(desk: &Desk, filters: &[&str]) -> Vec<String> {
    let ran = desk.idem(&[&["audit"], filters].concat()).exits(0);
    column(&ran.out.lines().map(|line| line.parse::<Value>().unwrap()).collect(), "event")
}

#[test]
fn an_export_runs_past_one_page_and_can_be_narrowed() {
    let desk = Desk::new();
    desk.ago(DAY, || (0..520).for_each(|order| drop(refund(&desk.ledger, &order.to_string()))));
    let key = desk.step("c1", "t1").scope_blocking(|| refund(&desk.ledger, "7"));
    refund(&desk.ledger.namespace("acme").unwrap(), "a");

    assert_eq!(events(&desk, &[]).len(), 1041);
    assert_eq!(events(&desk, &["--all-namespaces"]).len(), 1043);
    assert_eq!(events(&desk, &["--since", "1h"]), ["replayed"]);
    assert_eq!(events(&desk, &["--conversation", "c1"]), ["replayed"]);
    assert_eq!(events(&desk, &["--key", &key[..12]]), ["claimed", "settled", "replayed"]);
    assert!(events(&desk, &["--tool", "charge"]).is_empty());
}

#[cfg(unix)]
#[test]
fn following_prints_new_entries_and_ends_cleanly_on_ctrl_c_or_a_closed_pipe() {
    for interrupt in [true, false] {
        let desk = Desk::new();
        refund(&desk.ledger, "a");
        let mut child = desk.command(&["audit", "--follow"]).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.nth(1).unwrap().unwrap().contains("settled"));
        let key = refund(&desk.ledger, "b");
        assert!(lines.nth(1).unwrap().unwrap().contains(&key));

        if interrupt {
            let kill = format!("kill -INT {}", child.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            assert_eq!(lines.count(), 0);
        } else {
            drop(lines);
        }
        let ended = child.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
    }
}
