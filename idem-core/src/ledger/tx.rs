//! The transaction as a handler sees it.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::Serialize;

use super::notes::Notes;
use crate::model::{Error, Schedule};
use crate::store::{Enqueued, IdempotencyStore, OutboxStore, Receipt, Savepoints};

/// The ledger's open transaction. It derefs to the driver's connection: make every write of the
/// request through it, and leave `COMMIT` and `ROLLBACK` to the ledger.
pub struct Tx<S: IdempotencyStore> {
    pub(crate) transaction: S::Transaction,
    open_savepoints: usize,
    notes: Notes,
    /// Known only once a handler has shown, by enqueueing, that the store has an outbox.
    stage: OnceLock<Stage<S::Transaction>>,
}

type Stage<T> = fn(&mut T, Vec<Enqueued>);

impl<S: IdempotencyStore> Tx<S> {
    pub(crate) fn new(transaction: S::Transaction, size_limit: usize) -> Self {
        Self {
            transaction,
            open_savepoints: 0,
            notes: Notes::new(size_limit),
            stage: OnceLock::new(),
        }
    }

    /// Names what the request made, such as `order/17`, for support to
    /// [`search`](crate::Ledger::search) by. It outlives the result and any erasure, so it should
    /// hold nothing personal. The last one set is kept.
    ///
    /// # Errors
    /// [`Error::Unstorable`] unless it is 1 to 255 bytes without control characters.
    ///
    /// # Example: find a request by its order's number
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.execute(&id, "FILTER-5", async |tx| tx.set_reference("order-1042")).await?;
    ///
    /// let found = ledger.search(id.scope(), "order-1042", None, 10).await?;
    /// assert_eq!(found[0].id, id);
    /// # Ok(()) }
    /// ```
    pub fn set_reference(&self, reference: impl Into<String>) -> Result<(), Error> {
        self.notes.set_reference(reference.into())
    }

    /// Adds a follow-up, which commits with this transaction and which a [`Relay`](crate::Relay)
    /// then delivers at least once. A request's follow-ups are delivered in order.
    ///
    /// # Errors
    /// [`Error::TooLarge`], or [`Error::Unstorable`] for a body that JSON cannot hold or that has
    /// more than 127 levels, or for a topic that is not 1 to 255 bytes without control
    /// characters.
    ///
    /// # Example: tell the warehouse only if the order commits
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
    /// ledger.execute(&id, "FILTER-5", async |tx| {
    ///     tx.execute("INSERT INTO orders (sku) VALUES (?1)", ["FILTER-5"])?;
    ///     tx.enqueue("warehouse", &tx.last_insert_rowid())?;
    ///     anyhow::Ok(())
    /// }).await?;
    ///
    /// // It is pending until a `Relay` delivers it.
    /// assert_eq!(ledger.lookup(&id).await?.follow_ups[0].state, idem::Delivery::Pending);
    /// # Ok(()) }
    /// ```
    pub fn enqueue(&self, topic: &str, body: &(impl Serialize + ?Sized)) -> Result<(), Error>
    where
        S: OutboxStore,
    {
        self.enqueue_with(topic, body, Schedule::now())
    }

    /// As [`enqueue`](Self::enqueue), with a delay, or in order with other requests' follow-ups.
    ///
    /// # Errors
    /// As that, and [`Error::Unstorable`] for a delay of over 100 years, or a line's name that is
    /// not 1 to 255 bytes without control characters.
    ///
    /// # Example: keep an order's events in order, and ask for a review later
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use idem::Schedule;
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.execute(&id, "FILTER-5", async |tx| {
    ///     tx.enqueue_with("events", "placed", Schedule::now().in_line("order/17"))?;
    ///     tx.enqueue_with("mail", "review", Schedule::after(Duration::from_secs(600)))
    /// }).await?;
    ///
    /// assert_eq!(ledger.lookup(&id).await?.follow_ups[0].line.as_deref(), Some("order/17"));
    /// # Ok(()) }
    /// ```
    pub fn enqueue_with(
        &self,
        topic: &str,
        body: &(impl Serialize + ?Sized),
        schedule: Schedule,
    ) -> Result<(), Error>
    where
        S: OutboxStore,
    {
        self.stage.get_or_init(|| S::stage_follow_ups);
        self.notes.enqueue(topic, body, schedule)
    }

    /// Runs `part` so that its `Err` undoes only its own writes and follow-ups, and the transaction goes on.
    ///
    /// If the returned future is dropped half way, the whole transaction refuses to commit.
    ///
    /// # Errors
    /// The error of `part`, or the database's.
    ///
    /// # Example: skip the lines that fail, and keep the rest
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
    /// let skus = ["FILTER-5", "FILTER-5", "PUMP-2"]; // The column is unique.
    /// let outcome = ledger.execute(&id, &skus, async |tx| {
    ///     let mut accepted = Vec::new();
    ///     for sku in skus {
    ///         let line = tx.savepoint(async |tx| {
    ///             tx.enqueue("warehouse", sku)?;
    ///             anyhow::Ok(tx.execute("INSERT INTO orders (sku) VALUES (?1)", [sku])?)
    ///         }).await;
    ///         accepted.push(line.is_ok());
    ///     }
    ///     anyhow::Ok(accepted)
    /// }).await?;
    ///
    /// assert_eq!(outcome.value, [true, false, true]);
    /// assert_eq!(ledger.lookup(&id).await?.follow_ups.len(), 2);
    /// # Ok(()) }
    /// ```
    pub async fn savepoint<T, E: From<Error>>(
        &mut self,
        part: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E>
    where
        S::Transaction: Savepoints,
    {
        self.open_savepoints += 1;
        let mark = self.notes.mark();
        self.transaction.save().await?;
        let result = part(self).await;
        if result.is_ok() {
            self.transaction.release().await?;
        } else {
            self.transaction.undo().await?;
            self.notes.undo_to(mark);
        }
        self.open_savepoints -= 1;
        result
    }

    /// Runs `part`, and undoes its writes, follow-ups and reference if its value `is_refusal`. The
    /// value comes back either way, so a handler that returns it stores the refusal and nothing else.
    ///
    /// # Errors
    /// As [`savepoint`](Self::savepoint).
    ///
    /// # Example: decline a transfer for good, and credit nobody
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let tx = store.transaction().await?;
    /// # tx.execute_batch("CREATE TABLE wallets (name, cents); INSERT INTO wallets VALUES ('ann', 0), ('bo', 0)")?;
    /// # tx.commit().await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "transfer", "K1")?;
    /// let outcome = ledger.execute(&id, &500, async |tx| {
    ///     tx.decline_if(Result::is_err, async |tx| {
    ///         tx.execute("UPDATE wallets SET cents = cents + 500 WHERE name = 'bo'", [])?;
    ///         let debit = "UPDATE wallets SET cents = cents - 500 WHERE name = 'ann' AND cents >= 500";
    ///         let paid = tx.execute(debit, [])? == 1;
    ///         anyhow::Ok(if paid { Ok(500) } else { Err("no funds".to_owned()) })
    ///     }).await
    /// }).await?;
    ///
    /// assert_eq!(outcome.value, Err("no funds".to_owned())); // as is every retry's
    /// # Ok(()) }
    /// ```
    pub async fn decline_if<T, E: From<Error>>(
        &mut self,
        is_refusal: impl FnOnce(&T) -> bool,
        part: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E>
    where
        S::Transaction: Savepoints,
    {
        /// What to return once the savepoint is undone.
        struct Undone<T, E>(Result<T, E>);

        impl<T, E: From<Error>> From<Error> for Undone<T, E> {
            fn from(error: Error) -> Self {
                Self(Err(error.into()))
            }
        }

        let part = async |tx: &mut Self| {
            let value = part(tx).await.map_err(|error| Undone(Err(error)))?;
            if is_refusal(&value) { Err(Undone::<T, E>(Ok(value))) } else { Ok(value) }
        };
        self.savepoint(part).await.or_else(|Undone(result)| result)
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

    /// Adds the handler's notes to the commit, and says whether it has follow-ups.
    pub(crate) fn stage(&mut self, receipt: &mut Receipt) -> bool {
        let added = self.notes.take();
        receipt.reference = added.reference.or(receipt.reference.take());
        let stage = self.stage.get().filter(|_| !added.follow_ups.is_empty());
        stage.map(|stage| stage(&mut self.transaction, added.follow_ups)).is_some()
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
