//! One owner's turn at a job: running its code, keeping the lease, and ending or letting go.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::{Mutex as AsyncMutex, Notify, OwnedSemaphorePermit, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::Instrument;

use super::draft::{Draft, Found, Locked, Next, Sealed};
use super::ending::{Earlier, Ending, Phase, Progress, Stop};
use super::error::Kind;
use super::mirror::{self, Mirror};
use super::{JobError, Limits, Plan, Steps};
use crate::background::{backoff, caught, jitter, note};
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::{Ledger, lock};
use crate::model::journal::Journal;
use crate::model::{Error, RequestId, State, milliseconds, timestamp};
use crate::store::{Detail, JobStore, JobWrite};

/// This host and process, for operators to read. It is the fence that decides who may write.
static OWNER: LazyLock<String> =
    LazyLock::new(|| format!("{}:{}", gethostname::gethostname().display(), std::process::id()));

/// A write is tried at least this often, and after that until [`Run::gives_up_at`].
const WRITE_TRIES: u32 = 3;

/// How long a run waits on a call in doubt before it lets go, so that the next one probes again.
const WAIT: Duration = Duration::from_secs(10);
/// A worker's run may wait as long as all the job's earlier waits together, up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);

pub(super) struct Run<S> {
    pub ledger: Ledger<S>,
    pub id: RequestId,
    pub limits: Limits,
    pub earlier: Earlier,
    pub live: Mutex<Live>,
    /// Taken around each of this run's writes. The heartbeat then waits here during a local step,
    /// and not in the database for the run's own lock.
    pub turn: AsyncMutex<()>,
    /// Told whenever the lease has been renewed.
    pub renewed: Notify,
    payload: String,
    trace: Option<String>,
    started: Instant,
    /// The fence, and the run's own number. The run owns the job while the stored journal has both.
    ticket: (u64, u32),
}

pub(super) struct Live {
    /// When the lease ends, by this process's clock. It counts from before the commit, so it is
    /// never later than the stored lease.
    pub leased_until: Instant,
    pub stepped_at: Instant,
    pub progress: Progress,
    /// How many finished steps this run knows to be stored. A journal with fewer has lost a commit
    /// in a failover.
    checkpoints: usize,
    /// The job's age by the database's clock, and when that was read.
    clock: (Duration, Instant),
    /// What this run last stored, if that is known and small.
    mirror: Option<Mirror>,
}

impl Live {
    /// The job's age now, in milliseconds.
    pub fn age(&self) -> u64 {
        milliseconds(self.clock.0.saturating_add(self.clock.1.elapsed())).unsigned_abs()
    }
}

impl<S: JobStore> Run<S> {
    /// A run, and the write that makes it the job's owner. `checkpoints` are the draft's, as stored.
    pub fn new(
        ledger: &Ledger<S>,
        mut draft: Draft,
        checkpoints: &[Vec<u8>],
        plan: &Plan<S>,
    ) -> Result<(Self, Sealed), Error> {
        let (journal, limits, now) = (&mut draft.journal, plan.limits, Instant::now());
        journal.owner = Some(OWNER.clone());
        journal.fence = journal.fence.wrapping_add(1);
        journal.run = fastrand::u32(..);
        journal.attempts = journal.attempts.saturating_add(1);
        plan.stamp(journal);
        let live = Live {
            leased_until: now + limits.lease,
            stepped_at: now,
            progress: Progress::default(),
            checkpoints: journal.finished_steps(),
            clock: (draft.age, now),
            mirror: None,
        };
        let earlier = Earlier {
            steps: journal.all_steps().cloned().collect(),
            attempts: journal.attempts - 1,
            outdated_since: journal.outdated_since.take(),
        };
        let run = Self {
            ledger: ledger.clone(),
            id: draft.id.clone(),
            limits,
            earlier,
            live: Mutex::new(live),
            turn: AsyncMutex::new(()),
            renewed: Notify::new(),
            payload: journal.payload().into(),
            trace: journal.trace.clone(),
            started: now,
            ticket: (journal.fence, journal.run),
        };
        journal.steps.iter_mut().for_each(|step| step.resolved = false);
        let write = draft.seal(&ledger.settings, Next::Running(limits.lease))?;
        if !S::SINGLE_WRITER {
            lock(&run.live).mirror = Mirror::of(checkpoints).and_then(|it| it.after(&write.update));
        }
        Ok((run, write))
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
        let [account, user, operation, key] = run.id.parts();
        let span = tracing::info_span!("idem.job", operation, account, user, key);
        run.ledger.settings.traces.attach(run.trace.as_deref(), &span);
        let finishing = async {
            let stop = run.work(plan, shutdown.clone()).await;
            if let Err(JobError { kind: Kind::Wait, pause, .. }) = &stop {
                drop(slot);
                run.wait(*pause, shutdown).await;
            }
            run.end(stop).await
        };
        finishing.instrument(span).await
    }

    /// Runs the job's code for as long as this run may.
    async fn work(
        self: &Arc<Self>,
        plan: &Plan<S>,
        shutdown: Option<watch::Receiver<bool>>,
    ) -> Stop {
        // The heartbeat has a task of its own, so that a step that blocks cannot starve it.
        // Dropping the set ends it.
        let mut heartbeat = JoinSet::new();
        heartbeat.spawn(self.clone().heartbeat().in_current_span());
        let working = async {
            let steps = Steps::new(self.clone(), shutdown);
            let returned = caught(async { (plan.body)(steps, &self.payload).await }).await;
            // Lets a heartbeat that is under way finish.
            drop(self.turn.lock().await);
            match returned {
                Some(returned) => self.earlier.judge(&lock(&self.live).progress, returned),
                None => Err("the job panicked".into()),
            }
        };
        tokio::select! {
            biased;
            Some(stop) = heartbeat.join_next() => Err(stop.unwrap_or_else(JobError::from)),
            stop = working => stop,
            stop = self.overdue() => Err(stop),
        }
    }

    /// Waits out some of `rest`, for a call in doubt. The run keeps the lease meanwhile, so that no
    /// other run counts the same time.
    async fn wait(&self, rest: Duration, shutdown: Option<watch::Receiver<bool>>) {
        let (beat, doubt) = (self.limits.lease / 3, self.earlier.doubt().unwrap_or_default());
        // No client is waiting for a worker's run, so its waits grow, and the provider is probed
        // less often.
        let grown =
            shutdown.as_ref().map(|_| Duration::from_millis(doubt.waited).min(LONGEST_WAIT));
        let until = Instant::now() + rest.min(beat.min(WAIT).max(grown.unwrap_or_default()));
        // Waiting uses no attempt. That is stored at once, in case the run is dropped before its
        // end.
        let attempts = self.earlier.attempts_of_calls();
        let waiting = async {
            while self.update(|journal, _| journal.attempts = attempts).await.is_ok() {
                sleep_until(until.min(Instant::now() + beat)).await;
                if until <= Instant::now() {
                    break;
                }
            }
        };
        match shutdown {
            Some(mut shutdown) => {
                tokio::select! { () = waiting => {}, _ = shutdown.wait_for(|stop| *stop) => {} }
            }
            None => waiting.await,
        }
    }

    /// When to stop trying to write: as a rule, when the lease ends. During a call it is later by
    /// the hold limit. A slow handler may keep the database for that long, and losing the call's
    /// answer would leave it in doubt.
    pub fn gives_up_at(&self) -> Instant {
        let live = lock(&self.live);
        let calling = matches!(live.progress.phase, Phase::Calling { .. } | Phase::Answered(..));
        live.leased_until + if calling { self.ledger.settings.hold_limit } else { Duration::ZERO }
    }

    /// Renews the lease, and returns when the run has to stop.
    async fn heartbeat(self: Arc<Self>) -> JobError {
        loop {
            sleep(self.limits.lease / 3).await;
            // A step that blocks cannot be stopped, but it must not keep the job for ever.
            if self.deadline() <= Instant::now() {
                return self.overdue().await;
            }
            if let Err(error) = self.update(|_, _| {}).await
                && (error.kind == Kind::Lost || self.gives_up_at() <= Instant::now())
            {
                return error;
            }
        }
    }

    /// Returns at the time limit. The heartbeat alone would miss it during a local step, when it is
    /// waiting for its turn.
    async fn overdue(&self) -> JobError {
        while Instant::now() < self.deadline() {
            sleep_until(self.deadline()).await;
        }
        format!("no step finished in {:?}", self.limits.time_limit).into()
    }

    fn deadline(&self) -> Instant {
        lock(&self.live).stepped_at + self.limits.time_limit
    }

    async fn end(&self, result: Stop) -> Result<Option<Vec<u8>>, Error> {
        let ending = Ending {
            earlier: &self.earlier,
            progress: lock(&self.live).progress.clone(),
            lasted: self.started.elapsed(),
            attempts: self.limits.attempts,
            backoff: (self.limits.backoff, jitter()),
        };
        let conclude = |journal: &mut _, now| Ok(ending.conclude(journal, &result, timestamp(now)));
        let written = match self.end_with_others(&ending, &result).await {
            Some(next) => Ok(next),
            None => self.write(Detail::Checkpoints, conclude).await,
        };
        let id = self.id.clone();
        let (error, retry_after) = match (written, &result) {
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
                // If the code did not fail the job, a cancellation did. The caller then gets
                // `None`, and reads the stored reason.
                return (error.kind != Kind::Fail)
                    .then_some(None)
                    .ok_or(Error::JobFailed { id, reason });
            }
            (Ok(_), Ok(bytes)) => {
                report(&id, State::Completed.as_str());
                return Ok(Some(bytes.clone()));
            }
        };
        report(
            &id,
            if matches!(error.kind, Kind::NotYet | Kind::Wait) { NOT_YET } else { "interrupted" },
        );
        Err(Error::JobInterrupted { id, retry_after, source: error.source.into() })
    }

    /// Ends the run in a commit with other runs' ends, if nobody has changed the journal since this
    /// run did. With `None`, the caller has to lock the record and end the run alone. That is
    /// always so for an end that needs the database's time, or adds a follow-up.
    async fn end_with_others<'s>(&self, ending: &Ending<'_>, stop: &'s Stop) -> Option<Next<'s>> {
        let _turn = self.turn.lock().await;
        let mirror = lock(&self.live).mirror.take()?;
        let is_plain = match stop {
            Ok(result) => result.len() <= mirror::LARGEST,
            Err(error) => error.kind != Kind::Outdated,
        };
        let mut journal = mirror.read().filter(|_| is_plain)?;
        let next = ending.conclude(&mut journal, stop, 0);
        let (id, age) = (self.id.clone(), Duration::ZERO);
        let draft = Draft {
            id,
            journal,
            reference: None,
            fingerprint: None,
            payload: None,
            age,
            action: None,
        };
        let Sealed { receipt, update, announcement: None } =
            draft.seal(&self.ledger.settings, next).ok()?
        else {
            return None;
        };
        let write = JobWrite { replaces: mirror.journal, receipt, update };
        if self.ledger.faults().is_aimed_at(&self.id) || !self.ledger.write_with_others(write).await
        {
            return None;
        }
        if matches!(next, Next::Running(Duration::ZERO)) {
            self.ledger.signals().jobs.send_replace(());
        }
        Some(next)
    }

    /// Locks the record if this run still owns it, and a failover has lost none of the checkpoints
    /// that the run is building on. Take the `turn` first.
    pub async fn lock(&self, detail: Detail, may_share: bool) -> Result<Locked<S>, JobError> {
        let locked = self.ledger.lock_record(&self.id, detail, may_share).await;
        let locked = locked.and_then(|(open, reading)| Found::new(open, &self.id, &reading));
        let locked = locked.map_err(JobError::ledger)?;
        let ours = locked.filter(|Locked { draft: Draft { journal, .. }, .. }| {
            (journal.fence, journal.run) == self.ticket
                && journal.finished_steps() >= lock(&self.live).checkpoints
        });
        let ours = ours.ok_or_else(|| JobError::new(Kind::Lost, "the job has been taken over"))?;
        lock(&self.live).clock = (ours.draft.age, Instant::now());
        Ok(ours)
    }

    /// Stores the draft. Like every commit of a run, that renews the lease.
    pub async fn commit(
        &self,
        open: OpenClaim<S>,
        draft: Draft,
        next: Next<'_>,
    ) -> Result<(), JobError> {
        let (until, checkpoints) =
            (Instant::now() + self.limits.lease, draft.journal.finished_steps());
        let write = draft.seal(&self.ledger.settings, next).map_err(JobError::ledger)?;
        let mirror = lock(&self.live).mirror.take().and_then(|mirror| mirror.after(&write.update));
        write.commit(open).await.map_err(JobError::ledger)?;
        let mut live = lock(&self.live);
        (live.leased_until, live.checkpoints, live.mirror) = (until, checkpoints, mirror);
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
            let written = match self.lock(detail, self.ledger.shares_commits()).await {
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

const NOT_YET: &str = "not_yet";

pub(super) fn report(id: &RequestId, outcome: &'static str) {
    let [account, user, operation, key] = id.parts();
    if outcome != State::Completed.as_str() && outcome != NOT_YET {
        tracing::warn!(operation, account, user, key, outcome, "a job stopped");
    }
    metrics::counter!("idem_job_runs_total", "operation" => operation.to_owned(), "outcome" => outcome).increment(1);
}
