//! The ways in which a ledger is broken on purpose. `proofs.rs` shows that the auditor catches each.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Flaw {
    /// Commits the order without its receipt
    ForgetsKeys,
    /// Commits the receipt without its order
    LosesWrites,
    /// Replays for any payload
    IgnoresPayloads,
    /// Refuses the payload that it has just stored
    RefusesRetries,
    /// Reports a commit as rolled back
    DeniesCommits,
    /// Never delivers a request's second follow-up
    StrandsFollowUps,
    /// Repeats a remote call under a new key
    ChangesKeys,
    /// Commits part of a batch
    SplitsBatches,
    /// Commits a joined request without its caller's write
    LeavesCallers,
    /// Puts no follow-up in its named line
    IgnoresLines,
    /// Sends a delayed follow-up at once
    IgnoresDelays,
    /// Repeats a call that only an operator may settle
    SkipsOperators,
    /// Lets a cancelled job go on
    CancelsNothing,
    /// Has no tripwire, and so stores what a handler writes after ending its transaction
    LetsWritesEscape,
    /// The same, through `begin`
    EscapesFromBegin,
    /// The same, in a batch
    EscapesFromBatches,
    /// The same, in a job's step
    EscapesFromSteps,
    /// Leaves a key free after a write has escaped from the caller's transaction
    HoldsNoKey,
    /// Commits a request without the job that it started
    LosesStartedJobs,
    /// Stores each started job twice
    StartsJobsTwice,
    /// Commits a request without its wake
    LosesWakes,
    /// Fails a job without saying so
    FailsSilently,
    /// Forgets a finished step, so that the next run repeats it
    ForgetsSteps,
    /// Keeps what a relay has leased ahead only in that relay's memory
    DropsBuffers,
    /// Gives back an attempt that a delivery has used
    ReusesAttempts,
    /// Applies a user's bulk action to the whole account
    WidensBulkActions,
    /// Leaves a follow-up out of a bulk action
    CutsBulkActions,
    /// Stores no count for a bulk action
    CountsNoActions,
    /// Leaves a voided key free
    VoidsNothing,
    /// Keeps an erased result
    ErasesNothing,
    /// Forgets a key without raising the horizon
    DropsHorizons,
    /// Loses its keys in the upgrade
    UpgradesBadly,
    /// Publishes only its inserts
    HidesUpdates,
}

impl Flaw {
    /// The SQL that makes this flaw. Those without any are made in the worker.
    pub fn sql(self) -> Option<String> {
        if self.lets_writes_escape() {
            return Some(
                "CREATE OR REPLACE FUNCTION idem_arm() RETURNS void LANGUAGE sql AS ''".into(),
            );
        }
        let trigger = match self {
            Self::ForgetsKeys => {
                "AFTER INSERT ON idem_requests BEGIN DELETE FROM idem_requests WHERE operation = 'order'; END"
            }
            Self::LosesWrites => "BEFORE INSERT ON entries BEGIN SELECT raise(IGNORE); END",
            Self::StrandsFollowUps => {
                "BEFORE UPDATE ON idem_follow_ups WHEN old.due_from IS NULL BEGIN SELECT raise(IGNORE); END"
            }
            Self::SplitsBatches => {
                "BEFORE INSERT ON entries WHEN new.request = 1 BEGIN SELECT raise(IGNORE); END"
            }
            Self::LeavesCallers => {
                "BEFORE INSERT ON entries WHEN new.step = 'noted' BEGIN SELECT raise(IGNORE); END"
            }
            Self::DropsHorizons => "BEFORE INSERT ON idem_horizons BEGIN SELECT raise(IGNORE); END",
            Self::UpgradesBadly => {
                "AFTER UPDATE ON idem_schema BEGIN DELETE FROM idem_requests; END"
            }
            Self::HoldsNoKey => {
                "AFTER INSERT ON idem_requests WHEN new.state = 'held' BEGIN DELETE FROM idem_requests; END"
            }
            Self::LosesStartedJobs => {
                "AFTER INSERT ON idem_requests BEGIN DELETE FROM idem_requests WHERE operation = 'refund'; END"
            }
            Self::StartsJobsTwice => {
                "AFTER INSERT ON idem_requests WHEN new.operation = 'refund' BEGIN
                 INSERT INTO idem_requests (account, user_id, operation, key, state, reference, created_at,
                                            due_from, scheduled_at, version, fingerprint, journal)
                 VALUES (new.account, '', 'refund', new.key || '2', new.state, new.reference, new.created_at,
                         new.due_from, new.scheduled_at, new.version, new.fingerprint, new.journal); END"
            }
            Self::LosesWakes => {
                "AFTER INSERT ON idem_follow_ups BEGIN DELETE FROM idem_follow_ups WHERE topic LIKE '%wake%'; END"
            }
            Self::FailsSilently => {
                "AFTER INSERT ON idem_follow_ups BEGIN DELETE FROM idem_follow_ups WHERE topic = 'failed'; END"
            }
            Self::ForgetsSteps => {
                "AFTER UPDATE ON idem_requests
                 WHEN CAST(new.journal AS text) ->> 'fence' = 1 AND CAST(new.journal AS text) ->> '$.steps[#-1].name' = 'begin'
                 BEGIN UPDATE idem_requests SET journal = CAST(json_remove(CAST(journal AS text), '$.steps[0]') AS blob)
                       WHERE rowid = new.rowid; END"
            }
            Self::DropsBuffers => {
                "AFTER UPDATE ON idem_follow_ups WHEN new.leased = 0 BEGIN DELETE FROM idem_follow_ups WHERE position = new.position; END"
            }
            Self::ReusesAttempts => {
                "AFTER UPDATE ON idem_follow_ups WHEN old.error IS NULL AND new.error IS NOT NULL
                 BEGIN UPDATE idem_follow_ups SET attempts = 0 WHERE position = new.position; END"
            }
            Self::CutsBulkActions => {
                "BEFORE UPDATE ON idem_follow_ups WHEN new.state = 'skipped' AND old.position = 1 BEGIN SELECT raise(IGNORE); END"
            }
            Self::CountsNoActions => "AFTER UPDATE ON idem_actions BEGIN UPDATE idem_actions SET count = NULL; END",
            _ => return None,
        };
        Some(format!("CREATE TRIGGER flaw {trigger}"))
    }

    /// Whether it needs sqlx, where only the tripwire stops a write after a handler's `ROLLBACK`.
    pub fn lets_writes_escape(self) -> bool {
        use Flaw::*;
        matches!(self, LetsWritesEscape | EscapesFromBegin | EscapesFromBatches | EscapesFromSteps)
    }
}
