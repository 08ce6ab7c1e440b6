//! The fixture for the backend in memory.

use std::sync::Arc;
use std::time::SystemTime;

use idem_conformance::{Fault, Fixture, Result, async_trait};
use idem_core::Tx;

use crate::flaws::Flaw;
use crate::memory::{Database, Store, Write};

pub struct Memory(Arc<Database>);

impl Memory {
    pub async fn create(flaw: Option<Flaw>) -> Result<Self> {
        Ok(Self(Arc::new(Database::new(flaw))))
    }
}

#[async_trait]
impl Fixture for Memory {
    type Store = Store;

    async fn open(&self) -> Result<Store> {
        if self.0.has(Flaw::ForgetsOnReopen) {
            self.0.tables().records.clear();
        }
        Ok(Store(self.0.clone()))
    }

    async fn insert_order(&self, tx: &mut Tx<Store>, number: i64) -> Result {
        tx.writes.push(Write::Insert(number));
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<Store>, number: i64) -> Result {
        tx.writes.push(Write::Delete(number));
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

    async fn inject(&self, tx: &mut Tx<Store>, fault: Fault) -> Result {
        match fault {
            Fault::FailReceipt => tx.receipt_fails = true,
            Fault::FailStatement | Fault::RejectCommit => tx.writes.push(Write::Failed),
            Fault::Commit | Fault::Rollback | Fault::Restart => tx.end(),
        }
        Ok(())
    }
}
