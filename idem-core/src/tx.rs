//! The transaction as a handler sees it.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use serde::Serialize;

use crate::store::{Enqueued, IdempotencyStore, OutboxStore, Savepoints};
use crate::{Content, Error, id, lock, new_key, result};

/// The ledger's open transaction. It derefs to the driver's connection: make every write of the
/// request through it, and leave `COMMIT` and `ROLLBACK` to the ledger.
pub struct Tx<S: IdempotencyStore> {
    transaction: S::Transaction,
    open_savepoints: usize,
    added: Mutex<Added>,
    size_limit: usize,
}

/// What a handler adds to the receipt.
#[derive(Default)]
pub(crate) struct Added {
    pub reference: Option<String>,
    pub follow_ups: Vec<Enqueued>,
}

impl<S: IdempotencyStore> Tx<S> {
    pub(crate) fn new(transaction: S::Transaction, size_limit: usize) -> Self {
        Self { transaction, open_savepoints: 0, added: Mutex::default(), size_limit }
    }

    /// Names what the request made, such as `order/17`, for support to
    /// [`search`](crate::Ledger::search) by. It outlives the result and any erasure, so it should
    /// hold nothing personal. The last one set is kept.
    ///
    /// # Errors
    /// [`Error::Unstorable`] unless it is 1 to 255 bytes without control characters.
    pub fn set_reference(&self, reference: impl Into<String>) -> Result<(), Error> {
        let reference = reference.into();
        if let Some(reason) = id::flaw(&reference) {
            return Err(Error::Unstorable { what: Content::Reference, reason });
        }
        lock(&self.added).reference = Some(reference);
        Ok(())
    }

    /// Adds a follow-up, which commits with this transaction and which a [`Relay`](crate::Relay)
    /// then delivers at least once. A request's follow-ups are delivered in order.
    ///
    /// # Errors
    /// [`Error::TooLarge`], or [`Error::Unstorable`] for a body that JSON cannot hold or that has
    /// more than 127 levels, or for a topic that is not 1 to 255 bytes without control
    /// characters.
    pub fn enqueue(&self, topic: &str, body: &(impl Serialize + ?Sized)) -> Result<(), Error>
    where
        S: OutboxStore,
    {
        if id::flaw(topic).is_some() {
            let reason = "its topic is not 1 to 255 bytes without control characters";
            return Err(Error::Unstorable { what: Content::FollowUp, reason });
        }
        let body = result::encode(body, Content::FollowUp, self.size_limit)?;
        lock(&self.added).follow_ups.push(Enqueued { id: new_key(), topic: topic.into(), body });
        Ok(())
    }

    /// Runs `part` so that its `Err` undoes only its own writes and follow-ups, and the transaction goes on.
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
        let reference = lock(&self.added).reference.clone();
        let follow_ups = lock(&self.added).follow_ups.len();
        self.transaction.save().await?;
        let result = part(self).await;
        if result.is_ok() {
            self.transaction.release().await?;
        } else {
            self.transaction.undo().await?;
            let mut added = lock(&self.added);
            added.reference = reference;
            added.follow_ups.truncate(follow_ups);
        }
        self.open_savepoints -= 1;
        result
    }

    pub(crate) fn is_fenced(&self) -> bool {
        S::is_fenced(&self.transaction)
    }

    pub(crate) fn check_whole(&self) -> Result<(), Error> {
        if self.open_savepoints == 0 {
            return Ok(());
        }
        let source = "a savepoint did not finish, so only some of its writes were made".into();
        Err(Error::CommitRejected { retryable: false, source })
    }

    pub(crate) fn into_parts(self) -> (S::Transaction, Added) {
        let added = std::mem::take(&mut *lock(&self.added));
        (self.transaction, added)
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
