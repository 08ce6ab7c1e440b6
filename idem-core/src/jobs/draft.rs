//! Changing what is stored of a job, under its record's lock.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::encoding;
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::settings::{Settings, bounded};
use crate::ledger::{Ledger, decision, nesting, trace};
use crate::model::journal::Journal;
use crate::model::{Error, RequestId, State, new_key};
use crate::store::{
    Claim, Deadlines, Detail, Due, Enqueued, Header, JobStore, JobUpdate, NewAction, Reading,
    Receipt, Record,
};

/// What a job is to be after a write.
#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) enum Next<'a> {
    /// Running, and free for any run to take after this long.
    Running(Duration),
    Held,
    Completed(&'a [u8]),
    Failed,
}

/// The parts of a job's record that every write carries over.
pub(super) struct Draft {
    pub id: RequestId,
    pub journal: Journal,
    pub reference: Option<String>,
    pub fingerprint: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    /// How long before it was locked the record was created.
    pub age: Duration,
    /// The operator's action to record with this write, if any.
    pub action: Option<NewAction>,
}

/// An unfinished job that nobody else can change.
pub(super) type Locked<S> = Found<OpenClaim<S>>;

/// An unfinished job, with whatever keeps it locked.
pub(super) struct Found<Lock> {
    pub open: Lock,
    pub draft: Draft,
    pub state: State,
    /// It is `false` for a held request, which is locked in the same way but has no journal.
    pub is_job: bool,
    /// What is left of its lease or pause, while it is running. At zero it is free to be taken.
    pub due_in: Option<Duration>,
    /// The clock has stepped back, so that lease or pause has to start again.
    pub restart: bool,
    pub created_at: SystemTime,
    pub now: SystemTime,
}

/// A write that is ready to be made.
pub(super) struct Sealed {
    pub receipt: Receipt,
    pub update: JobUpdate,
    pub announcement: Option<Enqueued>,
}

impl<S: JobStore> Ledger<S> {
    /// `None` unless the id is a running or held job. To take it or end it, ask for its checkpoints.
    pub(super) async fn lock_job(
        &self,
        id: &RequestId,
        detail: Detail,
    ) -> Result<Option<Locked<S>>, Error> {
        let (open, reading) = self.lock_record(id, detail, false).await?;
        Found::new(open, id, &reading)
    }

    /// With `may_share`, the reading may show writes that are yet to commit. Act on it only once a
    /// write under this lock has committed.
    pub(super) async fn lock_record(
        &self,
        id: &RequestId,
        detail: Detail,
        may_share: bool,
    ) -> Result<(OpenClaim<S>, Reading), Error> {
        nesting::check_write(self, Some(id))?;
        let deadlines =
            Deadlines::new(Instant::now(), self.settings.patience(), self.settings.hold_limit);
        let claim = Claim { may_share, ..Claim::new(id, None, deadlines) };
        let (transaction, reading) =
            bounded(deadlines.store, self.store().lock_job(&claim, detail)).await?;
        let mut open = OpenClaim::new(self, [id.clone()], transaction);
        if may_share {
            open.share();
        }
        Ok((open, reading))
    }
}

impl<Lock> Found<Lock> {
    /// `None` unless the reading is of a running or held record.
    pub fn new(open: Lock, id: &RequestId, reading: &Reading) -> Result<Option<Self>, Error> {
        let unfinished = reading.record.as_ref().filter(|it| it.header.state.is_unfinished());
        let Some(Record { header, fingerprint, payload, .. }) = unfinished.cloned() else {
            return Ok(None);
        };
        let (mut journal, now, job) =
            (decision::journal(reading)?, reading.now, &reading.extras.job);
        let (due_in, restart) = match job.as_ref().and_then(|job| job.due) {
            Some(Due { from, set_at }) => {
                journal.step_back(set_at.duration_since(now).unwrap_or_default());
                (Some(from.duration_since(now.max(set_at)).unwrap_or_default()), now < set_at)
            }
            None => (None, false),
        };
        let Header { state, reference, created_at, .. } = header;
        let age = now.duration_since(created_at).unwrap_or_default();
        let draft =
            Draft { id: id.clone(), journal, reference, fingerprint, payload, age, action: None };
        Ok(Some(Self {
            open,
            draft,
            state,
            is_job: job.is_some(),
            due_in,
            restart,
            created_at,
            now,
        }))
    }
}

impl Found<()> {
    pub fn under<Lock>(self, open: Lock) -> Found<Lock> {
        let Self { draft, state, is_job, due_in, restart, created_at, now, .. } = self;
        Found { open, draft, state, is_job, due_in, restart, created_at, now }
    }
}

impl Sealed {
    pub async fn commit<S: JobStore>(self, mut open: OpenClaim<S>) -> Result<(), Error> {
        let (ledger, due_in) = (open.ledger.clone(), self.update.due_in);
        if let Some(announcement) = self.announcement {
            open.tx.outbox().add_follow_up(announcement);
        }
        S::stage_job(&mut open.tx.transaction, self.update);
        open.commit(self.receipt).await?;
        if due_in == Some(Duration::ZERO) {
            ledger.signals().jobs.send_replace(());
        }
        Ok(())
    }
}

impl Draft {
    pub async fn commit<S: JobStore>(
        self,
        open: OpenClaim<S>,
        next: Next<'_>,
    ) -> Result<(), Error> {
        self.seal(&open.ledger.settings, next)?.commit(open).await
    }

    pub fn seal(mut self, settings: &Settings, next: Next<'_>) -> Result<Sealed, Error> {
        let (state, due_in, result) = match next {
            Next::Running(due_in) => (State::Running, Some(due_in), None),
            Next::Held => (State::Held, None, None),
            Next::Completed(result) => (State::Completed, None, Some(result)),
            Next::Failed => (State::Failed, None, None),
        };
        let announcement = self.announcement(state);
        let update = self.update(state, due_in);
        let update = update
            .map_err(|error| Error::CommitRejected { retryable: false, source: error.into() })?;
        let receipt = Receipt {
            reference: self.reference,
            keep: settings.window(self.id.operation()).filter(|_| state.replays()),
            fingerprint: self.fingerprint,
            result: result.map(Vec::from),
            payload: self.payload,
            action: self.action,
            ..Receipt::new(&self.id, state)
        };
        Ok(Sealed { receipt, update, announcement })
    }

    /// The follow-up that says that the job has failed. It is not checked against the size limit,
    /// since a job must always be able to fail.
    fn announcement(&self, state: State) -> Option<Enqueued> {
        let journal = &self.journal;
        let topic = journal.failure_topic.as_ref().filter(|_| state == State::Failed)?;
        let finished = journal.all_steps().filter(|step| step.result.is_some());
        let in_doubt = journal.steps.last().filter(|step| step.doubt.is_some());
        let json = serde_json::json!({
            "reason": journal.note.as_deref().unwrap_or_default(),
            "cancelled": journal.cancellation().is_some(),
            "steps": Vec::from_iter(finished.map(|step| &step.name)),
            "step_in_doubt": in_doubt.map(|step| &step.name),
        });
        let body = trace::wrap(journal.trace.as_deref(), json.to_string().into());
        Some(Enqueued::new(new_key(), topic.clone(), body))
    }

    /// What to store beside the receipt. While the job is unfinished, a large payload and large
    /// results move to checkpoints, so that later writes need not repeat them.
    fn update(&mut self, state: State, due_in: Option<Duration>) -> serde_json::Result<JobUpdate> {
        let mut checkpoints = Vec::new();
        if state.replays() {
            self.payload = self.payload.take().or(self.journal.kept_payload().map(Into::into));
            self.journal.close();
        } else if self.payload.is_some() || !self.journal.is_small() {
            let kept = self.payload.take().map(|payload| encoding::text(&payload));
            checkpoints = self.journal.take_checkpoints(kept)?;
        }
        let (journal, version) = (serde_json::to_vec(&self.journal)?, self.journal.version);
        Ok(JobUpdate { journal, due_in, version, checkpoints })
    }
}
