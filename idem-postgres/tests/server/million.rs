//! Takes minutes, so its name keeps it out of CI. Run it with
//! `scripts/with-postgres cargo test --workspace --test server -- --ignored million --nocapture`.

use std::time::Instant;

use crate::support::*;

#[test]
#[ignore = "needs scripts/with-postgres, and takes minutes"]
fn a_million_records_migrate_in_bounded_memory() {
    if Opener::act() {
        return;
    }
    let old = Version1::with(1_000_000);
    let started = Instant::now();
    let peak = Opener::start(&old.url).finish();
    println!("migrated in {:.0?}, with a peak of {peak} KiB", started.elapsed());
    assert!(peak < 64 << 10);
    old.assert_migrated();
}
