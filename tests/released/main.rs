//! What a release wrote must open, replay and resume in every later one.
//!
//! A folder of fixtures never changes once its release is out, and nor do the answers that `replay`
//! expects of it. `docs/formats.md` says how a folder is written.

mod bank;
mod fixture;
mod inventory;
mod kept;
mod newer;
mod replay;
mod tools;
mod write;

use fixture::Fixture;
use tools::Via;

#[test]
fn a_sqlite_ledger_answers_the_macro() {
    replay::everything(&Fixture::sqlite(), Via::Macro);
}

#[test]
fn a_sqlite_ledger_answers_the_builder() {
    replay::everything(&Fixture::sqlite(), Via::Builder);
}

#[test]
fn a_sqlite_ledger_is_read_whole_without_a_migration() {
    let fixture = Fixture::sqlite_with(idem::store::SqliteBuilder::read_only);
    let ledger = idem::Ledger::new(fixture.store.clone(), fixture::options()).unwrap();
    inventory::take(&fixture, &ledger);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_postgres_ledger_answers_the_macro() {
    replay::everything(&Fixture::postgres(), Via::Macro);
}

#[test]
#[ignore = "needs scripts/with-postgres"]
fn a_postgres_ledger_answers_the_builder() {
    replay::everything(&Fixture::postgres(), Via::Builder);
}
