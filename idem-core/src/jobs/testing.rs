//! A worker's steps, one at a time, for the feature `testing`.

use tokio::sync::watch;

use super::Worker;
use super::run::Run;
use crate::ledger::decision;
use crate::ledger::settings::bounded;
use crate::model::{Error, RequestId, State, timestamp};
use crate::store::{JobStore, Purpose, Reading};

impl<S: JobStore> Worker<S> {
    /// Up to `limit` due jobs of each operation, by its name.
    pub(crate) async fn due(&self, limit: u32) -> Result<Vec<RequestId>, Error> {
        let (mut plans, mut due) = (Vec::from_iter(self.plans.values()), Vec::new());
        plans.sort_unstable_by_key(|plan| &plan.operation);
        for plan in plans {
            let (store, deadline) = (self.ledger.store(), self.ledger.settings.patience());
            let looking = store.due_jobs(&plan.operation, plan.version, limit, deadline);
            due.extend(bounded(deadline, looking).await?);
        }
        Ok(due)
    }

    /// Runs the job as far as it goes. It gives `false` if the job was not there to be taken.
    pub(crate) async fn run_one(&self, id: &RequestId) -> Result<bool, Error> {
        let Some(plan) = self.plans.get(id.operation()) else { return Ok(false) };
        let taken = Run::take(&self.ledger, id, plan).await?;
        let reading = self.read(id).await?;
        let Some(mut run) = taken else {
            return match reading.record.map(|record| record.header.state) {
                Some(State::Held) => Err(Error::NeedsReconciliation { id: id.clone() }),
                _ => Ok(false),
            };
        };
        // Count the time that has passed on the store's clock as waited. A real worker counts only
        // its monotonic clock, which a test cannot move.
        for doubt in run.earlier.steps.iter_mut().filter_map(|step| step.doubt.as_mut()) {
            let passed = timestamp(reading.now).saturating_sub(doubt.last);
            doubt.waited = doubt.waited.max(passed.try_into().unwrap_or(0));
        }
        // A shutdown signal whose sender is dropped. It never stops a job, but it ends a wait on a
        // call in doubt at once.
        let (_, shutdown) = watch::channel(false);
        Ok(run.finish(plan, Some(shutdown), None).await?.is_some())
    }

    /// Why the job last stopped.
    pub(crate) async fn note(&self, id: &RequestId) -> Result<String, Error> {
        Ok(decision::journal(&self.read(id).await?)?.note.unwrap_or_default())
    }

    async fn read(&self, id: &RequestId) -> Result<Reading, Error> {
        self.ledger.read(id, Purpose::Lookup, self.ledger.settings.patience()).await
    }
}
