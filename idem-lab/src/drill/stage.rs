//! One database, its workers, and the record of what their clients were told.

use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use idem_test_servers::{Cluster, Proxy, Watchdog};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::audit::Evidence;
use super::books::{self, Books, Database};
use super::flaws::Flaw;
use super::messages::{Attempt, Backend, Kind, Order, Reply, SetUp, Twist};
use super::outside::Outside;
use super::process::Process;
use super::tally::{Branch, TALLY};
use super::{lock, worker};

const WORKERS: usize = 3;

/// How long anything may go without progress before it counts as stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What has to be removed when a stage is over.
pub enum Site {
    Folder { _remove: Watchdog },
    Server(Arc<Cluster>),
}

pub struct Stage {
    pub backend: Backend,
    pub outside: Arc<Outside>,
    /// Until the clients are told to stop.
    pub open: AtomicBool,
    /// The first worker's way to PostgreSQL.
    pub proxy: Mutex<Option<Proxy>>,
    pub site: Site,
    database: Mutex<Database>,
    flaw: Option<Flaw>,
    workers: Mutex<Vec<Arc<Process>>>,
    told: Mutex<Vec<(Attempt, Reply)>>,
    requests: AtomicI64,
    attempts: AtomicI64,
    random: Mutex<fastrand::Rng>,
}

impl Stage {
    /// A new database, with its tables and its workers.
    pub async fn set(backend: Backend, seed: u64, flaw: Option<Flaw>) -> Result<Arc<Self>> {
        let (site, address) = spawn_blocking(move || site(backend)).await??;
        worker::migrate(backend, &address).await?;
        let database = Database { backend, address };
        database.execute(books::SCHEMA).await?;
        if let Some(trigger) = flaw.and_then(Flaw::trigger) {
            database.execute(&trigger).await?;
        }
        let stage = Arc::new(Self {
            backend,
            outside: Outside::new(backend),
            open: false.into(),
            proxy: Mutex::default(),
            site,
            database: Mutex::new(database.clone()),
            flaw,
            workers: Mutex::default(),
            told: Mutex::default(),
            requests: 0.into(),
            attempts: 0.into(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
        });
        stage.open_on(database).await?;
        Ok(stage)
    }

    pub async fn open_on(&self, database: Database) -> Result<()> {
        if self.backend != Backend::Sqlite {
            *lock(&self.proxy) = Some(Proxy::start(&database.address).await);
        }
        *lock(&self.database) = database;
        *lock(&self.workers) = (0..WORKERS).map(|slot| self.hire(slot)).collect::<Result<_>>()?;
        self.open.store(true, SeqCst);
        Ok(())
    }

    /// Kills the workers. Each client gives up after the attempt that it is in.
    pub async fn close(&self) -> Result<()> {
        self.open.store(false, SeqCst);
        for worker in self.workers() {
            worker.kill().await?;
        }
        Ok(())
    }

    pub fn database(&self) -> Database {
        lock(&self.database).clone()
    }

    pub fn cluster(&self) -> Result<Arc<Cluster>> {
        let Site::Server(cluster) = &self.site else { bail!("SQLite has no server") };
        Ok(cluster.clone())
    }

    /// A generator of its own for each user, so that one's timing does not change another's choices.
    pub fn random(&self) -> fastrand::Rng {
        lock(&self.random).fork()
    }

    fn hire(&self, slot: usize) -> Result<Arc<Process>> {
        let proxy = lock(&self.proxy).as_ref().filter(|_| slot == 0).map(|it| it.url().to_owned());
        self.spawn(proxy.unwrap_or(self.database().address), true)
    }

    pub fn spawn(&self, database: String, background: bool) -> Result<Arc<Process>> {
        let set_up = SetUp { backend: self.backend, database, background, flaw: self.flaw };
        Process::spawn(&set_up, &self.outside)
    }

    /// Kills a worker, and starts another in its place.
    pub async fn replace(&self, worker: &Arc<Process>) -> Result<()> {
        worker.kill().await?;
        if let Some(slot) = self.workers().iter().position(|other| Arc::ptr_eq(other, worker)) {
            lock(&self.workers)[slot] = self.hire(slot)?;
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

    /// An order under a new key, with two follow-ups for each of its rows.
    pub fn order(&self, kind: Kind) -> Order {
        Order { request: self.requests.fetch_add(1, SeqCst), kind, quantity: 5, follow_ups: 2 }
    }

    /// Sends one attempt, and records the reply. Dropping it half way would lose evidence.
    pub async fn send(&self, worker: &Process, order: Order, twist: Twist) -> Reply {
        let attempt = Attempt { number: self.attempts.fetch_add(1, SeqCst), order, twist };
        let reply = worker.ask(attempt).await;
        TALLY.count_request();
        if let Some(branch) = branch(&reply) {
            TALLY.reach(self.backend, branch);
        }
        lock(&self.told).push((attempt, reply.clone()));
        reply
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
            let unfinished = self.database().unfinished().await?;
            if unfinished < least {
                (least, deadline) = (unfinished, Instant::now() + patience);
            }
        }
        self.close().await?;
        let books = self.database().books().await?;
        let swept = books.receipts.values().filter(|receipt| receipt.state == "expired");
        TALLY.reach_many(self.backend, Branch::Swept, swept.count());
        Ok(books)
    }

    pub fn evidence(&self) -> Evidence {
        let (charges, deliveries) = (self.outside.charges(), self.outside.deliveries());
        Evidence { told: lock(&self.told).clone(), charges, deliveries }
    }
}

pub fn is_final(reply: &Reply) -> bool {
    !matches!(reply, Reply::NotDone { .. } | Reply::CommitUnknown | Reply::Silence)
}

/// Waits for something that no one announces.
pub async fn until<F: Future<Output = Result<bool>>>(
    what: &str,
    holds: impl Fn() -> F,
) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

fn branch(reply: &Reply) -> Option<Branch> {
    Some(match reply {
        Reply::Answer { replayed: false, .. } => Branch::First,
        Reply::Answer { replayed: true, .. } => Branch::Replay,
        Reply::Accepted => Branch::Accepted,
        Reply::Mismatch => Branch::Mismatch,
        Reply::Expired => Branch::Expired,
        Reply::Silence => Branch::Silence,
        Reply::NotDone { code, .. } => match code.as_str() {
            "refused" => Branch::Refused,
            "in_progress" => Branch::InProgress,
            "store_busy" => Branch::StoreBusy,
            "held_too_long" => Branch::HeldTooLong,
            _ => return None,
        },
        Reply::CommitUnknown | Reply::Fatal(_) => return None,
    })
}

fn site(backend: Backend) -> Result<(Site, String)> {
    if backend != Backend::Sqlite {
        let cluster = Cluster::start(&[])?;
        let url = cluster.url().to_owned();
        return Ok((Site::Server(Arc::new(cluster)), url));
    }
    let folder = std::env::temp_dir().join(format!("idem-drill-{:016x}", fastrand::u64(..)));
    // A worker that has yet to notice the drill's end can add a file during the first try.
    let remove = Watchdog::spawn(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &folder)?;
    let created = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    created.with_context(|| format!("cannot create {folder:?}"))?;
    let path = folder.join("shop.db").to_str().context("TMPDIR is not UTF-8")?.to_owned();
    Ok((Site::Folder { _remove: remove }, path))
}
