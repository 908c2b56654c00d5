//! The vectors in `docs/formats.md`, which were worked out from its specification.

use idem::{Error, Key, blocking};

use crate::ledger;

#[test]
fn each_call_gets_the_stamp_that_the_manual_shows() {
    let rows =
        include_str!("../../docs/formats.md").lines().filter(|line| line.contains("| `idem1."));
    let rows = Vec::from_iter(
        rows.map(|row| Vec::from_iter(row.split('|').map(|cell| cell.trim_matches([' ', '`'])))),
    );
    assert_eq!(rows.len(), 4);
    let (ledger, mut stamp) = (ledger(), None);
    for row in rows {
        let step = ledger.step_after("conversation-42", row[1], &stamp).unwrap();
        let step = if row[2].is_empty() { step } else { step.lane(row[2]).unwrap() };
        step.scope_blocking(|| blocking::run(Key::step("charge", 4000)?, || Ok::<_, Error>(())))
            .unwrap();
        stamp = step.stamp("");
        assert_eq!(stamp.as_ref().unwrap().to_string(), row[3]);
    }
}
