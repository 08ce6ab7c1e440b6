//! `execute_batch` on each store's own transaction.

use anyhow::Result;
use idem::postgres::{PostgresStore, SqlxStore};
use idem::sqlite::SqliteStore;
use idem::store::{BatchStore, async_trait};
use idem::{Ledger, RequestId};
use idem_test_servers::{Pooler, Proxy};
use idem_test_shop::id;
use sqlx::{AssertSqlSafe, Executor};

use crate::driver::Driver;
use crate::shop::{DriverShop, NO_CACHE, PAYLOAD, code, with_ledger};

#[async_trait]
trait Store: BatchStore {
    async fn run(tx: &mut Self::Transaction, sql: &str) -> Result<()>;
}

#[async_trait]
impl Store for SqlxStore {
    async fn run(tx: &mut Self::Transaction, sql: &str) -> Result<()> {
        Ok(tx.execute(AssertSqlSafe(sql)).await.map(drop)?)
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn run(tx: &mut Self::Transaction, sql: &str) -> Result<()> {
        Ok(tx.batch_execute(sql).await?)
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn run(tx: &mut Self::Transaction, sql: &str) -> Result<()> {
        Ok(tx.execute_batch(sql)?)
    }
}

/// Each answer as `created`, `replayed` or an error's code.
async fn batch_on<S: Store>(
    ledger: &Ledger<S>,
    requests: &[(RequestId, &'static str)],
) -> Result<Vec<&'static str>> {
    let answers = ledger.execute_batch(requests, async |tx, fresh| {
        for fresh in fresh {
            fresh.set_reference(fresh.id.key())?;
            fresh.enqueue("warehouse", "")?;
            fresh.enqueue("mail", "")?;
        }
        let rows = Vec::from_iter(fresh.iter().map(|fresh| format!("('{}')", fresh.id.key())));
        S::run(tx, &format!("INSERT INTO orders (key) VALUES {}", rows.join(","))).await?;
        anyhow::Ok(Vec::from_iter(fresh.iter().map(|fresh| format!("secret {}", fresh.id.key()))))
    });
    let answers = answers.await?.into_iter().zip(requests).map(|(answer, (id, _))| match answer {
        Ok(outcome) => {
            assert_eq!(outcome.value, format!("secret {}", id.key()));
            if outcome.replayed { "replayed" } else { "created" }
        }
        refused => code(refused),
    });
    Ok(answers.collect())
}

impl DriverShop {
    async fn batch(&self, keys: &[&str]) -> Result<Vec<&'static str>> {
        let requests = Vec::from_iter(keys.iter().map(|key| (id(key), PAYLOAD)));
        with_ledger!(self, ledger => batch_on(ledger, &requests).await)
    }
}

const STORES: [Driver; 3] = [Driver::Sqlx, Driver::Deadpool, Driver::Sqlite];

#[tokio::test]
async fn a_repeat_of_a_refused_request_is_judged_by_itself() -> Result<()> {
    for driver in STORES {
        let shop = DriverShop::open(driver).await?;
        shop.order("old").await?;
        with_ledger!(shop, ledger => drop(ledger.void(&id("voided")).await?));
        let large = &*"secret".repeat(20).leak();
        let (requests, expected): (Vec<_>, Vec<_>) = [
            ("old", "secret change", "request_key_reused"),
            ("old", PAYLOAD, "replayed"),
            ("voided", PAYLOAD, "voided"),
            ("voided", PAYLOAD, "voided"),
            ("new", large, "too_large"),
            ("new", PAYLOAD, "created"),
            ("new", "secret change", "request_key_reused"),
            ("new", PAYLOAD, "replayed"),
        ]
        .into_iter()
        .map(|(key, payload, answer)| ((id(key), payload), answer))
        .unzip();

        let answers = with_ledger!(shop, ledger => {
            batch_on(&ledger.clone().with_size_limit(100), &requests).await?
        });
        assert_eq!(answers, expected, "{driver:?}");
        assert!(shop.has("new").await? && shop.order("new").await?);
        assert_eq!(shop.count("orders").await, 2);
    }
    Ok(())
}

#[tokio::test]
async fn round_trips_do_not_grow_with_the_batch() -> Result<()> {
    for driver in [Driver::Sqlx, Driver::Deadpool] {
        let shop = DriverShop::open(driver).await?;
        let proxy = Proxy::start(&shop.url).await;
        let counted = shop.through(proxy.url(), 1)?;
        counted.batch(&["old"]).await?;

        let keys = Vec::from_iter((0..1000).map(|number| format!("K{number}")));
        let keys = Vec::from_iter(keys.iter().map(String::as_str).chain(["old"]));
        let before = proxy.round_trips();
        assert_eq!(counted.batch(&keys).await?[999..], ["created", "replayed"]);
        // The count includes the pool's pings, and pipelined messages that a reply overtook.
        let trips = proxy.round_trips() - before;
        assert!(trips <= 12, "{driver:?} took {trips}");
        assert!(shop.has("K999").await? && shop.count("idem_follow_ups").await == 2002);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn pgbouncer_passes_a_batch() -> Result<()> {
    for driver in [Driver::Sqlx, Driver::Deadpool] {
        let shop = DriverShop::open(driver).await?;
        let pooler = Pooler::start(&shop.url);
        let pooled = shop.through(&format!("{}{NO_CACHE}", pooler.url()), 2)?;
        assert_eq!(pooled.batch(&["K1"]).await?, ["created"]);
        assert_eq!(pooled.batch(&["K2", "K1"]).await?, ["created", "replayed"]);
        assert!(shop.has("K1").await? && shop.has("K2").await?);
    }
    Ok(())
}
