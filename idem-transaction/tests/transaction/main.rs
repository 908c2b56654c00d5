//! Each story, on each library and its real database. Effects are counted in the table `refunds`.

mod clients;
mod crashes;
mod failures;
mod identity;
mod libraries;
mod races;
mod shop;
mod storage;

/// Makes a test of each story, for one client.
macro_rules! tell {
    ($client:ident, $gate:meta, $($module:ident::$story:ident,)*) => {$(
        #[tokio::test]
        #[$gate]
        async fn $story() -> anyhow::Result<()> {
            crate::$module::$story::<crate::clients::$client>().await
        }
    )*};
}

macro_rules! stories {
    ($client:ident, $gate:meta, $($more:tt)*) => {
        tell! {
            $client, $gate,
            crashes::a_rollback_leaves_nothing_to_replay,
            crashes::a_kill_before_the_commit_leaves_the_retry_to_run,
            crashes::a_kill_during_the_commit_leaves_one_row,
            crashes::a_kill_after_the_commit_leaves_the_retry_to_replay,
            crashes::kills_in_a_stream_of_commits_leave_one_row_each,
            failures::a_failed_closure_is_undone_though_its_caller_commits,
            failures::a_failed_statement_leaves_the_transaction_usable,
            failures::a_panic_is_undone_though_its_caller_commits,
            failures::a_cancelled_closure_is_undone_though_its_caller_commits,
            failures::a_call_that_is_cancelled_at_any_point_is_whole_or_absent,
            failures::an_outer_failure_undoes_everything_around_its_inner_calls,
            failures::a_result_that_cannot_be_stored_undoes_the_writes,
            failures::a_commit_in_the_middle_of_a_call_is_loud,
            failures::a_rollback_in_the_middle_of_a_call_is_no_success,
            failures::a_key_inside_its_own_closure_is_refused,
            failures::a_transaction_that_has_ended_is_refused,
            identity::a_retry_replays_and_says_how_old_the_result_is,
            identity::other_arguments_conflict_by_name,
            identity::secrets_are_compared_and_not_stored,
            identity::only_business_keys_are_taken,
            identity::tenants_share_no_keys,
            identity::a_key_has_the_id_that_a_ledger_gives_it,
            identity::again_repeats_a_call_but_not_those_inside_it,
            identity::any_text_is_only_data,
            races::a_rival_waits_and_then_replays_or_runs,
            races::a_crowd_refunds_each_order_once,
            races::a_wait_that_runs_out_is_retryable,
            races::processes_that_start_together_all_create_the_table,
            storage::a_missing_table_names_its_fix,
            storage::a_row_of_format_1_is_written_and_read_as_released,
            storage::a_result_that_no_longer_decodes_does_not_run_again,
            storage::a_later_or_damaged_row_does_not_run_again,
            storage::expiry_drops_old_results_and_keeps_their_keys,
            $($more)*
        }
    };
}

macro_rules! on_postgres {
    ($client:ident) => {
        stories! {
            $client, ignore = "needs scripts/with-postgres",
            failures::a_swallowed_error_is_no_success,
            races::a_rival_with_a_snapshot_starts_again_or_runs,
            races::creating_a_table_that_exists_waits_for_no_writer,
        }
    };
}

macro_rules! on_sqlite {
    ($client:ident) => {
        stories! {
            $client, cfg(test),
            races::a_deferred_transaction_that_has_read_starts_again,
        }
    };
}

mod on_tokio_postgres {
    on_postgres!(TokioPostgres);
}

mod on_sqlx_postgres {
    on_postgres!(SqlxPostgres);
}

mod on_sqlx_sqlite {
    on_sqlite!(SqlxSqlite);
}

mod on_rusqlite {
    on_sqlite!(Rusqlite);
}
