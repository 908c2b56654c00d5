//! The suite that every store must pass. It sees a store only through the [`Store`] trait.

#![expect(clippy::expect_used, clippy::panic, reason = "a check fails as a test does")]

mod call;
mod commands;
mod handle;
mod history;
mod indexes;
mod listing;
mod races;
mod storage;

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::testing::TestClock;
use crate::store::Store;
use handle::Subject;

type Check = (&'static str, fn(&mut Subject<'_>));

macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

const CHECKS: &[Check] = checks![
    storage::every_state_outlives_its_handle,
    storage::text_and_numbers_come_back_unchanged,
    storage::large_values_come_back_unchanged,
    storage::namespaces_are_kept_apart,
    storage::erasing_leaves_only_tombstones_and_other_conversations,
    commands::leases_follow_the_stores_clock,
    commands::a_replaced_owner_is_fenced_off,
    commands::every_command_can_be_applied_twice,
    commands::a_refused_command_is_an_error_and_writes_nothing,
    indexes::place_ranges_include_both_ends_and_no_more,
    indexes::places_are_read_in_order_up_to_the_limit,
    indexes::places_follow_their_records,
    indexes::watches_follow_their_records,
    indexes::long_shelves_and_watches_are_read_to_their_ends,
    indexes::due_records_are_read_earliest_first_up_to_the_limit,
    indexes::expiries_follow_their_records,
    listing::records_are_paged_newest_first,
    listing::every_filter_narrows_the_records,
    listing::records_are_filtered_by_offer,
    listing::text_is_found_by_its_fit_as_records_change,
    history::counts_are_exact_if_they_are_kept,
    history::each_change_is_logged_in_order,
    history::entries_are_paged_oldest_first,
    history::every_filter_narrows_the_entries,
    history::a_cursor_outlives_the_entries_before_it,
    races::one_claim_of_a_key_wins,
    races::reworded_calls_in_one_turn_give_one_run,
    races::one_caller_verifies_at_a_time,
    races::a_late_success_and_a_resolution_take_turns,
    races::concurrent_parts_keep_their_parents_count,
    races::concurrent_notes_lose_no_count,
    races::a_follower_misses_no_entry,
];

/// Checks that a [`Store`] keeps every promise that idem relies on. It blocks, and needs no runtime.
///
/// `new_ledger` is called once for each check. It makes an empty ledger whose clock is the one
/// given, and returns a function that opens handles to it. Handles should share as little as two
/// processes would, and the ledger must outlast them all.
///
/// Commands use only the namespaces `conformance-a` and `conformance-b`. Every handle must accept
/// both, a sweep (which needs [`Authority::Owner`](crate::store::Authority::Owner)), and queries
/// that set `all_namespaces`.
///
/// Later releases may add checks, but only of the rules that the [`store`](crate::store) module already states.
///
/// ```no_run
/// use std::sync::Arc;
///
/// use idem_core::store::MemoryStore;
///
/// idem_core::testing::conformance(|clock| {
///     let store = Arc::new(MemoryStore::with_clock(clock));
///     move || Arc::clone(&store)
/// });
/// ```
///
/// # Panics
///
/// Once every check has run, if any failed. The message names each of those.
pub fn conformance<S, Open>(mut new_ledger: impl FnMut(TestClock) -> Open)
where
    S: Store,
    Open: FnMut() -> S,
{
    let mut failures = Vec::new();
    for (name, check) in CHECKS {
        let clock = TestClock::new();
        let mut open = new_ledger(clock.clone());
        let mut subject = Subject { clock, connect: &mut || Box::new(open()) };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(&mut subject))) {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            failures.push(format!("- {name}: {:.300}", message.lines().next().unwrap_or_default()));
        }
    }
    assert!(
        failures.is_empty(),
        "the store failed {} of {} conformance checks:\n{}",
        failures.len(),
        CHECKS.len(),
        failures.join("\n"),
    );
}
