//! Long jobs: work in several transactions and remote calls, which survives a crash.

mod cancel;
mod draft;
mod ending;
mod error;
mod mirror;
mod operator;
mod queue;
mod remote;
mod resume;
mod run;
mod start;
mod steps;
mod submit;
mod take;
#[cfg(feature = "testing")]
mod testing;
mod wake;
mod worker;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use crate::background::{ATTEMPTS, LEASE};
use crate::encoding;
use crate::ledger::settings::{LONGEST, Settings};
use crate::model::journal::Journal;
use crate::model::{Content, Error, check_argument, flaw};
use crate::store::JobStore;
pub use error::JobError;
pub use operator::Resolution;
pub use remote::{Call, Remote};
pub use steps::Steps;
pub use submit::Submission;
pub use worker::Worker;

/// The code of an operation that takes payload `P` through named steps to result `T`.
///
/// A job that is resumed runs its function again from the top, and each finished step gives its
/// stored result without running. So put every effect, and everything that can differ from run to
/// run, inside a step.
///
/// To give a job a client or a pool, capture it in a closure, as in
/// `Job::new("payout", move |steps, payee| payout(steps, payee, bank.clone()))`. The operation in a
/// request's id must be the job's.
///
/// # States
///
/// | state | the same request gets |
/// |---|---|
/// | `running` | `InProgress`, until the lease has lapsed or the pause is over; `run_job` then resumes it |
/// | `held` | `NeedsReconciliation` |
/// | `completed` | the result, replayed |
/// | `failed` | `JobFailed`, with the reason |
///
/// Another payload is `PayloadMismatch` in all four. A run that meets a transient error gives
/// `JobInterrupted`, with the time to wait. `execute` and `void` never take over a job.
///
/// # Who runs a job
///
/// A running job has one owner, whose heartbeat renews its lease. Every write checks that the job has not
/// changed owner. So an owner that stalls, and wakes after a takeover, commits nothing and starts no further
/// call. Nor does one whose last write was lost in a failover.
///
/// If the database is busy or away during a remote call, the lease can lapse. The owner then keeps trying
/// to store the provider's answer, for up to the ledger's hold limit. A new owner waits half a second to
/// let it in first.
///
/// # When the code changes
///
/// Steps are matched with those of earlier runs by position, name and kind. A step that keeps its name,
/// and whose result still decodes, is taken to be the same step.
///
/// | a run finds | the job |
/// |---|---|
/// | that the code has more steps at the end | goes on with them |
/// | that the code returns `Ok` before a step that was begun, without having just asked for `age()` | is left for newer code: it is offered again about every 5 seconds. After an hour of that, it is held |
/// | that the code fails the job before a step that has happened, or may have | is held |
/// | that such a step was renamed, moved or replaced, or that a stored result or payload does not decode | is held, and no step runs |
///
/// # Limits and costs
///
/// - A job has at most 1,000 steps.
/// - A local step costs one commit, and a remote step two. Starting and ending cost one each, which jobs
///   share with each other.
/// - On SQLite a local step has the only writer, so other jobs' heartbeats wait for it.
/// - A large payload or step's result is written once. Each resumed run reads all of them whole, and they
///   are kept until the job ends.
///
/// # Example: reserve, then charge, and survive a crash in between
///
/// ```
/// use idem::{Job, JobError, RequestId, Scope, Steps, sqlite::SqliteStore};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let tx = store.transaction().await?;
/// # tx.execute_batch("CREATE TABLE orders (sku TEXT UNIQUE)")?;
/// # tx.commit().await?;
/// # let ledger = idem::Ledger::new(store);
/// # async fn charge(_key: &str, order: i64) -> anyhow::Result<String> { Ok(format!("ch_{order}")) }
/// async fn checkout(mut steps: Steps<SqliteStore>, sku: String) -> Result<String, JobError> {
///     let order = steps.local("reserve", async |tx| {
///         tx.execute("INSERT INTO orders (sku) VALUES (?1)", [&sku])?;
///         Ok(tx.last_insert_rowid())
///     }).await?;
///     steps.remote("charge", async |call| Ok(charge(&call.key, order).await?)).await
/// }
///
/// let job = Job::new("checkout", checkout);
/// let id = RequestId::new(Scope::account("A7"), "checkout", "K1")?;
/// let outcome = ledger.run_job(&job, &id, &"FILTER-5".to_owned()).await?;
/// assert_eq!(outcome.value, "ch_1");
/// # Ok(()) }
/// ```
///
/// # Example: start a refund with its request, and wake it from a webhook
///
/// ```
/// use std::time::Duration;
/// use idem::{Job, JobError, RequestId, Scope, State, Steps, sqlite::SqliteStore};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let tx = store.transaction().await?;
/// # tx.execute_batch("CREATE TABLE refunds (job TEXT, paid DEFAULT 0)")?;
/// # tx.commit().await?;
/// # let ledger = idem::Ledger::new(store);
/// async fn refund(mut steps: Steps<SqliteStore>, _cents: u32) -> Result<(), JobError> {
///     let job = steps.id().clone();
///     steps.local("confirm", async |tx| {
///         let paid = tx.query_row("SELECT paid FROM refunds WHERE job = ?1", [job.key()], |row| row.get(0))?;
///         if paid { Ok(()) } else { Err(JobError::not_yet(Duration::from_secs(3600))) }
///     }).await
/// }
///
/// let job = Job::new("refund", refund).with_failure_topic("refund_failed");
/// let request = RequestId::new(Scope::account("A7"), "request_refund", "K1")?;
/// let key = ledger.execute(&request, &500, async |tx| {
///     let refund = tx.start_job(&job, &500)?;
///     tx.execute("INSERT INTO refunds (job) VALUES (?1)", [refund.key()])?;
///     anyhow::Ok(refund.key().to_owned())
/// }).await?.value;
///
/// let refund = RequestId::new(Scope::account("A7"), "refund", key)?;
/// assert_eq!(ledger.lookup(&refund).await?.state, State::Running);
///
/// let event = RequestId::new(Scope::account("provider"), "webhook", "evt_1")?;
/// ledger.execute(&event, "paid", async |tx| {
///     tx.execute("UPDATE refunds SET paid = 1 WHERE job = ?1", [refund.key()])?;
///     anyhow::Ok(tx.wake_job(&refund)?)
/// }).await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Job<S, P, T> {
    plan: Plan<S>,
    types: PhantomData<fn(P) -> T>,
}

type Body<S> =
    dyn Fn(Steps<S>, &str) -> BoxFuture<'static, Result<Vec<u8>, JobError>> + Send + Sync;

/// A job without its types.
struct Plan<S> {
    operation: String,
    body: Arc<Body<S>>,
    limits: Limits,
    version: u32,
    failure_topic: Option<String>,
}

#[derive(Clone, Copy)]
struct Limits {
    lease: Duration,
    time_limit: Duration,
    attempts: u32,
    backoff: Duration,
}

impl<S: JobStore, P: DeserializeOwned, T: Serialize + DeserializeOwned> Job<S, P, T> {
    /// The job for the requests of `operation`.
    pub fn new<F>(
        operation: impl Into<String>,
        work: impl Fn(Steps<S>, P) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, JobError>> + Send + 'static,
    {
        let body = move |steps: Steps<S>, payload: &str| -> BoxFuture<'static, _> {
            let limit = steps.run.ledger.settings.size;
            let working = decode::<P>("the payload", payload).map(|payload| work(steps, payload));
            Box::pin(async move {
                let encoded = encoding::round_trip(&working?.await?, Content::Result, limit);
                Ok(encoded.map_err(JobError::ledger)?.0)
            })
        };
        let limits = Limits {
            lease: LEASE,
            time_limit: Duration::from_secs(5 * 60),
            attempts: ATTEMPTS,
            backoff: Duration::from_secs(1),
        };
        let (operation, body) = (operation.into(), Arc::new(body));
        let plan = Plan { operation, body, limits, version: 0, failure_topic: None };
        Self { plan, types: PhantomData }
    }

    /// The operation whose requests it carries out.
    pub fn operation(&self) -> &str {
        &self.plan.operation
    }

    /// The version of this code: 0 by default. Raise it whenever you add a step, so that during a
    /// deploy older code cannot complete a job without that step.
    ///
    /// A job is stored with the highest version that has accepted it or run it, and waits for code
    /// with that version or a higher one. So to roll back, give the older code the higher number.
    pub fn with_version(mut self, version: u32) -> Self {
        self.plan.version = version;
        self
    }

    /// Enqueues a follow-up on `topic` if the job fails, in the same commit. It does so however the
    /// job fails: by [`JobError::fail`], by a cancellation, or by an operator's resolution. The
    /// message's [`request`](crate::Message::request) is the job's id, and its body is a JSON
    /// object:
    ///
    /// | member | is |
    /// |---|---|
    /// | `reason` | why it failed, as a string for operators |
    /// | `cancelled` | whether it was cancelled |
    /// | `steps` | the names of the steps that happened, in order |
    /// | `step_in_doubt` | the name of a step that may or may not have happened, or null |
    ///
    /// It goes after the follow-ups that the job's steps put in its line. The topic is stored with the
    /// job when that is accepted, started or run. It must be 1 to 255 bytes without control characters.
    pub fn with_failure_topic(mut self, topic: impl Into<String>) -> Self {
        self.plan.failure_topic = Some(topic.into());
        self
    }

    /// How long after its owner's last sign of life the job may be taken over: 30 seconds by
    /// default. The owner renews it every third of that.
    pub fn with_lease(mut self, lease: Duration) -> Self {
        self.plan.limits.lease = lease.clamp(Duration::from_millis(30), LONGEST);
        self
    }

    /// How long a run may go without finishing a step before it is stopped: 5 minutes by default.
    /// A local step has the ledger's hold limit too.
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.plan.limits.time_limit = limit.min(LONGEST);
        self
    }

    /// How many runs in a row may fail or crash at one step before the job is held: 25 by default,
    /// which takes about half a day.
    pub fn with_attempts(mut self, attempts: u32) -> Self {
        self.plan.limits.attempts = attempts.max(1);
        self
    }

    /// The pause after the first failed run: about a second by default. It doubles up to an hour.
    /// Each pause has jitter, and [`JobError::retry_after`] can ask for a longer one.
    pub fn with_backoff(mut self, first: Duration) -> Self {
        self.plan.limits.backoff = first;
        self
    }
}

impl<S> Plan<S> {
    /// The first journal of a new job.
    fn journal(&self, payload: &[u8], settings: &Settings) -> Result<Journal, Error> {
        self.failure_topic.iter().try_for_each(|topic| check_argument("failure topic", topic))?;
        let mut journal = Journal::new(encoding::text(payload));
        journal.trace = settings.traces.capture();
        self.stamp(&mut journal);
        Ok(journal)
    }

    /// Puts the version and the failure topic in the journal, so that a process without the job's
    /// code, such as the `idem` command, can obey them.
    fn stamp(&self, journal: &mut Journal) {
        journal.version = self.version;
        let topic = self.failure_topic.clone().filter(|topic| flaw(topic).is_none());
        journal.failure_topic = topic.or(journal.failure_topic.take());
    }
}

impl<S> Clone for Plan<S> {
    fn clone(&self) -> Self {
        let (operation, failure_topic) = (self.operation.clone(), self.failure_topic.clone());
        Self { operation, body: self.body.clone(), failure_topic, ..*self }
    }
}

impl<S, P, T> Clone for Job<S, P, T> {
    fn clone(&self) -> Self {
        Self { plan: self.plan.clone(), types: PhantomData }
    }
}

/// Holds the job if a deploy has changed the type. serde's own message would quote the value.
fn decode<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, JobError> {
    serde_json::from_str(json).map_err(|_| {
        JobError::new(
            error::Kind::Changed,
            format!("{what} does not decode as {}", std::any::type_name::<T>()),
        )
    })
}
