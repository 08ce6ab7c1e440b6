//! A request's path: wait, claim, decide, run, commit.

mod acquire;
mod attempt;
mod batch;
pub(crate) mod decision;
mod duplicates;
pub(crate) mod escape;
#[cfg(feature = "testing")]
pub(crate) mod faults;
mod handler;
mod join;
pub(crate) mod nesting;
mod notes;
pub(crate) mod open_claim;
pub(crate) mod settings;
mod sharing;
pub(crate) mod telemetry;
mod tx;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use self::duplicates::Duplicates;
use self::settings::{LONGEST, Settings, bounded};
use self::sharing::Sharing;
use self::telemetry::Observer;
use crate::fingerprint::{Fingerprint, Hashed, Taken};
use crate::model::{Error, RequestId, State};
use crate::store::{IdempotencyStore, Purpose, Reading, Receipt};
pub(crate) use acquire::Acquired;
pub use attempt::{Attempt, Begin, Outcome};
pub use batch::Fresh;
pub use handler::{BatchHandler, Handler};
pub use join::Joined;
pub use tx::Tx;

/// Runs each request once, and gives every retry the first answer.
///
/// Make one per database and clone it. Clones share the store and the line of duplicates in
/// flight, and each may have its own limits.
pub struct Ledger<S> {
    shared: Arc<Shared<S>>,
    pub(crate) settings: Arc<Settings>,
}

struct Shared<S> {
    store: S,
    duplicates: Arc<Duplicates>,
    signals: Signals,
    sharing: Sharing,
    #[cfg(feature = "testing")]
    faults: faults::Faults,
}

/// Wakes this process's relays and workers, which otherwise find their work by polling.
#[derive(Default)]
pub(crate) struct Signals {
    pub follow_ups: watch::Sender<()>,
    pub jobs: watch::Sender<()>,
}

impl<S> Clone for Ledger<S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), settings: self.settings.clone() }
    }
}

impl<S> std::fmt::Debug for Ledger<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}

impl<S: IdempotencyStore> Ledger<S> {
    /// A ledger on `store`, with the default limits.
    ///
    /// # Example: keep a ledger in a SQLite file
    ///
    /// ```
    /// use std::time::Duration;
    /// use idem::{Ledger, sqlite::SqliteStore};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// let ledger = Ledger::new(SqliteStore::open(path).await?);
    ///
    /// // A clone shares the store, and may have limits of its own.
    /// let impatient = ledger.clone().with_wait(Duration::ZERO);
    /// # Ok(()) }
    /// ```
    pub fn new(store: S) -> Self {
        let shared = Arc::new(Shared {
            store,
            duplicates: Arc::default(),
            signals: Signals::default(),
            sharing: Sharing::default(),
            #[cfg(feature = "testing")]
            faults: faults::Faults::default(),
        });
        Self { shared, settings: Arc::default() }
    }

    /// How long an attempt waits for an earlier one, and for the database: 5 seconds by default, a
    /// day at most. With zero a duplicate is [`Error::InProgress`] at once. The database is always
    /// given 250 ms, so that distinct keys do not fail each other.
    #[must_use]
    pub fn with_wait(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.settings).wait = wait.min(LONGEST);
        self
    }

    /// How long a handler may hold its claim before it is rolled back: 60 seconds by default, a day
    /// at most. The commit then has as long again before it is [`Error::CommitUnknown`].
    #[must_use]
    pub fn with_hold_limit(mut self, limit: Duration) -> Self {
        Arc::make_mut(&mut self.settings).hold = limit.min(LONGEST);
        self
    }

    /// The largest payload, result or follow-up, in bytes of JSON: 8 MiB by default.
    #[must_use]
    pub fn with_size_limit(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.settings).size = bytes;
        self
    }

    /// Whether concurrent calls of [`execute`](Self::execute) may share a commit, where the store has
    /// a single writer, as SQLite does. By default they may. An answer is on disk either way.
    ///
    /// Whether a request may share is decided when `execute` is called, so one that is already queued
    /// may still share after its operation has turned out to be slow. `begin`, batches, jobs, upkeep
    /// and the store's own transactions wait for the open group's commit, and then have their own. A
    /// busy SQLite store leaves the write lock free for other connections, for an eighth of the time
    /// that it held it.
    #[must_use]
    pub fn with_shared_commits(mut self, shared: bool) -> Self {
        Arc::make_mut(&mut self.settings).shared_commits = shared;
        self
    }

    /// Stores the canonical payload of this operation's requests beside their results, for
    /// [`lookup`](Self::lookup) to show. By default only its fingerprint is stored.
    #[must_use]
    pub fn with_payload_kept(mut self, operation: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.settings).payloads_kept.insert(operation.into());
        self
    }

    /// The [size limit](Self::with_size_limit), in bytes of JSON.
    pub fn size_limit(&self) -> usize {
        self.settings.size
    }

    /// The store.
    pub fn store(&self) -> &S {
        &self.shared.store
    }

    /// Runs `handler` and commits its writes with its result, or replays the stored result.
    ///
    /// If the handler returns `Err` or panics, nothing is stored and the key can be used again. To
    /// have a refusal replay, as a declined card should, return it from [`Tx::decline_if`].
    ///
    /// Dropping the future leaves all of the request or none of it. It is `Send` if the handler, `T`
    /// and `E` are, so on a server box errors as `Box<dyn Error + Send + Sync>`.
    ///
    /// # Errors
    /// The handler's error, or one from [`begin`](Self::begin) or [`Attempt::commit`].
    ///
    /// # Example: create an order once, however often it is sent
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let tx = store.transaction().await?;
    /// # tx.execute_batch("CREATE TABLE orders (sku TEXT UNIQUE)")?;
    /// # tx.commit().await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// for attempt in 1..=3 {
    ///     let outcome = ledger.execute(&id, "FILTER-5", async |tx| {
    ///         tx.execute("INSERT INTO orders (sku) VALUES (?1)", ["FILTER-5"])?;
    ///         anyhow::Ok(tx.last_insert_rowid())
    ///     }).await?;
    ///
    ///     assert_eq!(outcome.value, 1);
    ///     assert_eq!(outcome.replayed, attempt > 1);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Example: make a refusal replay
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    /// enum Payment { Taken, Declined }
    ///
    /// ledger.execute(&id, &500, async |tx| {
    ///     tx.decline_if(|payment| matches!(payment, Payment::Declined), async |tx| {
    ///         tx.enqueue("receipts", &500)?; // undone, as any write here would be
    ///         anyhow::Ok(Payment::Declined)
    ///     }).await
    /// }).await?;
    ///
    /// let retry = ledger.execute(&id, &500, async |_| anyhow::Ok(Payment::Taken)).await?;
    /// assert_eq!(retry.value, Payment::Declined);
    /// # Ok(()) }
    /// ```
    pub async fn execute<P, T, E>(
        &self,
        id: &RequestId,
        payload: &P,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        let may_share = self.sharing().is_some_and(|sharing| sharing.allows(id.operation()));
        match self.start(id, payload, may_share).await? {
            Begin::Replay(outcome) => Ok(outcome),
            Begin::First(attempt) => attempt.run(handler).await,
        }
    }

    /// For where the closure of [`execute`](Self::execute) is awkward. It gives the stored answer, or
    /// an [`Attempt`] to write through and commit.
    ///
    /// # Errors
    /// [`Error::PayloadMismatch`] if the key belongs to another payload, [`Error::InProgress`] or
    /// [`Error::StoreBusy`] if the wait ran out, [`Error::UnreadableResult`] if the stored result
    /// is no `T`, [`Error::Expired`] or [`Error::Voided`] if the key is refused for good; or the
    /// payload was refused, or the database failed.
    ///
    /// # Example: run a request without a closure
    ///
    /// ```
    /// use idem::Begin;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let tx = store.transaction().await?;
    /// # tx.execute_batch("CREATE TABLE orders (sku TEXT UNIQUE)")?;
    /// # tx.commit().await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// let outcome = match ledger.begin(&id, "FILTER-5").await? {
    ///     Begin::Replay(outcome) => outcome,
    ///     Begin::First(attempt) => {
    ///         attempt.execute("INSERT INTO orders (sku) VALUES (?1)", ["FILTER-5"])?;
    ///         let number = attempt.last_insert_rowid();
    ///         attempt.commit(&number).await?
    ///     }
    /// };
    /// assert_eq!(outcome.value, 1);
    /// # Ok(()) }
    /// ```
    pub async fn begin<P, T>(&self, id: &RequestId, payload: &P) -> Result<Begin<S, T>, Error>
    where
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
    {
        self.start(id, payload, false).await
    }

    async fn start<P, T>(
        &self,
        id: &RequestId,
        payload: &P,
        may_share: bool,
    ) -> Result<Begin<S, T>, Error>
    where
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
    {
        let observer = Observer::start(id);
        let (payload, kept) = match self.fingerprint(id, payload, Taken::AsValue) {
            Ok(hashed) => hashed,
            Err(error) => return Err(observer.fail(error)),
        };
        let keep = self.settings.window(id.operation());
        match self.acquire(id, keep, may_share).instrument(observer.span.clone()).await {
            Ok(Acquired::Won(open)) => {
                Ok(Begin::First(Attempt::new(open, observer, payload.fingerprint, kept)))
            }
            Ok(Acquired::Lost(reading)) => {
                let outcome = decision::replayed(id, &payload, &reading);
                observer.end_with("replayed", outcome).map(Begin::Replay)
            }
            Err(error) => Err(observer.fail(error)),
        }
    }

    /// The payload's fingerprint, and its canonical form if the operation keeps that.
    pub(crate) fn fingerprint<'a, P: Serialize + ?Sized>(
        &self,
        id: &RequestId,
        payload: &'a P,
        taken: Taken,
    ) -> Result<(Hashed<'a, P>, Option<Vec<u8>>), Error> {
        let (hashed, canonical) = Hashed::new(payload, taken, self.settings.size)?;
        let kept = self.settings.payloads_kept.contains(id.operation());
        Ok((hashed, kept.then_some(canonical)))
    }

    /// The receipt of a request whose handler gave `result`.
    fn receipt(
        &self,
        id: &RequestId,
        fingerprint: Fingerprint,
        payload: Option<Vec<u8>>,
        result: Vec<u8>,
    ) -> Receipt {
        Receipt {
            keep: self.settings.window(id.operation()),
            fingerprint: Some(fingerprint.stored().into()),
            result: Some(result),
            payload,
            ..Receipt::new(id, State::Completed)
        }
    }

    pub(crate) async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        bounded(deadline, self.store().read(id, purpose, deadline)).await
    }

    fn sharing(&self) -> Option<&Sharing> {
        (S::SINGLE_WRITER && self.settings.shared_commits).then_some(&self.shared.sharing)
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.shared.signals
    }

    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }
}

/// Locks data that is valid at every point where a panic could have poisoned it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
