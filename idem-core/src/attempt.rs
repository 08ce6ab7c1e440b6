//! An attempt that holds its claim, from the handler's first write to the commit.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout, timeout_at};

use crate::duplicates::Place;
use crate::settings::{GRACE, bounded};
use crate::store::{IdempotencyStore, Receipt};
use crate::{Error, Fingerprint, Ledger, RequestId, Tx, nesting, result};

/// A request's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the handler returned, the first time.
    pub value: T,
    /// Whether an earlier attempt did the work.
    pub replayed: bool,
}

/// What [`Ledger::begin`] found.
#[must_use = "dropping a first attempt rolls it back"]
pub enum Begin<S: IdempotencyStore, T> {
    /// The request already happened, with this answer.
    Replay(Outcome<T>),
    /// The request is yours to carry out.
    First(Attempt<S, T>),
}

/// A claimed request. It derefs to its [`Tx`], and rolls back if dropped before
/// [`commit`](Self::commit).
#[must_use = "dropping an attempt rolls it back"]
pub struct Attempt<S: IdempotencyStore, T> {
    // Declared first: the rollback starts before the next duplicate gets its turn.
    tx: Tx<S>,
    _place: Place,
    ledger: Ledger<S>,
    id: RequestId,
    fingerprint: Fingerprint,
    held_until: Instant,
    result: PhantomData<fn(T) -> T>,
}

impl<S: IdempotencyStore, T: Serialize + DeserializeOwned> Attempt<S, T> {
    pub(crate) fn new(
        ledger: &Ledger<S>,
        id: &RequestId,
        fingerprint: Fingerprint,
        transaction: S::Transaction,
        place: Place,
    ) -> Self {
        let held_until = Instant::now() + ledger.settings.hold;
        place.hold_until(held_until);
        Self {
            tx: Tx::new(transaction),
            _place: place,
            ledger: ledger.clone(),
            id: id.clone(),
            fingerprint,
            held_until,
            result: PhantomData,
        }
    }

    /// Stores `result` and commits it with everything written through this attempt.
    ///
    /// # Errors
    /// [`Error::CommitUnknown`] if the verdict was lost. After any other error this attempt stored
    /// nothing: the result was refused, the hold limit passed, the database rejected the commit, or
    /// the transaction had [ended](Error::TransactionEnded).
    pub fn commit(self, result: &T) -> impl Future<Output = Result<Outcome<T>, Error>> + use<S, T> {
        // Encoding before the first await keeps `&T` out of the future, so `T` need not be `Sync`.
        let encoded = self
            .check_hold()
            .and_then(|()| self.tx.check_whole())
            .and_then(|()| result::round_trip(result, self.ledger.settings.size));
        async move {
            let (bytes, value) = match encoded {
                Ok(encoded) => encoded,
                Err(error) => return self.rollback().await.and(Err(error)),
            };
            let receipt =
                Receipt { id: &self.id, fingerprint: self.fingerprint.stored(), result: &bytes };
            let commit = self.ledger.store().commit(self.tx.into_inner(), &receipt);
            timeout(self.ledger.settings.hold + GRACE, commit).await.map_err(|_| {
                Error::CommitUnknown { source: "the database did not answer in time".into() }
            })??;
            Ok(Outcome { value, replayed: false })
        }
    }

    pub(crate) async fn run<E: From<Error>>(
        mut self,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<Outcome<T>, E> {
        let handling = nesting::inside(self.ledger.address(), &self.id, handler(&mut self.tx));
        let error = match timeout_at(self.held_until, handling).await {
            Ok(Ok(result)) => return Ok(self.commit(&result).await?),
            // A store interrupts a statement at the hold limit, which the handler sees as its own error.
            Ok(Err(error)) => self.check_hold().map_or_else(E::from, |()| error),
            Err(_) => self.held_too_long().into(),
        };
        self.rollback().await?;
        Err(error)
    }

    async fn rollback(self) -> Result<(), Error> {
        match bounded(Instant::now(), self.ledger.store().rollback(self.tx.into_inner())).await {
            Err(Error::TransactionEnded) => Err(Error::TransactionEnded),
            _ => Ok(()),
        }
    }

    fn check_hold(&self) -> Result<(), Error> {
        if Instant::now() < self.held_until { Ok(()) } else { Err(self.held_too_long()) }
    }

    fn held_too_long(&self) -> Error {
        Error::HeldTooLong { limit: self.ledger.settings.hold }
    }
}

impl<S: IdempotencyStore, T> Deref for Attempt<S, T> {
    type Target = Tx<S>;

    fn deref(&self) -> &Tx<S> {
        &self.tx
    }
}

impl<S: IdempotencyStore, T> DerefMut for Attempt<S, T> {
    fn deref_mut(&mut self) -> &mut Tx<S> {
        &mut self.tx
    }
}
