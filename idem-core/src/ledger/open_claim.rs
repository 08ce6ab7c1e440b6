//! A transaction that holds a request's lock, and the limits on it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use scopeguard::ScopeGuard;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::Instrument;

use super::duplicates::Place;
use super::nesting::Owner;
use super::settings::{GRACE, LONGEST, bounded};
use super::telemetry::{self, Observer};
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
    /// Every id that a handler would run under, sorted. Only a batch has more than one.
    pub ids: Arc<[RequestId]>,
    pub may_share: bool,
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

impl<E> From<Error> for Stopped<E> {
    fn from(error: Error) -> Self {
        Self::Ledger(error)
    }
}

impl<E: From<Error>> Stopped<E> {
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Handler(_) => "handler_error",
            Self::Ledger(error) => telemetry::outcome(error),
        }
    }

    pub fn into_error(self) -> E {
        match self {
            Self::Handler(error) => error,
            Self::Ledger(error) => error.into(),
        }
    }

    pub fn report(self, observer: Observer) -> E {
        observer.end(self.outcome());
        self.into_error()
    }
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
            ids: [id.clone()].into(),
            may_share: false,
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
        // The timer fires a moment after the limit.
        self.keep_turn(self.until + GRACE);
        let Parts { tx, ledger, ids, until, .. } = &mut *self;
        let handling = nesting::inside(ledger.address(), ids.clone(), Owner::Ledger, handler(tx));
        let handled = timeout_at(*until, handling).await;
        self.handling = handled.is_err();
        let stopped = match handled {
            Ok(Ok(result)) => return Ok((self, result)),
            // A store interrupts a statement at the hold limit, which the handler sees as its own error.
            Ok(Err(error)) if Instant::now() < self.until => Stopped::Handler(error),
            _ => Stopped::Ledger(self.held_too_long()),
        };
        self.roll_back().await?;
        Err(stopped)
    }

    /// Commits `receipt`, with what the handler added to it.
    pub async fn commit(self, mut receipt: Receipt) -> Result<(), Error> {
        let commit = async move |ledger: Ledger<S>, mut tx: Tx<S>| {
            let enqueued = tx.stage(&mut receipt);
            ledger.store().commit(tx.transaction, receipt).await.map(|()| enqueued)
        };
        self.commit_with(commit).await
    }

    /// Runs `commit`, which says whether it stored follow-ups, unless the handler has spoiled it.
    pub async fn commit_with<F: Future<Output = Result<bool, Error>> + Send + 'static>(
        self,
        commit: impl FnOnce(Ledger<S>, Tx<S>) -> F + Send + 'static,
    ) -> Result<(), Error> {
        #[cfg(feature = "testing")]
        let commit = super::faults::around(self.ids.clone(), commit);
        let whole = if Instant::now() < self.until {
            self.tx.check_whole()
        } else {
            Err(self.held_too_long())
        };
        match whole {
            Ok(()) => self.end(|ledger, tx| await_commit(ledger.clone(), commit(ledger, tx))).await,
            Err(error) => Err(self.give_up(error).await),
        }
    }

    /// Rolls back because of `error`, and gives the error to report.
    pub async fn give_up(self, error: Error) -> Error {
        self.roll_back().await.err().unwrap_or(error)
    }

    pub async fn roll_back(self) -> Result<(), Error> {
        if !self.may_share {
            return self.end(rollback).await;
        }
        // The reason for rolling back may rest on a neighbour's writes, so it stands only if they do.
        let deadline = Instant::now() + self.ledger.settings.hold;
        let leaving = async move |ledger: Ledger<S>, tx: Tx<S>| {
            bounded(deadline, ledger.store().rollback(tx.transaction)).await
        };
        self.end(leaving).await
    }

    async fn end<F: Future<Output = Result<(), Error>> + Send + 'static>(
        self,
        ending: impl FnOnce(Ledger<S>, Tx<S>) -> F + Send + 'static,
    ) -> Result<(), Error> {
        let parts = ScopeGuard::into_inner(self.0);
        if parts.on_escape.is_none() {
            return parts.end(ending).await;
        }
        parts.keep_turn(Instant::now() + LONGEST);
        let ending = tokio::spawn(parts.end(ending).in_current_span());
        ending.await.map_err(|error| Error::CommitUnknown { source: error.into() })?
    }

    fn held_too_long(&self) -> Error {
        Error::HeldTooLong { limit: self.ledger.settings.hold }
    }
}

impl<S: IdempotencyStore> Parts<S> {
    async fn end<F: Future<Output = Result<(), Error>> + Send + 'static>(
        self,
        ending: impl FnOnce(Ledger<S>, Tx<S>) -> F + Send + 'static,
    ) -> Result<(), Error> {
        let on_escape = self.on_escape.filter(|_| !(self.handling && self.tx.is_fenced()));
        let ended = ending(self.ledger.clone(), self.tx).await;
        if let Err(Error::TransactionEnded | Error::CommitRejected { .. }) = ended
            && let Some(sharing) = self.ledger.sharing()
        {
            sharing.distrust(self.id.operation());
        }
        if let (Err(Error::TransactionEnded), Some(mark)) = (&ended, on_escape) {
            mark().await;
        }
        ended
    }

    /// Keeps retries in line past the hold limit, where the key may be free and yet have to be held.
    /// An ending has a task and limits of its own, so it may keep the turn until it is done.
    fn keep_turn(&self, until: Instant) {
        if let (Some(place), Some(_)) = (&self._place, &self.on_escape) {
            place.hold_until(until);
        }
    }

    fn abandon(self) {
        if self.on_escape.is_some()
            && let Ok(runtime) = Handle::try_current()
        {
            self.keep_turn(Instant::now() + LONGEST);
            runtime.spawn(self.end(rollback));
        }
    }
}

async fn await_commit<S: IdempotencyStore>(
    ledger: Ledger<S>,
    commit: impl Future<Output = Result<bool, Error>>,
) -> Result<(), Error> {
    let enqueued = timeout(ledger.settings.hold + GRACE, commit).await.map_err(|_| {
        Error::CommitUnknown { source: "the database did not answer in time".into() }
    })??;
    if enqueued {
        ledger.signals().follow_ups.send_replace(());
    }
    Ok(())
}

async fn rollback<S: IdempotencyStore>(ledger: Ledger<S>, tx: Tx<S>) -> Result<(), Error> {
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
