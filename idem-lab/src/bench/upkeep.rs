//! Whether support's reads and retention's batches cost more in a larger ledger.

use std::io::{Write, stdout};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use idem_core::{Forget, Ledger, State};

use super::Case;
use super::ledgers::{ACCOUNTS, Filled, id, reference, scope};
use super::memory::peak_during;
use super::report::{Measured, count};
use super::rounds::Effort;

const PAGE: usize = 50;
/// With fewer, an account has no two pages and a sweep no two batches.
const FEWEST_ROWS: u64 = 10_000;

/// Each size is measured in a new process, since the allocator keeps what an earlier one has freed.
/// The case's rate is that of lookups in the larger ledger.
pub async fn measure<D: Filled>(case: Case, rows: u64, effort: Effort) -> Result<Measured> {
    let rows = rows.max(FEWEST_ROWS);
    let apart = |rows| -> Result<Vec<(String, f64)>> {
        let arguments = [case.name()?, format!("--child-for-upkeep={rows}")];
        super::printed_by(super::child(effort)?.args(arguments))
    };
    let (small, large) = (apart(rows)?, apart(10 * rows)?);
    let (_, lookup_ms) = large.first().context("nothing was measured")?;
    let mut measured = Measured::new(1000.0 / lookup_ms);
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        for (rows, value) in [(rows, small), (10 * rows, large)] {
            measured = measured.finding(format!("{} rows: {name}", count(rows)), value, None);
        }
    }
    let kinds = ["a request, as written", "a request, compacted", "a tombstone, compacted"];
    for (kind, bytes) in kinds.into_iter().zip(bytes_per_row::<D>(rows).await?) {
        measured = measured.finding(format!("{kind}, bytes"), bytes as f64, None);
    }
    Ok(measured)
}

pub async fn child<D: Filled>(rows: u64) -> Result<()> {
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&costs::<D>(rows).await?)?)?)
}

/// Each figure by name, in a ledger whose oldest tenth has expired.
async fn costs<D: Filled>(rows: u64) -> Result<Vec<(&'static str, f64)>> {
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
    let (swept, sweep_memory) = peak_during(sweeper.sweep()).await?;
    let swept = swept?;
    ensure!(swept == expired, "the sweep took {swept} of {expired} expired rows");
    let ends: Vec<_> = ends.try_iter().collect();
    let batch = median(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())?;

    let started = Instant::now();
    let (forgotten, forget_memory) =
        peak_during(ledger.forget(Forget::older_than(Duration::ZERO))).await?;
    let forget = started.elapsed().as_secs_f64();
    let forgotten = forgotten?;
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
