//! The backend in memory with only the required methods, and so with the default `claim`.

use idem_core::store::{
    Deadlines, IdempotencyStore, Instant, Purpose, Reading, Receipt, async_trait,
};
use idem_core::{Error, RequestId};

use crate::memory::{Store, Transaction};

pub struct Base<const SINGLE_WRITER: bool>(Store);

impl<const SINGLE_WRITER: bool> From<Store> for Base<SINGLE_WRITER> {
    fn from(store: Store) -> Self {
        Self(store)
    }
}

#[async_trait]
impl<const SINGLE_WRITER: bool> IdempotencyStore for Base<SINGLE_WRITER> {
    type Transaction = Box<Transaction>;
    const SINGLE_WRITER: bool = SINGLE_WRITER;

    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Self::Transaction, Error> {
        self.0.lock(id, deadlines).await
    }

    async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        self.0.read(id, purpose, deadline).await
    }

    async fn commit(&self, transaction: Self::Transaction, receipt: Receipt) -> Result<(), Error> {
        self.0.commit(transaction, receipt).await
    }

    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Error> {
        self.0.rollback(transaction).await
    }
}
