//! A worker's loop for one operation: take as many jobs as can start, and run each on a task.

use std::collections::{HashMap, HashSet};
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Plan;
use super::run::Run;
use crate::background::{caught, logged};
use crate::ledger::Ledger;
use crate::ledger::settings::bounded;
use crate::model::RequestId;
use crate::store::JobStore;

/// The most jobs that one commit starts.
const MOST_TAKEN: usize = 256;
const MOST_REFUSED: usize = 500;

pub(super) struct Queue<'w, S> {
    ledger: &'w Ledger<S>,
    plan: Arc<Plan<S>>,
    slots: Arc<Semaphore>,
    stop: watch::Receiver<bool>,
    /// Each task gives its job's id, and whether it could lock the job.
    tasks: JoinSet<(RequestId, bool)>,
    /// The jobs that have a task.
    mine: HashMap<RequestId, Taken>,
    /// The jobs that could not be taken since the last poll. They are not tried again until the
    /// next poll.
    refused: HashSet<RequestId>,
    /// Whether to look for jobs when a slot is free. A worker that looked whenever a task ended
    /// would spin on a job that is due but cannot be taken.
    look: bool,
    /// The last look may have left jobs that are due.
    more: bool,
}

#[derive(PartialEq)]
enum Taken {
    WithOthers,
    /// The store may list it as due again, because its task has yet to take it or its lease has
    /// lapsed. So each look asks for one job more, to see past it.
    InTheWay,
}

impl<'w, S: JobStore> Queue<'w, S> {
    pub fn new(
        ledger: &'w Ledger<S>,
        plan: &Plan<S>,
        concurrency: u32,
        stop: watch::Receiver<bool>,
    ) -> Self {
        let slots = Arc::new(Semaphore::new((concurrency as usize).min(Semaphore::MAX_PERMITS)));
        let (plan, tasks, mine) = (Arc::new(plan.clone()), JoinSet::new(), HashMap::new());
        Self {
            ledger,
            plan,
            slots,
            stop,
            tasks,
            mine,
            refused: HashSet::new(),
            look: true,
            more: false,
        }
    }

    pub async fn serve(mut self, poll: Duration) {
        let (mut woken, mut polled) = (self.ledger.signals().jobs.subscribe(), Instant::now());
        while !*self.stop.borrow_and_update() {
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => {
                    if let Ok((id, was_locked)) = ended {
                        self.mine.remove(&id);
                        let is_new = was_locked || self.refused.len() < MOST_REFUSED && self.refused.insert(id);
                        self.look |= is_new && self.more;
                    }
                }
                _ = self.stop.changed() => {}
                Ok(slot) = self.slots.clone().acquire_owned(), if self.look => {
                    woken.mark_unchanged();
                    self.take(slot).await;
                }
                _ = woken.changed() => self.look = true,
                () = sleep_until(polled + poll) => {
                    self.refused.clear();
                    (self.look, polled) = (true, Instant::now());
                }
            }
        }
        while self.tasks.join_next().await.is_some() {}
    }

    async fn take(&mut self, slot: OwnedSemaphorePermit) {
        let others = std::iter::from_fn(|| self.slots.clone().try_acquire_owned().ok());
        let slots = Vec::from_iter([slot].into_iter().chain(others).take(MOST_TAKEN));
        let (free, ledger, plan, mine) = (slots.len(), self.ledger, &*self.plan, &self.mine);
        let in_the_way = mine.values().filter(|taken| **taken == Taken::InTheWay).count();
        let limit = u32::try_from(free + in_the_way + self.refused.len()).unwrap_or(u32::MAX);

        let mut runs = Vec::new();
        let mut start = |id: &RequestId, reading| {
            (runs.len() < free && !mine.contains_key(id) && !self.refused.contains(id))
                .then_some(())?;
            let (run, write) = Run::take_with_others(ledger, id, reading, plan)?;
            runs.push(run);
            Some(write)
        };
        let deadline = ledger.settings.patience();
        let taking =
            ledger.store().take_jobs(&plan.operation, plan.version, limit, deadline, &mut start);
        let left = match logged("looking for jobs", bounded(deadline, taking).await) {
            Some(left) => left,
            // The database may be refusing only one of these jobs, so each is taken again by
            // itself.
            None => runs.drain(..).map(|run| run.id).collect(),
        };

        runs.retain(|run| !left.contains(&run.id));
        let is_full = runs.len() + left.len() >= limit as usize;
        (self.look, self.more) = (is_full && !runs.is_empty(), is_full || !left.is_empty());
        let mut jobs = Vec::from_iter(runs.into_iter().map(|run| (run.id.clone(), Some(run))));
        for id in left.into_iter().filter(|id| !self.refused.contains(id)) {
            match self.mine.get_mut(&id) {
                Some(taken) => self.look |= replace(taken, Taken::InTheWay) == Taken::WithOthers,
                None => jobs.push((id, None)),
            }
        }
        for ((id, run), slot) in jobs.into_iter().zip(slots) {
            self.spawn(id, run, slot);
        }
    }

    fn spawn(&mut self, id: RequestId, run: Option<Run<S>>, slot: OwnedSemaphorePermit) {
        self.mine
            .insert(id.clone(), if run.is_some() { Taken::WithOthers } else { Taken::InTheWay });
        let (ledger, plan, stop) = (self.ledger.clone(), self.plan.clone(), self.stop.clone());
        self.tasks.spawn(async move {
            let running = async {
                let run = match run {
                    None => logged("taking a job", Run::take(&ledger, &id, &plan).await)?,
                    taken => taken,
                };
                // The run stores and reports how it ended.
                if let Some(run) = run {
                    let _ = run.finish(&plan, Some(stop), Some(slot)).await;
                }
                Some(())
            };
            let was_locked = caught(running).await.flatten().is_some();
            (id, was_locked)
        });
    }
}
