//! The recipe of docs/adopting.md, beside a hand-written ledger on PostgreSQL.

mod bridge;
mod retire;

use std::time::Duration;

use anyhow::{Result, ensure};
use idem::postgres::deadpool_postgres::{Manager, Pool};
use idem::postgres::{PostgresStore, tokio_postgres};
use idem::{Error, Ledger, RequestId, Scope, State};
use idem_test_servers::TestDatabase;

const TABLES: &str = "
    CREATE TABLE orders (id bigserial PRIMARY KEY, sku text NOT NULL);
    CREATE TABLE old_keys (account text, key text, hash text, order_id bigint, PRIMARY KEY (account, key))";

struct Shop {
    ledger: Ledger<PostgresStore>,
    raw: tokio_postgres::Client,
    database: TestDatabase,
}

fn id(key: &str) -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", key).unwrap()
}

/// Nothing that idem could turn into a fingerprint.
fn old_hash(sku: &str) -> String {
    sku.bytes().fold(7_u32, |hash, byte| hash.rotate_left(5) ^ u32::from(byte)).to_string()
}

impl Shop {
    async fn new() -> Result<Self> {
        let database = TestDatabase::new().await;
        let manager = Manager::new(database.url().parse()?, tokio_postgres::NoTls);
        let store = PostgresStore::new(Pool::builder(manager).build()?);
        store.migrate().await?;
        let raw = database.connect().await;
        raw.batch_execute(TABLES).await?;
        Ok(Self { ledger: Ledger::new(store), raw, database })
    }

    /// An instance from before the change.
    async fn old(&self, key: &str, sku: &str) -> Result<i64> {
        let mut client = self.database.connect().await;
        let (tx, hash) = (client.transaction().await?, old_hash(sku));
        let claim = "INSERT INTO old_keys VALUES ('A7', $1, $2) ON CONFLICT DO NOTHING";
        if tx.execute(claim, &[&key, &hash]).await? == 1 {
            let work = "WITH made AS (INSERT INTO orders (sku) VALUES ($2) RETURNING id)
                UPDATE old_keys SET order_id = made.id FROM made WHERE key = $1";
            tx.execute(work, &[&key, &sku]).await?;
        }
        let row =
            tx.query_one("SELECT hash, order_id FROM old_keys WHERE key = $1", &[&key]).await?;
        tx.commit().await?;
        ensure!(row.get::<_, &str>(0) == hash, "another payload");
        Ok(row.get(1))
    }

    async fn bridged(&self, key: &str, sku: &str) -> Result<i64> {
        bridge::create_order(&self.ledger, &id(key), sku, &old_hash(sku)).await
    }

    /// An instance from after the bridge has gone.
    async fn plain(&self, key: &str, sku: &str) -> Result<i64> {
        let id = id(key);
        let outcome = self.ledger.execute(&id, sku, async |tx| {
            let insert = "INSERT INTO orders (sku) VALUES ($1) RETURNING id";
            anyhow::Ok(tx.query_one(insert, &[&sku]).await?.get(0))
        });
        Ok(outcome.await?.value)
    }

    async fn count(&self, rows: &str) -> Result<i64> {
        Ok(self.raw.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).await?.get(0))
    }

    async fn until_waiting(&self, sessions: i64) -> Result<()> {
        let waiting =
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        for _ in 0..6000 {
            if self.count(waiting).await? == sessions {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        anyhow::bail!("{sessions} sessions never came to wait")
    }

    /// Stops `first` after its claim, until `second` is waiting for it.
    async fn race(
        &self,
        first: impl Future<Output = Result<i64>>,
        second: impl Future<Output = Result<i64>>,
    ) -> Result<(i64, i64)> {
        let gate = self.database.connect().await;
        gate.batch_execute("BEGIN; LOCK orders").await?;
        let second = async {
            self.until_waiting(1).await?;
            second.await
        };
        let open = async {
            self.until_waiting(2).await?;
            Ok(gate.batch_execute("COMMIT").await?)
        };
        let (first, second, ()) = tokio::try_join!(first, second, open)?;
        Ok((first, second))
    }
}

#[test]
fn the_page_shows_the_code_that_is_tested() {
    for code in [include_str!("bridge.rs"), include_str!("retire.rs")] {
        let block = format!("```rust\n{code}```");
        assert!(include_str!("../../docs/adopting.md").contains(&block), "the page lacks\n{block}");
    }
}

#[tokio::test]
async fn old_and_bridged_instances_replay_each_other() -> Result<()> {
    let shop = Shop::new().await?;
    assert_eq!((shop.old("K1", "FILTER").await?, shop.bridged("K2", "PUMP").await?), (1, 2));
    assert_eq!((shop.bridged("K1", "FILTER").await?, shop.old("K2", "PUMP").await?), (1, 2));
    assert_eq!((shop.plain("K1", "FILTER").await?, shop.plain("K2", "PUMP").await?), (1, 2));
    assert_eq!(shop.count("orders").await?, 2);
    Ok(())
}

#[tokio::test]
async fn another_payload_is_refused_and_does_not_take_an_old_key() -> Result<()> {
    let shop = Shop::new().await?;
    shop.old("K1", "FILTER").await?;
    let refusal = shop.bridged("K1", "PUMP").await.unwrap_err();
    assert!(matches!(refusal.downcast()?, Error::PayloadMismatch { .. }));
    assert_eq!(shop.ledger.lookup(&id("K1")).await?.state, State::NotRecorded);
    assert_eq!(shop.bridged("K1", "FILTER").await?, 1);
    assert_eq!(shop.count("orders").await?, 1);
    Ok(())
}

#[tokio::test]
async fn one_key_on_both_kinds_of_instance_at_once_makes_one_order() -> Result<()> {
    let shop = Shop::new().await?;
    assert_eq!(shop.race(shop.old("K1", "PUMP"), shop.bridged("K1", "PUMP")).await?, (1, 1));
    assert_eq!(shop.race(shop.bridged("K2", "PUMP"), shop.old("K2", "PUMP")).await?, (2, 2));
    assert_eq!(shop.count("orders").await?, 2);
    Ok(())
}

#[tokio::test]
async fn retired_keys_are_refused_after_the_old_table_has_gone() -> Result<()> {
    let shop = Shop::new().await?;
    shop.old("K1", "FILTER").await?;
    shop.bridged("K2", "PUMP").await?;
    for _run in 0..2 {
        for row in shop.raw.query("SELECT key, order_id FROM old_keys", &[]).await? {
            retire::retire(&shop.ledger, &id(row.get(0)), row.get(1)).await?;
        }
    }
    shop.raw.batch_execute("DROP TABLE old_keys").await?;

    let refusal = shop.plain("K1", "FILTER").await.unwrap_err().downcast()?;
    assert!(matches!(refusal, Error::Expired { reference: Some(to), .. } if to == "order/1"));
    assert_eq!(shop.plain("K2", "PUMP").await?, 2);
    assert_eq!(shop.count("orders").await?, 2);
    Ok(())
}
