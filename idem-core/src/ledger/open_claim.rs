//! A transaction that holds a request's lock, and the limits on it.

use std::ops::{Deref, DerefMut};

use futures_util::future::{BoxFuture, FutureExt};
use scopeguard::ScopeGuard;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::Instrument;

use super::duplicates::Place;
use super::settings::{GRACE, bounded};
use super::{Ledger, Tx, nesting};
use crate::model::{Error, RequestId};
use crate::store::{IdempotencyStore, Receipt};

pub(crate) struct OpenClaim<S: IdempotencyStore>(ScopeGuard<Parts<S>, fn(Parts<S>)>);

pub(crate) struct Parts<S: IdempotencyStore> {
    // Declared first: the rollback starts before the next duplicate gets its turn.
    pub tx: Tx<S>,
    _place: Option<Place>,
    pub ledger: Ledger<S>,
    pub id: RequestId,
    until: Instant,
    on_escape: Option<OnEscape>,
    /// A handler has started and has not returned.
    handling: bool,
}

type OnEscape = Box<dyn FnOnce() -> BoxFuture<'static, ()> + Send + Sync>;

/// Why a handler gave no result.
pub(crate) enum Stopped<E> {
    Handler(E),
    Ledger(Error),
}

impl<S: IdempotencyStore> OpenClaim<S> {
    pub fn new(
        ledger: &Ledger<S>,
        id: &RequestId,
        transaction: S::Transaction,
        place: Option<Place>,
    ) -> Self {
        let until = Instant::now() + ledger.settings.hold;
        if let Some(place) = &place {
            place.hold_until(until);
        }
        let parts = Parts {
            tx: Tx::new(transaction, ledger.settings.size),
            _place: place,
            ledger: ledger.clone(),
            id: id.clone(),
            until,
            on_escape: None,
            handling: false,
        };
        Self(scopeguard::guard(parts, Parts::abandon))
    }

    /// Has `mark` run if the handler ends the transaction where its later writes could commit by
    /// themselves. It runs even if this is dropped, and before any duplicate in this process.
    pub fn on_escape<F: Future<Output = ()> + Send + 'static>(
        &mut self,
        mark: impl FnOnce(Ledger<S>, RequestId) -> F + Send + Sync + 'static,
    ) {
        if !self.tx.is_fenced() {
            let (ledger, id) = (self.ledger.clone(), self.id.clone());
            self.0.on_escape = Some(Box::new(|| mark(ledger, id).boxed()));
        }
    }

    /// Runs `handler` under the hold limit, and rolls back unless it succeeds.
    pub async fn run<T, E>(
        mut self,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<(Self, T), Stopped<E>> {
        self.handling = true;
        let Parts { tx, ledger, id, until, .. } = &mut *self;
        let handling = nesting::inside(ledger.address(), id, handler(tx));
        let handled = timeout_at(*until, handling).await;
        self.handling = handled.is_err();
        let stopped = match handled {
            Ok(Ok(result)) => return Ok((self, result)),
            // A store interrupts a statement at the hold limit, which the handler sees as its own error.
            Ok(Err(error)) if Instant::now() < self.until => Stopped::Handler(error),
            _ => Stopped::Ledger(self.held_too_long()),
        };
        self.end(None).await.map_err(Stopped::Ledger)?;
        Err(stopped)
    }

    /// Commits `receipt`, with what the handler added to it.
    pub async fn commit(self, receipt: Receipt) -> Result<(), Error> {
        let whole = if Instant::now() < self.until {
            self.tx.check_whole()
        } else {
            Err(self.held_too_long())
        };
        match whole {
            Ok(()) => self.end(Some(receipt)).await,
            Err(error) => Err(self.give_up(error).await),
        }
    }

    /// Rolls back because of `error`, and gives the error to report.
    pub async fn give_up(self, error: Error) -> Error {
        self.end(None).await.err().unwrap_or(error)
    }

    async fn end(self, receipt: Option<Receipt>) -> Result<(), Error> {
        let parts = ScopeGuard::into_inner(self.0);
        if parts.on_escape.is_none() {
            return parts.end(receipt).await;
        }
        let ending = tokio::spawn(parts.end(receipt).in_current_span());
        ending.await.map_err(|error| Error::CommitUnknown { source: error.into() })?
    }

    fn held_too_long(&self) -> Error {
        Error::HeldTooLong { limit: self.ledger.settings.hold }
    }
}

impl<S: IdempotencyStore> Parts<S> {
    /// Commits the receipt, or with none rolls back.
    async fn end(self, receipt: Option<Receipt>) -> Result<(), Error> {
        let on_escape = self.on_escape.filter(|_| !(self.handling && self.tx.is_fenced()));
        let ended = match receipt {
            Some(receipt) => commit(&self.ledger, self.tx, receipt).await,
            None => rollback(&self.ledger, self.tx).await,
        };
        if let (Err(Error::TransactionEnded), Some(mark)) = (&ended, on_escape) {
            mark().await;
        }
        ended
    }

    fn abandon(self) {
        if self.on_escape.is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(self.end(None));
        }
    }
}

async fn commit<S: IdempotencyStore>(
    ledger: &Ledger<S>,
    mut tx: Tx<S>,
    mut receipt: Receipt,
) -> Result<(), Error> {
    let enqueued = tx.stage(&mut receipt);
    let commit = ledger.store().commit(tx.transaction, receipt);
    timeout(ledger.settings.hold + GRACE, commit).await.map_err(|_| Error::CommitUnknown {
        source: "the database did not answer in time".into(),
    })??;
    if enqueued {
        ledger.signals().follow_ups.send_replace(());
    }
    Ok(())
}

async fn rollback<S: IdempotencyStore>(ledger: &Ledger<S>, tx: Tx<S>) -> Result<(), Error> {
    // With no fence, the answer decides whether to hold the key, so it is worth a wait.
    let deadline = if tx.is_fenced() { Instant::now() } else { ledger.settings.patience() };
    match bounded(deadline, ledger.store().rollback(tx.transaction)).await {
        Err(Error::TransactionEnded) => Err(Error::TransactionEnded),
        _ => Ok(()),
    }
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
