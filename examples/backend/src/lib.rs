//! A whole idem backend, on redb. "Writing a backend" walks through it.

use std::{ops::Deref, sync::Arc, time::SystemTime};

use idem::store::{Deadlines, Header, IdempotencyStore, Instant, Purpose, Reading, Receipt};
use idem::store::{Record, async_trait, milliseconds, time, timestamp};
use idem::{Error, RequestId};
use redb::{CommitError, Database, ReadableDatabase, TableDefinition, WriteTransaction};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::{task::spawn_blocking, time::timeout_at};

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Bytes = Option<Vec<u8>>;
/// State, reference, creation, deadline, fingerprint, result and payload.
type Row = (String, Option<String>, i64, Option<i64>, Bytes, Bytes, Bytes);

/// The ledger's records, by the four parts of their ids.
pub const REQUESTS: TableDefinition<[&str; 4], Row> = TableDefinition::new("idem_requests");

/// The ledger in a redb database. Make one for each database, and clone it.
#[derive(Clone)]
pub struct RedbStore {
    database: Arc<Database>,
    // redb's own wait for its one writer has no deadline, so requests queue here first.
    writer: Arc<Mutex<()>>,
    clock: Arc<dyn Fn() -> SystemTime + Send + Sync>,
}

/// Derefs to redb's transaction, which a handler can write through but cannot end.
pub struct Transaction {
    // Declared first, so that it rolls back before the turn passes on.
    inner: WriteTransaction,
    _turn: OwnedMutexGuard<()>,
}

impl Deref for Transaction {
    type Target = WriteTransaction;

    fn deref(&self) -> &WriteTransaction {
        &self.inner
    }
}

impl RedbStore {
    /// Creates the ledger's table if need be. Outside tests, `clock` is `SystemTime::now`.
    pub fn new(
        database: Arc<Database>,
        clock: impl Fn() -> SystemTime + Send + Sync + 'static,
    ) -> Result<Self, redb::Error> {
        let transaction = database.begin_write()?;
        transaction.open_table(REQUESTS)?;
        transaction.commit()?;
        Ok(Self { database, writer: Arc::default(), clock: Arc::new(clock) })
    }

    /// Runs `work` off the runtime. It goes on if the caller leaves, and its result is then dropped.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Cause> + Send + 'static,
    ) -> Result<T, Error> {
        let database = self.database.clone();
        let done = spawn_blocking(move || work(&database)).await;
        let done = done.unwrap_or_else(|panic| Err(panic.into()));
        done.map_err(|source| Error::Store { retryable: false, source })
    }
}

#[async_trait]
impl IdempotencyStore for RedbStore {
    type Transaction = Transaction;
    const SINGLE_WRITER: bool = true;

    async fn lock(&self, _: &RequestId, deadlines: Deadlines) -> Result<Transaction, Error> {
        let turn = timeout_at(deadlines.store, self.writer.clone().lock_owned()).await;
        let _turn = turn.map_err(|_| Error::StoreBusy)?;
        self.blocking(|database| Ok(Transaction { inner: database.begin_write()?, _turn })).await
    }

    async fn read(&self, id: &RequestId, _: Purpose, _: Instant) -> Result<Reading, Error> {
        let id = id.clone();
        let record = self.blocking(move |database| {
            let table = database.begin_read()?.open_table(REQUESTS)?;
            let Some(row) = table.get_owned(id.parts())? else { return Ok(None) };
            let (state, reference, created, expires, fingerprint, result, payload) = row.value();
            let header = Header::new(state.parse()?, reference, time(created), expires.map(time));
            Ok(Some(Record::new(header, fingerprint, result, payload)))
        });
        Ok(Reading::new(record.await?, (self.clock)()))
    }

    async fn commit(&self, transaction: Transaction, receipt: Receipt) -> Result<(), Error> {
        let Receipt { id, state, reference, keep, fingerprint, result, payload, .. } = receipt;
        let now = timestamp((self.clock)());
        let expires = keep.map(|keep| now.saturating_add(milliseconds(keep)));
        let row = (state.as_str().into(), reference, now, expires, fingerprint, result, payload);
        // The closure owns the turn, so a caller that leaves cannot free it before the commit ends.
        let committing = spawn_blocking(move || {
            let mut table = transaction.open_table(REQUESTS).map_err(rejected)?;
            table.insert(id.parts(), row).map_err(rejected)?;
            drop(table);
            transaction.inner.commit().map_err(|error| match error {
                CommitError::TransactionPoisoned => rejected(error),
                _ => Error::CommitUnknown { source: error.into() },
            })
        });
        committing.await.map_err(|panic| Error::CommitUnknown { source: panic.into() })?
    }

    async fn rollback(&self, transaction: Transaction) -> Result<(), Error> {
        drop(transaction);
        Ok(())
    }
}

fn rejected(error: impl Into<Cause>) -> Error {
    Error::CommitRejected { retryable: false, source: error.into() }
}

impl std::fmt::Debug for RedbStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RedbStore").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
