//! One database, its workers, and the record of what their clients were told.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_test_servers::{Pooler, Proxy};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::books::{self, Books, Database};
use super::evidence::{Evidence, Told};
use super::flaws::Flaw;
use super::lock::lock;
use super::messages::{Act, Attempt, Backend, Kind, Order, Reply, Route, SetUp, Twist};
use super::outside::Outside;
use super::process::Process;
use super::site::{Purpose, Site};
use super::tally::{Branch, TALLY};
use super::{format_1, worker};

/// About this many orders in a row share a line's name, across the accounts.
const LINE_LENGTH: i64 = 32;

/// How long anything may go without progress before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Stage {
    pub backend: Backend,
    pub outside: Arc<Outside>,
    /// Until the clients are told to stop.
    pub open: AtomicBool,
    /// The first worker's way to PostgreSQL.
    pub proxy: Mutex<Option<Proxy>>,
    /// Idle workers that each have a proxy to themselves, kept from one lost connection to the next.
    pub spares: Mutex<Vec<(Proxy, Arc<Process>)>>,
    pub site: Site,
    /// How far the ledger's clock is ahead, in milliseconds.
    pub lead: AtomicI64,
    pub leaps: Mutex<Vec<RangeInclusive<i64>>>,
    pub two_clocks: Mutex<Vec<RangeInclusive<i64>>>,
    /// One for each worker.
    routes: [Route; 3],
    pooler: Option<Pooler>,
    database: Mutex<Database>,
    flaw: Option<Flaw>,
    workers: Mutex<Vec<Arc<Process>>>,
    told: Mutex<Vec<Told>>,
    lined: AtomicI64,
    requests: AtomicI64,
    attempts: AtomicI64,
    random: Mutex<fastrand::Rng>,
}

impl Stage {
    /// A new database, with its tables and its workers.
    pub async fn set(
        backend: Backend,
        purpose: Purpose,
        seed: u64,
        flaw: Option<Flaw>,
    ) -> Result<Arc<Self>> {
        let (site, database) = Site::new(backend, purpose).await?;
        let routes = match purpose {
            _ if backend == Backend::Sqlite => [Route::Direct; 3],
            Purpose::Failover => [Route::Direct; 3],
            // The ledger refuses any level above READ COMMITTED there.
            Purpose::Citus => [Route::Direct, Route::Pooled, Route::Direct],
            Purpose::Faults | Purpose::Upgrade => {
                [Route::Direct, Route::Pooled, Route::Serializable]
            }
        };
        let mut pooler = None;
        if routes.contains(&Route::Pooled) {
            // By default it would stay away for 15 s after each restart of the server.
            let url = database.address.clone();
            let start = move || Pooler::start_with(&url, "server_login_retry = 0.2");
            pooler = Some(spawn_blocking(start).await??);
        }
        database.execute(books::SCHEMA).await?;
        let mut told = Vec::new();
        if purpose == Purpose::Upgrade {
            told = format_1::fill(&database).await?;
        } else {
            worker::migrate(backend, &database.address).await?;
        }
        if purpose == Purpose::Citus {
            let distribute = "SET LOCAL citus.multi_shard_modify_mode = sequential;
                SELECT create_distributed_table('entries', 'account'), create_distributed_table('news', 'account');
                SELECT idem_distribute('entries')";
            database.execute(distribute).await?;
        }
        let used = told.len() as i64;
        if let Some(sql) = flaw.and_then(Flaw::sql) {
            database.execute(&sql).await?;
        }
        let stage = Arc::new(Self {
            backend,
            outside: Outside::new(backend),
            open: false.into(),
            proxy: Mutex::default(),
            spares: Mutex::default(),
            site,
            lead: 0.into(),
            leaps: Mutex::default(),
            two_clocks: Mutex::default(),
            routes,
            pooler,
            database: Mutex::new(database.clone()),
            flaw,
            workers: Mutex::default(),
            told: told.into(),
            lined: 0.into(),
            requests: used.into(),
            attempts: used.into(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
        });
        stage.open_on(database, purpose == Purpose::Upgrade).await?;
        Ok(stage)
    }

    pub async fn open_on(&self, database: Database, upgrades: bool) -> Result<()> {
        if self.backend != Backend::Sqlite {
            *lock(&self.proxy) = Some(Proxy::start(&database.address).await);
        }
        *lock(&self.database) = database;
        *lock(&self.workers) =
            (0..self.routes.len()).map(|slot| self.hire(slot, upgrades)).collect::<Result<_>>()?;
        self.open.store(true, SeqCst);
        Ok(())
    }

    /// Kills the workers. Each client gives up after the attempt that it is in.
    pub async fn close(&self) -> Result<()> {
        self.open.store(false, SeqCst);
        let spares = std::mem::take(&mut *lock(&self.spares));
        for worker in self.workers().iter().chain(spares.iter().map(|(_, worker)| worker)) {
            worker.kill().await?;
        }
        Ok(())
    }

    pub fn database(&self) -> Database {
        lock(&self.database).clone()
    }

    /// A generator of its own for each user, so that one's timing does not change another's choices.
    pub fn random(&self) -> fastrand::Rng {
        lock(&self.random).fork()
    }

    fn hire(&self, slot: usize, upgrades: bool) -> Result<Arc<Process>> {
        let route = self.routes[slot];
        let database = match (&*lock(&self.proxy), &self.pooler) {
            (Some(proxy), _) if slot == 0 => proxy.url().into(),
            (_, Some(pooler)) if route == Route::Pooled => pooler.url().into(),
            _ => self.database().address,
        };
        let set_up = SetUp { route, upgrades, background: true, ..self.set_up(database) };
        Process::spawn(&set_up, &self.outside)
    }

    /// One more worker, which only serves what it is sent.
    pub fn spawn(&self, database: String) -> Result<Arc<Process>> {
        Process::spawn(&self.set_up(database), &self.outside)
    }

    fn set_up(&self, database: String) -> SetUp {
        let (backend, flaw) = (self.backend, self.flaw);
        SetUp { backend, database, route: Route::Direct, upgrades: false, background: false, flaw }
    }

    /// Kills a worker, and starts another in its place.
    pub async fn replace(&self, worker: &Arc<Process>) -> Result<()> {
        worker.kill().await?;
        if let Some(slot) = self.workers().iter().position(|other| Arc::ptr_eq(other, worker)) {
            lock(&self.workers)[slot] = self.hire(slot, false)?;
        }
        Ok(())
    }

    pub fn workers(&self) -> Vec<Arc<Process>> {
        lock(&self.workers).clone()
    }

    /// As a load balancer would choose.
    pub fn any_worker(&self) -> Arc<Process> {
        let workers = lock(&self.workers);
        let running = workers.iter().filter(|worker| worker.is_running());
        fastrand::choice(Vec::from_iter(running)).unwrap_or(&workers[0]).clone()
    }

    /// An order under a new key.
    pub fn order(&self, kind: Kind) -> Order {
        Order::new(self.requests.fetch_add(1, SeqCst), kind)
    }

    /// The same, with a request number that `suits`.
    pub fn order_where(&self, kind: Kind, suits: impl Fn(i64) -> bool) -> Order {
        loop {
            let order = self.order(kind);
            if suits(order.request) {
                return order;
            }
        }
    }

    /// The line for one more order.
    pub fn line(&self) -> u32 {
        (self.lined.fetch_add(1, SeqCst) / LINE_LENGTH) as u32
    }

    /// Sends one attempt, and records the reply. Dropping it half way would lose evidence.
    pub async fn send(&self, worker: &Process, order: Order, twist: Twist) -> Reply {
        self.send_batch(worker, &[order], twist).await.swap_remove(0)
    }

    pub async fn send_batch(&self, worker: &Process, orders: &[Order], twist: Twist) -> Vec<Reply> {
        let first = self.attempts.fetch_add(orders.len() as i64, SeqCst);
        let attempts =
            (first..).zip(orders).map(|(number, &order)| Attempt { number, order, twist });
        let attempts = Vec::from_iter(attempts);
        let replies = worker.ask(&attempts).await;
        let before = self.attempts.load(SeqCst);
        let mut told = lock(&self.told);
        for (attempt, reply) in attempts.into_iter().zip(replies.iter().cloned()) {
            TALLY.count_reply(self.backend, worker.route, orders.len() > 1, &attempt, &reply);
            told.push(Told { attempt, reply, before });
        }
        replies
    }

    /// As [`settle`](Self::settle), with an operator at hand for as long as the key is held.
    pub async fn conclude(&self, order: Order) -> Result<Reply> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let reply = self.settle(order).await?;
            if reply != Reply::Held {
                return Ok(reply);
            }
            ensure!(Instant::now() < deadline, "{order:?} is still held");
            self.operate(order, Act::Resolve).await?;
        }
    }

    pub async fn operate(&self, order: Order, act: Act) -> Result<Reply> {
        self.settle_with(order, Twist::Operator(act)).await
    }

    /// Sends the order again and again, until the reply is final or the stage closes.
    pub async fn settle(&self, order: Order) -> Result<Reply> {
        self.settle_with(order, Twist::None).await
    }

    pub async fn settle_with(&self, order: Order, twist: Twist) -> Result<Reply> {
        let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(10));
        loop {
            let reply = self.send(&self.any_worker(), order, twist).await;
            if is_final(&reply) || !self.open.load(SeqCst) {
                return Ok(reply);
            }
            ensure!(Instant::now() < deadline, "{order:?} is stuck: it is still told {reply:?}");
            sleep(pause).await;
            pause = (2 * pause).min(Duration::from_millis(200));
        }
    }

    /// Waits for as long as the workers make progress, then closes and reads the books.
    pub async fn finish(&self, patience: Duration) -> Result<Books> {
        let (mut least, mut deadline) = (i64::MAX, Instant::now() + patience);
        while least > 0 && Instant::now() < deadline {
            sleep(Duration::from_millis(200)).await;
            let mut unfinished = self.database().unfinished().await?;
            if unfinished == 0 {
                // Citus gives each count its own snapshot, so it can miss a job that ends by enqueuing.
                unfinished = self.database().unfinished().await?;
            }
            if unfinished < least {
                (least, deadline) = (unfinished, Instant::now() + patience);
            }
        }
        self.close().await?;
        let books = self.database().books().await?;
        let swept = books.receipts.values().filter(|receipt| receipt.state == "expired");
        TALLY.reach_many(self.backend, Branch::Swept, swept.count());
        let at = |step| books.entries.iter().filter(move |it| it.step == step).map(|it| it.request);
        let escaped = HashSet::<_>::from_iter(at("escaped"));
        let ran_again = at("placed").filter(|request| escaped.contains(request));
        TALLY.reach_many(self.backend, Branch::EscapedUnheld, ran_again.count());
        Ok(books)
    }

    pub fn evidence(&self) -> Evidence {
        self.evidence_with(lock(&self.told).clone())
    }

    /// Without a copy of the replies, of which there may be millions.
    pub fn take_evidence(&self) -> Evidence {
        self.evidence_with(std::mem::take(&mut lock(&self.told)))
    }

    fn evidence_with(&self, told: Vec<Told>) -> Evidence {
        let (leaps, two_clocks) = (lock(&self.leaps).clone(), lock(&self.two_clocks).clone());
        Evidence { told, leaps, two_clocks, ..self.outside.evidence() }
    }
}

pub fn is_final(reply: &Reply) -> bool {
    !matches!(reply, Reply::NotDone { .. } | Reply::CommitUnknown | Reply::Silence)
}
