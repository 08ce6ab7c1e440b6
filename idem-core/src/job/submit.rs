//! Starting a job, or finding what became of it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

use super::journal::{Draft, Journal, Next};
use super::run::Run;
use super::{Job, Plan};
use crate::ledger::Acquired;
use crate::store::{Purpose, Reading, RecordStore};
use crate::telemetry::Observer;
use crate::{Content, Error, Fingerprint, Ledger, Outcome, RequestId, State, decision, result};

impl<S: RecordStore> Ledger<S> {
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
        let mut observer = Observer::start(id);
        let span = observer.span.clone();
        let running = async {
            let (fingerprint, draft) = self.draft(&job.plan, id, payload)?;
            let run = match self.acquire(id, None).await? {
                Acquired::Won(hold) => Some(Run::start(hold, draft, &job.plan).await?),
                Acquired::Lost(reading) => match decision::replay(id, &fingerprint, &reading) {
                    Err(Error::InProgress { .. }) if is_due(&reading) => {
                        match Run::take(self, id, &job.plan).await {
                            // A local step that outlasts its lease still has the lock.
                            Err(Error::StoreBusy) => None,
                            taken => taken?,
                        }
                    }
                    _ => return replay(id, &fingerprint, &reading),
                },
            };
            if let Some(run) = run {
                observer.claimed();
                if let Some(bytes) = run.finish(&job.plan, None).await? {
                    return Ok(Outcome { value: result::decode(id, &bytes)?, replayed: false });
                }
            }
            let reading = self.read(id, Purpose::Answer, self.settings.patience()).await?;
            replay(id, &fingerprint, &reading)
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
        let observer = Observer::start(id);
        let accepting = async {
            let (fingerprint, draft) = self.draft(&job.plan, id, payload)?;
            let reading = match self.acquire(id, None).await? {
                Acquired::Won(hold) => {
                    return draft
                        .commit(hold, Next::Running(Duration::ZERO))
                        .await
                        .map(|()| Outcome { value: None, replayed: false });
                }
                Acquired::Lost(reading) => reading,
            };
            let stored = reading.record.as_ref().map(|record| record.header.state);
            let value = match replay(id, &fingerprint, &reading) {
                Err(Error::InProgress { .. }) if stored == Some(State::Running) => None,
                other => Some(other?.value),
            };
            Ok(Outcome { value, replayed: true })
        };
        let outcome = accepting.instrument(observer.span.clone()).await;
        let replayed = outcome.as_ref().is_ok_and(|outcome| outcome.replayed);
        observer.end_with(if replayed { "replayed" } else { "accepted" }, outcome)
    }

    fn draft<P: Serialize + DeserializeOwned>(
        &self,
        plan: &Plan<S>,
        id: &RequestId,
        payload: &P,
    ) -> Result<(Fingerprint, Draft), Error> {
        if id.operation() != plan.operation {
            return Err(Error::InvalidId { part: "operation", reason: "it is not the job's" });
        }
        let (fingerprint, kept) = self.fingerprint(id, payload)?;
        let (bytes, _) = result::round_trip(payload, Content::Payload, self.settings.size)?;
        let journal = Journal { payload: result::text(&bytes), ..Journal::default() };
        Ok((
            fingerprint,
            Draft {
                journal,
                reference: None,
                fingerprint: Some(fingerprint.stored().into()),
                payload: kept,
            },
        ))
    }
}

fn is_due(reading: &Reading) -> bool {
    reading.record.as_ref().is_some_and(|record| decision::is_due(&record.header, reading.now))
}

fn replay<T: DeserializeOwned>(
    id: &RequestId,
    fingerprint: &Fingerprint,
    reading: &Reading,
) -> Result<Outcome<T>, Error> {
    Ok(Outcome {
        value: result::decode(id, decision::replay(id, fingerprint, reading)?)?,
        replayed: true,
    })
}
