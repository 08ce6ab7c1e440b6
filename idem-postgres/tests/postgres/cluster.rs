//! The suite's cases on durability, each on a server of its own, since they crash it.

use std::marker::PhantomData;

use idem_conformance::cases::durability::run;
use idem_conformance::{Fixture, Result, async_trait};
use idem_core::Tx;
use idem_postgres::PostgresStore;
use idem_postgres::tokio_postgres::Row;
use idem_test_servers::Cluster;

use crate::drivers::{Driver, pool};

struct Private<S>(Cluster, PhantomData<S>);

impl<S> Private<S> {
    async fn create() -> Result<Self> {
        // A commit stays in memory until the crash, unless the store makes it wait for its WAL.
        let settings = [("synchronous_commit", "off"), ("wal_writer_delay", "10s")];
        let cluster = Cluster::start(&settings)?;
        let fixture = Self(cluster, PhantomData);
        PostgresStore::new(pool(fixture.0.url())?).migrate().await?;
        fixture.query("CREATE TABLE orders (number bigint PRIMARY KEY)").await?;
        fixture.query("CHECKPOINT").await?;
        Ok(fixture)
    }

    /// On a new connection, since none survives a crash.
    async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        Ok(pool(self.0.url())?.get().await?.query_typed(sql, &[]).await?)
    }
}

#[async_trait]
impl<S: Driver> Fixture for Private<S> {
    type Store = S;

    async fn open(&self) -> Result<S> {
        S::direct(self.0.url())
    }

    async fn insert_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        S::texts(tx, "INSERT INTO orders VALUES ($1)", number).await.map(drop)
    }

    async fn delete_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        S::texts(tx, "DELETE FROM orders WHERE number = $1", number).await.map(drop)
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        Ok(self.query("SELECT number FROM orders").await?.iter().map(|row| row.get(0)).collect())
    }

    async fn records(&self) -> Result<i64> {
        Ok(self.query("SELECT count(*) FROM idem_requests").await?[0].get(0))
    }

    /// An immediate stop, which loses the WAL that is still in the server's memory.
    async fn crash(&self) -> Result {
        Ok(self.0.restart()?)
    }
}

fn survives_crashes<S: Driver>() {
    run::an_answered_order_survives_a_crash(Private::<S>::create);
    run::a_void_survives_a_crash(Private::<S>::create);
    run::a_crash_undoes_an_open_attempt_and_frees_its_key(Private::<S>::create);
}

#[test]
#[ignore = "needs installed PostgreSQL programs"]
fn commits_survive_a_crash() {
    survives_crashes::<PostgresStore>();
}

#[cfg(feature = "sqlx")]
#[test]
#[ignore = "needs installed PostgreSQL programs"]
fn commits_on_sqlx_survive_a_crash() {
    survives_crashes::<idem_postgres::SqlxStore>();
}
