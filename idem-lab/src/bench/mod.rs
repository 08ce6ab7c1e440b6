//! One order insert, timed unprotected, under a hand-written ledger and under idem.

mod order;
mod postgres;
mod rounds;
mod sqlite;

use std::time::Duration;

use anyhow::{Result, bail};
use idem_lab::Proxy;
use serde_json::{Value, json};

use order::Ways;
use rounds::{Effort, Figures, Load};

const CASES: [&str; 6] = [
    "pg-network-first",
    "pg-network-replay",
    "pg-loopback-first",
    "sqlite-first",
    "sqlite-contended",
    "sqlite-replay-under-load",
];

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON array instead of a table
    #[arg(long)]
    json: bool,
    /// Run only these cases
    #[arg(value_parser = CASES)]
    cases: Vec<String>,
    #[command(flatten)]
    effort: Effort,
}

pub async fn run(Options { json, cases, effort }: Options) -> Result<()> {
    let mut rows = Vec::new();
    for case in
        CASES.into_iter().filter(|case| cases.is_empty() || cases.iter().any(|it| it == case))
    {
        eprintln!("{case}");
        let (idem, hand_written, unprotected) = measure(case, effort).await?;
        if !json {
            let bare = unprotected.as_ref().map_or(f64::NAN, |it| it.median);
            println!(
                "{case}: {:.0} {:.0} {bare:.0} ratio {:.2} {:.2}",
                idem.median,
                hand_written.median,
                idem.median / hand_written.median,
                idem.median / bare
            );
        }
        rows.push(json!({
            "case": case,
            "idem": idem.median,
            "hand_written": hand_written.median,
            "unprotected": unprotected.as_ref().map(|figures| figures.median),
            "detail": { "idem": idem, "hand_written": hand_written, "unprotected": unprotected },
        }));
    }
    if json {
        println!("{:#}", Value::Array(rows));
    }
    Ok(())
}

type Measured = (Figures, Figures, Option<Figures>);

async fn measure(case: &str, effort: Effort) -> Result<Measured> {
    if case.starts_with("pg-") {
        let server = postgres::server().await?;
        let proxy = Proxy::start(server.url()).await;
        proxy.set_latency(Duration::from_micros(500));
        return match case {
            "pg-network-first" => first(postgres::ways(proxy.url())?, 1, effort).await,
            "pg-network-replay" => replay(postgres::ways(proxy.url())?, 0, 1, effort).await,
            _ => first(postgres::ways(server.url())?, 8, effort).await,
        };
    }
    let folder = tempfile::tempdir()?;
    match case {
        "sqlite-first" => first(sqlite::ways(folder.path(), 1).await?, 1, effort).await,
        "sqlite-contended" => first(sqlite::ways(folder.path(), 64).await?, 64, effort).await,
        "sqlite-replay-under-load" => {
            replay(sqlite::ways(folder.path(), 20).await?, 16, 4, effort).await
        }
        _ => bail!("there is no case {case}"),
    }
}

async fn first(ways: Ways, clients: usize, effort: Effort) -> Result<Measured> {
    let (load, ways) = (Load::first(clients), [ways.idem, ways.hand_written, ways.unprotected]);
    let [idem, hand_written, unprotected] =
        effort.compare(ways, async |way, time| load.round(way, time).await).await?;
    Ok((idem, hand_written, Some(unprotected)))
}

async fn replay(ways: Ways, writers: usize, clients: usize, effort: Effort) -> Result<Measured> {
    let ways = [&ways.idem, &ways.hand_written];
    let (writes, replays) =
        (Load::first(writers), Load::replays(writers..writers + clients, &ways).await?);
    let round = async |way: &&rounds::Way, time| {
        Ok(tokio::try_join!(writes.round(way, time), replays.round(way, time))?.1)
    };
    let [idem, hand_written] = effort.compare(ways, round).await?;
    Ok((idem, hand_written, None))
}
