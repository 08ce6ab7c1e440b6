//! Starting a job, or finding what became of it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

use super::draft::{Draft, Next};
use super::run::Run;
use super::{Job, Plan};
use crate::encoding;
use crate::fingerprint::{Fingerprint, Taken};
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::telemetry::Observer;
use crate::ledger::{Acquired, Ledger, Outcome, decision};
use crate::model::journal::Journal;
use crate::model::{Content, Error, RequestId, State};
use crate::store::{JobStore, Purpose, Reading};

/// Gives the JSON that a job's runs decode their payload from, under a size limit.
type Encode<P> = fn(&P, usize) -> Result<Vec<u8>, Error>;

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
        self.run_plan(&job.plan, id, payload, Taken::AsValue, as_value).await
    }

    /// [`run_job`](Self::run_job) for idem-http's caller. The job gets the JSON of `body` as it
    /// serialises, and retries are compared by its canonical JSON.
    #[doc(hidden)]
    pub async fn run_job_on_json<P: Serialize + ?Sized, T: DeserializeOwned>(
        &self,
        job: &Job<S, String, T>,
        id: &RequestId,
        body: &P,
    ) -> Result<Outcome<T>, Error> {
        self.run_plan(&job.plan, id, body, Taken::AsText, as_text).await
    }

    async fn run_plan<P: Serialize + ?Sized, T: DeserializeOwned>(
        &self,
        plan: &Plan<S>,
        id: &RequestId,
        payload: &P,
        taken: Taken,
        encode: Encode<P>,
    ) -> Result<Outcome<T>, Error> {
        let mut observer = Observer::start(id);
        let span = observer.span.clone();
        let running = async {
            check_operation(plan, id)?;
            let (payload, kept) = self.fingerprint(id, payload, taken)?;
            let run = match self.acquire(id, None, false).await? {
                Acquired::Won(open) => {
                    let (open, draft) = self
                        .draft(open, payload.payload, payload.fingerprint, kept, encode)
                        .await?;
                    Some(Run::start(open, draft, plan).await?)
                }
                Acquired::Lost(reading) => match decision::replay(id, &payload, &reading) {
                    Err(Error::InProgress { .. }) if is_due(&reading) => {
                        match Run::take(self, id, plan).await {
                            // A local step that outlasts its lease still has the lock.
                            Err(Error::StoreBusy) => None,
                            taken => taken?,
                        }
                    }
                    _ => return decision::replayed(id, &payload, &reading),
                },
            };
            if let Some(run) = run {
                observer.claimed();
                if let Some(bytes) = run.finish(plan, None, None).await? {
                    return Ok(Outcome { value: encoding::decode(id, &bytes)?, replayed: false });
                }
            }
            let reading = self.read(id, Purpose::Answer, self.settings.patience()).await?;
            decision::replayed(id, &payload, &reading)
        };
        let outcome = running.instrument(span).await;
        let replayed = outcome.as_ref().is_ok_and(|outcome| outcome.replayed);
        observer.end_with(if replayed { "replayed" } else { "created" }, outcome)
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
        self.accept_job_compared_by(job, id, payload, payload).await
    }

    /// [`accept_job`](Self::accept_job) for idem-http. The job gets `payload`, and retries are
    /// compared by `compared`.
    #[doc(hidden)]
    pub async fn accept_job_compared_by<P, T, C>(
        &self,
        job: &Job<S, P, T>,
        id: &RequestId,
        payload: &P,
        compared: &C,
    ) -> Result<Outcome<Option<T>>, Error>
    where
        P: Serialize + DeserializeOwned,
        T: DeserializeOwned,
        C: Serialize,
    {
        let observer = Observer::start(id);
        let accepting = async {
            check_operation(&job.plan, id)?;
            let (hashed, kept) = self.fingerprint(id, compared, Taken::AsValue)?;
            let reading = match self.acquire(id, None, false).await? {
                Acquired::Won(open) => {
                    let (open, draft) =
                        self.draft(open, payload, hashed.fingerprint, kept, as_value).await?;
                    return draft
                        .commit(open, Next::Running(Duration::ZERO))
                        .await
                        .map(|()| Outcome { value: None, replayed: false });
                }
                Acquired::Lost(reading) => reading,
            };
            let stored = reading.record.as_ref().map(|record| record.header.state);
            let value = match decision::replayed(id, &hashed, &reading) {
                Err(Error::InProgress { .. }) if stored == Some(State::Running) => None,
                other => Some(other?.value),
            };
            Ok(Outcome { value, replayed: true })
        };
        let outcome = accepting.instrument(observer.span.clone()).await;
        let replayed = outcome.as_ref().is_ok_and(|outcome| outcome.replayed);
        observer.end_with(if replayed { "replayed" } else { "accepted" }, outcome)
    }

    /// Only a first attempt encodes its payload, so a stored job is never refused for its own.
    async fn draft<P: ?Sized>(
        &self,
        open: OpenClaim<S>,
        payload: &P,
        fingerprint: Fingerprint,
        kept: Option<Vec<u8>>,
        encode: Encode<P>,
    ) -> Result<(OpenClaim<S>, Draft), Error> {
        let journal = match encode(payload, self.settings.size) {
            Ok(json) => Journal::new(encoding::text(&json)),
            Err(error) => return Err(open.give_up(error).await),
        };
        let fingerprint = Some(fingerprint.stored().into());
        Ok((open, Draft { journal, reference: None, fingerprint, payload: kept }))
    }
}

fn check_operation<S>(plan: &Plan<S>, id: &RequestId) -> Result<(), Error> {
    if id.operation() != plan.operation {
        return Err(Error::InvalidId { part: "operation", reason: "it is not the job's" });
    }
    Ok(())
}

fn as_value<P: Serialize + DeserializeOwned>(payload: &P, limit: usize) -> Result<Vec<u8>, Error> {
    Ok(encoding::round_trip(payload, Content::Payload, limit)?.0)
}

fn as_text<P: Serialize + ?Sized>(body: &P, limit: usize) -> Result<Vec<u8>, Error> {
    let json = encoding::to_json(body, Content::Payload, limit)?;
    encoding::to_json(&encoding::text(&json), Content::Payload, usize::MAX)
}

fn is_due(reading: &Reading) -> bool {
    reading
        .extras
        .job
        .as_ref()
        .and_then(|job| job.due)
        .is_some_and(|due| due.needs_a_look(reading.now))
}
