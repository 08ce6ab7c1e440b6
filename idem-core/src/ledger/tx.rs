//! The transaction as a handler sees it.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::Serialize;

use super::additions;
use super::notes::Notes;
use crate::model::Error;
use crate::store::{Enqueued, IdempotencyStore, OutboxStore, Receipt, Savepoints};

/// The ledger's open transaction. It derefs to the driver's connection: make every write of the
/// request through it, and leave `COMMIT` and `ROLLBACK` to the ledger.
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
///
/// # Example: skip the items that fail, and keep the rest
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
///         let item = tx.savepoint(async |tx| {
///             tx.enqueue("warehouse", sku)?;
///             anyhow::Ok(tx.execute("INSERT INTO orders (sku) VALUES (?1)", [sku])?)
///         }).await;
///         accepted.push(item.is_ok());
///     }
///     anyhow::Ok(accepted)
/// }).await?;
///
/// assert_eq!(outcome.value, [true, false, true]);
/// assert_eq!(ledger.lookup(&id).await?.follow_ups.len(), 2);
/// # Ok(()) }
/// ```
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
pub struct Tx<S: IdempotencyStore> {
    pub(crate) transaction: S::Transaction,
    pub(super) notes: Notes,
    /// The store's `stage_follow_ups`. Not every store has one, so this is set when a handler first
    /// enqueues, which needs an [`OutboxStore`].
    stage: OnceLock<Stage<S::Transaction>>,
}

type Stage<T> = fn(&mut T, Vec<Enqueued>);

impl<S: IdempotencyStore> Tx<S> {
    pub(crate) fn new(transaction: S::Transaction, notes: Notes) -> Self {
        Self { transaction, notes, stage: OnceLock::new() }
    }

    additions::set_reference!();

    /// Adds the handler's notes to the commit, and gives the topics of its follow-ups.
    pub(crate) fn stage(&mut self, receipt: &mut Receipt) -> Vec<String> {
        let follow_ups = self.notes.take(receipt);
        let topics = super::relays::topics_of(follow_ups.iter().map(|new| &new.topic));
        if let Some(stage) = self.stage.get().filter(|_| !follow_ups.is_empty()) {
            stage(&mut self.transaction, follow_ups);
        }
        topics
    }
}

impl<S: OutboxStore> Tx<S> {
    additions::enqueue!();

    pub(crate) fn outbox(&self) -> &Notes {
        self.stage.get_or_init(|| S::stage_follow_ups);
        &self.notes
    }
}

impl<S: IdempotencyStore<Transaction: Savepoints>> Tx<S> {
    /// Runs `part` so that its `Err` undoes only its own writes, follow-ups and jobs, and the request
    /// goes on. [`Tx`] has an example.
    ///
    /// If the returned future is dropped half way, or the undo fails, the request cannot commit.
    ///
    /// # Errors
    /// The error of `part`, or the database's.
    pub async fn savepoint<T, E: From<Error>>(
        &mut self,
        part: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.decline_if(|_| false, part).await
    }

    /// Runs `part`, and undoes its writes, follow-ups, jobs and reference if its value `is_refusal`. The
    /// value comes back either way, so a handler that returns it stores the refusal and nothing
    /// else. [`Tx`] has an example.
    ///
    /// # Errors
    /// As [`savepoint`](Self::savepoint).
    pub async fn decline_if<T, E: From<Error>>(
        &mut self,
        is_refusal: impl FnOnce(&T) -> bool,
        part: impl AsyncFnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        additions::decline_if!(self, is_refusal, part)
    }

    fn savepoints(&mut self) -> &mut S::Transaction {
        &mut self.transaction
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
