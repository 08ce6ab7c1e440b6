//! Each broken backend, the case that catches it, and what that case says.

use std::panic::catch_unwind;

use idem_conformance::cases;

use crate::fixture::Memory;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    /// Looks for a record, and takes no lock.
    CheckThenInsert,
    /// Commits the order, then the receipt.
    ReceiptAfterOrder,
    AccountIgnored,
    UserIgnored,
    OperationIgnored,
    CaseFolded,
    PartsJoined,
    /// A dropped transaction's writes go to the next one, as with a pool that never rolls back.
    NoRollbackOnDrop,
    RollbackKeepsClaim,
    ResultTruncated,
    ForgetsOnReopen,
    ForgetsAfterADay,
    RejectedCommitHidden,
    EndedTransactionUnnoticed,
    NeverWaits,
    /// A waiter claims the key without looking at the record again.
    NoCheckAfterWaiting,
    ReadNeedsTheLock,
    SavepointNotUndone,
    DeadlineIgnored,
    ReferenceIgnored,
    StateIgnored,
    SweepDeletesRows,
    TombstoneKeepsPayload,
    EqualDeadlinesSkipped,
    StampCountsFromNow,
    ConditionIgnored,
    EraseCrossesScope,
    ScanFoldsCase,
    SearchByPrefix,
    HorizonReadBeforeClaim,
    HorizonLowered,
    OneHorizonForAll,
    ReadOmitsHorizon,
    FollowUpsBeforeReceipt,
    AllDueAtOnce,
    /// A job's later step makes its follow-up due, whatever the earlier steps left unsettled.
    StepJumpsTheQueue,
    OperatorJumpsTheQueue,
    DeadHoldsNothing,
    /// Takes only what sorts after the last id that it took.
    LeasesByCursor,
    LeaseExcludesNobody,
    LeaseLimitIgnored,
    TopicIgnored,
    FenceIgnored,
    LapsedLeaseSettles,
    RetryKeepsAttempts,
    BodyKept,
    CleansByCreation,
    DeleteDropsUnsettled,
    LockExcludesNobody,
    /// Reads the record before it waits for the lock.
    LockReportsStaleRecord,
    DueTimeNotRenewed,
    CreationTimeReplaced,
    TombstoneKeepsJournal,
    HeldJobsNotListed,
    DueIgnoresOperation,
}

/// The message matters: a case that failed for another reason has not caught the flaw.
pub fn assert_fails(case: fn(), symptom: &str) {
    let panic = catch_unwind(case).expect_err("the case passed");
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(message.contains(symptom), "the case failed, but with: {message}");
}

macro_rules! caught {
    ($($test:ident: $flaw:ident by $group:ident::$case:ident, $symptom:literal;)*) => {$(
        #[test]
        fn $test() {
            let case = || cases::$group::run::$case(|| Memory::create(Some(Flaw::$flaw)));
            assert_fails(case, $symptom);
        }
    )*};
}

caught! {
    check_then_insert: CheckThenInsert
        by concurrency::a_waiter_gets_the_first_answer, "to wait, got first";
    check_then_insert_with_zero_wait: CheckThenInsert
        by concurrency::zero_wait_turns_a_duplicate_away, "expected in_progress, got first";
    receipt_after_order: ReceiptAfterOrder
        by rollback::a_failed_receipt_takes_the_order_with_it, "wrong orders";
    receipt_after_order_without_a_fault: ReceiptAfterOrder
        by cancellation::a_future_dropped_at_every_await_leaves_all_or_nothing, "wrong orders";
    account_ignored: AccountIgnored
        by identity::other_accounts_have_their_own_keys, "another id's record";
    user_ignored: UserIgnored
        by identity::other_users_have_their_own_keys, "another id's record";
    operation_ignored: OperationIgnored
        by identity::other_operations_have_their_own_keys, "another id's record";
    case_folded: CaseFolded
        by identity::case_and_spaces_count, "another id's record";
    parts_joined: PartsJoined
        by identity::the_boundaries_between_parts_count, "another id's record";
    no_rollback_on_drop: NoRollbackOnDrop
        by cancellation::a_future_dropped_at_every_await_leaves_all_or_nothing, "wrong orders";
    no_rollback_on_panic: NoRollbackOnDrop
        by rollback::a_panic_leaves_nothing, "wrong orders";
    rollback_keeps_claim: RollbackKeepsClaim
        by rollback::the_key_is_free_as_soon_as_the_error_returns, "got in_progress";
    result_truncated: ResultTruncated
        by content::a_result_of_megabytes_replays, "got unreadable_result";
    forgets_on_reopen: ForgetsOnReopen
        by duplicate::the_same_key_replays_after_reopening, "expected replay, got first";
    forgets_after_a_day: ForgetsAfterADay
        by duplicate::the_answer_replays_years_later, "expected replay, got first";
    rejected_commit_hidden: RejectedCommitHidden
        by rollback::a_rejected_commit_is_reported_and_leaves_nothing, "got first";
    aborted_transaction_hidden: RejectedCommitHidden
        by rollback::an_ignored_database_error_leaves_all_or_nothing, "expected replay, got first";
    ended_transaction_unnoticed: EndedTransactionUnnoticed
        by rollback::an_ended_transaction_cannot_overwrite_a_later_receipt, "got first";
    never_waits: NeverWaits
        by concurrency::a_waiter_gets_the_first_answer, "to wait, got in_progress";
    no_check_after_waiting: NoCheckAfterWaiting
        by concurrency::a_waiter_gets_the_first_answer, "expected replay, got first";
    read_needs_the_lock: ReadNeedsTheLock
        by concurrency::reading_waits_on_no_writer, "StoreBusy";
    savepoint_not_undone: SavepointNotUndone
        by savepoints::an_error_undoes_only_its_own_savepoint, "wrong orders";
    deadline_ignored: DeadlineIgnored
        by retention::a_retry_at_the_deadline_is_expired_with_the_reference_and_times,
        "expected expired, got replay";
    reference_ignored: ReferenceIgnored
        by lookup::a_completed_request_shows_its_result_reference_and_times, "wrong reference";
    state_ignored: StateIgnored
        by void::a_voided_key_never_runs, "wrong state";
    sweep_deletes_rows: SweepDeletesRows
        by sweep::a_sweep_drops_the_contents_and_changes_no_answer, "expected expired, got first";
    tombstone_keeps_payload: TombstoneKeepsPayload
        by sweep::a_sweep_drops_the_contents_and_changes_no_answer, "a tombstone has contents";
    equal_deadlines_skipped: EqualDeadlinesSkipped
        by sweep::more_than_a_batch_with_one_deadline_is_swept, "missed some";
    stamp_counts_from_now: StampCountsFromNow
        by sweep::a_stamp_counts_from_creation_and_moves_no_deadline,
        "expected expired, got replay";
    condition_ignored: ConditionIgnored
        by sweep::each_change_tests_its_own_condition, "ignored its condition";
    erase_crosses_scope: EraseCrossesScope
        by erase::erasing_a_user_leaves_the_rest_of_the_account, "expected replay, got expired";
    scan_folds_case: ScanFoldsCase
        by listing::pages_come_in_byte_order_and_stay_in_scope, "wrong page";
    search_by_prefix: SearchByPrefix
        by listing::a_search_matches_the_whole_reference, "wrong matches";
    horizon_read_before_claim: HorizonReadBeforeClaim
        by forget::a_claim_that_waited_sees_the_horizon_raised_meanwhile,
        "expected expired, got first";
    horizon_lowered: HorizonLowered
        by forget::the_horizon_only_rises, "wrong horizon";
    one_horizon_for_all: OneHorizonForAll
        by forget::each_operation_has_its_own_horizon, "expected first, got expired";
    read_omits_horizon: ReadOmitsHorizon
        by forget::a_forgotten_key_is_still_refused, "lookup has the wrong state";
}
