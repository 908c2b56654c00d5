//! What reaches the terminal.

use idem::Key;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::support::*;

const STEERING: &str = "x\u{1b}[2J\u{9b}\r\u{7}\u{7f}\u{202e}\u{2066}\u{2028}\u{e0041}\nforged";

#[test]
fn stored_text_never_steers_the_terminal() {
    let desk = Desk::new();
    let ledger = desk.ledger.namespace(STEERING).unwrap();
    let key = Key::business(STEERING, STEERING).unwrap();
    let key = key.with_args(json!({ STEERING: STEERING })).unwrap();
    let id = ledger.key_id(&key).unwrap().to_string();
    let step = ledger.turn(STEERING, STEERING).unwrap().step();
    let fail = || Err::<(), _>(STEERING.to_owned());
    desk.ago(HOUR, || step.call_blocking(STEERING, || idem::blocking::run(key, fail))).unwrap_err();

    let result = json!(STEERING).to_string();
    let resolve =
        ["resolve", &id, "--done", "--result", &result, "--reason", STEERING, "--by", STEERING];
    let commands: [&[&str]; 11] = [
        &["list", "--all-namespaces"],
        &["list", "--namespace", "default"],
        &["list", "--state", STEERING],
        &["show", &id],
        &["stats", "--max-unknown-age", "1m"],
        &["erase", STEERING],
        &resolve,
        &["show", &id],
        &["trace", STEERING],
        &["audit"],
        &["trace", &STEERING[1..]],
    ];
    for args in commands {
        for format in [&[][..], &["--json"]] {
            let ran = run(desk.command(args).args(format).env("IDEM_NAMESPACE", STEERING), b"");
            let said = ran.out + &ran.err;
            assert!(said.contains("forged"), "{args:?} did not quote the text: {said}");
            let is_raw = |c: char| c != '\n' && !c.is_ascii_graphic() && STEERING.contains(c);
            assert!(!said.contains(is_raw) && !said.contains("\nforged"), "{args:?}: {said:?}");
        }
    }
    let record = &desk.json(&["show", &id, "--all-namespaces"])["record"];
    assert_eq!([&record["tool"], &record["arguments"][STEERING], &record["result"]], [STEERING; 3]);
}

#[test]
fn wide_characters_line_up_and_long_arguments_are_cut() {
    let desk = Desk::new();
    for conversation in ["注文の会話ですよ", "cafe\u{301}", "plain"] {
        let order = conversation.repeat(30);
        desk.step(conversation, "t1").scope_blocking(|| refund(&desk.ledger, &order));
    }
    let table = desk.idem(&["list"]).exits(0).out;
    let (headings, rows) = table.split_once('\n').unwrap();
    assert_eq!(rows.lines().count(), 3);
    for row in rows.lines() {
        let (before, arguments) = row.split_at(row.find('"').unwrap());
        assert_eq!(Some(before.width()), headings.find("ARGUMENTS"), "{table}");
        assert!(arguments.ends_with('…') && arguments.width() <= 100, "{table}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn colour_needs_a_terminal_and_no_no_color() {
    let desk = Desk::new();
    refund(&desk.ledger, "a");
    let on_terminal = |no_color: &str| {
        let mut script = std::process::Command::new("script");
        script.args(["-qec", "\"$IDEM\" list", "/dev/null"]).env_clear();
        script.envs([("IDEM", IDEM), ("TERM", "xterm"), ("NO_COLOR", no_color)]);
        let output = script.env("IDEM_LEDGER", desk.path("ledger.db")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout.contains(&0x1b)
    };
    assert!(on_terminal(""));
    assert!(!on_terminal("1"));
    assert!(!run(desk.command(&["list"]).env("TERM", "xterm"), b"").out.contains('\u{1b}'));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let desk = Desk::new();
    let key = refund(&desk.ledger, "a");
    let commands: [&[&str]; 6] =
        [&["list"], &["show", &key], &["stats"], &["audit"], &["completions", "zsh"], &["--help"]];
    for args in commands {
        let ran = run(desk.command(args).stdout(std::io::pipe().unwrap().1), b"");
        assert_eq!(ran.exits(0).err, "");
    }
}

#[test]
fn json_has_the_fields_that_the_manual_lists() {
    let desk = Desk::new();
    let key = desk.at("2025-12-01T14:30:00Z", || refund(&desk.ledger, "a"));
    let shown = desk.json(&["show", &key]);
    assert_eq!(shown["record"]["created_at"], "2025-12-01T14:30:00.000Z");
    let stats = desk.json(&["stats", "--since", "2025-12-01"]);
    let objects = [
        ("`show`", &shown),
        ("record", &shown["record"]),
        ("entry", &shown["history"][0]),
        ("counts", &stats["tools"][0]["total"]),
    ];
    for (name, object) in objects {
        let mut rows = include_str!("../../../docs/cli.md").lines();
        let row = rows.find_map(|row| row.strip_prefix(&format!("| {name} |"))).unwrap();
        let mut promised: Vec<_> = row.split('`').skip(1).step_by(2).collect();
        let mut printed: Vec<_> = object.as_object().unwrap().keys().collect();
        promised.sort();
        printed.sort();
        assert_eq!(printed, promised);
    }
}
