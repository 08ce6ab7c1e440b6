//! The base suite, on the redb backend.

mod disk;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use disk::Disk;
use example_backend::{REQUESTS, RedbStore};
use idem::Tx;
use idem::conformance::{Fault, Fixture, Result, async_trait};
use redb::{Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition};

const ORDERS: TableDefinition<i64, ()> = TableDefinition::new("orders");

type Clock = Arc<Mutex<Option<SystemTime>>>;

/// What a crash replaces.
struct Process {
    disk: Disk,
    database: Arc<Database>,
    store: RedbStore,
}

impl Process {
    fn start(disk: Disk, clock: Clock) -> Result<Self> {
        let database = Arc::new(Database::builder().create_with_backend(disk.clone())?);
        let transaction = database.begin_write()?;
        transaction.open_table(ORDERS)?;
        transaction.commit()?;
        let now = move || clock.lock().unwrap().unwrap_or_else(SystemTime::now);
        Ok(Self { disk, store: RedbStore::new(database.clone(), now)?, database })
    }
}

struct Shop {
    process: Mutex<Process>,
    clock: Clock,
}

async fn new_shop() -> Result<Shop> {
    let clock = Clock::default();
    Ok(Shop { process: Mutex::new(Process::start(Disk::default(), clock.clone())?), clock })
}

#[async_trait]
impl Fixture for Shop {
    type Store = RedbStore;

    async fn open(&self) -> Result<RedbStore> {
        Ok(self.process.lock().unwrap().store.clone())
    }

    async fn insert_order(&self, tx: &mut Tx<RedbStore>, number: i64) -> Result {
        tx.open_table(ORDERS)?.insert(number, ())?;
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<RedbStore>, number: i64) -> Result {
        tx.open_table(ORDERS)?.remove(number)?;
        Ok(())
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        let orders = self.process.lock().unwrap().database.begin_read()?.open_table(ORDERS)?;
        orders.iter()?.map(|row| Ok(row?.0.value())).collect()
    }

    async fn records(&self) -> Result<i64> {
        let records = self.process.lock().unwrap().database.begin_read()?.open_table(REQUESTS)?;
        Ok(records.len()?.try_into()?)
    }

    async fn set_clock(&self, now: SystemTime) -> Result {
        *self.clock.lock().unwrap() = Some(now);
        Ok(())
    }

    async fn crash(&self) -> Result {
        let mut process = self.process.lock().unwrap();
        *process = Process::start(process.disk.after_power_cut()?, self.clock.clone())?;
        Ok(())
    }

    async fn inject(&self, tx: &mut Tx<RedbStore>, fault: Fault) -> Result {
        match fault {
            Fault::FailReceipt => {
                tx.delete_table(REQUESTS)?;
                tx.open_table(with_other_types("idem_requests"))?;
            }
            // redb will not commit after a panic in the middle of a change.
            Fault::RejectCommit => {
                let mut orders = tx.open_table(ORDERS)?;
                let change = || orders.retain(|_, _| resume_unwind(Box::new("a bug")));
                assert!(catch_unwind(AssertUnwindSafe(change)).is_err());
            }
            Fault::FailStatement => assert!(tx.open_table(with_other_types("orders")).is_err()),
            _ => return Err("a handler cannot end its transaction".into()),
        }
        Ok(())
    }
}

fn with_other_types(name: &str) -> TableDefinition<'_, u8, u8> {
    TableDefinition::new(name)
}

idem::conformance::suite!(
    new_shop(),
    unsupported: [
        HandlerCommit | HandlerRollback = "a handler only borrows the transaction, so it cannot end it",
        AbortedTransaction | LostReply | HoldLimit = "redb has no server to end a transaction or to lose",
    ],
);
