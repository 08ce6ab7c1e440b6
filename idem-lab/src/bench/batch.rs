//! Batches, beside a hand-written ledger that commits each request, and one that batches too.

use anyhow::{Result, ensure};
use idem_core::{Error, Ledger, Outcome, RequestId, new_key};
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::Pool;
use idem_sqlite::SqliteStore;

use super::order::{self, ACCOUNT, OPERATION, ORDER, Order, Ways};
use super::report::Measured;
use super::report::Target::AtLeast;
use super::rounds::{Answer, Effort, Load, Way};
use super::work::{BATCH, Plain};
use super::{postgres, sqlite};

const INSERT: &str = "INSERT INTO orders (sku, quantity) SELECT * FROM unnest($1::text[], $2::bigint[]) RETURNING id";
const CLAIM: &str = "INSERT INTO receipts (account, operation, key, fingerprint)
    SELECT $1, $2, * FROM unnest($3::text[], $4::bytea[]) ON CONFLICT DO NOTHING";
const RECEIPT: &str = "UPDATE receipts SET result = new.result FROM unnest($3::text[], $4::bytea[]) AS new (key, result)
    WHERE (account, operation, receipts.key) = ($1, $2, new.key)";

pub async fn on_sqlite(effort: Effort) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let mut ways = sqlite::ways::<Plain>(folder.path(), 1).await?;
    let ledger = sqlite::ledger(&folder.path().join("idem.db")).await?;
    ways.idem = Way::new(move |_, _| idem_on_sqlite(ledger.clone()));
    ways.unprotected =
        sqlite::on_own_connections(&folder.path().join("unprotected.db"), 1, |tx, _| {
            (0..BATCH).try_fold(Answer::First, |_, _| sqlite::hand_written::<Plain>(tx, &new_key()))
        })?;
    measure(ways, effort).await
}

pub async fn on_postgres(effort: Effort) -> Result<Measured> {
    let server = postgres::server().await?;
    let (mut ways, pool) = (postgres::ways::<Plain>(server.url())?, postgres::pool(server.url())?);
    let ledger = Ledger::new(PostgresStore::new(pool.clone()));
    ways.idem = Way::new(move |_, _| idem_on_postgres(ledger.clone()));
    ways.unprotected = Way::new(move |_, _| hand_written_on_postgres(pool.clone()));
    measure(ways, effort).await
}

/// The hand-written batch stands where the unprotected way would.
async fn measure(mut ways: Ways, effort: Effort) -> Result<Measured> {
    (ways.idem.orders, ways.unprotected.orders) = (BATCH as u64, BATCH as u64);
    let (load, all) = (Load::first(1), [&ways.idem, &ways.hand_written, &ways.unprotected]);
    let [idem, own, batched] =
        effort.compare(all, async |way, time| load.round(way, time).await).await?;
    ways.check().await?;
    let measured =
        Measured::versus(idem, (own, Some(AtLeast(10.0))), None).rate("hand-batched", batched);
    Ok(measured.finding("idem / hand-batched", idem.median / batched.median, None))
}

fn requests() -> Result<Vec<(RequestId, Order)>> {
    (0..BATCH).map(|_| Ok((order::id(new_key())?, ORDER))).collect()
}

fn all_first(answers: Vec<Result<Outcome<i64>, Error>>) -> Result<Answer> {
    for answer in answers {
        ensure!(!answer?.replayed, "a new key was replayed");
    }
    Ok(Answer::First)
}

async fn idem_on_sqlite(ledger: Ledger<SqliteStore>) -> Result<Answer> {
    let requests = requests()?;
    let answers = ledger.execute_batch(&requests, async |tx, fresh| {
        fresh.iter().map(|_| sqlite::insert::<Plain>(tx)).collect()
    });
    all_first(answers.await?)
}

async fn idem_on_postgres(ledger: Ledger<PostgresStore>) -> Result<Answer> {
    let requests = requests()?;
    let answers = ledger.execute_batch(&requests, async |tx, fresh| {
        let (skus, quantities) = (vec![ORDER.sku; fresh.len()], vec![ORDER.quantity; fresh.len()]);
        let rows = tx.query(&tx.prepare_cached(INSERT).await?, &[&skus, &quantities]).await?;
        anyhow::Ok(rows.iter().map(|row| row.get(0)).collect())
    });
    all_first(answers.await?)
}

async fn hand_written_on_postgres(pool: Pool) -> Result<Answer> {
    let keys = Vec::from_iter((0..BATCH).map(|_| new_key()));
    let hashes = keys.iter().map(|_| order::hash()).collect::<Result<Vec<_>>>()?;
    let mut client = pool.get().await?;
    let tx = client.transaction().await?;
    let claimed = tx
        .execute(&tx.prepare_cached(CLAIM).await?, &[&ACCOUNT, &OPERATION, &keys, &hashes])
        .await?;
    ensure!(claimed == BATCH as u64, "a new key was taken");
    let (skus, quantities) = (vec![ORDER.sku; BATCH], vec![ORDER.quantity; BATCH]);
    let rows = tx.query(&tx.prepare_cached(INSERT).await?, &[&skus, &quantities]).await?;
    let results = rows.iter().map(|row| serde_json::to_vec(&row.get::<_, i64>(0)));
    let results = results.collect::<Result<Vec<_>, _>>()?;
    // Planned each time, since a plan made for the empty table would scan it.
    tx.execute(RECEIPT, &[&ACCOUNT, &OPERATION, &keys, &results]).await?;
    tx.commit().await?;
    Ok(Answer::First)
}
