//! One owner's turn at a job: taking it, keeping the lease, and ending or letting go.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::error::Kind;
use super::journal::{Draft, Journal, Locked, Next, Step};
use super::{JobError, Limits, Plan, Steps};
use crate::background::{backoff, caught, note};
use crate::hold::Hold;
use crate::store::RecordStore;
use crate::{Error, Ledger, RequestId, State, lock};

/// For operators to read. The fence, not this, says who may write.
static OWNER: LazyLock<String> =
    LazyLock::new(|| format!("{}:{}", gethostname::gethostname().display(), std::process::id()));

/// Losing the write after a remote call would leave that call in doubt, so a write is tried this
/// often, and then for as long as the lease lasts.
const WRITE_TRIES: u32 = 3;

pub(super) struct Run<S> {
    pub ledger: Ledger<S>,
    pub id: RequestId,
    pub limits: Limits,
    /// The steps that earlier runs had begun.
    pub earlier: Vec<Step>,
    pub live: Mutex<Live>,
    /// Keeps the heartbeat from waiting for this run's own lock on the record.
    pub turn: AsyncMutex<()>,
    payload: String,
    /// The fence, and the run's own number.
    ticket: (u64, u32),
}

pub(super) struct Live {
    /// By this process's clock, and so never later than the stored lease.
    pub leased_until: Instant,
    pub stepped_at: Instant,
    /// How many steps this run has begun.
    pub position: usize,
    /// How many checkpoints the stored journal is known to have had.
    checkpoints: usize,
    /// A step's error, which overrules whatever the job goes on to do.
    pub stop: Option<JobError>,
    /// This run has made a call that has no checkpoint.
    pub calling: bool,
    /// The result that an operator gave did not decode.
    pub refused_resolution: bool,
}

impl<S: RecordStore> Run<S> {
    /// `None` if the job is not due, or has run out of attempts and is now held.
    pub async fn take(
        ledger: &Ledger<S>,
        id: &RequestId,
        plan: &Plan<S>,
    ) -> Result<Option<Self>, Error> {
        let Some(Locked { hold, mut draft, due: Some(due), .. }) = ledger.lock_job(id).await?
        else {
            return Ok(None);
        };
        let journal = &mut draft.journal;
        if journal.owner.is_some() {
            journal.calling_until(due);
        }
        if journal.attempts < plan.limits.attempts {
            return Self::start(hold, draft, plan).await.map(Some);
        }
        journal.note =
            Some(format!("it was run {} times without finishing a step", journal.attempts));
        journal.release();
        draft.commit(hold, Next::Held).await?;
        report(id, State::Held.as_str());
        Ok(None)
    }

    pub async fn start(hold: Hold<S>, mut draft: Draft, plan: &Plan<S>) -> Result<Self, Error> {
        let (journal, limits, now) = (&mut draft.journal, plan.limits, Instant::now());
        journal.owner = Some(OWNER.clone());
        journal.fence += 1;
        journal.run = fastrand::u32(..);
        journal.attempts += 1;
        let live = Live {
            leased_until: now + limits.lease,
            stepped_at: now,
            position: 0,
            checkpoints: journal.checkpoints(),
            stop: None,
            calling: false,
            refused_resolution: false,
        };
        let run = Self {
            ledger: hold.ledger.clone(),
            id: hold.id.clone(),
            limits,
            earlier: journal.steps.clone(),
            live: Mutex::new(live),
            turn: AsyncMutex::new(()),
            payload: journal.payload.clone(),
            ticket: (journal.fence, journal.run),
        };
        journal.steps.iter_mut().for_each(|step| step.resolved = false);
        draft.commit(hold, Next::Running(limits.lease)).await.map(|()| run)
    }

    /// Runs the job to its result, or to `None` if this is no longer its owner.
    pub async fn finish(
        self,
        plan: &Plan<S>,
        shutdown: Option<watch::Receiver<bool>>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let run = Arc::new(self);
        let working = async {
            let steps = Steps::new(run.clone(), shutdown);
            let result = caught(async { (plan.body)(steps, &run.payload).await }).await;
            // Lets a heartbeat that is under way finish.
            drop(run.turn.lock().await);
            match result {
                Some(result) => run.judge(result),
                None => Err("the job panicked".into()),
            }
        };
        let result = tokio::select! {
            biased;
            stop = run.heartbeat() => Err(stop),
            result = working => result,
            stop = run.overdue() => Err(stop),
        };
        run.end(result).await
    }

    fn judge(&self, result: Result<Vec<u8>, JobError>) -> Result<Vec<u8>, JobError> {
        let live = lock(&self.live);
        if let Some(stop) = &live.stop {
            return Err(stop.clone());
        }
        match self.earlier.get(live.position) {
            Some(step) if result.as_ref().err().is_none_or(|error| error.kind == Kind::Fail) => {
                Err(JobError::hold(format!(
                    "the code ended before step {:?}, which an earlier run began",
                    step.name
                )))
            }
            _ => result,
        }
    }

    /// Renews the lease, and returns when the run has to stop.
    async fn heartbeat(&self) -> JobError {
        loop {
            sleep(self.limits.lease / 3).await;
            if let Err(error) = self.update(|_, _| {}).await
                && (error.kind == Kind::Lost || lock(&self.live).leased_until <= Instant::now())
            {
                return error;
            }
        }
    }

    /// Returns at the time limit. The heartbeat cannot watch for that: it waits for a local step.
    async fn overdue(&self) -> JobError {
        let limit = self.limits.time_limit;
        let deadline = || lock(&self.live).stepped_at + limit;
        while Instant::now() < deadline() {
            sleep_until(deadline()).await;
        }
        format!("no step finished in {limit:?}").into()
    }

    async fn end(&self, result: Result<Vec<u8>, JobError>) -> Result<Option<Vec<u8>>, Error> {
        let Live { calling, refused_resolution, .. } = *lock(&self.live);
        let written = self.write(|journal, now| {
            journal.release();
            if calling {
                journal.calling_until(now);
            }
            if refused_resolution && let Some(step) = journal.steps.last_mut() {
                step.resolved = true;
            }
            journal.note = result.as_ref().err().map(|error| note(&*error.source));
            match &result {
                Ok(bytes) => Next::Completed(bytes),
                Err(error) => self.next(error, journal),
            }
        });
        let id = self.id.clone();
        let (error, retry_after) = match (written.await, &result) {
            (Err(error), _) if error.kind == Kind::Lost => return Ok(None),
            (Err(error), _) => (error, self.limits.lease),
            (Ok(Next::Running(pause)), Err(error)) => (error.clone(), pause),
            (Ok(Next::Held), _) => {
                report(&id, State::Held.as_str());
                return Err(Error::NeedsReconciliation { id });
            }
            (Ok(_), Err(error)) => {
                report(&id, State::Failed.as_str());
                return Err(Error::JobFailed { id, reason: note(&*error.source) });
            }
            (Ok(_), Ok(bytes)) => {
                report(&id, State::Completed.as_str());
                return Ok(Some(bytes.clone()));
            }
        };
        report(&id, "interrupted");
        Err(Error::JobInterrupted { id, retry_after, source: error.source.into() })
    }

    fn next(&self, error: &JobError, journal: &mut Journal) -> Next<'static> {
        match error.kind {
            Kind::Fail => Next::Failed,
            Kind::Hold => Next::Held,
            Kind::Yield => {
                journal.attempts = journal.attempts.saturating_sub(1);
                Next::Running(Duration::ZERO)
            }
            _ if journal.attempts >= self.limits.attempts => Next::Held,
            _ => Next::Running(backoff(self.limits.backoff, journal.attempts).max(error.pause)),
        }
    }

    /// Locks the record if this run still owns it, and a failover has lost none of the checkpoints
    /// that the run is building on. Take the `turn` first.
    pub async fn lock(&self) -> Result<Locked<S>, JobError> {
        let locked = self.ledger.lock_job(&self.id).await.map_err(JobError::ledger)?;
        let ours = locked.filter(|Locked { draft: Draft { journal, .. }, .. }| {
            (journal.fence, journal.run) == self.ticket
                && journal.checkpoints() >= lock(&self.live).checkpoints
        });
        ours.ok_or_else(|| JobError::new(Kind::Lost, "the job has been taken over"))
    }

    /// Every commit renews the lease.
    pub async fn commit(
        &self,
        hold: Hold<S>,
        draft: Draft,
        next: Next<'_>,
    ) -> Result<(), JobError> {
        let (until, checkpoints) =
            (Instant::now() + self.limits.lease, draft.journal.checkpoints());
        draft.commit(hold, next).await.map_err(JobError::ledger)?;
        let mut live = lock(&self.live);
        (live.leased_until, live.checkpoints) = (until, checkpoints);
        Ok(())
    }

    /// Edits the journal and keeps the job. `edit` must be safe to apply twice.
    pub async fn update(&self, edit: impl Fn(&mut Journal, SystemTime)) -> Result<(), JobError> {
        let editing = move |journal: &mut Journal, now| {
            edit(journal, now);
            Next::Running(self.limits.lease)
        };
        self.write(editing).await.map(drop)
    }

    async fn write<'a>(
        &self,
        edit: impl Fn(&mut Journal, SystemTime) -> Next<'a>,
    ) -> Result<Next<'a>, JobError> {
        let _turn = self.turn.lock().await;
        let mut tries = 0;
        loop {
            tries += 1;
            let written = match self.lock().await {
                Ok(Locked { hold, mut draft, now, .. }) => {
                    let next = edit(&mut draft.journal, now);
                    self.commit(hold, draft, next).await.map(|()| next)
                }
                Err(error) => Err(error),
            };
            let again = tries < WRITE_TRIES || Instant::now() < lock(&self.live).leased_until;
            match written {
                Err(error) if error.kind == Kind::Retry && again => {
                    sleep(backoff(Duration::from_millis(100), tries.min(4))).await;
                }
                done => return done,
            }
        }
    }
}

fn report(id: &RequestId, outcome: &'static str) {
    let [account, user, operation, key] = id.parts();
    if outcome != State::Completed.as_str() {
        tracing::warn!(operation, account, user, key, outcome, "a job stopped");
    }
    metrics::counter!("idem_job_runs_total", "operation" => operation.to_owned(), "outcome" => outcome).increment(1);
}
