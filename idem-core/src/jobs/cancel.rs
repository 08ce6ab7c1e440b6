//! Stopping a job before its next step.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::JobError;
use super::draft::{Locked, Next};
use crate::ledger::Ledger;
use crate::ledger::acting::check_decision;
use crate::model::journal::{CANCEL, Journal};
use crate::model::{Error, RequestId, State, Target, timestamp};
use crate::store::{Detail, JobStore};

/// The pause between looks at a job whose owner has yet to stop.
const PAUSE: Duration = Duration::from_millis(20);

impl<S: JobStore> Ledger<S> {
    /// Stops an unfinished job before its next step, and stores who did so, when and why. Its
    /// finished steps stand, as does a local step under way, which this waits for.
    ///
    /// | it gives | when |
    /// |---|---|
    /// | [`State::Failed`] | The job has stopped. |
    /// | [`State::Held`] | A call or a step is in doubt, and may have its effect. Find out, and [`resolve`](Self::resolve) the job, which then fails. |
    /// | [`State::Running`] | Its owner has crashed or has not come to a step within the wait, or an operator has just finished a step. No further step will run. The next run fails the job, or completes it if it has no step left. |
    ///
    /// Cancelling again stores nothing more, and gives the state as it is.
    ///
    /// # Errors
    /// [`Error::NotCancellable`] if the id is unknown, is no job, or has ended some other way, as it
    /// has if the step under way was its last; [`Error::InvalidArgument`] as for `resolve`;
    /// [`Error::StoreBusy`] if a local step outlasts the wait; or the database's failure.
    ///
    /// # Example: stop a payout to the wrong payee
    ///
    /// ```
    /// use idem::{Job, RequestId, Scope, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let job = Job::new("payout", async |_, _: u32| Ok(()));
    /// let id = RequestId::new(Scope::account("A7"), "payout", "K1")?;
    /// ledger.accept_job(&job, &id, &500).await?;
    /// assert_eq!(ledger.cancel_job(&id, "ana", "wrong payee").await?, State::Failed);
    /// # Ok(()) }
    /// ```
    pub async fn cancel_job(&self, id: &RequestId, by: &str, why: &str) -> Result<State, Error> {
        check_decision(by, why)?;
        let locked = self.lock_job(id, Detail::Checkpoints).await?.filter(|locked| locked.is_job);
        let Some(Locked { open, mut draft, state, now, due_in, .. }) = locked else {
            return self.state_after_cancel(id, Instant::now()).await;
        };
        let journal = &mut draft.journal;
        if journal.cancellation().is_none() {
            journal.decide(CANCEL, by, why, timestamp(now));
            journal.note = journal.cancellation();
            draft.action = self.action(CANCEL, Target::request(id))?;
        } else if journal.doubt().is_some() {
            return Ok(state);
        }
        // A run stores a call's doubt under this same lock before it sends the call. So if there is
        // no doubt now, nothing has been sent, and the run will see the cancellation first.
        if journal.doubt().is_some() {
            journal.release();
            return draft.commit(open, Next::Held).await.map(|()| State::Held);
        }
        journal.drop_unsent();
        // A job with no owner can fail now, unless an operator has just said that its latest step
        // happened. That may have been its final step, and the job should then complete.
        if journal.owner.is_none() && !journal.steps.last().is_some_and(|step| step.resolved) {
            journal.release();
            return draft.commit(open, Next::Failed).await.map(|()| State::Failed);
        }
        // Only the job's code knows whether a step is left, or whether a write escaped from the last.
        let lease = due_in.unwrap_or_default();
        draft.commit(open, Next::Running(lease)).await?;
        self.state_after_cancel(id, self.settings.patience().min(Instant::now() + lease)).await
    }

    /// Waits until `deadline` for a cancelled job's owner to stop.
    async fn state_after_cancel(&self, id: &RequestId, deadline: Instant) -> Result<State, Error> {
        let mut found = self.lookup(id).await?;
        while found.state == State::Running && Instant::now() < deadline {
            sleep(PAUSE).await;
            found = self.lookup(id).await?;
        }
        let reason = match (found.state, found.job) {
            (state, Some(job)) if job.cancelled => return Ok(state),
            (State::NotRecorded, _) => "nothing is recorded under this id; check it, or void it",
            (State::Voided, _) => "its key was voided, so it never ran",
            (State::Expired, _) => "it has ended, and its result has expired",
            (_, None) => "it is a request, and not a job",
            (State::Completed, _) => "the job has already completed",
            (State::Failed, _) => "the job has already failed",
            (State::Running | State::Held, _) => "the job was accepted just now; cancel it again",
        };
        Err(Error::NotCancellable { reason })
    }
}

/// Stops a cancelled job that is about to begin a step.
pub(super) fn check(journal: &Journal) -> Result<(), JobError> {
    journal.cancellation().map_or(Ok(()), |cancellation| Err(JobError::fail(cancellation)))
}
