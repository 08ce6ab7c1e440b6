//! The backend in memory with only the base trait, the default `claim` and a pool.

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{
    Deadlines, IdempotencyStore, Instant, Purpose, Reading, Receipt, async_trait,
};
use idem_core::{Error, RequestId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::yield_now;
use tokio::time::timeout_at;

use crate::flaws::Flaw;
use crate::memory::{Store, Transaction};

pub struct Base<const SINGLE_WRITER: bool> {
    store: Store,
    pool: Arc<Semaphore>,
}

impl<const SINGLE_WRITER: bool> From<Store> for Base<SINGLE_WRITER> {
    fn from(store: Store) -> Self {
        // A single writer's queue would fill any pool, and keep its readers out.
        let connections = if SINGLE_WRITER { Semaphore::MAX_PERMITS } else { 4 };
        Self { store, pool: Arc::new(Semaphore::new(connections)) }
    }
}

impl<const SINGLE_WRITER: bool> Base<SINGLE_WRITER> {
    async fn connect(&self, deadline: Instant) -> Result<OwnedSemaphorePermit, Error> {
        let connection = timeout_at(deadline, self.pool.clone().acquire_owned()).await;
        yield_now().await;
        connection.ok().and_then(Result::ok).ok_or(Error::StoreBusy)
    }
}

#[async_trait]
impl<const SINGLE_WRITER: bool> IdempotencyStore for Base<SINGLE_WRITER> {
    type Transaction = Box<Transaction>;
    const SINGLE_WRITER: bool = SINGLE_WRITER;

    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Self::Transaction, Error> {
        let connection = self.connect(deadlines.store).await?;
        let mut transaction = self.store.lock(id, deadlines).await?;
        transaction.connection = Some(connection);
        Ok(transaction)
    }

    async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        let _connection = self.connect(deadline).await?;
        self.store.read(id, purpose, deadline).await
    }

    async fn read_locked(
        &self,
        _: &mut Self::Transaction,
        id: &RequestId,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        if self.store.0.has(Flaw::ReadsOnASecondConnection) {
            // This flaw waits until the deadline, however late. A short one keeps its test quick.
            let soon = Instant::now() + Duration::from_millis(100);
            return self.read(id, Purpose::Answer, soon).await;
        }
        self.store.read(id, Purpose::Answer, deadline).await
    }

    async fn commit(&self, transaction: Self::Transaction, receipt: Receipt) -> Result<(), Error> {
        self.store.commit(transaction, receipt).await
    }

    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Error> {
        self.store.rollback(transaction).await
    }
}
