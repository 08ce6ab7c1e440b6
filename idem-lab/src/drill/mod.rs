//! The fault drill: worker processes under traffic and faults, and then an audit.
//!
//! | part | file |
//! |---|---|
//! | the application, and the only user of idem | `worker/` |
//! | a database, its workers and its clients' record | `stage.rs`, `process.rs` |
//! | what clients and operators do | `clients.rs`, `stories.rs` |
//! | an old ledger, and a copy of the new one | `format_1.rs`, `subscriber.rs` |
//! | the provider and the warehouse | `outside.rs` |
//! | what goes wrong | `faults/` |
//! | the verdict | `books.rs`, `audit/` |
//! | proof that the drill did its work | `tally.rs`, `flaws.rs` |

mod audit;
mod books;
mod clients;
mod faults;
mod flaws;
mod format_1;
mod messages;
mod outside;
mod process;
mod stage;
mod stories;
mod subscriber;
mod tally;
mod worker;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use audit::Violation;
use clients::{Clients, Traffic};
use faults::failover::{STANDBYS, fail_over};
use flaws::Flaw;
use messages::Backend;
use stage::{PATIENCE, Purpose, Stage};
use subscriber::Subscriber;
use tally::{BACKENDS, Goal, TALLY};
pub use worker::work;

/// After the first of each. They are costly, and the other faults need the processor.
const BETWEEN_SHORT_STAGES: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// Sets the order of the faults and the clients' choices [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Go on until there have been this many requests, retries included
    #[arg(long, default_value_t = 20_000)]
    requests: u64,
    /// Go on until there have been this many faults. Each kind is made at least once anyway
    #[arg(long, default_value_t = 0)]
    faults: u64,
    /// Only audit a ledger that is broken in this way, and so fail
    #[arg(long, conflicts_with_all = ["requests", "faults"])]
    broken: Option<Flaw>,
    /// Run only these parts, and require no branch
    #[arg(long, hide = true, value_delimiter = ',')]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Sqlite,
    TokioPostgres,
    Sqlx,
    Flaws,
    Failovers,
    Upgrades,
}

pub async fn run(Options { seed, requests, faults, broken, only }: Options) -> Result<()> {
    let (seed, started) = (seed.unwrap_or_else(|| fastrand::u32(..).into()), Instant::now());
    eprintln!("seed {seed}");
    if let Some(flaw) = broken {
        return report(&format!("{flaw:?}"), flaw.audit(seed).await?);
    }
    let wanted = |part| only.is_empty() || only.contains(&part);
    let caught = if wanted(Part::Flaws) { flaws::catch_all(seed).await? } else { 0 };
    eprintln!("the auditor caught {caught} broken ledgers");
    TALLY.clear();

    let (goal, mut random) = (Goal { requests, faults }, fastrand::Rng::with_seed(seed));
    let parts = [Part::Sqlite, Part::TokioPostgres, Part::Sqlx].into_iter().zip(BACKENDS);
    let stages = Vec::from_iter(parts.filter(|(part, _)| wanted(*part)).map(|(_, backend)| {
        let drilling = drill(backend, random.u64(..), goal);
        async move { drilling.await.with_context(|| format!("on {backend:?}")) }
    }));
    let failovers = [Backend::TokioPostgres, Backend::Sqlx].map(|driver| {
        let standbys = Vec::from_iter(STANDBYS.into_iter().filter(|_| wanted(Part::Failovers)));
        short_stages(standbys, random.fork(), goal, async move |standby, seed| {
            let place = format!("{driver:?}, failover, {}", standby.name());
            report(&place, fail_over(driver, standby, seed).await.context(place.clone())?)
        })
    });
    let backends = Vec::from_iter(BACKENDS.into_iter().filter(|_| wanted(Part::Upgrades)));
    let upgrades = short_stages(backends, random.fork(), goal, async |backend, seed| {
        let place = format!("{backend:?}, upgraded");
        report(&place, upgrade(backend, seed).await.context(place.clone())?)
    });
    let drilling =
        async { tokio::try_join!(try_join_all(stages), try_join_all(failovers), upgrades) };
    tokio::select! {
        drilled = drilling => drilled.with_context(|| format!("the drill failed with seed {seed}"))?,
        never = show_progress(started) => never,
    };

    let mut missed = TALLY.print();
    missed.retain(|_| only.is_empty());
    ensure!(missed.is_empty(), "with seed {seed}, the drill never reached: {}", missed.join("; "));
    println!(
        "\nseed {seed}: {} requests and {} faults in {} s, no violation; {caught} broken ledgers caught",
        TALLY.requests(),
        TALLY.faults(),
        started.elapsed().as_secs()
    );
    Ok(())
}

async fn drill(backend: Backend, seed: u64, goal: Goal) -> Result<()> {
    let stage = Stage::set(backend, Purpose::Faults, seed, None).await?;
    clients::tour(&stage).await?;
    clients::detour(&stage).await?;
    let clients = Clients::start(&stage, Traffic::Paced(goal));
    tokio::try_join!(faults::inflict(&stage, goal), stories::tour(&stage))?;
    clients.stop().await?;
    let books = stage.finish(PATIENCE).await?;
    let evidence = stage.take_evidence();
    eprintln!(
        "{backend:?}: auditing {} replies, {} rows, {} charges and {} deliveries",
        evidence.told.len(),
        books.entries.len(),
        evidence.charges.len(),
        evidence.deliveries.len()
    );
    let violations = tokio::task::spawn_blocking(move || audit::at_the_end(&evidence, &books));
    report(&format!("{backend:?}"), violations.await?)
}

/// The workers upgrade a ledger of format 1 at once. It then gets a subscriber, traffic and faults.
async fn upgrade(backend: Backend, seed: u64) -> Result<Vec<Violation>> {
    let stage = Stage::set(backend, Purpose::Upgrade, seed, None).await?;
    format_1::replay(&stage).await?;
    stories::forget(&stage).await?;
    let clients = Clients::start(&stage, Traffic::Light);
    let mut subscriber = None;
    if backend != Backend::Sqlite {
        subscriber = Some(Subscriber::start(&stage.database(), "insert, update, delete").await?);
    }
    faults::inflict_some(&stage).await?;
    clients.stop().await?;
    let books = stage.finish(PATIENCE).await?;
    let mut violations = audit::at_the_end(&stage.take_evidence(), &books);
    if let Some(subscriber) = subscriber {
        violations.extend(subscriber.audit().await?);
    }
    Ok(violations)
}

/// Plays each once, and then again in turn until the goal is reached.
async fn short_stages<T: Copy>(
    mut all: Vec<T>,
    mut random: fastrand::Rng,
    goal: Goal,
    play: impl AsyncFn(T, u64) -> Result<()>,
) -> Result<()> {
    random.shuffle(&mut all);
    for (made, &which) in all.iter().cycle().enumerate() {
        if made >= all.len() {
            let rested = Instant::now() + BETWEEN_SHORT_STAGES;
            stage::until("a rest", || async { Ok(goal.is_reached() || Instant::now() > rested) })
                .await?;
            if goal.is_reached() {
                break;
            }
        }
        play(which, random.u64(..)).await?;
    }
    Ok(())
}

/// Prints a few violations of each rule, and fails if there are any.
fn report(place: &str, violations: Vec<Violation>) -> Result<()> {
    eprintln!("{place}: audited");
    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    for Violation { rule, detail } in &violations {
        by_rule.entry(rule).or_default().push(detail);
    }
    for (rule, details) in by_rule {
        println!("{place}: {rule:?} was broken {} times", details.len());
        details.iter().take(5).for_each(|detail| println!("  {detail}"));
    }
    ensure!(violations.is_empty(), "the auditor found {} violations", violations.len());
    Ok(())
}

async fn show_progress<T>(started: Instant) -> T {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        let (seconds, requests) = (started.elapsed().as_secs(), TALLY.requests());
        eprintln!("{seconds:>4} s: {requests} requests, {} faults", TALLY.faults());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
