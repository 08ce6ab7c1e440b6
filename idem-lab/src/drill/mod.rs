//! The fault drill: worker processes under traffic and faults, and then an audit.
//!
//! Each part uses only those above it.
//!
//! | part | file |
//! |---|---|
//! | what the drill and its workers say to each other | `lock.rs`, `flaws.rs`, `messages.rs` |
//! | the application, and the only user of idem | `worker/` |
//! | what is stored, what was seen, and how often | `books.rs`, `evidence.rs`, `tally.rs` |
//! | the verdict | `audit/` |
//! | a worker seen from outside, and the provider and the warehouse | `process.rs`, `outside.rs` |
//! | where a database lives, an old ledger, and a copy of the new one | `site.rs`, `format_1.rs`, `subscriber.rs` |
//! | a database, its workers and its clients' record | `stage.rs` |
//! | what clients and operators do | `stories/`, `clients.rs` |
//! | what goes wrong | `faults/` |
//! | proof that the auditor can fail | `proofs.rs` |

mod audit;
mod books;
mod clients;
mod evidence;
mod faults;
mod flaws;
mod format_1;
mod lock;
mod messages;
mod outside;
mod process;
mod proofs;
mod site;
mod stage;
mod stories;
mod subscriber;
mod tally;
mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use audit::Violation;
use clients::{Clients, Traffic};
use faults::Fault;
use faults::failover::{STANDBYS, fail_over};
use flaws::Flaw;
use messages::Backend;
use site::Purpose;
use stage::{PATIENCE, Stage};
use stories::{keys, outages};
use subscriber::Subscriber;
use tally::{BACKENDS, Goal, TALLY};
pub use worker::work;

/// After the first of each. They are costly, and the other faults need the processor.
const BETWEEN_SHORT_STAGES: Duration = Duration::from_secs(240);

#[derive(clap::Args)]
pub struct Options {
    /// Sets the order of the faults and the clients' choices [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Go on until there have been this many single attempts. Retries count, and batches do not
    #[arg(long, default_value_t = 10_000)]
    requests: u64,
    /// Go on until there have been this many faults. Each kind is made at least once anyway
    #[arg(long, default_value_t = 0)]
    faults: u64,
    /// Only audit a ledger that is broken in this way, and so fail
    #[arg(long, conflicts_with_all = ["requests", "faults"])]
    broken: Option<Flaw>,
    /// Drill only the two PostgreSQL drivers, in turn, each on a Citus cluster. The extension must be installed
    #[arg(long, conflicts_with = "broken")]
    citus: bool,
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

pub async fn run(
    Options { seed, requests, faults, broken, citus, mut only }: Options,
) -> Result<()> {
    let (seed, started) = (seed.unwrap_or_else(|| fastrand::u32(..).into()), Instant::now());
    eprintln!("seed {seed}");
    if let Some(flaw) = broken {
        return report(&format!("{flaw:?}"), proofs::audit(flaw, seed).await?);
    }
    if citus && only.is_empty() {
        only = vec![Part::TokioPostgres, Part::Sqlx];
    }
    let wanted = |part| only.is_empty() || only.contains(&part);
    let caught = if wanted(Part::Flaws) { proofs::catch_all(seed).await? } else { 0 };
    eprintln!("the auditor caught {caught} broken ledgers");
    TALLY.clear();

    let suited = |fault: Fault| Vec::from_iter(BACKENDS.into_iter().filter(|it| fault.suits(*it)));
    let kinds = Vec::from_iter(Fault::all().into_iter().map(|it| (it.to_string(), suited(it))));
    let fewest_faults = kinds.iter().map(|(_, backends)| backends.len() as u64).sum();
    let (goal, mut random) =
        (Goal { singles: requests, faults, fewest_faults }, fastrand::Rng::with_seed(seed));
    let purpose = if citus { Purpose::Citus } else { Purpose::Faults };
    let parts = [Part::Sqlite, Part::TokioPostgres, Part::Sqlx].into_iter().zip(BACKENDS);
    let stages = Vec::from_iter(parts.filter(|(part, _)| wanted(*part)).map(|(_, backend)| {
        let drilling = drill(backend, purpose, random.u64(..), goal);
        async move { drilling.await.with_context(|| format!("on {backend:?}")) }
    }));
    let failovers = [Backend::TokioPostgres, Backend::Sqlx].map(|driver| {
        let standbys = Vec::from_iter(STANDBYS.into_iter().filter(|_| wanted(Part::Failovers)));
        short_stages(standbys, random.fork(), goal, async move |standby, seed| {
            let place = format!("{driver:?}, {}", standby.name());
            report(&place, fail_over(driver, standby, seed).await.context(place.clone())?)
        })
    });
    let backends = Vec::from_iter(BACKENDS.into_iter().filter(|_| wanted(Part::Upgrades)));
    let upgrades = short_stages(backends, random.fork(), goal, async |backend, seed| {
        let place = format!("{backend:?}, upgraded");
        report(&place, upgrade(backend, seed).await.context(place.clone())?)
    });
    // Two clusters at once would leave a small machine too slow for the short leases.
    let at_once = if citus { 1 } else { BACKENDS.len() };
    let stages = stream::iter(stages).buffer_unordered(at_once).try_collect::<()>();
    let drilling = async { tokio::try_join!(stages, try_join_all(failovers), upgrades) };
    tokio::select! {
        drilled = drilling => drilled.with_context(|| format!("the drill failed with seed {seed}"))?,
        never = show_progress(started) => never,
    };

    let missed = TALLY.print(&kinds, only.is_empty());
    ensure!(missed.is_empty(), "with seed {seed}, the drill never reached: {}", missed.join("; "));
    println!(
        "\nseed {seed}: {} single attempts, {} requests in batches and {} faults in {} s, no violation; {caught} broken ledgers caught",
        TALLY.singles(),
        TALLY.batched(),
        TALLY.faults(),
        started.elapsed().as_secs()
    );
    Ok(())
}

async fn drill(backend: Backend, purpose: Purpose, seed: u64, goal: Goal) -> Result<()> {
    let stage = Stage::set(backend, purpose, seed, None).await?;
    clients::tour(&stage).await?;
    clients::detour(&stage).await?;
    outages::strand_bystander(&stage).await?;
    stories::tour(&stage).await?;
    let mut clients = Clients::start(&stage, Traffic::Paced(goal));
    tokio::select! {
        inflicted = faults::inflict(&stage, goal) => inflicted?,
        failed = clients.failure() => failed?,
    }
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
    keys::replay_format_1(&stage).await?;
    keys::forget(&stage).await?;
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
            while !goal.is_reached() && Instant::now() < rested {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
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
        let (seconds, singles) = (started.elapsed().as_secs(), TALLY.singles());
        eprintln!("{seconds:>4} s: {singles} single attempts, {} faults", TALLY.faults());
    }
}
