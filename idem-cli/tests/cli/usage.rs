//! Locations, global options and times.

use crate::support::*;

#[test]
fn no_operators_subcommand_creates_a_ledger() {
    let desk = Desk::new();
    for command in [
        "list",
        "show abcd",
        "trace c1",
        "stats",
        "audit",
        "purge",
        "purge --dry-run",
        "erase c1",
        "backup copy.db",
        "resolve abcd --done --reason seen",
        "confirm 7d444840-9dc0-41d1-b245-5ffdce74fad2 --done",
        "approve abcd --request 1 --reason seen",
        "deny abcd --request 1 --reason seen",
        "reopen abcd --reason seen",
    ] {
        let args: Vec<_> = command.split(' ').chain(["--ledger", "typo.db"]).collect();
        desk.idem(&args).exits(5).remarks("typo.db` does not exist");
        assert!(!desk.path("typo.db").exists() && !desk.path("copy.db").exists());
    }
    desk.idem(&["list", "--ledger", "memory:"]).exits(2);
    run(desk.command(&["list"]).env_remove("IDEM_LEDGER"), b"").exits(2).remarks("IDEM_LEDGER");
    let completions = run(desk.command(&["completions", "bash"]).env_remove("IDEM_LEDGER"), b"");
    completions.exits(0).prints("--max-unknown-age");
}

#[test]
fn an_option_on_either_side_of_the_subcommand_beats_the_environment() {
    let desk = Desk::new();
    refund(&desk.ledger.namespace("acme").unwrap(), "order-7");
    let options = ["--ledger", "ledger.db", "--namespace", "acme"];
    for args in [[&options[..], &["list"]].concat(), [&["list"], &options[..]].concat()] {
        let elsewhere = [("IDEM_LEDGER", "other.db"), ("IDEM_NAMESPACE", "other")];
        run(desk.command(&args).envs(elsewhere), b"").exits(0).prints("order-7");
    }
    run(desk.command(&["list"]).env("IDEM_NAMESPACE", "acme"), b"").exits(0).prints("order-7");
}

#[test]
fn a_password_in_the_location_is_never_printed() {
    let desk = Desk::new();
    for location in
        ["nosuch://app:hunter2@db/x", "nosuch:/app:hunter2@db", "user=app password=hunter2"]
    {
        let mistyped = format!("--leger={location}");
        let commands: [&[&str]; 6] = [
            &["list"],
            &["--help"],
            &["list", "--help"],
            &["list", location],
            &[location],
            &["list", &mistyped],
        ];
        for args in commands {
            let ran = run(desk.command(args).env("IDEM_LEDGER", location), b"");
            let said = ran.out + &ran.err;
            assert!(!said.is_empty() && !said.contains("hunter2"), "{said}");
        }
    }
}

#[test]
fn an_address_with_no_scheme_does_not_become_a_new_ledger() {
    let desk = Desk::new();
    let create = |ledger| desk.idem(&["token", "create", "--role", "agent", "--ledger", ledger]);
    create("localhost:5432").exits(2).remarks("`./`");
    assert!(!desk.path("localhost:5432").exists());
    create("./localhost:5432").exits(0);
}

#[test]
fn a_token_in_the_wrong_place_is_not_printed() {
    assert!(!Desk::new().idem(&["list", "idem_61_hush"]).exits(2).err.contains("hush"));
}

#[test]
fn times_are_read_as_people_type_them() {
    let desk = Desk::new();
    desk.at("2025-12-01T13:29:00Z", || refund(&desk.ledger, "13:29"));
    desk.at("2025-12-01T13:31:00Z", || refund(&desk.ledger, "13:31"));
    desk.ago(60 * HOUR, || refund(&desk.ledger, "60h"));
    desk.ago(2 * HOUR, || refund(&desk.ledger, "2h"));
    refund(&desk.ledger, "now");
    let in_berlin = |since| {
        let mut command = desk.command(&["list", "--json", "--since", since]);
        run(command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"), b"")
    };

    for (since, found) in [
        ("90m", 1),
        ("1.5h", 1),
        ("3h ago", 2),
        ("2 Days", 2),
        ("yesterday", 2),
        ("yesterday 09:00", 2),
        ("1w", 3),
        ("2025-12-01", 5),
        ("2025-12-01 14:30", 4),
        ("2025-12-01 14:30 UTC", 3),
        ("2025-12-01 13:30:00+00:00", 4),
        ("2025-12-01T13:30:00Z", 4),
    ] {
        let records = &in_berlin(since).exits(0).json()["records"];
        assert_eq!(records.as_array().unwrap().len(), found, "{since}");
    }
    in_berlin("01/02/2026").exits(2).remarks("year-month-day");
    in_berlin("2025-10-26 02:30").exits(2).remarks("add its offset");
    for unclear in ["90", "1M", "14:30:00", "2025-13-01", "soon", ""] {
        in_berlin(unclear).exits(2).remarks("`3h ago`");
    }
    desk.idem(&["list", "--since", "1h", "--before", "2h"]).exits(2).remarks("swap");
}
