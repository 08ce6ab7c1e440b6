//! What is stored of a job, and changing it under the record's lock.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::hold::Hold;
use crate::settings::bounded;
use crate::store::{Deadlines, IdempotencyStore, Receipt, Record, RecordStore, milliseconds};
use crate::{Error, Ledger, RequestId, State, nesting};

/// A stored format, as JSON. Times are timestamps of the database's clock. Payloads and results are
/// JSON in strings, which keeps every digit.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub payload: String,
    pub owner: Option<String>,
    /// Rises whenever the job changes hands.
    pub fence: u64,
    /// Random for each run, since a database that loses commits can give out one fence twice.
    pub run: u32,
    /// Runs since a step last finished.
    pub attempts: u32,
    pub steps: Vec<Step>,
    /// Why it last stopped.
    pub note: Option<String>,
    pub resolutions: Vec<Verdict>,
    /// Since when every run has ended before a step that an earlier one began.
    pub outdated_since: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Step {
    pub name: String,
    /// A remote step's key, which never changes.
    pub key: Option<String>,
    pub doubt: Option<Doubt>,
    pub result: Option<String>,
    /// The result is an operator's, and no run has gone on from it, so it may still be corrected.
    pub resolved: bool,
}

/// When calls were made that may have had their effect.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub first: i64,
    pub last: i64,
    /// There was one call, and its owner has said that it is no longer making it.
    #[serde(default)]
    pub stopped: bool,
    /// How long later owners have waited, in milliseconds of their monotonic clocks.
    #[serde(default)]
    pub waited: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub action: String,
    pub step: Option<String>,
    pub by: String,
    pub why: String,
    pub at: i64,
}

impl Journal {
    pub fn of(record: &Record) -> Result<Self, Error> {
        let Some(journal) = &record.journal else { return Ok(Self::default()) };
        serde_json::from_slice(journal).map_err(|_| Error::Schema {
            problem: "a job's journal is not as this version of idem writes it".into(),
        })
    }

    /// How many steps have finished.
    pub fn checkpoints(&self) -> usize {
        self.steps.iter().filter(|step| step.result.is_some()).count()
    }

    /// The call in doubt, if there is one.
    pub fn doubt(&mut self) -> Option<&mut Doubt> {
        self.steps.last_mut()?.doubt.as_mut()
    }

    /// Moves the times of a call in doubt with a clock that has stepped back.
    fn step_back(&mut self, by: Duration) {
        if let Some(doubt) = self.doubt() {
            let by = milliseconds(by);
            (doubt.first, doubt.last) = (doubt.first - by, doubt.last - by);
        }
    }

    /// Leaves it with no owner, and fences off the last one.
    pub fn release(&mut self) {
        self.owner = None;
        self.fence += 1;
    }
}

/// What a job is to be after a write.
#[derive(Clone, Copy)]
pub(super) enum Next<'a> {
    /// Free to be taken after this long.
    Running(Duration),
    Held,
    Completed(&'a [u8]),
    Failed,
}

/// The parts of a job's record that every write carries over.
#[derive(Default)]
pub(super) struct Draft {
    pub journal: Journal,
    pub reference: Option<String>,
    pub fingerprint: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
}

/// An unfinished job that nobody else can change.
pub(super) struct Locked<S: IdempotencyStore> {
    pub hold: Hold<S>,
    pub draft: Draft,
    pub state: State,
    /// Since when it has been free to be taken, if it is.
    pub due: Option<SystemTime>,
    /// Its lease or pause, if that has to start again because the clock has stepped back.
    pub restart: Option<Duration>,
    pub created_at: SystemTime,
    pub now: SystemTime,
}

impl<S: RecordStore> Ledger<S> {
    /// `None` unless the id is a running or held job.
    pub(super) async fn lock_job(&self, id: &RequestId) -> Result<Option<Locked<S>>, Error> {
        if nesting::would_wait_for_itself(self.address(), id, S::SINGLE_WRITER) {
            return Err(Error::Nested { id: id.clone() });
        }
        let deadlines = Deadlines {
            duplicate: Instant::now(),
            store: self.settings.patience(),
            hold: self.settings.hold,
        };
        let (transaction, reading) =
            bounded(deadlines.store, self.store().lock(id, deadlines)).await?;
        let Some(record) = reading.record.filter(|record| record.header.state.is_unfinished())
        else {
            return Ok(None);
        };
        let (mut journal, now) = (Journal::of(&record)?, reading.now);
        let Record { header, fingerprint, payload, .. } = record;
        let (mut due, mut restart) = (header.due_at.filter(|&due| due <= now), None);
        if let Some((due_at, set_at)) = header.due_at.zip(header.due_set_at)
            && now < set_at
        {
            journal.step_back(set_at.duration_since(now).unwrap_or_default());
            restart = due_at.duration_since(set_at).ok().filter(|pause| !pause.is_zero());
            due = restart.is_none().then_some(now);
        }
        Ok(Some(Locked {
            hold: Hold::new(self, id, transaction, None),
            draft: Draft { journal, reference: header.reference, fingerprint, payload },
            state: header.state,
            due,
            restart,
            created_at: header.created_at,
            now,
        }))
    }
}

impl Draft {
    pub async fn commit<S: IdempotencyStore>(
        mut self,
        hold: Hold<S>,
        next: Next<'_>,
    ) -> Result<(), Error> {
        let (state, due_in, result) = match next {
            Next::Running(due_in) => (State::Running, Some(due_in), None),
            Next::Held => (State::Held, None, None),
            Next::Completed(result) => (State::Completed, None, Some(result)),
            Next::Failed => (State::Failed, None, None),
        };
        if state.replays() {
            self.journal.payload.clear();
            self.journal.steps.iter_mut().for_each(|step| step.result = None);
        }
        let journal = serde_json::to_vec(&self.journal)
            .map_err(|error| Error::CommitRejected { retryable: false, source: error.into() })?;
        let (id, ledger) = (hold.id.clone(), hold.ledger.clone());
        let receipt = Receipt {
            reference: self.reference,
            keep: ledger.settings.window(id.operation()).filter(|_| state.replays()),
            fingerprint: self.fingerprint,
            result: result.map(Vec::from),
            payload: self.payload,
            journal: Some(journal),
            due_in,
            ..Receipt::bare(&id, state)
        };
        hold.commit(receipt).await?;
        if due_in == Some(Duration::ZERO) {
            ledger.signals().jobs.send_replace(());
        }
        Ok(())
    }
}
