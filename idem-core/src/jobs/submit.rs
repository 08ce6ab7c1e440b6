//! Starting a job, or finding what became of it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

use super::Job;
use super::draft::{Draft, Next};
use super::run::Run;
use crate::encoding;
use crate::fingerprint::Taken;
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::request::Request;
use crate::ledger::telemetry::Observer;
use crate::ledger::{Acquired, Ledger, Outcome};
use crate::model::journal::Journal;
use crate::model::{Content, Error, RequestId, State};
use crate::store::{JobStore, Purpose, Reading, Receipt};

impl<S: JobStore> Ledger<S> {
    /// Runs the job here and now, or replays its result. If an earlier attempt left it unfinished
    /// and its lease has lapsed, this one resumes it. If this future is dropped, the job goes on
    /// with the next retry or [`Worker`](crate::Worker).
    ///
    /// # Errors
    /// [`Error::InProgress`] while another attempt has the job, [`Error::JobInterrupted`],
    /// [`Error::JobFailed`], [`Error::NeedsReconciliation`], or as [`execute`](Self::execute).
    pub async fn run_job<P, T>(
        &self,
        job: &Job<S, P, T>,
        id: &RequestId,
        payload: &P,
    ) -> Result<Outcome<T>, Error>
    where
        P: Serialize + DeserializeOwned,
        T: DeserializeOwned,
    {
        Submission::new(payload, payload).run(self, job, id).await
    }

    /// Stores the job for a [`Worker`](crate::Worker) to run. The value is `None` until the job has
    /// completed, and `replayed` says whether an earlier attempt had already stored it.
    ///
    /// # Errors
    /// [`Error::JobFailed`], [`Error::NeedsReconciliation`], or as [`execute`](Self::execute).
    pub async fn accept_job<P, T>(
        &self,
        job: &Job<S, P, T>,
        id: &RequestId,
        payload: &P,
    ) -> Result<Outcome<Option<T>>, Error>
    where
        P: Serialize + DeserializeOwned,
        T: DeserializeOwned,
    {
        Submission::new(payload, payload).accept(self, job, id).await
    }
}

/// A job's payload `P`, with something else, `C`, to compare its retries by. That may be the body that
/// the payload was read from, so that a change to its type cannot refuse a retry.
#[must_use = "a submission does nothing until it is run or accepted"]
pub struct Submission<'a, P, C: ?Sized> {
    /// `None` stands for the JSON text of `compared`.
    payload: Option<&'a P>,
    compared: &'a C,
}

impl<'a, C: Serialize + ?Sized> Submission<'a, String, C> {
    /// The job gets the text that serde_json writes for `value`, as it must to pass the same bytes on
    /// in every run. A retry may differ in whatever [canonical JSON](crate::canonical_json) ignores.
    pub fn json(value: &'a C) -> Self {
        Self { payload: None, compared: value }
    }
}

impl<'a, P: Serialize + DeserializeOwned, C: Serialize + ?Sized> Submission<'a, P, C> {
    /// The job gets `payload`, and the fingerprint is that of `compared`.
    pub fn new(payload: &'a P, compared: &'a C) -> Self {
        Self { payload: Some(payload), compared }
    }

    /// As [`Ledger::run_job`].
    ///
    /// # Errors
    /// As that.
    pub async fn run<S: JobStore, T: DeserializeOwned>(
        self,
        ledger: &Ledger<S>,
        job: &Job<S, P, T>,
        id: &RequestId,
    ) -> Result<Outcome<T>, Error> {
        let (plan, mut observer) = (&job.plan, Observer::start(id));
        let span = observer.span.clone();
        let running = async {
            let mut request = self.request(ledger, &plan.operation, id)?;
            let run = match ledger.acquire(id, None, false).await? {
                Acquired::Won(open) => {
                    let (open, draft) = self.draft(open, request.unsealed()).await?;
                    Some(Run::start(open, draft, plan).await?)
                }
                Acquired::Lost(reading) => match request.judge(&reading) {
                    Err(Error::InProgress { .. }) if is_due(&reading) => {
                        match Run::take(ledger, id, plan).await {
                            // A local step that outlasts its lease still has the lock.
                            Err(Error::StoreBusy) => None,
                            taken => taken?,
                        }
                    }
                    _ => return request.replay(&reading),
                },
            };
            if let Some(run) = run {
                observer.claimed();
                if let Some(bytes) = run.finish(plan, None, None).await? {
                    return Ok(Outcome { value: encoding::decode(id, &bytes)?, replayed: false });
                }
            }
            let reading = ledger.read(id, Purpose::Answer, ledger.settings.patience()).await?;
            request.replay(&reading)
        };
        let answer = running.instrument(span).await;
        observer.report("created", answer)
    }

    /// As [`Ledger::accept_job`].
    ///
    /// # Errors
    /// As that.
    pub async fn accept<S: JobStore, T: DeserializeOwned>(
        self,
        ledger: &Ledger<S>,
        job: &Job<S, P, T>,
        id: &RequestId,
    ) -> Result<Outcome<Option<T>>, Error> {
        let observer = Observer::start(id);
        let accepting = async {
            let mut request = self.request(ledger, &job.plan.operation, id)?;
            let reading = match ledger.acquire(id, None, false).await? {
                Acquired::Won(open) => {
                    let (open, draft) = self.draft(open, request.unsealed()).await?;
                    draft.commit(open, Next::Running(Duration::ZERO)).await?;
                    return Ok(Outcome { value: None, replayed: false });
                }
                Acquired::Lost(reading) => reading,
            };
            let stored = reading.record.as_ref().map(|record| record.header.state);
            let value = match request.replay(&reading) {
                Err(Error::InProgress { .. }) if stored == Some(State::Running) => None,
                other => Some(other?.value),
            };
            Ok(Outcome { value, replayed: true })
        };
        let answer = accepting.instrument(observer.span.clone()).await;
        observer.report("accepted", answer)
    }

    fn request<'r, S>(
        &'r self,
        ledger: &'r Ledger<S>,
        operation: &str,
        id: &'r RequestId,
    ) -> Result<Request<'r, C>, Error> {
        if id.operation() != operation {
            return Err(Error::InvalidId { part: "operation", reason: "it is not the job's" });
        }
        let taken = if self.payload.is_some() { Taken::AsValue } else { Taken::AsText };
        Request::new(ledger, id, self.compared, taken)
    }

    /// Only a first attempt encodes its payload, so a stored job is never refused for its own.
    async fn draft<S: JobStore>(
        &self,
        open: OpenClaim<S>,
        Receipt { id, fingerprint, payload, .. }: Receipt,
    ) -> Result<(OpenClaim<S>, Draft), Error> {
        let journal = match self.encode(open.ledger.settings.size) {
            Ok(json) => Journal::new(encoding::text(&json)),
            Err(error) => return Err(open.give_up(error).await),
        };
        Ok((open, Draft { id, journal, reference: None, fingerprint, payload }))
    }

    /// The JSON that the job's runs decode their payload from.
    fn encode(&self, limit: usize) -> Result<Vec<u8>, Error> {
        if let Some(payload) = self.payload {
            return Ok(encoding::round_trip(payload, Content::Payload, limit)?.0);
        }
        let json = encoding::to_json(self.compared, Content::Payload, limit)?;
        encoding::to_json(&encoding::text(&json), Content::Payload, usize::MAX)
    }
}

fn is_due(reading: &Reading) -> bool {
    reading
        .extras
        .job
        .as_ref()
        .and_then(|job| job.due)
        .is_some_and(|due| due.needs_a_look(reading.now))
}
