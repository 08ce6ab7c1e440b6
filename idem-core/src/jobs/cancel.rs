//! Stopping a job before its next step.

use super::draft::{Locked, Next};
use super::operator::check_decision;
use crate::ledger::Ledger;
use crate::model::journal::CANCEL;
use crate::model::{Error, RequestId, State, timestamp};
use crate::store::{Detail, JobStore};

impl<S: JobStore> Ledger<S> {
    /// Stops an unfinished job before its next step, and stores who did so, when and why. Its
    /// finished steps stand, as does a local step under way, which this waits for.
    ///
    /// It gives [`State::Failed`], or [`State::Held`] if a call is in doubt or in flight. That call
    /// may have its effect: find out, and [`resolve`](Self::resolve) the job, which then fails.
    /// Cancelling again changes nothing, and gives the state as it is.
    ///
    /// # Errors
    /// [`Error::NotCancellable`] if the id is unknown, is no job, or has ended some other way;
    /// [`Error::InvalidArgument`] as for `resolve`; [`Error::StoreBusy`] if a local step outlasts the
    /// wait; or the database's failure.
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
        let Some(Locked { open, mut draft, state, now, .. }) = locked else {
            return self.cancelled_already(id).await;
        };
        let journal = &mut draft.journal;
        if journal.cancellation().is_some() {
            return Ok(state);
        }
        journal.decide(CANCEL, by, why, timestamp(now));
        journal.note = journal.cancellation();
        journal.drop_unsent();
        journal.release();
        // A call is marked under this same lock before it is sent, so with no mark none will be.
        let (next, state) = match journal.doubt() {
            Some(_) => (Next::Held, State::Held),
            None => (Next::Failed, State::Failed),
        };
        draft.commit(open, next).await.map(|()| state)
    }

    /// The answer for an id that had no unfinished job.
    async fn cancelled_already(&self, id: &RequestId) -> Result<State, Error> {
        let found = self.lookup(id).await?;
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
