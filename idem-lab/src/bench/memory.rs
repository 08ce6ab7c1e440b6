//! Whether a busy process grows.

use std::fs;
use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Context, Result};
use idem_core::Ledger;

use super::order::{self, Shop};
use super::report::{Measured, Target};
use super::rounds::{Answer, Effort, Load, Round, Way};
use super::{postgres, sqlite};

/// In a new process, since a leak could hide in what the allocator kept from earlier cases.
pub fn measure(effort: Effort) -> Result<Measured> {
    super::printed_by(super::child(effort)?.arg("--child-for-memory"))
}

pub async fn child(effort: Effort) -> Result<()> {
    let (server, folder) = (postgres::server().await?, tempfile::tempdir()?);
    let postgres = Ledger::new(idem_postgres::PostgresStore::new(postgres::pool(server.url())?));
    let sqlite = sqlite::ledger(&folder.path().join("memory.db")).await?;
    let ways = [with_retry(Shop::way(postgres.clone())), with_retry(Shop::way(sqlite.clone()))];

    let (started, load, mut resident) = (Instant::now(), Load::first(8), [0.0; 4]);
    for quarter in &mut resident {
        // Short rounds, or their own lists of latencies would be what grows.
        for _ in 0..effort.rounds {
            let [one, other] = ways.each_ref().map(|way| load.round(way, effort.time()));
            tokio::try_join!(one, other)?;
        }
        *quarter = status_mib("VmRSS")?;
    }
    let firsts = ways.each_ref().map(Way::firsts);
    let (requests, seconds) = (2 * (firsts[0] + firsts[1]), started.elapsed().as_secs_f64());
    let measured = Measured::new(Round::of(requests, started).rate)
        .finding("requests", requests as f64, None)
        .finding("seconds", seconds, None);
    order::check(postgres.store().orders().await?, firsts[0])?;
    order::check(sqlite.store().orders().await?, firsts[1])?;

    let measured = (1..).zip(resident).fold(measured, |measured, (quarter, mib)| {
        measured.finding(format!("resident after {quarter}/4, MiB"), mib, None)
    });
    let measured = measured.finding(
        "the last / the second",
        resident[3] / resident[1],
        Some(Target::AtMost(1.1)),
    );
    Ok(writeln!(stdout(), "{}", serde_json::to_string(&measured)?)?)
}

/// Sends each request twice at once.
fn with_retry(way: Way) -> Way {
    Way::new(move |client, key| {
        let way = way.clone();
        async move {
            let answers = tokio::try_join!(way.send(client, key.clone()), way.send(client, key))?;
            Ok(if answers.0 == Answer::First { answers.0 } else { answers.1 })
        }
    })
}

/// The most that this process has resident during `work`, in MiB. A counting allocator would miss
/// SQLite's own memory.
pub async fn peak_during<T>(work: impl Future<Output = T>) -> Result<(T, f64)> {
    fs::write("/proc/self/clear_refs", "5").context("measuring memory needs Linux")?;
    Ok((work.await, status_mib("VmHWM")?))
}

fn status_mib(field: &str) -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status").context("measuring memory needs Linux")?;
    let size = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.strip_suffix("kB"))
        .with_context(|| format!("the kernel reports no {field}"))?;
    Ok(size.trim().parse::<f64>()? / 1024.0)
}
