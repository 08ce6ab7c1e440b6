//! Keys in no order, as UUIDv4s are, on ledgers that already have many of them.

use anyhow::Result;
use idem_sqlite::rusqlite::Connection;

use super::order::{ACCOUNT, OPERATION, Ways};
use super::report::Measured;
use super::rounds::{Effort, Load, Way};
use super::work::Plain;
use super::{postgres, sqlite};

pub async fn on_sqlite(rows: u64, effort: Effort) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let ways = sqlite::ways::<Plain>(folder.path(), 8).await?;
    let keys = format!(
        "(WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {rows})
          SELECT lower(hex(randomblob(18))) AS key, 0 AS now, randomblob(33) AS hash FROM numbers)"
    );
    for (file, fill) in ["idem.db", "hand-written.db"].into_iter().zip(fills(&keys)) {
        let sql = format!("PRAGMA cache_size = -500000; {fill}; PRAGMA wal_checkpoint(TRUNCATE)");
        Connection::open(folder.path().join(file))?.execute_batch(&sql)?;
    }
    measure(ways, effort).await
}

pub async fn on_postgres(rows: u64, effort: Effort) -> Result<Measured> {
    let server = postgres::server().await?;
    let keys = format!(
        "(SELECT gen_random_uuid()::text AS key, now(), sha256(int8send(n)) AS hash FROM generate_series(1, {rows}) n) AS keys"
    );
    let client = postgres::pool(server.url())?.get().await?;
    for sql in fills(&keys).iter().map(String::as_str).chain(["VACUUM ANALYZE", "CHECKPOINT"]) {
        client.batch_execute(sql).await?;
    }
    measure(postgres::ways::<Plain>(server.url())?, effort).await
}

/// For idem's ledger, and for the hand-written one.
fn fills(keys: &str) -> [String; 2] {
    [
        format!(
            "INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, fingerprint, result)
             SELECT '{ACCOUNT}', '', '{OPERATION}', key, 'completed', now, hash, hash FROM {keys}"
        ),
        format!(
            "INSERT INTO receipts (account, operation, key, fingerprint, result)
             SELECT '{ACCOUNT}', '{OPERATION}', key, hash, hash FROM {keys}"
        ),
    ]
}

async fn measure(ways: Ways, effort: Effort) -> Result<Measured> {
    let random = [&ways.idem, &ways.hand_written, &ways.unprotected].map(|way| {
        let way = way.clone();
        Way::new(move |client, _| {
            let (way, key) = (way.clone(), format!("{:032x}0000", fastrand::u128(..)));
            async move { way.send(client, key).await }
        })
    });
    let load = Load::first(8);
    let [idem, own, bare] =
        effort.compare(random, async |way, time| load.round(way, time).await).await?;
    ways.check().await?;
    Ok(Measured::versus(idem, (own, None), Some((bare, None))))
}
