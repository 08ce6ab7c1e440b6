//! A request's path: wait, claim, decide, run, commit.

mod acquire;
pub(crate) mod acting;
mod additions;
mod batch;
mod combining;
pub(crate) mod decision;
pub(crate) mod drive;
mod duplicates;
mod exposed;
pub(crate) mod faults;
mod handler;
pub(crate) mod hold;
mod joined;
pub(crate) mod nesting;
pub(crate) mod notes;
pub(crate) mod open_claim;
mod owned;
pub(crate) mod relays;
pub(crate) mod request;
pub(crate) mod settings;
mod sharing;
pub(crate) mod telemetry;
pub(crate) mod trace;
mod tx;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use self::acting::Actor;
use self::combining::Combiner;
use self::duplicates::Duplicates;
use self::exposed::Exposed;
use self::faults::Faults;
use self::settings::{LONGEST, Settings, bounded};
use self::sharing::Sharing;
use crate::model::{Error, RequestId};
use crate::store::{IdempotencyStore, Purpose, Reading};
pub(crate) use acquire::Acquired;
pub use batch::Fresh;
pub use handler::{BatchHandler, Handler};
pub use joined::Joined;
pub use owned::{Attempt, Begin};
pub use request::Outcome;
pub use trace::Propagator;
pub use tx::Tx;

/// Runs each request once, and gives every retry the first answer.
///
/// Make one per database and clone it. Clones share the store and the queue of duplicates in
/// flight, and each may have its own limits.
pub struct Ledger<S> {
    shared: Arc<Shared<S>>,
    pub(crate) settings: Arc<Settings>,
    actor: Option<Arc<Actor<S>>>,
}

struct Shared<S> {
    store: S,
    duplicates: Arc<Duplicates>,
    exposed: Arc<Exposed>,
    signals: Signals,
    sharing: Sharing,
    combiner: Combiner,
    faults: Faults,
    /// Whether any handler of `execute_in` has started a job, so that `confirm` has to wake the workers.
    joined_starts_jobs: AtomicBool,
}

/// Wakes this process's relays and workers, which otherwise find their work by polling.
#[derive(Default)]
pub(crate) struct Signals {
    pub follow_ups: relays::RelaySignal,
    pub jobs: watch::Sender<()>,
}

impl<S> Clone for Ledger<S> {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            settings: self.settings.clone(),
            actor: self.actor.clone(),
        }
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
            exposed: Arc::default(),
            signals: Signals::default(),
            sharing: Sharing::default(),
            combiner: Combiner::default(),
            faults: Faults::default(),
            joined_starts_jobs: AtomicBool::new(false),
        });
        Self { shared, settings: Arc::default(), actor: None }
    }

    /// How long an attempt waits for an earlier one, and for the database: 5 seconds by default, a
    /// day at most. With zero a duplicate is [`Error::InProgress`] at once. The database is always
    /// given 250 ms, so that distinct keys do not fail each other.
    ///
    /// The wait covers the earlier attempt, a connection and locks together. If the database does not
    /// answer, the ledger gives up 2 seconds after the deadline. Within one process, duplicate calls
    /// of `execute` queue in memory, and use one connection.
    #[must_use]
    pub fn with_wait(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.settings).wait = wait.min(LONGEST);
        self
    }

    /// How long a handler may keep its claim before it is rolled back: 60 seconds by default, a day
    /// at most. The commit then has as long again before it is [`Error::CommitUnknown`].
    #[must_use]
    pub fn with_hold_limit(mut self, limit: Duration) -> Self {
        Arc::make_mut(&mut self.settings).hold_limit = limit.min(LONGEST);
        self
    }

    /// The largest payload, result or follow-up, in bytes of JSON: 8 MiB by default.
    #[must_use]
    pub fn with_size_limit(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.settings).size = bytes;
        self
    }

    /// Whether concurrent calls of [`execute`](Self::execute), and jobs, may share a commit, where the store
    /// has a single writer, as SQLite does. By default they may. An answer is on disk either way.
    ///
    /// Whether a request may share is decided when `execute` is called, so one that is already
    /// queued may still share after its operation has turned out to be slow. `begin`, batches,
    /// upkeep and the store's own transactions wait for the open group's commit, and then have
    /// their own. A busy SQLite store leaves the write lock free for other connections, for an
    /// eighth of the time that it had it.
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

    /// Stores the current trace beside each follow-up and job, and attaches it to the spans
    /// `idem.delivery` and `idem.job`. Give it to the ledgers of your relays and workers too.
    #[must_use]
    pub fn with_propagator(mut self, propagator: impl Propagator) -> Self {
        Arc::make_mut(&mut self.settings).traces.0 = Some(Arc::new(propagator));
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

    /// Whether a write that runs no handler may share a commit.
    pub(crate) fn shares_commits(&self) -> bool {
        self.sharing().is_some()
    }

    /// Whether a handler of this operation may share a commit.
    pub(crate) fn may_share(&self, operation: &str) -> bool {
        self.sharing().is_some_and(|sharing| sharing.allows(operation))
    }

    /// Runs a handler, and judges by it whether the operation's next ones may share.
    pub(crate) async fn judged<T>(&self, operation: &str, handling: impl Future<Output = T>) -> T {
        match self.sharing() {
            Some(sharing) => sharing.judge(operation, handling).await,
            None => handling.await,
        }
    }

    /// Keeps an operation from sharing commits if its transaction was lost with this error.
    fn blame(&self, ids: &[RequestId], error: &Error) {
        if let Error::TransactionEnded | Error::CommitRejected { .. } = error
            && let Some((sharing, id)) = self.sharing().zip(ids.first())
        {
            sharing.distrust(id.operation());
        }
    }
}

impl<S> Ledger<S> {
    fn exposed(&self) -> &Arc<Exposed> {
        &self.shared.exposed
    }

    pub(crate) fn faults(&self) -> &Faults {
        &self.shared.faults
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.shared.signals
    }

    fn address(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }
}

/// Locks data that is valid at every point where a panic could have poisoned it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
