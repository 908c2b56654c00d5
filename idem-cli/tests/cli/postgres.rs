//! The command on a Postgres ledger.

use std::process::Command;

use crate::support::*;

fn psql(url: &str, sql: &str) -> String {
    let output = Command::new("psql").args([url, "-XAtc", sql]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A desk, the server's URL, and a name that no other test has.
fn desk_and_server() -> (Desk, String, String) {
    let desk = Desk::new();
    let unique = refund_key(desk.folder.path().to_str().unwrap());
    let name = format!("cli_{:.16}", desk.ledger.key_id(&unique).unwrap());
    (desk, std::env::var("IDEM_TEST_POSTGRES").expect("run under scripts/with-postgres"), name)
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn no_subcommand_creates_a_schema() {
    let (desk, server, schema) = desk_and_server();
    let url = format!("{server}?schema={schema}");
    for subcommand in ["list", "stats", "audit", "purge"] {
        desk.idem(&["--ledger", &url, subcommand]).exits(5).remarks("does not exist");
    }
    assert_eq!(psql(&server, &format!("SELECT to_regnamespace('{schema}') IS NULL")), "t");
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_call_in_doubt_is_found_in_a_read_only_session_and_resolved_in_another() {
    let (desk, server, schema) = desk_and_server();
    let url = format!("{server}?schema={schema}");
    let key = lose_refund(&idem::open(&url).unwrap(), "O7");

    let read_only = format!("{url}&options=-c%20default_transaction_read_only%3Don");
    assert_eq!(desk.listed(&["--ledger", &read_only, "--state", "unknown"]), ["O7"]);
    desk.idem(&["--ledger", &read_only, "show", &key]).exits(0).prints("timed out");

    desk.idem(&["--ledger", &url, "resolve", &key, "--not-applied", "--reason", "asked the bank"])
        .exits(0);
    assert_eq!(desk.listed(&["--ledger", &url, "--state", "not_applied"]), ["O7"]);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn backup_prints_a_pg_dump_command_whose_dump_restores_to_a_ledger() {
    let (desk, server, name) = desk_and_server();
    let password = server.split([':', '@']).nth(2).unwrap();
    let query = format!("?schema={name}&sslmode=disable&password={password}");
    refund(&idem::open(format!("{server}{query}")).unwrap(), "O7");

    let advice =
        desk.idem(&["--ledger", &format!("{server}{query}"), "backup", "it's a.dump"]).exits(2);
    assert!(!advice.err.contains(password), "{}", advice.err);
    let mut shell = Command::new("sh");
    shell.args(["-c", advice.err.lines().last().unwrap()]).env("PGPASSWORD", password);
    assert!(shell.current_dir(desk.folder.path()).status().unwrap().success());

    psql(&server, &format!("CREATE DATABASE {name}"));
    let copy = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let restored =
        Command::new("pg_restore").args(["--dbname", &copy]).arg(desk.path("it's a.dump")).status();
    assert!(restored.unwrap().success());
    let copy = format!("{copy}{query}");
    refund(&idem::open(&copy).unwrap(), "O8");
    assert_eq!(desk.listed(&["--ledger", &copy]), ["O8", "O7"]);
}
