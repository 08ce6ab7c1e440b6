//! Starting a job, or finding what became of it.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::Instrument;

use super::draft::{Draft, Next};
use super::run::Run;
use super::{Job, Plan};
use crate::encoding;
use crate::fingerprint::Taken;
use crate::ledger::open_claim::OpenClaim;
use crate::ledger::request::Request;
use crate::ledger::telemetry::Observer;
use crate::ledger::{Acquired, Ledger, Outcome, nesting};
use crate::model::{Content, Error, RequestId, State};
use crate::store::{JobStore, Purpose, Reading, Receipt};

/// The first and the longest pause between looks at a job that a caller is waiting for.
const LOOKS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(200));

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
            let run = match ledger.acquire(id, None, ledger.shares_commits()).await? {
                Acquired::Won(open) => {
                    let (open, draft) = self.draft(open, plan, request.unsealed()).await?;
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
            let reading = match ledger.acquire(id, None, ledger.shares_commits()).await? {
                Acquired::Won(open) => {
                    let (open, draft) = self.draft(open, &job.plan, request.unsealed()).await?;
                    draft.commit(open, Next::Running(Duration::ZERO)).await?;
                    return Ok(Outcome { value: None, replayed: false });
                }
                Acquired::Lost(reading) => reading,
            };
            Ok(Outcome { value: result(&request, &reading)?, replayed: true })
        };
        let answer = accepting.instrument(observer.span.clone()).await;
        observer.report("accepted", answer)
    }

    /// Runs the job on a task of its own, and waits for its result for as long as the ledger's
    /// [wait](Ledger::with_wait). After that the value is `None`, as for [`accept`](Self::accept).
    /// The run goes on either way, and also if this future is dropped.
    ///
    /// # Errors
    /// As [`Ledger::accept_job`].
    pub async fn run_or_accept<S: JobStore, T: DeserializeOwned>(
        self,
        ledger: &Ledger<S>,
        job: &Job<S, P, T>,
        id: &RequestId,
    ) -> Result<Outcome<Option<T>>, Error> {
        let (plan, observer) = (&job.plan, Observer::start(id));
        let deadline = Instant::now() + ledger.settings.wait;
        let waiting = async {
            let mut request = self.request(ledger, &plan.operation, id)?;
            let (mut running, mut reading) =
                match ledger.acquire(id, None, ledger.shares_commits()).await? {
                    Acquired::Won(open) => {
                        let (open, draft) = self.draft(open, plan, request.unsealed()).await?;
                        (Some(start_apart(open, draft, plan.clone()).await?), None)
                    }
                    Acquired::Lost(reading) => (None, Some(reading)),
                };
            let (replayed, mut pause) = (reading.is_some(), LOOKS.0);
            let value = loop {
                if let Some(reading) = reading {
                    match result(&request, &reading)? {
                        None if is_due(&reading) => running = Some(take_apart(ledger, id, plan)?),
                        None => {}
                        value => break value,
                    }
                    if running.is_none() {
                        sleep_until(deadline.min(Instant::now() + pause)).await;
                    }
                }
                // However else the run ends, the record says what became of the job.
                if let Some(run) = running.take()
                    && let Ok(Ok(Some(bytes))) = timeout_at(deadline, run).await
                {
                    break Some(encoding::decode(id, &bytes)?);
                }
                if deadline <= Instant::now() {
                    break None;
                }
                pause = LOOKS.1.min(pause * 2);
                let deadline = ledger.settings.deadlines(deadline).store;
                reading = match ledger.read(id, Purpose::Answer, deadline).await {
                    // The read failed, but the job is stored, so the answer is that it was
                    // accepted.
                    Err(error) if error.is_retryable() => break None,
                    read => Some(read?.into()),
                };
            };
            Ok(Outcome { value, replayed })
        };
        let answer = waiting.instrument(observer.span.clone()).await;
        let is_over = answer.as_ref().is_ok_and(|outcome| outcome.value.is_some());
        observer.report(if is_over { "created" } else { "accepted" }, answer)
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

    /// The first record of a job whose claim was won. The payload is encoded only here, so a retry
    /// of a stored job is never refused because its payload cannot be stored.
    async fn draft<S: JobStore>(
        &self,
        open: OpenClaim<S>,
        plan: &Plan<S>,
        Receipt { id, fingerprint, payload, .. }: Receipt,
    ) -> Result<(OpenClaim<S>, Draft), Error> {
        let settings = &open.ledger.settings;
        let journal = self.encode(settings.size).and_then(|json| plan.journal(&json, settings));
        match journal {
            Ok(journal) => {
                let (reference, age) = (None, Duration::ZERO);
                Ok((
                    open,
                    Draft { id, journal, reference, fingerprint, payload, age, action: None },
                ))
            }
            Err(error) => Err(open.give_up(error).await),
        }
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

/// The stored result, or `None` while the job is running.
fn result<T: DeserializeOwned, C: Serialize + ?Sized>(
    request: &Request<'_, C>,
    reading: &Reading,
) -> Result<Option<T>, Error> {
    let stored = reading.record.as_ref().map(|record| record.header.state);
    match request.replay(reading) {
        Err(Error::InProgress { .. }) if stored == Some(State::Running) => Ok(None),
        other => Ok(Some(other?.value)),
    }
}

/// A run on a task of its own, which gives the job's result if it completes the job.
type Apart = JoinHandle<Option<Vec<u8>>>;

/// Returns once the job is stored. That commit runs on a task too. Otherwise a caller who hung up
/// during it would leave the job leased, with no run, until the lease lapsed.
async fn start_apart<S: JobStore>(
    open: OpenClaim<S>,
    draft: Draft,
    plan: Plan<S>,
) -> Result<Apart, Error> {
    let starting = async move {
        let run = Run::start(open, draft, &plan).await?;
        let running = async move { run.finish(&plan, None, None).await.ok()? };
        Ok(tokio::spawn(running.in_current_span()))
    };
    let started = tokio::spawn(starting.in_current_span()).await;
    started.map_err(|error| Error::CommitUnknown { source: error.into() })?
}

fn take_apart<S: JobStore>(
    ledger: &Ledger<S>,
    id: &RequestId,
    plan: &Plan<S>,
) -> Result<Apart, Error> {
    nesting::check_write(ledger, Some(id))?;
    let (ledger, id, plan) = (ledger.clone(), id.clone(), plan.clone());
    let running = async move {
        let Ok(Some(run)) = Run::take(&ledger, &id, &plan).await else {
            // The job may stay due, as it does if it needs newer code. The pause keeps the caller
            // from trying again in a tight loop.
            tokio::time::sleep(LOOKS.1).await;
            return None;
        };
        run.finish(&plan, None, None).await.ok()?
    };
    Ok(tokio::spawn(running.in_current_span()))
}

fn is_due(reading: &Reading) -> bool {
    reading
        .extras
        .job
        .as_ref()
        .and_then(|job| job.due)
        .is_some_and(|due| due.needs_a_look(reading.now))
}
