//! A buyer's database, whose clock moves only when told.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use idem_core::store::{JobStore, Purpose, RecordStore, milliseconds, time};
use idem_core::{JobStatus, Ledger, RequestId, Scope};
use idem_http::caller::{Caller, Status, Supplier};
use idem_postgres::PostgresStore;
use idem_sqlite::{SqliteStore, rusqlite::functions::FunctionFlags};
use idem_test_shop::{AnyShop, postgres};

use crate::supplier::{Act, Script};

pub const ORDER: (&str, u32) = ("FILTER-5", 5);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Buyer<S> {
    pub script: Script,
    /// For looking on. Each caller has a store of its own.
    pub ledger: Ledger<S>,
    open: Box<dyn Fn() -> BoxFuture<'static, S>>,
    now: Arc<AtomicI64>,
    shop: AnyShop,
}

fn clock() -> Arc<AtomicI64> {
    Arc::new(AtomicI64::new(1_800_000_000_000))
}

pub async fn on_sqlite() -> Buyer<SqliteStore> {
    let ((_, shop), now) = (AnyShop::on_sqlite().await, clock());
    let (path, shared) = (shop.address(), now.clone());
    let open = Box::new(move || {
        let now = shared.clone();
        let opening = SqliteStore::open_with(path.clone(), move |connection| {
            let (now, flags) = (now.clone(), FunctionFlags::SQLITE_UTF8);
            connection.create_scalar_function("idem_now", 0, flags, move |_| Ok(now.load(SeqCst)))
        });
        opening.map(Result::unwrap).boxed()
    });
    let (script, ledger) = (Script::start().await, Ledger::new(open().await).with_wait(MINUTE));
    Buyer { script, ledger, open, now, shop }
}

pub async fn on_postgres() -> Buyer<PostgresStore> {
    let (_, shop) = AnyShop::on_postgres().await;
    let url = shop.address();
    let open = Box::new(move || std::future::ready(postgres::store(&url, 8)).boxed());
    let (script, ledger) = (Script::start().await, Ledger::new(open().await).with_wait(MINUTE));
    let buyer = Buyer { script, ledger, open, now: clock(), shop };
    buyer.pass(Duration::ZERO).await;
    buyer
}

pub fn caller<S: RecordStore + JobStore>(ledger: &Ledger<S>, supplier: Supplier) -> Caller<S> {
    Caller::new(ledger, "buy", supplier, reqwest::Client::builder().no_proxy()).unwrap()
}

impl<S: RecordStore + JobStore> Buyer<S> {
    pub fn supplier(&self) -> Supplier {
        Supplier::new(&self.script.url, DAY)
    }

    /// A caller that shares nothing with earlier ones but the database.
    pub async fn restart(&self, supplier: Supplier) -> Caller<S> {
        caller(&Ledger::new((self.open)().await).with_wait(MINUTE), supplier)
    }

    pub fn id(&self, reference: &str) -> RequestId {
        caller(&self.ledger, self.supplier()).id(Scope::account("B1"), reference, 1).unwrap()
    }

    /// One attempt that is answered with `act`, and then time for the next to be due.
    pub async fn attempt(&self, caller: &Caller<S>, id: &RequestId, act: Act) -> Status {
        self.script.then(act);
        let status = caller.send(id, &ORDER).await.unwrap();
        self.pass(MINUTE).await;
        status
    }

    pub async fn pass(&self, pause: Duration) {
        let now = self.now.fetch_add(milliseconds(pause), SeqCst) + milliseconds(pause);
        if let AnyShop::Postgres(shop) = &self.shop {
            shop.stop_clock(now).await;
        }
    }

    pub async fn job(&self, id: &RequestId) -> JobStatus {
        self.ledger.lookup(id).await.unwrap().job.unwrap()
    }

    pub async fn due_in(&self, id: &RequestId) -> Duration {
        self.job(id).await.due_at.unwrap().duration_since(time(self.now.load(SeqCst))).unwrap()
    }

    /// The journal and the result, as they are in the database.
    pub async fn stored(&self, id: &RequestId) -> String {
        let deadline = tokio::time::Instant::now() + MINUTE;
        let reading = self.ledger.store().read(id, Purpose::Lookup, deadline).await.unwrap();
        let (record, job) = (reading.record.unwrap(), reading.extras.job.unwrap());
        let parts =
            [Some(job.journal), Some(job.checkpoints.concat()), record.result, record.payload];
        String::from_utf8(parts.into_iter().flatten().flatten().collect()).unwrap()
    }

    pub async fn records(&self) -> usize {
        self.ledger.list(&Scope::account("B1"), None, None, 1000).await.unwrap().len()
    }
}
