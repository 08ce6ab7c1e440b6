//! Long jobs: work in several transactions and remote calls, which survives a crash.

mod cancel;
mod draft;
mod error;
mod operator;
mod remote;
mod resume;
mod run;
mod steps;
mod submit;
#[cfg(feature = "testing")]
mod testing;
mod worker;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use crate::background::LEASE;
use crate::encoding;
use crate::ledger::settings::LONGEST;
use crate::model::Content;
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
            attempts: 10,
            backoff: Duration::from_secs(1),
        };
        Self {
            plan: Plan { operation: operation.into(), body: Arc::new(body), limits },
            types: PhantomData,
        }
    }

    /// The operation whose requests it carries out.
    pub fn operation(&self) -> &str {
        &self.plan.operation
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

    /// How many runs in a row may fail or crash at one step before the job is held: 10 by default.
    pub fn with_attempts(mut self, attempts: u32) -> Self {
        self.plan.limits.attempts = attempts.max(1);
        self
    }

    /// The pause after the first failed run: about a second by default. It doubles up to an hour.
    pub fn with_backoff(mut self, first: Duration) -> Self {
        self.plan.limits.backoff = first;
        self
    }
}

impl<S> Clone for Plan<S> {
    fn clone(&self) -> Self {
        Self { operation: self.operation.clone(), body: self.body.clone(), limits: self.limits }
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
        JobError::hold(format!("{what} does not decode as {}", std::any::type_name::<T>()))
    })
}
