//! Another account's requests, on a pool that they share with a storm of duplicates.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use idem_core::{Ledger, RequestId, Scope, new_key};
use idem_postgres::PostgresStore;
use tokio::time::{interval, sleep};

use super::order::{self, OPERATION, ORDER, Shop};
use super::postgres;
use super::report::{Measured, Target};
use super::rounds::{Answer, Effort, Round, Way};

const DUPLICATES: usize = 1000;
const PACE: Duration = Duration::from_millis(2);
/// Well within the time that a duplicate waits.
const SLOWEST: Duration = Duration::from_secs(1);

pub async fn measure(effort: Effort) -> Result<Measured> {
    let server = postgres::server().await?;
    let ledger = Ledger::new(PostgresStore::new(postgres::pool(server.url())?));
    let store = ledger.store().clone();
    let bystander = Shop::way(ledger.clone());
    let slowness = effort.time().min(SLOWEST);
    let slow = Way::new(move |_, key| slow_order(ledger.clone(), key, slowness));

    let round = async |&stormy: &bool, _| match stormy {
        true => paced(&bystander, storm(&slow)).await,
        false => {
            let quiet = async {
                sleep(slowness).await;
                Ok(())
            };
            paced(&bystander, quiet).await
        }
    };
    let [quiet, stormy] = effort.compare([false, true], round).await?;
    order::check(store.orders().await?, bystander.firsts() + slow.firsts())?;

    let (during, usual) = stormy.p99_ms.zip(quiet.p99_ms).context("the bystander sent nothing")?;
    Ok(Measured::new(stormy.median)
        .rate("quiet", quiet)
        .rate("during the duplicates", stormy)
        .finding("p99 during the duplicates / quiet", during / usual, Some(Target::AtMost(2.0))))
}

async fn slow_order(ledger: Ledger<PostgresStore>, key: String, time: Duration) -> Result<Answer> {
    let id = RequestId::new(Scope::account("impatient"), OPERATION, key)?;
    let outcome = ledger.execute(&id, &ORDER, async |tx| {
        sleep(time).await;
        postgres::insert(tx).await
    });
    Ok(Answer::replayed(outcome.await?.replayed))
}

/// Lasts until the first attempt and all its duplicates have their answers.
async fn storm(slow: &Way) -> Result<()> {
    let key = new_key();
    let attempts = (0..=DUPLICATES).map(|client| {
        let (slow, key) = (slow.clone(), key.clone());
        tokio::spawn(async move { slow.send(client, key).await })
    });
    let answers: Vec<_> = try_join_all(attempts).await?.into_iter().collect::<Result<_>>()?;
    let replays = answers.iter().filter(|answer| **answer == Answer::Replay).count();
    ensure!(replays == DUPLICATES, "{replays} of {DUPLICATES} duplicates were replayed");
    Ok(())
}

/// Sends by the clock. A client that waited for each answer would count a long stall only once.
async fn paced(way: &Way, during: impl Future<Output = Result<()>>) -> Result<Round> {
    let (started, mut sent) = (Instant::now(), Vec::new());
    let (mut during, mut ticks) = (pin!(during), interval(PACE));
    loop {
        tokio::select! {
            ended = &mut during => break ended?,
            _ = ticks.tick() => {}
        }
        let (way, at) = (way.clone(), Instant::now());
        sent.push(tokio::spawn(async move { way.send(0, new_key()).await.map(|_| at.elapsed()) }));
    }
    let latencies: Vec<_> = try_join_all(sent).await?.into_iter().collect::<Result<_>>()?;
    let round = Round::of(latencies.len() as u64, started);
    Ok(Round { latencies, ..round })
}
