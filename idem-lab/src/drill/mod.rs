//! The fault drill: worker processes under traffic and faults, and then an audit.
//!
//! | part | file |
//! |---|---|
//! | the application, and the only user of idem | `worker/` |
//! | a database, its workers and its clients' record | `stage.rs`, `process.rs`, `clients.rs` |
//! | the provider and the warehouse | `outside.rs` |
//! | what goes wrong | `faults/` |
//! | the verdict | `books.rs`, `audit.rs` |
//! | proof that the drill did its work | `tally.rs`, `flaws.rs` |

mod audit;
mod books;
mod clients;
mod faults;
mod flaws;
mod messages;
mod outside;
mod process;
mod stage;
mod tally;
mod worker;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;

use audit::Violation;
use clients::Clients;
use faults::failover::{STANDBYS, fail_over};
use flaws::Flaw;
use messages::Backend;
use stage::{PATIENCE, Stage};
use tally::{BACKENDS, TALLY};
pub use worker::work;

/// After the first of each. They are costly, and the other faults need the processor.
const BETWEEN_FAILOVERS: Duration = Duration::from_secs(20);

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
}

pub async fn run(Options { seed, requests, faults, broken }: Options) -> Result<()> {
    let (seed, started) = (seed.unwrap_or_else(|| fastrand::u32(..).into()), Instant::now());
    eprintln!("seed {seed}");
    if let Some(flaw) = broken {
        return report(&format!("{flaw:?}"), flaw.audit(seed).await?);
    }
    let caught = flaws::catch_all(seed).await?;
    eprintln!("the auditor caught {caught} broken ledgers");
    TALLY.clear();

    let enough = || TALLY.requests() >= requests && TALLY.faults() >= faults;
    let mut random = fastrand::Rng::with_seed(seed);
    let stages = BACKENDS.map(|backend| {
        let drilling = drill(backend, random.u64(..), requests, &enough);
        async move { drilling.await.with_context(|| format!("on {backend:?}")) }
    });
    let drilling = async { tokio::try_join!(try_join_all(stages), failovers(random, &enough)) };
    tokio::select! {
        drilled = drilling => drilled.with_context(|| format!("the drill failed with seed {seed}"))?,
        never = show_progress(started) => never,
    };

    let missed = TALLY.print();
    ensure!(missed.is_empty(), "with seed {seed}, the drill never reached: {}", missed.join("; "));
    println!(
        "\nseed {seed}: {} requests and {} faults in {} s, no violation; {caught} broken ledgers caught",
        TALLY.requests(),
        TALLY.faults(),
        started.elapsed().as_secs()
    );
    Ok(())
}

async fn drill(
    backend: Backend,
    seed: u64,
    requests: u64,
    enough: &impl Fn() -> bool,
) -> Result<()> {
    let stage = Stage::set(backend, seed, None).await?;
    clients::tour(&stage).await?;
    clients::detour(&stage).await?;
    let clients = Clients::start(&stage, requests);
    faults::inflict(&stage, enough).await?;
    clients.stop().await?;
    let books = stage.finish(PATIENCE).await?;
    let evidence = stage.evidence();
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

async fn failovers(mut random: fastrand::Rng, enough: &impl Fn() -> bool) -> Result<()> {
    let drivers = [Backend::TokioPostgres, Backend::Sqlx];
    let mut all = drivers.map(|driver| STANDBYS.map(|standby| (driver, standby))).concat();
    random.shuffle(&mut all);
    for (made, &(driver, standby)) in all.iter().cycle().enumerate() {
        if made >= all.len() {
            let rested = Instant::now() + BETWEEN_FAILOVERS;
            stage::until("a rest", || async { Ok(enough() || Instant::now() > rested) }).await?;
            if enough() {
                break;
            }
        }
        let place = format!("{driver:?}, failover, {}", standby.name());
        let violations = fail_over(driver, standby, random.u64(..)).await.context(place.clone())?;
        report(&place, violations)?;
    }
    Ok(())
}

/// Prints a few violations of each rule, and fails if there are any.
fn report(place: &str, violations: Vec<Violation>) -> Result<()> {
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
