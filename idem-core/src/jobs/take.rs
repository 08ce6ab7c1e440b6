//! Becoming a job's owner, for one job or for many in one commit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Plan;
use super::draft::{Draft, Found, Locked, Next, Sealed};
use super::run::{Run, report};
use crate::ledger::Ledger;
use crate::ledger::open_claim::OpenClaim;
use crate::model::journal::Journal;
use crate::model::{Error, RequestId, State};
use crate::store::{Detail, JobStore, JobUpdate, JobWrite, Reading, Receipt};

/// How long to wait before taking over a job whose owner may only have been unable to reach the
/// database. It is well over the pause between that owner's tries.
const STAND_BACK: Duration = Duration::from_millis(500);

/// How long a job whose journal cannot be read is kept from the head of the queue.
const UNREADABLE_PAUSE: Duration = Duration::from_secs(60);

impl<S: JobStore> Run<S> {
    /// Stores a new job as this run's.
    pub async fn start(open: OpenClaim<S>, draft: Draft, plan: &Plan<S>) -> Result<Self, Error> {
        let (run, write) = Self::new(&open.ledger, draft, &[], plan)?;
        write.commit(open).await.map(|()| run)
    }

    /// `None` if the job is not due, needs newer code, or has run out of attempts and is now held.
    pub async fn take(
        ledger: &Ledger<S>,
        id: &RequestId,
        plan: &Plan<S>,
    ) -> Result<Option<Self>, Error> {
        let Some((found, reading)) = lock_after_owner(ledger, id, plan).await? else {
            return Ok(None);
        };
        let Locked { open, mut draft, due_in, restart, .. } = found;
        match due_in {
            _ if draft.journal.version > plan.version => Ok(None),
            Some(Duration::ZERO) if may_run(&draft.journal, plan) => {
                let (run, write) = Self::new(ledger, draft, checkpoints(&reading), plan)?;
                write.commit(open).await.map(|()| Some(run))
            }
            Some(Duration::ZERO) => {
                hold(&mut draft.journal);
                draft.commit(open, Next::Held).await?;
                report(id, State::Held.as_str());
                Ok(None)
            }
            Some(pause) if restart => draft.commit(open, Next::Running(pause)).await.map(|()| None),
            _ => Ok(None),
        }
    }

    /// For a job that the store has locked among others. The run may begin once the write has
    /// committed. `None` leaves the job to [`take`](Self::take).
    pub fn take_with_others(
        ledger: &Ledger<S>,
        id: &RequestId,
        reading: Reading,
        plan: &Plan<S>,
    ) -> Option<(Self, JobWrite)> {
        let mut found = Found::new((), id, &reading).ok()??;
        let is_plain = found.due_in == Some(Duration::ZERO)
            && !found.restart
            && found.draft.journal.version <= plan.version
            && may_run(&found.draft.journal, plan)
            && !may_be_calling(&mut found)
            && !ledger.faults().is_aimed_at(id);
        is_plain.then_some(())?;
        let (run, Sealed { receipt, update, .. }) =
            Self::new(ledger, found.draft, checkpoints(&reading), plan).ok()?;
        Some((run, JobWrite { replaces: reading.extras.job?.journal, receipt, update }))
    }
}

fn checkpoints(reading: &Reading) -> &[Vec<u8>] {
    reading.extras.job.as_ref().map_or(&[], |job| &job.checkpoints)
}

fn may_run<S>(journal: &Journal, plan: &Plan<S>) -> bool {
    // A cancelled job gets one attempt more, since only a run can end it.
    let attempts = plan.limits.attempts.saturating_add(journal.cancellation().is_some().into());
    journal.check_whole().is_ok() && journal.attempts < attempts
}

/// Notes why a due job is held: it has no attempts left, or a checkpoint is missing.
fn hold(journal: &mut Journal) {
    journal.note = Some(match journal.check_whole() {
        Ok(()) => format!("it was run {} times without finishing a step", journal.attempts),
        Err(error) => error.to_string(),
    });
    journal.release();
    journal.out_of_attempts = journal.check_whole().is_ok() && journal.cancellation().is_none();
}

/// Whether its lease has lapsed in the middle of a call.
fn may_be_calling<Lock>(found: &mut Found<Lock>) -> bool {
    let journal = &mut found.draft.journal;
    found.due_in == Some(Duration::ZERO) && journal.owner.is_some() && journal.doubt().is_some()
}

/// Locks a job in order to take it. A lease also lapses when the database is busy or away, and the
/// owner may then be queueing with a call's answer, so that owner gets the first turn.
async fn lock_after_owner<S: JobStore>(
    ledger: &Ledger<S>,
    id: &RequestId,
    plan: &Plan<S>,
) -> Result<Option<(Locked<S>, Reading)>, Error> {
    let mut stood_back = 0;
    loop {
        let asked = Instant::now();
        let (open, reading) =
            ledger.lock_record(id, Detail::Checkpoints, ledger.shares_commits()).await?;
        let mut found = match Found::new((), id, &reading) {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(None),
            Err(error) => return postpone(open, id, reading, plan).await.and(Err(error)),
        };
        // If this lock was slow to get, the database may have kept the owner out too. So stand back
        // again, up to three times.
        let had_its_turn = stood_back == 3 || stood_back > 0 && asked.elapsed() < STAND_BACK;
        if had_its_turn || !may_be_calling(&mut found) {
            return Ok(Some((found.under(open), reading)));
        }
        drop(open);
        sleep(STAND_BACK).await;
        stood_back += 1;
    }
}

/// Changes nothing but the due time of a running job whose journal cannot be read.
async fn postpone<S: JobStore>(
    open: OpenClaim<S>,
    id: &RequestId,
    reading: Reading,
    plan: &Plan<S>,
) -> Result<(), Error> {
    let job = reading.extras.job.filter(|job| job.due.is_some());
    let Some((record, job)) = reading.record.zip(job) else { return Ok(()) };
    let receipt = Receipt {
        reference: record.header.reference,
        fingerprint: record.fingerprint,
        payload: record.payload,
        ..Receipt::new(id, State::Running)
    };
    let update =
        JobUpdate { version: plan.version, ..JobUpdate::new(job.journal, Some(UNREADABLE_PAUSE)) };
    Sealed { receipt, update, announcement: None }.commit(open).await
}
