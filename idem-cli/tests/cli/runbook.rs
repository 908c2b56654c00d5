//! Follows `docs/runbook.md` to the letter, on the ledger of the real checkout example.

use std::process::Command;

use regex_lite::Regex;

use crate::support::IDEM;

const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

/// Lets the page's commands run in an empty folder, on this checkout's programs.
const PRELUDE: &str = r#"
exec 2>&1
idem() {
    # A charge has a secret, so its key is another in every ledger.
    [ "$*" != "show bfe496ed3900" ] || set -- show "$(idem list --tool charge_card --text order-1002 | tail -n 1 | cut -c 1-12)"
    "$IDEM" "$@"
}
cargo() { (verb=$1; shift; "$CARGO" "$verb" --manifest-path "$MANIFEST" "$@"); }
"#;
const DIVIDER: &str = "-- next command --";

/// Each `$ command` of the page's console blocks, and the output beneath it.
fn transcript() -> Vec<(&'static str, String)> {
    let mut steps: Vec<(_, String)> = Vec::new();
    let blocks = RUNBOOK.split("```").filter_map(|block| block.strip_prefix("console\n"));
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, String::new())),
            None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

/// Blanks out what differs from one run of the example to the next.
fn steady(output: &str) -> String {
    let changing = [
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[+-]\d\d:\d\d", "TIME"),
        (r"attempt \w{12}, worker [\w-]+", "ATTEMPT"),
        (r"\b(\d+m )?\d+s\b|\b\d+m\b", "AGE"),
        (r"(charge_card( +done +TIME)?) +\w{12}", "$1"),
        (r"(?s)(Tool +charge_card.*Key +)\w+(\nProvider key +)[\w-]+", "$1$2"),
        (" +", " "),
    ];
    changing.into_iter().fold(output.trim().to_owned(), |text, (pattern, name)| {
        Regex::new(pattern).unwrap().replace_all(&text, name).into_owned()
    })
}

#[test]
fn every_command_prints_what_the_page_shows() {
    let steps = transcript();
    assert!(steps.iter().any(|(command, _)| command.starts_with("idem resolve")));
    let script = steps
        .iter()
        .map(|(command, _)| format!("{command}\nstatus=$?; echo '{DIVIDER}'; (exit $status)\n"));
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(PRELUDE.to_owned() + &script.collect::<String>()).current_dir(&folder);
    // Build scripts watch the variables that cargo set for this test, and would run again.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_", "IDEM_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            shell.env_remove(name);
        }
    }
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.toml");
    shell.envs([("IDEM", IDEM), ("CARGO", env!("CARGO")), ("MANIFEST", manifest)]);
    let output = String::from_utf8(shell.output().unwrap().stdout).unwrap();

    let printed: Vec<_> = output.split_terminator(&format!("{DIVIDER}\n")).collect();
    assert_eq!(printed.len(), steps.len(), "{output}");
    for ((command, shown), printed) in steps.iter().zip(printed) {
        assert_eq!(steady(printed), steady(shown), "`{command}` printed:\n{printed}");
    }
}
