//! The fixture for the backend in memory.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use idem_conformance::{BatchFixture, Fault, Fixture, JoinFixture, Result, async_trait};
use idem_core::Tx;
use idem_core::store::IdempotencyStore;

use crate::base::Base;
use crate::flaws::Flaw;
use crate::join::Caller;
use crate::memory::{Database, Endings, Store, Transaction, Write};

pub struct InMemory<S, const AUTOCOMMITS: bool = false>(Arc<Database>, PhantomData<S>);

/// With every trait, and a `claim` of its own.
pub type Memory = InMemory<Store>;
pub type Autocommitting = InMemory<Store, true>;
pub type ManyWriters = InMemory<Base<false>>;
pub type OneWriter = InMemory<Base<true>>;

impl<S: IdempotencyStore, const AUTOCOMMITS: bool> InMemory<S, AUTOCOMMITS> {
    pub async fn create(flaw: Option<Flaw>) -> Result<Self> {
        let mut database = Database::new(flaw);
        database.single_writer = S::SINGLE_WRITER;
        database.endings = if AUTOCOMMITS { Endings::Autocommitting } else { Endings::Discarding };
        Ok(Self(Arc::new(database), PhantomData))
    }
}

impl Memory {
    pub async fn refusing_endings() -> Result<Self> {
        let mut database = Database::new(None);
        database.endings = Endings::Refused;
        Ok(Self(Arc::new(database), PhantomData))
    }

    pub async fn giving_up_on_jobs_after(wait: Duration) -> Result<Self> {
        let mut database = Database::new(None);
        database.job_wait = Some(wait);
        Ok(Self(Arc::new(database), PhantomData))
    }
}

#[async_trait]
impl<S, const AUTOCOMMITS: bool> Fixture for InMemory<S, AUTOCOMMITS>
where
    S: IdempotencyStore<Transaction = Box<Transaction>> + From<Store>,
{
    type Store = S;

    const LATE_WRITES_ESCAPE: bool = AUTOCOMMITS;

    async fn open(&self) -> Result<S> {
        if self.0.has(Flaw::ForgetsOnReopen) {
            self.0.tables().records.clear();
        }
        Ok(Store(self.0.clone()).into())
    }

    async fn insert_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        tx.write(Write::Insert(number));
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        tx.write(Write::Delete(number));
        Ok(())
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        Ok(self.0.tables().orders.clone())
    }

    async fn records(&self) -> Result<i64> {
        Ok(self.0.tables().records.len().try_into()?)
    }

    async fn set_clock(&self, now: SystemTime) -> Result {
        self.0.tables().clock = Some(now);
        Ok(())
    }

    async fn crash(&self) -> Result {
        let mut tables = self.0.tables();
        if self.0.has(Flaw::CommitsNotDurable) {
            tables.orders.clear();
            tables.records.clear();
        }
        Ok(())
    }

    async fn inject(&self, tx: &mut Tx<S>, fault: Fault) -> Result {
        tx.inject(fault);
        Ok(())
    }
}

#[async_trait]
impl JoinFixture for Memory {
    type Connection = Arc<Database>;
    type Transaction<'c> = Caller;

    async fn connect(&self) -> Result<Arc<Database>> {
        Ok(self.0.clone())
    }

    async fn begin<'c>(database: &'c mut Arc<Database>) -> Result<Self::Transaction<'c>> {
        Ok(Caller::begin(database))
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        tx.write(Write::Insert(number));
        Ok(())
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        tx.inject(fault);
        Ok(())
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit()?)
    }

    async fn rollback(_: Self::Transaction<'_>) -> Result {
        Ok(())
    }
}

#[async_trait]
impl<const AUTOCOMMITS: bool> BatchFixture for InMemory<Store, AUTOCOMMITS> {
    async fn insert_in_batch(tx: &mut Box<Transaction>, number: i64) -> Result {
        tx.write(Write::Insert(number));
        Ok(())
    }

    async fn inject_in_batch(&self, tx: &mut Box<Transaction>, fault: Fault) -> Result {
        tx.inject(fault);
        Ok(())
    }
}
