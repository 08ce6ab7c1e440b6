//! The transaction as a handler sees it.

use std::ops::{Deref, DerefMut};

use crate::Error;
use crate::store::{IdempotencyStore, Savepoints};

/// The ledger's open transaction. It derefs to the driver's connection: make every write of the
/// request through it, and leave `COMMIT` and `ROLLBACK` to the ledger.
pub struct Tx<S: IdempotencyStore> {
    transaction: S::Transaction,
    open_savepoints: usize,
}

impl<S: IdempotencyStore> Tx<S> {
    pub(crate) fn new(transaction: S::Transaction) -> Self {
        Self { transaction, open_savepoints: 0 }
    }

    /// Runs `part` so that its `Err` undoes only its own writes, and the transaction goes on.
    ///
    /// If the returned future is dropped half way, the whole transaction refuses to commit.
    ///
    /// # Errors
    /// The error of `part`, or the database's.
    pub async fn savepoint<T, E: From<Error>>(
        &mut self,
        part: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E>
    where
        S::Transaction: Savepoints,
    {
        self.open_savepoints += 1;
        self.transaction.save().await?;
        let result = part(self).await;
        if result.is_ok() {
            self.transaction.release().await?;
        } else {
            self.transaction.undo().await?;
        }
        self.open_savepoints -= 1;
        result
    }

    pub(crate) fn check_whole(&self) -> Result<(), Error> {
        if self.open_savepoints == 0 {
            return Ok(());
        }
        let source = "a savepoint did not finish, so only some of its writes were made".into();
        Err(Error::CommitRejected { retryable: false, source })
    }

    pub(crate) fn into_inner(self) -> S::Transaction {
        self.transaction
    }
}

impl<S: IdempotencyStore<Transaction: Deref>> Deref for Tx<S> {
    type Target = <S::Transaction as Deref>::Target;

    fn deref(&self) -> &Self::Target {
        &self.transaction
    }
}

impl<S: IdempotencyStore<Transaction: DerefMut>> DerefMut for Tx<S> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.transaction
    }
}
