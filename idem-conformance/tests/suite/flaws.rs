//! Each broken backend, the case that catches it, and what that case says.

use std::panic::{UnwindSafe, catch_unwind};

use idem_conformance::cases;

use crate::fixture::{ManyWriters, Memory, OneWriter};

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
    PartsJoined(&'static str),
    /// A dropped transaction's writes go to the next one, as with a pool that never rolls back.
    NoRollbackOnDrop,
    RollbackKeepsClaim,
    ResultTruncated,
    ForgetsOnReopen,
    ForgetsAfterADay,
    /// Writes to disk only when it is closed.
    CommitsNotDurable,
    RejectedCommitHidden,
    EndedTransactionUnnoticed,
    /// Lets a handler's `COMMIT` through, and holds no key.
    HandlersCommitStands,
    /// Returns `true` from `is_fenced`, though a write after a deadlock commits by itself.
    AutocommitAfterAbort,
    /// Reports `TransactionEnded` for a rollback that finds the transaction aborted.
    AbortBlamedOnHandler,
    LostReplyCalledRejected,
    HoldLimitIgnored,
    /// Refuses a statement of 16 MiB.
    PacketLimit,
    /// Leaves `read_locked` to its default, though it has a pool.
    ReadsOnASecondConnection,
    WaitsInWholeSeconds,
    NeverWaits,
    /// A waiter claims the key without looking at the record again.
    NoCheckAfterWaiting,
    /// Looks for the record before each try at the lock, and not after the one that succeeds.
    LooksOnlyBeforeEachTry,
    /// Waits for its writer, or for one of two connections, only until `Deadlines::duplicate`.
    GivesUpOnOtherKeys,
    /// What a transaction staged stays with its connection.
    StagedOutlivesRollback,
    ReadNeedsTheLock,
    SavepointNotUndone,
    DeadlineIgnored,
    ReferenceIgnored,
    StateIgnored,
    SweepDeletesRows,
    TombstoneKeepsPayload,
    EqualDeadlinesSkipped,
    EqualTimesSkipped,
    RetryHurriesDelivery,
    RetryResetsSent,
    ReceiptOmitsAction,
    ActionRepeats,
    FilterIgnoresLine,
    ErasureKeepsErrors,
    BlankKeepsBody,
    StampCountsFromNow,
    ConditionIgnored,
    AnyStateLapses,
    ExpiresAnyState,
    EraseCrossesScope,
    ScanFoldsCase,
    HorizonReadBeforeClaim,
    HorizonLowered,
    OneHorizonForAll,
    ReadOmitsHorizon,
    FollowUpsBeforeReceipt,
    AllDueAtOnce,
    /// A job's later step makes its follow-up due, whatever the earlier steps left unsettled.
    StepJumpsTheQueue,
    OperatorJumpsTheQueue,
    DeadBlocksNothing,
    LineEndsWithItsRequest,
    LineCrossesAccounts,
    LineSortedByKey,
    /// Sees that a follow-up has to wait, and lets the one before be settled before it commits.
    LineReadBeforeCommit,
    DelayIgnored,
    DelayBlocksItsRequest,
    /// Makes the next in a line due at once, whatever its delay.
    TurnEndsDelay,
    /// Counts a delay from a creation time that is in the future.
    DelayUndated,
    /// Takes only what sorts after the last id that it took.
    LeasesByCursor,
    LeaseExcludesNobody,
    LeaseLimitIgnored,
    LeasesBeforeSettling,
    /// Leases the earliest, whatever their accounts.
    AccountsTakeNoTurns,
    /// Leases retries as if they were first attempts.
    RetriesUncounted,
    RoomIgnored,
    GivenBackKeepsAttempt,
    /// Does not name the topic of a line's next follow-up.
    ReleaseUnreported,
    TopicIgnored,
    FenceIgnored,
    LapsedLeaseSettles,
    RetryKeepsAttempts,
    CleansByCreation,
    DeleteDropsUnsettled,
    LockExcludesNobody,
    /// Reads the record before it waits for the lock.
    LockReportsStaleRecord,
    DueTimeNotRenewed,
    /// Does not keep when a due time was set.
    DueTimeUndated,
    CreationTimeReplaced,
    TombstoneKeepsJournal,
    HeldJobsNotListed,
    StartedJobsDropped,
    DueIgnoresVersion,
    WriteIgnoresJournal,
    CheckpointsOutliveJob,
    ReleaseTakesJobs,
    ReleaseIgnoresCreation,
    ReleaseKeepsRecord,
    DueIgnoresOperation,
    UndoKeepsWrites,
    UndoTakesCallersWrites,
    AbandonedPartCommits,
    /// Stores a joined request's receipt on a connection of its own.
    ReceiptOutsideCallersTransaction,
    /// Reads only what is committed, and so runs a key twice in one transaction.
    OwnReceiptUnseen,
    /// Lets go of the key before the caller commits.
    PartEndsItsLock,
    /// Says that it undid a part whose transaction had ended.
    LostPartUnnoticed,
    /// Lets the caller commit after the hold, though its earlier writes are gone.
    LostTransactionCommits,
    JoinOmitsHorizon,
    BatchLocksOnlyItsFirst,
    BatchCommitsOneByOne,
    BatchAnswersReversed,
    /// Gives all of a batch's follow-ups to its first request.
    BatchPoolsFollowUps,
    BatchOmitsHorizon,
}

/// The message matters: a case that failed for another reason has not caught the flaw.
pub fn assert_fails(case: impl FnOnce() + UnwindSafe, symptom: &str) {
    let panic = catch_unwind(case).expect_err("the case passed");
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(message.contains(symptom), "the case failed, but with: {message}");
}

macro_rules! caught {
    (on $fixture:ident: $(
        $test:ident: $flaw:ident $(($detail:literal))?
            by $group:ident::$case:ident $(in $mode:ident)?, $symptom:literal;
    )*) => {$(
        #[test]
        fn $test() {
            let flaw = Flaw::$flaw $(($detail))?;
            let fixture = move || $fixture::create(Some(flaw));
            assert_fails(|| cases::$group::run::$case($(cases::Mode::$mode(),)? fixture), $symptom);
        }
    )*};
}

caught! {
    on OneWriter:
    gives_up_on_the_writer: GivesUpOnOtherKeys
        by locking::another_key_is_waited_for_past_the_duplicates_deadline,
        "before Deadlines::store";
    refuses_another_key_early: GivesUpOnOtherKeys
        by locking::only_a_single_writer_refuses_another_key_and_not_before_its_deadline,
        "before Deadlines::store";
}

caught! {
    on ManyWriters:
    gives_up_on_the_pool: GivesUpOnOtherKeys
        by locking::another_key_is_waited_for_past_the_duplicates_deadline,
        "before Deadlines::store";
    base_lock_excludes_nobody: LockExcludesNobody
        by locking::a_lock_keeps_locks_and_claims_waiting_until_it_ends, "did not wait for a lock";
    reads_on_a_second_connection: ReadsOnASecondConnection
        by concurrency::more_keys_at_once_than_connections_each_make_an_order in execute,
        "got store_busy";
    read_waits_for_its_own_lock: ReadNeedsTheLock
        by locking::a_store_reads_while_it_has_the_lock, "StoreBusy";
}

caught! {
    on Memory:
    undo_keeps_writes: UndoKeepsWrites
        by joining::an_error_undoes_the_handlers_writes_and_not_the_callers, "wrong orders";
    undo_takes_callers_writes: UndoTakesCallersWrites
        by joining::an_error_undoes_the_handlers_writes_and_not_the_callers, "wrong orders";
    dropped_part_commits: AbandonedPartCommits
        by cancellation::a_future_dropped_at_every_await_leaves_all_or_nothing in execute_in,
        "wrong orders";
    panicked_part_commits: AbandonedPartCommits
        by rollback::a_panic_leaves_nothing in execute_in, "wrong orders";
    receipt_outside_callers_transaction: ReceiptOutsideCallersTransaction
        by joining::a_rollback_leaves_nothing_and_frees_the_key, "wrong number of rows";
    own_receipt_unseen: OwnReceiptUnseen
        by joining::a_key_replays_in_its_own_transaction_and_nobody_else_sees_it,
        "expected replay, got first";
    part_ends_its_lock: PartEndsItsLock
        by joining::execute_waits_for_the_callers_commit_or_rollback, "to wait, got first";
    lost_part_unnoticed: LostPartUnnoticed
        by escapes::a_handler_that_rolls_back_makes_no_second_order in execute_in,
        "its key is not held";
    lost_transaction_commits: LostTransactionCommits
        by joining::after_a_handlers_rollback_the_key_is_held_and_only_a_rollback_succeeds,
        "a lost transaction succeeded";
    join_omits_horizon: JoinOmitsHorizon
        by joining_forget::a_forgotten_key_is_refused_and_leaves_no_row,
        "expected expired, got first";
    batch_locks_only_its_first: BatchLocksOnlyItsFirst
        by batches::execute_waits_for_a_batch, "to wait, got first";
    batch_commits_one_by_one: BatchCommitsOneByOne
        by batches::a_batch_dropped_at_any_await_stores_all_or_nothing, "wrong answers";
    batch_answers_reversed: BatchAnswersReversed
        by batches::only_new_requests_are_handled_and_answers_keep_their_order, "wrong answers";
    batch_pools_follow_ups: BatchPoolsFollowUps
        by batches::each_request_has_its_own_reference_and_follow_ups, "wrong follow-ups";
    batch_omits_horizon: BatchOmitsHorizon
        by batches_forget::a_forgotten_key_fails_only_itself_and_leaves_no_row, "wrong answers";
    no_second_look: LooksOnlyBeforeEachTry
        by locking::a_claim_sees_a_commit_made_at_any_of_its_awaits, "did not look again";
    no_second_look_after_waiting: NoCheckAfterWaiting
        by locking::a_claim_sees_a_commit_made_at_any_of_its_awaits, "did not look again";
    any_state_lapses: AnyStateLapses
        by sweep::only_completed_and_failed_records_lapse_and_expire, "wrong records have lapsed";
    expires_any_state: ExpiresAnyState
        by sweep::only_completed_and_failed_records_lapse_and_expire, "wrong records were expired";
    release_ignores_creation: ReleaseIgnoresCreation
        by jobs::a_release_frees_the_held_key_that_it_names, "another time";
    release_keeps_record: ReleaseKeepsRecord
        by jobs::a_release_frees_the_held_key_that_it_names, "still there";
    staged_job_outlives_rollback: StagedOutlivesRollback
        by jobs::a_job_staged_and_rolled_back_reaches_no_later_commit, "rolled back is stored";
    staged_follow_ups_outlive_rollback: StagedOutlivesRollback
        by enqueue::follow_ups_staged_and_rolled_back_reach_no_later_commit,
        "rolled back is stored";
    check_then_insert: CheckThenInsert
        by concurrency::a_waiter_gets_the_first_answer in execute, "to wait, got first";
    check_then_insert_with_zero_wait: CheckThenInsert
        by concurrency::zero_wait_turns_a_duplicate_away, "expected in_progress, got first";
    follow_up_due_time_undated: DueTimeUndated
        by outbox::a_pause_set_while_the_clock_was_ahead_starts_again, "wrong ones were leased";
    job_due_time_undated: DueTimeUndated
        by jobs::a_job_accepted_while_the_clock_was_ahead_runs_at_the_next_poll, "is not due";
    checkpoints_outlive_job: CheckpointsOutliveJob
        by jobs::a_write_repeats_no_payload_or_result_and_the_end_deletes_them, "has checkpoints";
    release_takes_jobs: ReleaseTakesJobs
        by jobs::a_release_deletes_no_job_and_no_receipt, "wrong record";
    receipt_after_order: ReceiptAfterOrder
        by rollback::a_failed_receipt_takes_the_order_with_it in execute, "wrong orders";
    receipt_after_order_without_a_fault: ReceiptAfterOrder
        by cancellation::a_future_dropped_at_every_await_leaves_all_or_nothing in execute,
        "wrong orders";
    account_ignored: AccountIgnored
        by identity::other_accounts_have_their_own_keys, "another id's record";
    user_ignored: UserIgnored
        by identity::other_users_have_their_own_keys, "another id's record";
    operation_ignored: OperationIgnored
        by identity::other_operations_have_their_own_keys, "another id's record";
    case_folded: CaseFolded
        by identity::case_and_spaces_count, "another id's record";
    parts_joined: PartsJoined("")
        by identity::the_boundaries_between_parts_count, "another id's record";
    parts_joined_by_a_hash: PartsJoined("#")
        by identity::no_run_of_one_character_separates_parts, "another id's record";
    parts_joined_by_colons: PartsJoined("::")
        by identity::no_run_of_one_character_separates_parts, "another id's record";
    parts_joined_by_a_long_run: PartsJoined("~~~~~~~")
        by identity::no_run_of_one_character_separates_parts, "another id's record";
    parts_joined_by_a_letter: PartsJoined("Z")
        by identity::no_run_of_one_character_separates_parts, "another id's record";
    parts_joined_by_a_symbol: PartsJoined("␟")
        by identity::no_run_of_one_character_separates_parts, "another id's record";
    parts_joined_by_a_pair: PartsJoined("=>")
        by identity::no_mix_of_characters_separates_parts, "another id's record";
    parts_joined_by_a_padded_mark: PartsJoined(" | ")
        by identity::no_mix_of_characters_separates_parts, "another id's record";
    parts_joined_by_a_word: PartsJoined("<SEP>")
        by identity::no_mix_of_characters_separates_parts, "another id's record";
    no_rollback_on_drop: NoRollbackOnDrop
        by cancellation::a_future_dropped_at_every_await_leaves_all_or_nothing in execute,
        "wrong orders";
    no_rollback_on_panic: NoRollbackOnDrop
        by rollback::a_panic_leaves_nothing in execute, "wrong orders";
    rollback_keeps_claim: RollbackKeepsClaim
        by rollback::the_key_is_free_as_soon_as_the_error_returns in execute, "got in_progress";
    result_truncated: ResultTruncated
        by content::a_result_of_megabytes_replays, "got unreadable_result";
    forgets_on_reopen: ForgetsOnReopen
        by duplicate::the_same_key_replays_without_running_the_handler in execute,
        "expected replay, got first";
    commits_not_durable: CommitsNotDurable
        by durability::an_answered_order_survives_a_crash, "the crash lost a commit";
    forgets_after_a_day: ForgetsAfterADay
        by duplicate::the_answer_replays_years_later in execute, "expected replay, got first";
    rejected_commit_hidden: RejectedCommitHidden
        by rollback::a_rejected_commit_is_reported_and_leaves_nothing in execute, "got first";
    aborted_transaction_hidden: RejectedCommitHidden
        by rollback::an_ignored_database_error_leaves_all_or_nothing in execute,
        "expected replay, got first";
    ended_transaction_unnoticed: EndedTransactionUnnoticed
        by escapes::an_ended_transaction_cannot_overwrite_a_later_receipt, "got first";
    handlers_commit_stands: HandlersCommitStands
        by escapes::a_handler_that_commits_makes_no_second_order in execute, "its key is not held";
    batch_handlers_commit_stands: HandlersCommitStands
        by escapes::a_handler_that_commits_makes_no_second_order in execute_batch,
        "its key is not held";
    autocommit_after_abort: AutocommitAfterAbort
        by escapes::a_handler_that_outlives_an_abort_makes_no_second_order in execute,
        "its key is not held";
    abort_blamed_on_handler: AbortBlamedOnHandler
        by escapes::the_handlers_error_survives_an_abort in execute, "got transaction_ended";
    abort_in_a_savepoint_blamed_on_handler: AbortBlamedOnHandler
        by savepoints::the_handlers_error_survives_a_savepoint_that_cannot_be_undone in execute,
        "got transaction_ended";
    lost_reply_called_rejected: LostReplyCalledRejected
        by rollback::a_commit_whose_reply_is_lost_is_unknown_and_its_retry_replays in execute,
        "got commit_rejected";
    hold_limit_ignored: HoldLimitIgnored
        by concurrency::a_frozen_attempt_loses_its_key_at_the_hold_limit in execute,
        "got in_progress";
    packet_limit: PacketLimit
        by content::a_result_and_a_kept_payload_both_at_the_size_limit_are_stored,
        "got commit_rejected";
    waits_in_whole_seconds: WaitsInWholeSeconds
        by concurrency::a_short_wait_is_not_rounded_up, "a wait of 100 ms took";
    never_waits: NeverWaits
        by concurrency::a_waiter_gets_the_first_answer in execute, "to wait, got in_progress";
    no_check_after_waiting: NoCheckAfterWaiting
        by concurrency::a_waiter_gets_the_first_answer in execute, "expected replay, got first";
    read_needs_the_lock: ReadNeedsTheLock
        by concurrency::reading_waits_on_no_writer, "StoreBusy";
    savepoint_not_undone: SavepointNotUndone
        by savepoints::an_error_undoes_only_its_own_savepoint in execute, "wrong orders";
    deadline_ignored: DeadlineIgnored
        by retention::a_retry_at_the_deadline_is_expired_with_the_reference_and_times in execute,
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
        by sweep::more_than_a_page_with_one_deadline_is_swept, "missed some";
    stamp_counts_from_now: StampCountsFromNow
        by sweep::a_stamp_counts_from_creation_and_moves_no_deadline,
        "expected expired, got replay";
    condition_ignored: ConditionIgnored
        by sweep::each_change_tests_its_own_condition, "ignored its condition";
    erase_crosses_scope: EraseCrossesScope
        by erase::erasing_a_user_leaves_the_rest_of_the_account, "expected replay, got expired";
    scan_folds_case: ScanFoldsCase
        by listing::pages_come_in_byte_order_and_stay_in_scope, "wrong page";
    horizon_read_before_claim: HorizonReadBeforeClaim
        by forget::a_claim_that_waited_sees_the_horizon_raised_meanwhile,
        "expected expired, got first";
    horizon_lowered: HorizonLowered
        by forget::the_horizon_only_rises, "wrong horizon";
    one_horizon_for_all: OneHorizonForAll
        by forget::each_operation_has_its_own_horizon, "expected first, got expired";
    read_omits_horizon: ReadOmitsHorizon
        by forget::a_forgotten_key_is_still_refused, "lookup has the wrong state";
    follow_ups_before_receipt: FollowUpsBeforeReceipt
        by enqueue::a_failed_receipt_adds_none, "a follow-up was left";
    follow_ups_before_receipt_without_a_fault: FollowUpsBeforeReceipt
        by enqueue::a_future_dropped_at_every_await_adds_all_or_none, "wrong follow-ups";
    all_due_at_once: AllDueAtOnce
        by outbox::only_a_requests_first_unsettled_follow_up_is_due, "wrong ones were leased";
    step_jumps_the_queue: StepJumpsTheQueue
        by unsettled::a_later_steps_follow_ups_wait_for_the_earlier_ones, "wrong ones were leased";
    operator_jumps_the_queue: OperatorJumpsTheQueue
        by outbox::an_operator_reaches_only_the_first_unsettled_follow_up, "out of turn";
    dead_blocks_nothing: DeadBlocksNothing
        by outbox::a_dead_follow_up_blocks_the_rest_until_it_is_retried, "wrong ones were leased";
    line_ends_with_its_request: LineEndsWithItsRequest
        by lines::a_failure_blocks_its_line_and_no_other,
        "wrong ones were leased";
    line_ends_with_a_joined_request: LineEndsWithItsRequest
        by joining::joined_follow_ups_keep_their_lines_and_delays,
        "wrong ones were leased";
    racing_commits_share_no_line: LineEndsWithItsRequest
        by lines::racing_commits_have_the_same_order_in_both_their_lines,
        "wrong ones were leased";
    dead_blocks_no_line: DeadBlocksNothing
        by lines::a_dead_follow_up_blocks_its_line_until_it_is_retried_or_skipped,
        "wrong ones were leased";
    line_crosses_accounts: LineCrossesAccounts
        by lines::each_account_has_its_own_lines_which_its_users_share,
        "wrong ones were leased";
    line_sorted_by_key: LineSortedByKey
        by lines::a_line_is_in_commit_order, "wrong ones were leased";
    batch_sorts_its_line: LineSortedByKey
        by batches::a_batch_joins_a_line_in_the_order_given,
        "wrong ones were leased";
    line_read_before_commit: LineReadBeforeCommit
        by lines::a_commit_that_races_the_lines_last_settlement_is_not_stranded,
        "wrong ones were leased";
    delay_ignored: DelayIgnored
        by lines::a_delayed_follow_up_waits_for_its_time_and_blocks_no_other,
        "wrong due time";
    delay_blocks_its_request: DelayBlocksItsRequest
        by lines::a_delayed_follow_up_waits_for_its_time_and_blocks_no_other,
        "wrong ones were leased";
    delay_blocks_its_job: DelayBlocksItsRequest
        by unsettled::a_steps_scheduled_follow_ups_are_not_in_its_jobs_line,
        "wrong ones were leased";
    turn_ends_delay: TurnEndsDelay
        by lines::a_delay_in_a_line_counts_from_its_commit,
        "wrong ones were leased";
    delay_undated: DelayUndated
        by lines::a_delay_set_while_the_clock_was_ahead_starts_again,
        "wrong ones were leased";
    leases_by_cursor: LeasesByCursor
        by outbox::a_late_commit_is_still_leased, "wrong ones were leased";
    lease_excludes_nobody: LeaseExcludesNobody
        by outbox::racing_leases_share_no_follow_up, "leased once";
    lease_limit_ignored: LeaseLimitIgnored
        by outbox::a_lease_takes_the_earliest_of_its_topic_up_to_its_limit,
        "wrong ones were leased";
    leases_before_settling: LeasesBeforeSettling
        by outbox::an_exchange_leases_what_its_settlements_made_due, "wrong ones were leased";
    release_unreported: ReleaseUnreported
        by outbox::an_exchange_names_the_topics_that_it_released, "wrong topics were named";
    accounts_take_no_turns: AccountsTakeNoTurns
        by outbox::accounts_take_turns_past_those_with_nothing_due, "out of turn";
    accounts_take_no_turns_under_a_relay: AccountsTakeNoTurns
        by relay::one_accounts_backlog_does_not_put_another_last, "out of turn";
    retries_uncounted: RetriesUncounted
        by outbox::retries_go_first_up_to_their_own_limit, "wrong ones were leased";
    room_ignored: RoomIgnored
        by outbox::leasing_ahead_stops_when_the_room_is_full, "wrong ones were leased";
    given_back_keeps_attempt: GivenBackKeepsAttempt
        by outbox::one_that_is_given_back_is_as_it_was, "not as it was";
    topic_ignored: TopicIgnored
        by outbox::a_lease_takes_the_earliest_of_its_topic_up_to_its_limit,
        "wrong ones were leased";
    fence_ignored: FenceIgnored
        by outbox::a_lapsed_lease_cannot_settle, "an earlier lease settled";
    fence_ignored_under_a_relay: FenceIgnored
        by relay::a_relay_whose_lease_lapsed_cannot_settle, "an earlier lease settled";
    lapsed_lease_settles: LapsedLeaseSettles
        by outbox::a_lapsed_lease_cannot_settle, "a lapsed lease settled";
    retry_keeps_attempts: RetryKeepsAttempts
        by outbox::a_dead_follow_up_blocks_the_rest_until_it_is_retried, "start the attempts again";
    cleans_by_creation: CleansByCreation
        by outbox::cleaning_takes_only_what_was_settled_long_enough_ago, "cleaned too early";
    delete_drops_unsettled: DeleteDropsUnsettled
        by unsettled::forget_keeps_a_request_until_its_follow_ups_are_settled, "was deleted";
    lock_excludes_nobody: LockExcludesNobody
        by jobs::a_taker_waits_for_a_local_step_and_sees_its_commit, "did not wait for the lock";
    cancel_passes_a_step: LockExcludesNobody
        by jobs::a_cancel_waits_for_a_local_step_and_stops_the_next, "did not wait for the step";
    lock_reports_stale_record: LockReportsStaleRecord
        by jobs::a_cancel_waits_for_a_local_step_and_stops_the_next, "as it was before the wait";
    due_time_not_renewed: DueTimeNotRenewed
        by jobs::an_interrupted_job_waits_out_its_pause, "in_progress";
    creation_time_replaced: CreationTimeReplaced
        by jobs::a_job_is_taken_over_when_its_lease_lapses_and_no_sooner, "moved the creation time";
    tombstone_keeps_journal: TombstoneKeepsJournal
        by job_retention::ended_jobs_are_erased_swept_and_forgotten, "a tombstone has a journal";
    started_jobs_dropped: StartedJobsDropped
        by jobs::started_jobs_commit_with_their_request_and_only_once in execute_batch, "number of rows";
    write_ignores_journal: WriteIgnoresJournal
        by jobs::of_jobs_that_end_together_each_checks_its_own_fence, "ignored its fence";
    equal_times_skipped: EqualTimesSkipped
        by listing::the_newest_come_first_in_pages_and_equal_payloads_are_marked, "newest first";
    retry_hurries_delivery: RetryHurriesDelivery
        by history::a_bulk_retry_takes_what_is_stuck_and_hurries_nothing_else, "under way";
    retry_resets_sent: RetryResetsSent
        by history::a_message_keeps_its_history_until_it_is_erased, "its history";
    erasure_keeps_errors: ErasureKeepsErrors
        by history::a_message_keeps_its_history_until_it_is_erased, "outlives the erasure";
    receipt_omits_action: ReceiptOmitsAction
        by history::each_action_is_recorded_once_and_outlives_an_erasure, "the wrong actions";
    action_repeats: ActionRepeats
        by history::each_action_is_recorded_once_and_outlives_an_erasure, "sent twice";
    filter_ignores_line: FilterIgnoresLine
        by history::one_filter_lists_and_skips, "the wrong follow-ups";
    blank_keeps_body: BlankKeepsBody
        by history::an_erasure_drops_unsettled_follow_ups_wherever_they_wait, "an erased body";
    due_ignores_version: DueIgnoresVersion
        by jobs::a_job_waits_for_code_of_its_version, "newer code is in the way";
    held_jobs_not_listed: HeldJobsNotListed
        by jobs::unfinished_jobs_are_listed_by_state_and_page, "K3";
    due_ignores_operation: DueIgnoresOperation
        by jobs::an_accepted_job_waits_for_a_worker_that_knows_it, "a job that it lacks";
}
