//! The ledger on a Citus cluster that `IDEM_TEST_CITUS_URL` names. The cluster needs a coordinator, two
//! workers and `wal_level = logical`. The tests crash a worker.
//!
//! ```sh
//! export IDEM_TEST_CITUS_URL=postgres://postgres@127.0.0.1:9700/postgres
//! cargo test -p idem-postgres --all-features --test postgres -- --ignored citus::
//! cargo run --release -p idem-lab -- bench citus-first
//! ```
//!
//! The two whole conformance suites among them are slow. To run chosen cases, set `IDEM_TEST_DISTRIBUTED=1`
//! and name them:
//!
//! ```sh
//! cargo test -p idem-postgres --all-features --test postgres -- --test-threads=1 read_committed::relay
//! ```
//!
//! CI has no Citus. It checks on plain PostgreSQL that a request locks one partition of each table, when
//! the tables are partitioned by account.

mod faults;
mod requests;
mod set_up;

use std::cell::Cell;
use std::ops::Deref;
use std::time::Duration;

use anyhow::Result;
use idem_core::{Error, Ledger, Outcome, RequestId, Scope};
use idem_postgres::tokio_postgres::{Client, types::Type};
use idem_postgres::{PostgresStore, store_error};
use idem_test_servers::{CitusSchema, until};
use idem_test_shop::postgres::Shop;
use tokio::sync::{Mutex, MutexGuard};

use crate::fixture::DISTRIBUTED;
use crate::variants::run_suite;

/// Some tests crash a worker.
static CLUSTER: Mutex<()> = Mutex::const_new(());

#[test]
#[ignore = "needs Citus"]
fn the_suite_passes() {
    let _alone = CLUSTER.blocking_lock();
    run_suite("read_committed::", DISTRIBUTED, "1");
}

#[cfg(feature = "sqlx")]
#[test]
#[ignore = "needs Citus"]
fn the_suite_passes_on_sqlx() {
    let _alone = CLUSTER.blocking_lock();
    run_suite("on_sqlx::", DISTRIBUTED, "1");
}

/// A shop in a schema of its own, which has the cluster to itself.
struct CitusShop {
    ledger: Ledger<PostgresStore>,
    shop: Shop,
    schema: CitusSchema,
    _alone: MutexGuard<'static, ()>,
}

impl Deref for CitusShop {
    type Target = Shop;

    fn deref(&self) -> &Shop {
        &self.shop
    }
}

impl CitusShop {
    async fn empty() -> Result<Self> {
        let (_alone, schema) = (CLUSTER.lock().await, CitusSchema::new().await?);
        let shop = Shop::at(schema.url()).await;
        Ok(Self { ledger: shop.ledger(), shop, schema, _alone })
    }

    /// Distributed orders, and a ledger that is not yet beside them.
    async fn undistributed(tenant_type: &str) -> Result<Self> {
        let shop = Self::empty().await?;
        shop.ledger.store().migrate_separate().await?;
        shop.sql(&format!(
            "CREATE TABLE orders (tenant {tenant_type}, key text);
             ALTER TABLE orders REPLICA IDENTITY FULL;
             SELECT create_distributed_table('orders', 'tenant', shard_count => 4)"
        ))
        .await;
        Ok(shop)
    }

    async fn new() -> Result<Self> {
        let shop = Self::undistributed("text").await?;
        assert!(shop.ledger.store().distribute("orders").await?);
        Ok(shop)
    }

    /// The account's shard of the orders, and the port of its worker.
    async fn shard_of(&self, account: &str) -> Result<(i64, u16)> {
        let sql = "SELECT shardid, nodeport FROM pg_dist_shard_placement
            WHERE shardid = get_shard_id_for_distribution_column('orders', $1)";
        let row = self.raw.query_typed_one(sql, &[(&account, Type::TEXT)]).await?;
        Ok((row.get(0), row.get::<_, i32>(1).try_into()?))
    }
}

fn ledger(url: &str) -> Ledger<PostgresStore> {
    idem_test_shop::postgres::ledger(url, 4)
}

fn id(account: &str, key: &str) -> RequestId {
    idem_test_shop::id_of(account, "create_order", key)
}

/// It writes the values as literals, so that the account takes the column's type.
async fn insert(client: &Client, id: &RequestId) -> Result<String, Error> {
    let [account, _, _, key] = id.parts();
    let sql = format!("INSERT INTO orders VALUES ('{account}', '{key}')");
    client.batch_execute(&sql).await.map_err(store_error)?;
    Ok(idem_core::new_key())
}

async fn order(ledger: &Ledger<PostgresStore>, id: &RequestId) -> Result<Outcome<String>, Error> {
    ledger.execute(id, &5, async |tx| insert(tx, id).await).await
}

/// Retries as a client would.
async fn insist(ledger: &Ledger<PostgresStore>, id: &RequestId) -> Result<Outcome<String>, Error> {
    let last = Cell::new(None);
    until("the answer is final", || async {
        let answer = order(ledger, id).await;
        let is_final = !answer.as_ref().is_err_and(Error::is_retryable);
        last.set(Some(answer));
        is_final
    })
    .await;
    last.into_inner().unwrap()
}

const MOMENT: Duration = Duration::from_millis(50);

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(answer: Result<T, Error>, cause: &str) {
    let error = answer.unwrap_err();
    assert!(!error.is_retryable() && format!("{error:#}").contains(cause), "{error:#}");
}
