//! The traffic that faults strike: impatient clients, and a tour of the ledger's plain answers.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use idem_test_servers::try_until;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::messages::{Backend, Errand, Kind, Order, Point, Refund, Reply, Twist};
use super::process::Process;
use super::stage::{Stage, is_final};
use super::stories::{self, keys};
use super::tally::{Branch, Goal, TALLY};

const CLIENTS: usize = 12;
const CROWD: usize = 12;
const OPERATORS: usize = 3;
const BATCH: usize = 20;

/// Between one client's orders, while the requests are ahead of the faults.
const STROLL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Traffic {
    /// With operators, at the pace that the goal asks for.
    Paced(Goal),
    /// With operators who also `forget`, which reads the whole ledger.
    Light,
    /// With nothing that would need an operator.
    Unattended,
}

pub struct Clients {
    tasks: JoinSet<Result<()>>,
    leaving: Arc<AtomicBool>,
}

impl Clients {
    pub fn start(stage: &Arc<Stage>, traffic: Traffic) -> Self {
        let (mut tasks, leaving) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        // On SQLite a stopped worker can keep every client waiting, so it takes more to make the same traffic.
        for _ in 0..CLIENTS * if stage.backend == Backend::Sqlite { 2 } else { 1 } {
            let (stage, leaving, mut random) = (stage.clone(), leaving.clone(), stage.random());
            tasks.spawn(async move {
                let mut history = Vec::new();
                while !leaving.load(SeqCst) && stage.open.load(SeqCst) {
                    let pause = match traffic {
                        Traffic::Paced(goal) if !goal.requests_are_ahead() => Duration::ZERO,
                        Traffic::Paced(_) | Traffic::Light => STROLL,
                        Traffic::Unattended => STROLL / 5,
                    };
                    visit(&stage, &mut random, &mut history).await?;
                    if random.u8(..20) == 0 {
                        deliver_batch(&stage, &mut random, &mut history).await;
                    }
                    sleep(pause.mul_f64(2.0 * random.f64())).await;
                }
                Ok(())
            });
        }
        for operator in (0..OPERATORS).filter(|_| !matches!(traffic, Traffic::Unattended)) {
            let (stage, leaving, mut random) = (stage.clone(), leaving.clone(), stage.random());
            // Only one forgets, since a second could raise the horizon past the first's unsent key.
            let forgets = operator == 0 && matches!(traffic, Traffic::Light);
            tasks.spawn(async move {
                while !leaving.load(SeqCst) {
                    stories::any(&stage, &mut random).await?;
                    if forgets {
                        keys::forget(&stage).await?;
                    }
                    sleep(STROLL.mul_f64(random.f64())).await;
                }
                Ok(())
            });
        }
        Self { tasks, leaving }
    }

    /// Returns only if a client or an operator fails.
    pub async fn failure(&mut self) -> Result<()> {
        while let Some(ended) = self.tasks.join_next().await {
            ended??;
        }
        pending().await
    }

    pub async fn stop(self) -> Result<()> {
        self.leaving.store(true, SeqCst);
        self.tasks.join_all().await.into_iter().collect()
    }
}

/// One new order, clicked up to three times at once, and then a retry of an old one.
async fn visit(stage: &Stage, random: &mut Rng, history: &mut Vec<Order>) -> Result<()> {
    if stage.backend == Backend::Sqlite && random.u8(..20) == 0 {
        history.extend(rush(stage, &stage.any_worker(), random).await);
    }
    let kind = match random.u8(..100) {
        0 => Kind::RepeatingJob,
        1 => Kind::ProbingJob,
        2..12 => Kind::Brief,
        12..27 => Kind::Joined,
        27..37 => Kind::Explicit,
        _ => Kind::Order,
    };
    let order = new_order(stage, kind, random, 5);
    history.push(order);

    let clicks = Vec::from_iter((0..random.u8(1..=3)).map(|_| vary(order, random)));
    let clicks = clicks
        .into_iter()
        .map(|(order, twist)| async move { stage.send(&stage.any_worker(), order, twist).await });
    // One client in ten never comes back, and leaves its job to the workers.
    let comes_back = random.u8(..10) > 0;
    if !join_all(clicks).await.iter().all(is_final) && comes_back {
        stage.settle(order).await?;
    }

    let (old, twist) = vary(history[random.usize(..history.len())], random);
    stage.send(&stage.any_worker(), old, twist).await;
    Ok(())
}

/// It has follow-ups one time in `one_in`, and now and then starts a refund.
fn new_order(stage: &Stage, kind: Kind, random: &mut Rng, one_in: u8) -> Order {
    let errand = match random.u8(..100) {
        0 if !kind.is_job() => Some(Errand::Start(Refund::Completes)),
        1 if !kind.is_job() => Some(Errand::Start(Refund::Fails)),
        _ => None,
    };
    let order = Order { follow_ups: random.i64(1..=2), errand, ..stage.order(kind) };
    match (random.u8(..one_in), random.u8(..4)) {
        (1.., _) => Order { follow_ups: 0, ..order },
        (0, 0 | 1) if !kind.is_job() => Order { line: Some(stage.line()), ..order },
        // Only one follow-up, since delayed ones have no order, and the auditor would expect one.
        (0, 2) if !kind.is_job() => Order { follow_ups: 1, delayed: true, ..order },
        _ => order,
    }
}

/// New orders among old and changed ones, as a queue would hand them over. Half the time another
/// worker gets them too, in another order.
async fn deliver_batch(stage: &Stage, random: &mut Rng, history: &mut Vec<Order>) {
    let mut batch = Vec::new();
    while batch.len() < BATCH {
        if random.u8(..3) > 0 {
            history.push(new_order(stage, Kind::Batched, random, 20));
            batch.extend(history.last());
        } else {
            let old = history[random.usize(..history.len())];
            batch.extend((old.kind.operation() == "order").then(|| vary(old, random).0));
        }
    }
    let mut copies = vec![batch; random.usize(1..=2)];
    random.shuffle(&mut copies[0]);
    let sends = copies.iter().map(|batch| {
        let twist = if random.u8(..20) == 0 { Twist::Refuse } else { Twist::None };
        async move { stage.send_batch(&stage.any_worker(), batch, twist).await }
    });
    join_all(Vec::from_iter(sends)).await;
}

/// Sends a crowd of orders to one worker at once, so that they queue there and share commits.
async fn rush(stage: &Stage, worker: &Process, random: &mut Rng) -> [Order; CROWD] {
    let orders = [(); CROWD]
        .map(|()| Order { follow_ups: (random.u8(..10) == 0).into(), ..stage.order(Kind::Rush) });
    let attempts = orders.map(|order| vary(order, random));
    join_all(attempts.map(|(order, twist)| stage.send(worker, order, twist))).await;
    orders
}

fn vary(order: Order, random: &mut Rng) -> (Order, Twist) {
    match random.u8(..20) {
        0 | 1 => (changed(order), Twist::None),
        2 => (order, Twist::Refuse),
        3 | 4 if order.kind == Kind::Joined => (order, Twist::RollBack),
        3..8 => (order, Twist::Accept),
        _ => (order, Twist::None),
    }
}

fn changed(order: Order) -> Order {
    Order { quantity: order.quantity + 1, ..order }
}

/// Sends each kind of order twice and then changed. In seven in a row, the provider is sure to lose
/// a reply and the warehouse to refuse a message.
pub async fn tour(stage: &Stage) -> Result<()> {
    for kind in [Kind::Order, Kind::RepeatingJob] {
        let orders = [(); 7].map(|()| stage.order(kind));
        let visits = orders.map(|order| async move {
            for order in [order, order, changed(order)] {
                stage.settle(order).await?;
            }
            anyhow::Ok(())
        });
        join_all(visits).await.into_iter().collect::<Result<()>>()?;
    }
    stage.settle_with(stage.order(Kind::ProbingJob), Twist::Accept).await.map(drop)
}

/// Reaches the answers that depend on timing.
pub async fn detour(stage: &Stage) -> Result<()> {
    if stage.backend == Backend::Sqlite {
        try_until("requests share a commit", || async {
            // A new one, since one slow handler keeps its operation out for hundreds of runs.
            let worker = stage.spawn(stage.database().address)?;
            for _ in 0..3 {
                rush(stage, &worker, &mut stage.random()).await;
            }
            worker.kill().await?;
            Ok(TALLY.reached(Backend::Sqlite, Branch::Shared) > 0)
        })
        .await?;
    }
    let brief = stage.order(Kind::Brief);
    try_until("a key expires", || async { Ok(stage.settle(brief).await? == Reply::Expired) })
        .await?;
    try_until("a handler refuses", || async {
        let reply = stage.send(&stage.any_worker(), stage.order(Kind::Order), Twist::Refuse).await;
        Ok(has_code(&reply, "refused"))
    })
    .await?;
    try_until("a handler outstays its duplicates and its limit", || outstay(stage)).await
}

async fn outstay(stage: &Stage) -> Result<bool> {
    let (order, workers) = (stage.order(Kind::Order), stage.workers());
    let mut sprung = stage.outside.trap(order.request, Point::Handler);
    let mut first = std::pin::pin!(stage.send(&workers[0], order, Twist::Report));
    let _caught =
        tokio::select! { caught = &mut sprung => caught?, _ = &mut first => return Ok(false) };
    let duplicate = |slot: usize| stage.send(&workers[slot], order, Twist::None);
    let (first, near, far) = tokio::join!(first, duplicate(0), duplicate(1));
    let elsewhere = if stage.backend == Backend::Sqlite { "store_busy" } else { "in_progress" };
    Ok(has_code(&first, "held_too_long")
        && has_code(&near, "in_progress")
        && has_code(&far, elsewhere))
}

fn has_code(reply: &Reply, wanted: &str) -> bool {
    matches!(reply, Reply::NotDone { code, .. } if code == wanted)
}
