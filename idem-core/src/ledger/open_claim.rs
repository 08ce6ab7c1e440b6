//! A transaction of the ledger's own that has locked some requests, and the ways in which it ends.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use scopeguard::ScopeGuard;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::drive::{Stopped, Undone};
use super::duplicates::Place;
use super::exposed::Exposure;
use super::hold::Stake;
use super::nesting::Owner;
use super::notes::Notes;
use super::settings::{GRACE, bounded};
use super::{Ledger, Tx};
use crate::model::{Error, RequestId, Scope};
use crate::store::{IdempotencyStore, Receipt};

pub(crate) struct OpenClaim<S: IdempotencyStore>(ScopeGuard<Parts<S>, fn(Parts<S>)>);

pub(crate) struct Parts<S: IdempotencyStore> {
    // Declared before `place`, so that on drop the rollback starts before the next duplicate gets
    // its turn.
    pub tx: Tx<S>,
    footing: Footing<S>,
    place: Option<Place>,
    pub ledger: Ledger<S>,
    /// Sorted. Only a batch has more than one.
    ids: Arc<[RequestId]>,
    /// When the hold limit passes.
    until: Instant,
}

/// What the end of the transaction has to allow for.
enum Footing<S> {
    /// Nothing can be stored unless it commits.
    Confined,
    /// It may contain other requests' writes, which its handler may have read.
    Shared,
    /// A handler has had it, and could have ended it. Whatever the handler wrote after that has
    /// committed by itself.
    Exposed(Box<dyn Stake<S>>, Exposure),
}

/// The ledger's own writes at the end of a transaction.
pub(crate) trait Commit<S: IdempotencyStore>: Send + 'static {
    /// Makes them, and commits.
    fn commit(self, store: &S, tx: Tx<S>) -> impl Future<Output = Result<NewWork, Error>> + Send;
}

/// What a commit has left for relays and workers.
pub(crate) struct NewWork {
    /// The topics of its follow-ups.
    pub topics: Vec<String>,
    pub jobs: bool,
}

impl<S: IdempotencyStore> Commit<S> for Receipt {
    async fn commit(mut self, store: &S, mut tx: Tx<S>) -> Result<NewWork, Error> {
        let work = NewWork { topics: tx.stage(&mut self), jobs: !self.jobs.is_empty() };
        store.commit(tx.transaction, self).await.map(|()| work)
    }
}

impl<S: IdempotencyStore> OpenClaim<S> {
    pub fn new(
        ledger: &Ledger<S>,
        ids: impl Into<Arc<[RequestId]>>,
        transaction: S::Transaction,
    ) -> Self {
        let ids = ids.into();
        // A batch that won no claim has no ids. Any id will do for a batch, since its handler adds
        // to each request's own notes, and not to these.
        let request = ids.first().cloned().unwrap_or_else(|| Scope::account("").start());
        let parts = Parts {
            tx: Tx::new(transaction, Notes::new(ledger, &request)),
            footing: Footing::Confined,
            place: None,
            ledger: ledger.clone(),
            ids,
            until: Instant::now() + ledger.settings.hold_limit,
        };
        Self(scopeguard::guard(parts, Parts::abandon))
    }

    /// Keeps this process's duplicates waiting until it ends.
    pub fn keep(&mut self, place: Place) {
        place.claim_until(self.until);
        self.place = Some(place);
    }

    pub fn share(&mut self) {
        self.footing = Footing::Shared;
    }

    /// Call before a handler gets the transaction. From then on, `stake` is held if a write escapes,
    /// even if this is dropped.
    pub fn lend(&mut self, stake: impl Stake<S> + 'static) {
        if !S::is_fenced(&self.tx.transaction) {
            let exposure = self.ledger.exposed().enter(self.ids.clone(), self.until);
            self.footing = Footing::Exposed(Box::new(stake), exposure);
        }
    }

    /// Runs `handler` under the hold limit, and rolls back unless it succeeds.
    pub async fn run<T, E>(
        mut self,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<(Self, T), Stopped<E>> {
        let Parts { tx, ledger, ids, until, .. } = &mut *self;
        let stopped = match ledger.handle(ids.clone(), Owner::Ledger, *until, handler(tx)).await {
            Ok(result) => return Ok((self, result)),
            Err(stopped) => stopped,
        };
        self.roll_back().await?;
        Err(stopped)
    }

    /// Commits with these writes, unless the handler has spoiled the transaction.
    pub async fn commit(self, writes: impl Commit<S>) -> Result<(), Error> {
        let checked = self.ledger.check_hold_limit(self.until);
        if let Err(error) = checked.and_then(|()| self.tx.notes.check(&self.ledger, &self.ids)) {
            return Err(self.give_up(error).await);
        }
        let parts = self.ending();
        match parts.footing {
            Footing::Exposed(..) => see_through(parts.commit(writes)).await,
            _ => parts.commit(writes).await,
        }
    }

    /// Rolls back because of `error`, and gives the error to report.
    pub async fn give_up(self, error: Error) -> Error {
        self.roll_back().await.err().unwrap_or(error)
    }

    /// Rolls back. If this fails, report its error, and not the one that caused the rollback.
    pub async fn roll_back(self) -> Result<(), Error> {
        let parts = self.ending();
        match parts.footing {
            Footing::Exposed(..) => see_through(parts.roll_back()).await,
            _ => parts.roll_back().await,
        }
    }

    fn ending(self) -> Parts<S> {
        if let Footing::Exposed(_, exposure) = &self.footing {
            exposure.keep_until_dropped();
        }
        ScopeGuard::into_inner(self.0)
    }
}

impl<S: IdempotencyStore> Parts<S> {
    async fn commit(self, writes: impl Commit<S>) -> Result<(), Error> {
        let (ledger, ids) = (&self.ledger, &self.ids);
        let committing = writes.commit(ledger.store(), self.tx);
        let late =
            |_| Error::CommitUnknown { source: "the database did not answer in time".into() };
        let committed =
            timeout(ledger.settings.hold_limit + GRACE, committing).await.map_err(late)?;
        let work = match committed.inspect_err(|error| ledger.blame(ids, error)) {
            Err(Error::TransactionEnded) => return Err(self.footing.ended(ledger).await),
            committed => committed?,
        };
        ledger.faults().after_commit(ids)?;
        ledger.signals().follow_ups.wake(work.topics);
        if work.jobs {
            ledger.signals().jobs.send_replace(());
        }
        Ok(())
    }

    async fn roll_back(self) -> Result<(), Error> {
        let (ledger, ids) = (&self.ledger, &self.ids);
        let deadline = match self.footing {
            Footing::Confined => Instant::now(),
            Footing::Shared => Instant::now() + ledger.settings.hold_limit,
            // The answer decides whether to hold the key, so it is worth a wait.
            Footing::Exposed(..) => ledger.settings.patience(),
        };
        let undone = bounded(deadline, ledger.store().rollback(self.tx.transaction)).await;
        match (undone.inspect_err(|error| ledger.blame(ids, error)).into(), &self.footing) {
            (Undone::Escaped, footing) => Err(footing.ended(ledger).await),
            // The handler may have failed because of what it read of another request's uncommitted
            // writes. If those may be lost, its error must not be reported.
            (Undone::Unknown(error), Footing::Shared) => Err(error),
            // A transaction that is never committed stores nothing, whether or not it said so.
            (Undone::Clean | Undone::Unknown(_), _) => Ok(()),
        }
    }

    /// Runs on drop. Dropping the transaction would roll it back, but not tell whether a write had
    /// escaped. So an exposed one is rolled back on a task, which can hold the key.
    fn abandon(self) {
        if let Footing::Exposed(_, exposure) = &self.footing
            && let Ok(runtime) = Handle::try_current()
        {
            exposure.keep_until_dropped();
            runtime.spawn(self.roll_back());
        }
    }
}

impl<S> Footing<S> {
    /// The answer when the transaction has ended under its handler.
    async fn ended(&self, ledger: &Ledger<S>) -> Error {
        match self {
            Self::Exposed(stake, _) => stake.hold(ledger).await,
            Self::Confined | Self::Shared => Error::TransactionEnded,
        }
    }
}

/// Gives `ending` a task of its own, so that a caller who hangs up cannot stop it before it has
/// held the key.
async fn see_through(
    ending: impl Future<Output = Result<(), Error>> + Send + 'static,
) -> Result<(), Error> {
    let ending = tokio::spawn(ending.in_current_span());
    ending.await.map_err(|error| Error::CommitUnknown { source: error.into() })?
}

impl<S: IdempotencyStore> Deref for OpenClaim<S> {
    type Target = Parts<S>;

    fn deref(&self) -> &Parts<S> {
        &self.0
    }
}

impl<S: IdempotencyStore> DerefMut for OpenClaim<S> {
    fn deref_mut(&mut self) -> &mut Parts<S> {
        &mut self.0
    }
}
