//! One owner's turn at a job: taking it, keeping the lease, and ending or letting go.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::draft::{Draft, Locked, Next};
use super::error::{Kind, SHORTEST_PAUSE};
use super::{JobError, Limits, Plan, Steps};
use crate::background::{backoff, caught, note};
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::{Ledger, lock};
use crate::model::journal::{Journal, Step};
use crate::model::{Error, RequestId, State, milliseconds, timestamp};
use crate::store::{Detail, JobStore};

/// For operators to read. The fence, not this, says who may write.
static OWNER: LazyLock<String> =
    LazyLock::new(|| format!("{}:{}", gethostname::gethostname().display(), std::process::id()));

/// A write is tried this often, and then until [`Run::gives_up_at`].
const WRITE_TRIES: u32 = 3;

/// How long a taker stands back for an owner that was only kept from the database. It is well over
/// the pause between that owner's tries.
const STAND_BACK: Duration = Duration::from_millis(500);

/// How long a run waits on a call in doubt before it lets go, so that the next one probes again.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// About how often a job is offered again while only code that lacks its last step takes it.
const OUTDATED_PAUSE: Duration = Duration::from_secs(5);
/// After this long, that step is taken to have been removed.
const OUTDATED_LIMIT: Duration = Duration::from_secs(60 * 60);

pub(super) struct Run<S> {
    pub ledger: Ledger<S>,
    pub id: RequestId,
    pub limits: Limits,
    /// The steps that earlier runs had begun.
    pub earlier: Vec<Step>,
    pub live: Mutex<Live>,
    /// Keeps the heartbeat from waiting for this run's own lock on the record.
    pub turn: AsyncMutex<()>,
    /// Told whenever the lease has been renewed.
    pub renewed: Notify,
    payload: String,
    started: Instant,
    /// The journal's count before this run.
    attempts: u32,
    outdated_since: Option<i64>,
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
    /// An earlier call of the same step is in doubt too.
    pub repeating: bool,
    /// The call's checkpoint and its position, until it is known to be stored.
    pub answer: Option<(usize, Step)>,
    /// The result that an operator gave did not decode.
    pub refused_resolution: bool,
}

impl<S: JobStore> Run<S> {
    /// `None` if the job is not due, or has run out of attempts and is now held.
    pub async fn take(
        ledger: &Ledger<S>,
        id: &RequestId,
        plan: &Plan<S>,
    ) -> Result<Option<Self>, Error> {
        let (open, mut draft) = match lock_after_owner(ledger, id).await? {
            Some(Locked { open, draft, due_in: Some(Duration::ZERO), .. }) => (open, draft),
            Some(Locked { open, draft, due_in: Some(pause), restart: true, .. }) => {
                return draft.commit(open, Next::Running(pause)).await.map(|()| None);
            }
            _ => return Ok(None),
        };
        let journal = &mut draft.journal;
        // It takes a run to carry out a cancellation.
        let is_cancelled = journal.cancellation().is_some();
        let attempts = plan.limits.attempts.saturating_add(is_cancelled.into());
        journal.note = Some(match journal.check_whole() {
            Ok(()) if journal.attempts < attempts => {
                return Self::start(open, draft, plan).await.map(Some);
            }
            Ok(()) => format!("it was run {} times without finishing a step", journal.attempts),
            Err(error) => error.to_string(),
        });
        journal.release();
        journal.out_of_attempts = journal.check_whole().is_ok() && !is_cancelled;
        draft.commit(open, Next::Held).await?;
        report(id, State::Held.as_str());
        Ok(None)
    }

    pub async fn start(
        open: OpenClaim<S>,
        mut draft: Draft,
        plan: &Plan<S>,
    ) -> Result<Self, Error> {
        let (journal, limits, now) = (&mut draft.journal, plan.limits, Instant::now());
        journal.owner = Some(OWNER.clone());
        journal.fence += 1;
        journal.run = fastrand::u32(..);
        journal.attempts += 1;
        let live = Live {
            leased_until: now + limits.lease,
            stepped_at: now,
            position: 0,
            checkpoints: journal.finished_steps(),
            stop: None,
            calling: false,
            repeating: false,
            answer: None,
            refused_resolution: false,
        };
        let run = Self {
            ledger: open.ledger.clone(),
            id: draft.id.clone(),
            limits,
            earlier: journal.all_steps().cloned().collect(),
            live: Mutex::new(live),
            turn: AsyncMutex::new(()),
            renewed: Notify::new(),
            payload: journal.payload().into(),
            started: now,
            attempts: journal.attempts - 1,
            outdated_since: journal.outdated_since.take(),
            ticket: (journal.fence, journal.run),
        };
        journal.steps.iter_mut().for_each(|step| step.resolved = false);
        draft.commit(open, Next::Running(limits.lease)).await.map(|()| run)
    }

    /// Runs the job to its result, or to `None` if this is no longer its owner. A worker's `slot`
    /// is given back early if all that is left is to wait.
    pub async fn finish(
        self,
        plan: &Plan<S>,
        shutdown: Option<watch::Receiver<bool>>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let run = Arc::new(self);
        let working = async {
            let steps = Steps::new(run.clone(), shutdown.clone());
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
        if let Err(JobError { kind: Kind::Wait, pause, .. }) = &result {
            drop(slot);
            run.wait(*pause, shutdown).await;
        }
        run.end(result).await
    }

    /// Lets some of `rest` pass as the job's owner, so that no two runs count the same time.
    async fn wait(&self, rest: Duration, shutdown: Option<watch::Receiver<bool>>) {
        // A run that is dropped while it waits must not have used up an attempt either.
        if self.update(|journal, _| journal.attempts = self.attempts).await.is_err() {
            return;
        }
        let pause = rest.min(self.limits.lease / 3).min(LONGEST_WAIT);
        match shutdown {
            Some(mut shutdown) => drop(timeout(pause, shutdown.wait_for(|stop| *stop)).await),
            None => sleep(pause).await,
        }
    }

    fn judge(&self, result: Result<Vec<u8>, JobError>) -> Result<Vec<u8>, JobError> {
        let live = lock(&self.live);
        if let Some(stop) = &live.stop {
            return Err(stop.clone());
        }
        match self.earlier.get(live.position) {
            Some(step) if result.as_ref().err().is_none_or(|error| error.kind == Kind::Fail) => {
                let name = &step.name;
                let why =
                    format!("the code ended before step {name:?}, which an earlier run began");
                Err(JobError::new(Kind::Outdated, why))
            }
            _ => result,
        }
    }

    /// When to stop trying to write. Losing a call's outcome would leave it in doubt, so that
    /// outwaits a handler that keeps the database for as long as it may.
    pub fn gives_up_at(&self) -> Instant {
        let live = lock(&self.live);
        live.leased_until + if live.calling { self.ledger.settings.hold } else { Duration::ZERO }
    }

    /// Renews the lease, and returns when the run has to stop.
    async fn heartbeat(&self) -> JobError {
        loop {
            sleep(self.limits.lease / 3).await;
            if let Err(error) = self.update(|_, _| {}).await
                && (error.kind == Kind::Lost || self.gives_up_at() <= Instant::now())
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
        let Live { calling, repeating, refused_resolution, .. } = *lock(&self.live);
        let answer = lock(&self.live).answer.take();
        let waited = u64::try_from(self.started.elapsed().as_millis()).unwrap_or(0);
        let waiting = result.as_ref().is_err_and(|error| error.kind == Kind::Wait);
        let written = self.write(Detail::Checkpoints, |journal, now| {
            journal.release();
            if let Some((position, step)) = &answer {
                journal.record(*position, step.clone());
            }
            if let Some(doubt) = journal.doubt() {
                doubt.stopped |= calling && !repeating;
                doubt.waited = doubt.waited.saturating_add(if waiting { waited } else { 0 });
            }
            if refused_resolution {
                self.restore_last_step(journal);
            }
            journal.note = result.as_ref().err().map(|error| note(&*error.source));
            Ok(match &result {
                Ok(bytes) => {
                    journal.outrun_cancellation();
                    Next::Completed(bytes)
                }
                Err(error) => self.next(error, journal, timestamp(now)),
            })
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
                let reason = note(&*error.source);
                // Any other kind of error met a cancellation, which is then the stored reason.
                return (error.kind != Kind::Fail)
                    .then_some(None)
                    .ok_or(Error::JobFailed { id, reason });
            }
            (Ok(_), Ok(bytes)) => {
                report(&id, State::Completed.as_str());
                return Ok(Some(bytes.clone()));
            }
        };
        report(&id, if error.kind == Kind::NotYet { NOT_YET } else { "interrupted" });
        Err(Error::JobInterrupted { id, retry_after, source: error.source.into() })
    }

    /// This run has not gone on from an operator's result, so that may still be corrected.
    fn restore_last_step(&self, journal: &mut Journal) {
        if let Some((step, before)) = self.earlier.split_last().filter(|(step, _)| step.resolved) {
            journal.put(before.len(), step.clone());
        }
    }

    /// Whether the step that stopped this run is finished after all, as when its commit's reply was lost.
    fn is_step_stored(&self, journal: &Journal) -> bool {
        let live = lock(&self.live);
        live.stop.is_some() && journal.finished_steps() >= live.position.max(1)
    }

    fn next(&self, error: &JobError, journal: &mut Journal, now: i64) -> Next<'static> {
        match error.kind {
            Kind::Fail => Next::Failed,
            // That may have been its last step, which only another run can tell.
            Kind::Retry if journal.cancellation().is_some() && self.is_step_stored(journal) => {
                Next::Running(Duration::ZERO)
            }
            _ if journal.cancellation().is_some() => {
                journal.note = journal.cancellation();
                Next::Failed
            }
            Kind::Hold => Next::Held,
            Kind::Yield => {
                journal.attempts = journal.attempts.saturating_sub(1);
                Next::Running(Duration::ZERO)
            }
            Kind::NotYet => {
                journal.attempts = journal.attempts.saturating_sub(1);
                Next::Running(error.pause.max(SHORTEST_PAUSE))
            }
            Kind::Wait => {
                journal.attempts = self.attempts;
                Next::Running(Duration::ZERO)
            }
            Kind::Outdated => {
                self.restore_last_step(journal);
                journal.attempts = self.attempts;
                let since = self.outdated_since.map_or(now, |since| since.min(now));
                if now.saturating_sub(since) >= milliseconds(OUTDATED_LIMIT) {
                    return Next::Held;
                }
                journal.outdated_since = Some(since);
                Next::Running(backoff(OUTDATED_PAUSE, 1))
            }
            _ if journal.attempts >= self.limits.attempts => {
                journal.out_of_attempts = true;
                Next::Held
            }
            _ => Next::Running(backoff(self.limits.backoff, journal.attempts).max(error.pause)),
        }
    }

    /// Locks the record if this run still owns it, and a failover has lost none of the checkpoints
    /// that the run is building on. Take the `turn` first.
    pub async fn lock(&self, detail: Detail) -> Result<Locked<S>, JobError> {
        let locked = self.ledger.lock_job(&self.id, detail).await.map_err(JobError::ledger)?;
        let ours = locked.filter(|Locked { draft: Draft { journal, .. }, .. }| {
            (journal.fence, journal.run) == self.ticket
                && journal.finished_steps() >= lock(&self.live).checkpoints
        });
        ours.ok_or_else(|| JobError::new(Kind::Lost, "the job has been taken over"))
    }

    /// Every commit renews the lease.
    pub async fn commit(
        &self,
        open: OpenClaim<S>,
        draft: Draft,
        next: Next<'_>,
    ) -> Result<(), JobError> {
        let (until, checkpoints) =
            (Instant::now() + self.limits.lease, draft.journal.finished_steps());
        draft.commit(open, next).await.map_err(JobError::ledger)?;
        let mut live = lock(&self.live);
        (live.leased_until, live.checkpoints) = (until, checkpoints);
        self.renewed.notify_waiters();
        Ok(())
    }

    /// Edits the journal and keeps the job. `edit` must be safe to apply twice.
    pub async fn update(&self, edit: impl Fn(&mut Journal, SystemTime)) -> Result<(), JobError> {
        let editing = move |journal: &mut Journal, now| {
            edit(journal, now);
            Ok(Next::Running(self.limits.lease))
        };
        self.write(Detail::Journal, editing).await.map(drop)
    }

    pub async fn write<'a>(
        &self,
        detail: Detail,
        edit: impl Fn(&mut Journal, SystemTime) -> Result<Next<'a>, JobError>,
    ) -> Result<Next<'a>, JobError> {
        let _turn = self.turn.lock().await;
        let mut tries = 0;
        loop {
            tries += 1;
            let written = match self.lock(detail).await {
                Ok(Locked { open, mut draft, now, .. }) => {
                    let next = edit(&mut draft.journal, now)?;
                    self.commit(open, draft, next).await.map(|()| next)
                }
                Err(error) => Err(error),
            };
            let again = tries < WRITE_TRIES || Instant::now() < self.gives_up_at();
            match written {
                Err(error) if error.kind == Kind::Retry && again => {
                    sleep(backoff(Duration::from_millis(100), tries.min(2))).await;
                }
                done => return done,
            }
        }
    }
}

/// Locks a job in order to take it. A lease also lapses when the database is busy or away, and the
/// owner may then be queueing with a call's answer, so that owner gets the first turn.
async fn lock_after_owner<S: JobStore>(
    ledger: &Ledger<S>,
    id: &RequestId,
) -> Result<Option<Locked<S>>, Error> {
    let mut locked = ledger.lock_job(id, Detail::Checkpoints).await?;
    for _ in 0..3 {
        let Some(Locked { draft: Draft { journal, .. }, due_in: Some(Duration::ZERO), .. }) =
            &mut locked
        else {
            break;
        };
        if journal.owner.is_none() || journal.doubt().is_none() {
            break;
        }
        drop(locked);
        sleep(STAND_BACK).await;
        let asked = Instant::now();
        locked = ledger.lock_job(id, Detail::Checkpoints).await?;
        // Whatever made this wait may have kept the owner out too.
        if asked.elapsed() < STAND_BACK {
            break;
        }
    }
    Ok(locked)
}

const NOT_YET: &str = "not_yet";

pub(super) fn report(id: &RequestId, outcome: &'static str) {
    let [account, user, operation, key] = id.parts();
    if outcome != State::Completed.as_str() && outcome != NOT_YET {
        tracing::warn!(operation, account, user, key, outcome, "a job stopped");
    }
    metrics::counter!("idem_job_runs_total", "operation" => operation.to_owned(), "outcome" => outcome).increment(1);
}
