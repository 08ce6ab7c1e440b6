//! A transaction that holds a request's lock, and the limits on it.

use tokio::time::{Instant, timeout, timeout_at};

use crate::duplicates::Place;
use crate::settings::{GRACE, bounded};
use crate::store::{IdempotencyStore, Receipt};
use crate::{Error, Ledger, RequestId, Tx, nesting};

pub(crate) struct Hold<S: IdempotencyStore> {
    // Declared first: the rollback starts before the next duplicate gets its turn.
    pub tx: Tx<S>,
    _place: Option<Place>,
    pub ledger: Ledger<S>,
    pub id: RequestId,
    until: Instant,
}

/// Why a handler gave no result.
pub(crate) enum Stopped<E> {
    Handler(E),
    Ledger(Error),
}

impl<S: IdempotencyStore> Hold<S> {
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
        Self {
            tx: Tx::new(transaction, ledger.settings.size),
            _place: place,
            ledger: ledger.clone(),
            id: id.clone(),
            until,
        }
    }

    /// Runs `handler` under the hold limit, and rolls back unless it succeeds.
    pub async fn run<T, E>(
        mut self,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<(Self, T), Stopped<E>> {
        let handling = nesting::inside(self.ledger.address(), &self.id, handler(&mut self.tx));
        let stopped = match timeout_at(self.until, handling).await {
            Ok(Ok(result)) => return Ok((self, result)),
            // A store interrupts a statement at the hold limit, which the handler sees as its own error.
            Ok(Err(error)) if Instant::now() < self.until => Stopped::Handler(error),
            _ => Stopped::Ledger(self.held_too_long()),
        };
        self.rollback().await.map_err(Stopped::Ledger)?;
        Err(stopped)
    }

    /// Commits `receipt`, with what the handler added to it.
    pub async fn commit(self, receipt: Receipt<'_>) -> Result<(), Error> {
        let whole = if Instant::now() < self.until {
            self.tx.check_whole()
        } else {
            Err(self.held_too_long())
        };
        if let Err(error) = whole {
            return Err(self.give_up(error).await);
        }
        let (transaction, added) = self.tx.into_parts();
        let receipt = Receipt {
            reference: added.reference.as_deref().or(receipt.reference),
            follow_ups: &added.follow_ups,
            ..receipt
        };
        let commit = self.ledger.store().commit(transaction, &receipt);
        timeout(self.ledger.settings.hold + GRACE, commit).await.map_err(|_| {
            Error::CommitUnknown { source: "the database did not answer in time".into() }
        })??;
        if !added.follow_ups.is_empty() {
            self.ledger.signals().follow_ups.send_replace(());
        }
        Ok(())
    }

    /// Rolls back because of `error`, and gives the error to report.
    pub async fn give_up(self, error: Error) -> Error {
        self.rollback().await.err().unwrap_or(error)
    }

    async fn rollback(self) -> Result<(), Error> {
        match bounded(Instant::now(), self.ledger.store().rollback(self.tx.into_parts().0)).await {
            Err(Error::TransactionEnded) => Err(Error::TransactionEnded),
            _ => Ok(()),
        }
    }

    fn held_too_long(&self) -> Error {
        Error::HeldTooLong { limit: self.ledger.settings.hold }
    }
}
