//! Whether support's reads and retention's batches cost more in a larger ledger.

pub mod ledgers;

use std::fs;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use idem_core::{Forget, Ledger, State};

use ledgers::{ACCOUNTS, Filled, Postgres, Sqlite, id, reference, scope};

const PAGE: usize = 50;

#[derive(clap::Args)]
pub struct Options {
    /// Rows in the smaller ledger. The larger has ten times as many
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(10_000..=1_000_000))]
    rows: u64,
    /// Measure one size of this database, and print the figures for the parent process
    #[arg(long, hide = true, value_parser = [Sqlite::NAME, Postgres::NAME])]
    child: Option<String>,
    /// How many times `rows` the child's ledger has
    #[arg(long, hide = true, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10))]
    times: u64,
}

pub async fn run(Options { rows, child, times }: Options) -> Result<()> {
    let figures = match child.as_deref() {
        Some(Sqlite::NAME) => costs::<Sqlite>(times * rows).await?,
        Some(_) => costs::<Postgres>(times * rows).await?,
        None => {
            let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
            println!("Profile: {profile}. Times are medians, except for forget.");
            report::<Sqlite>(rows).await?;
            return report::<Postgres>(rows).await;
        }
    };
    for (name, value) in figures {
        println!("{name}\t{value}");
    }
    Ok(())
}

/// [`costs`] in a new process, since the allocator keeps what an earlier measurement has freed.
fn costs_apart<D: Filled>(rows: u64, times: u64) -> Result<Vec<(String, f64)>> {
    let output = Command::new(std::env::current_exe()?)
        .args(["scale", "--child", D::NAME])
        .args([format!("--rows={rows}"), format!("--times={times}")])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "measuring {} failed: {}", D::NAME, output.status);
    let figure = |line: &str| {
        let (name, value) = line.split_once('\t').context("a figure has no name")?;
        Ok((name.to_owned(), value.parse()?))
    };
    str::from_utf8(&output.stdout)?.lines().map(figure).collect()
}

async fn report<D: Filled>(rows: u64) -> Result<()> {
    let (small, large) = (costs_apart::<D>(rows, 1)?, costs_apart::<D>(rows, 10)?);
    println!("\n| {} | {rows} rows | {} rows | ratio |\n|---|--:|--:|--:|", D::NAME, 10 * rows);
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!("| {name} | {small:.3} | {large:.3} | {:.2} |", large / small);
    }
    let [written, request, tombstone] = bytes_per_row::<D>(rows).await?;
    println!(
        "\nBytes per request: {written} as written, {request} compacted. Per tombstone: {tombstone} compacted."
    );
    Ok(())
}

/// Each figure by name, in a ledger whose oldest tenth has expired.
async fn costs<D: Filled>(rows: u64) -> Result<Vec<(&'static str, f64)>> {
    eprintln!("measuring {} with {rows} rows", D::NAME);
    let expired = rows / 10;
    let database = D::with(rows, expired).await?;
    let ledger = Ledger::new(database.store().clone());

    let lookup = sample(2000, rows, async |n| {
        let state = if n < expired { State::Expired } else { State::Completed };
        Ok(ledger.lookup(&id(n)?).await?.state == state)
    });
    let lookup = lookup.await?;
    let search = sample(1000, rows, async |n| {
        Ok(ledger.search(&scope(n), &reference(n), None, PAGE).await?.len() == 1)
    });
    let search = search.await?;
    // From the older half, so that a whole batch follows at either size.
    let page = sample(200, rows / 2 - ACCOUNTS, async |n| {
        Ok(ledger.list(&scope(n), None, Some(&id(n)?), PAGE).await?.len() == PAGE)
    });
    let page = page.await?;
    let absent = sample(20, rows, async |n| {
        Ok(ledger.list(&scope(n), Some(State::Voided), None, PAGE).await?.is_empty())
    });
    let absent = absent.await?;

    let (batch_ended, ends) = mpsc::channel();
    let sweeper = ledger.clone().with_progress(move |_| _ = batch_ended.send(Instant::now()));
    let (swept, sweep_memory) = peak_memory(sweeper.sweep()).await?;
    ensure!(swept == expired, "the sweep took {swept} of {expired} expired rows");
    let ends: Vec<_> = ends.try_iter().collect();
    let batch = median(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())?;

    let started = Instant::now();
    let (forgotten, forget_memory) =
        peak_memory(ledger.forget(Forget::older_than(Duration::ZERO))).await?;
    let forget = started.elapsed().as_secs_f64();
    ensure!(forgotten.refused == expired, "{forgotten:?} of {expired} tombstones");

    Ok(vec![
        ("lookup, ms", lookup),
        ("search, ms", search),
        ("list page, ms", page),
        ("list of a state that the account lacks, ms", absent),
        ("sweep batch, ms", batch),
        ("peak memory in a sweep, MiB", sweep_memory),
        ("whole forget, s", forget),
        ("peak memory in a forget, MiB", forget_memory),
    ])
}

/// A request as written, the same compacted, and its tombstone compacted.
async fn bytes_per_row<D: Filled>(rows: u64) -> Result<[u64; 3]> {
    let database = D::with(rows, rows).await?;
    let written = database.bytes().await?;
    database.compact().await?;
    let requests = database.bytes().await?;
    let swept = Ledger::new(database.store().clone()).sweep().await?;
    ensure!(swept == rows, "the sweep took {swept} of {rows} expired rows");
    database.compact().await?;
    Ok([written, requests, database.bytes().await?].map(|bytes| bytes / rows))
}

/// The median time of `read` on random requests. It says whether its answer was right.
async fn sample(times: usize, rows: u64, read: impl AsyncFn(u64) -> Result<bool>) -> Result<f64> {
    let (mut random, mut taken) = (fastrand::Rng::with_seed(1), Vec::new());
    for _ in 0..times {
        let (n, started) = (random.u64(..rows), Instant::now());
        ensure!(read(n).await?, "a wrong answer about request {n}");
        taken.push(started.elapsed());
    }
    median(taken)
}

/// In milliseconds.
fn median(mut times: Vec<Duration>) -> Result<f64> {
    times.sort_unstable();
    Ok(times.get(times.len() / 2).context("nothing was timed")?.as_secs_f64() * 1000.0)
}

/// The most that this process has resident during `work`, in MiB. A counting allocator would miss
/// SQLite's own memory.
async fn peak_memory<T>(
    work: impl Future<Output = Result<T, idem_core::Error>>,
) -> Result<(T, f64)> {
    fs::write("/proc/self/clear_refs", "5").context("measuring peak memory needs Linux")?;
    let value = work.await?;
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok((value, peak.context("the kernel reports no VmHWM")?.trim().parse::<f64>()? / 1024.0))
}
