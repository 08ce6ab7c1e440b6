//! A job of three local steps, beside three requests of the other ways. Rates are in steps.

use anyhow::Result;
use idem_core::store::JobStore;
use idem_core::{Job, Ledger, Steps};
use idem_postgres::PostgresStore;
use idem_sqlite::SqliteStore;

use super::order::{self, OPERATION, Ways};
use super::report::Measured;
use super::rounds::{Answer, Effort, Way};
use super::work::Plain;
use super::{postgres, sqlite, versus};

const STEPS: [&str; 3] = ["reserve", "charge", "confirm"];

pub async fn on_sqlite(effort: Effort) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let ways = sqlite::ways::<Plain>(folder.path(), 1).await?;
    let job = Job::new(OPERATION, |mut steps: Steps<SqliteStore>, _: i64| async move {
        for step in STEPS {
            steps.local(step, async |tx| Ok(sqlite::insert::<Plain>(tx)?)).await?;
        }
        Ok(())
    });
    measure(sqlite::ledger(&folder.path().join("idem.db")).await?, job, ways, effort).await
}

pub async fn on_postgres(effort: Effort) -> Result<Measured> {
    let server = postgres::server().await?;
    let job = Job::new(OPERATION, |mut steps: Steps<PostgresStore>, _: i64| async move {
        for step in STEPS {
            steps.local(step, async |tx| Ok(postgres::insert(tx).await?)).await?;
        }
        Ok(())
    });
    let ledger = Ledger::new(PostgresStore::new(postgres::pool(server.url())?));
    measure(ledger, job, postgres::ways::<Plain>(server.url())?, effort).await
}

async fn measure<S: JobStore>(
    ledger: Ledger<S>,
    job: Job<S, i64, ()>,
    mut ways: Ways,
    effort: Effort,
) -> Result<Measured> {
    ways.idem = Way::new(move |_, key| {
        let (ledger, job) = (ledger.clone(), job.clone());
        async move { Ok(Answer::replayed(ledger.run_job(&job, &order::id(key)?, &5).await?.replayed)) }
    });
    ways.idem.orders = STEPS.len() as u64;
    versus::three_ways(ways, 1, effort).await
}
