//! A shop as one driver reaches it, with the ledgers that such a driver joins.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem::postgres::{PostgresStore, SqlxStore, pool_builder};
use idem::sqlite::SqliteStore;
use idem::{Error, Ledger};
use idem_test_servers::until;
use idem_test_shop::{AnyShop, id, postgres};
use sqlx::SqlitePool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::driver::{Committed, Driver, body};

pub const PAYLOAD: &str = "secret payload";
/// A write of the caller's own.
pub const NOTE: &str = "INSERT INTO notes VALUES (1)";
const NOTES: &str = "CREATE TABLE notes (number integer)";
/// The end of a URL under which sqlx prepares no named statement.
pub const NO_CACHE: &str = "?statement-cache-capacity=0";
/// A wait that does not run out on a busy machine.
pub const LONG: Duration = Duration::from_secs(60);

/// The code of the ledger's error, which must show no payload or result.
#[track_caller]
pub fn code<T: std::fmt::Debug>(answer: Result<T, impl Into<anyhow::Error>>) -> &'static str {
    let error = answer.map_err(Into::into).unwrap_err();
    let error = error.downcast::<Error>().expect("not the ledger's error");
    let shown = format!("{error:#} {error:?}");
    assert!(!shown.contains("secret") && !shown.contains("736563726574"), "{shown}");
    error.code()
}

#[derive(Clone)]
pub enum Stores {
    Postgres(Ledger<SqlxStore>, Ledger<PostgresStore>),
    Sqlite(Ledger<SqliteStore>, SqlitePool),
}

/// Evaluates an expression with the ledger that the shop's driver joins.
macro_rules! with_ledger {
    ($shop:expr, $ledger:ident => $work:expr) => {{
        use crate::driver::Driver::{SeaOrm, SeaOrmClosure, Sqlx};
        use crate::shop::Stores::{Postgres, Sqlite};
        match (&$shop.stores, $shop.driver) {
            (Postgres($ledger, _), Sqlx | SeaOrm | SeaOrmClosure) => $work,
            (Postgres(_, $ledger), _) => $work,
            (Sqlite($ledger, _), _) => $work,
        }
    }};
}
pub(crate) use with_ledger;

#[derive(Clone)]
pub struct DriverShop {
    pub driver: Driver,
    pub url: String,
    pub stores: Stores,
    shop: Arc<AnyShop>,
}

impl Deref for DriverShop {
    type Target = AnyShop;

    fn deref(&self) -> &AnyShop {
        &self.shop
    }
}

/// A transaction that stays open, on a task of its own, until it is told to commit.
pub struct OpenOrder(oneshot::Sender<()>, JoinHandle<Result<Committed>>);

impl OpenOrder {
    pub async fn commit(self) -> Result<()> {
        let _ = self.0.send(());
        self.1.await??
    }
}

impl DriverShop {
    pub async fn open(driver: Driver) -> Result<Self> {
        if driver != Driver::Sqlite {
            return Self::on_postgres(driver, postgres::Shop::new().await).await;
        }
        let (store, shop) = AnyShop::on_sqlite().await;
        shop.sql(NOTES).await;
        let options = SqliteConnectOptions::new().filename(shop.address()).busy_timeout(LONG);
        let pool = SqlitePoolOptions::new().connect_lazy_with(options);
        let stores = Stores::Sqlite(Ledger::new(store).with_wait(LONG), pool);
        Ok(Self { driver, url: String::new(), stores, shop: shop.into() })
    }

    pub async fn on_postgres(driver: Driver, shop: postgres::Shop) -> Result<Self> {
        shop.sql(NOTES).await;
        let url = shop.url().to_owned();
        Self::at(driver, &url, 4, AnyShop::Postgres(shop.into()).into())
    }

    fn at(driver: Driver, url: &str, size: u8, shop: Arc<AnyShop>) -> Result<Self> {
        // An older PgBouncer refuses that start-up parameter.
        let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
        let sqlx = PgPoolOptions::new().max_connections(size.into()).connect_lazy_with(options);
        // The query is for sqlx alone.
        let deadpool =
            pool_builder(url.trim_end_matches(NO_CACHE))?.max_size(size.into()).build()?;
        let stores = Stores::Postgres(
            Ledger::new(SqlxStore::new(sqlx)).with_wait(LONG),
            Ledger::new(PostgresStore::new(deadpool)).with_wait(LONG),
        );
        Ok(Self { driver, url: url.into(), stores, shop })
    }

    /// The same PostgreSQL database, on new pools of `size` connections to `url`.
    pub fn through(&self, url: &str, size: u8) -> Result<Self> {
        Self::at(self.driver, url, size, self.shop.clone())
    }

    pub fn impatient(&self) -> Self {
        let none = Duration::ZERO;
        let stores = match self.stores.clone() {
            Stores::Postgres(a, b) => Stores::Postgres(a.with_wait(none), b.with_wait(none)),
            Stores::Sqlite(ledger, pool) => Stores::Sqlite(ledger.with_wait(none), pool),
        };
        Self { stores, ..self.clone() }
    }

    pub fn on_sqlx(&self) -> &Ledger<SqlxStore> {
        let Stores::Postgres(ledger, _) = &self.stores else { panic!("not on PostgreSQL") };
        ledger
    }

    pub fn on_deadpool(&self) -> &Ledger<PostgresStore> {
        let Stores::Postgres(_, ledger) = &self.stores else { panic!("not on PostgreSQL") };
        ledger
    }

    /// Whether all of the request is stored. It fails unless that is all or none.
    pub async fn has(&self, key: &str) -> Result<bool> {
        let mut rows = Vec::new();
        for table in ["orders", "idem_requests", "idem_follow_ups"] {
            rows.push(self.count(&format!("{table} WHERE key = '{key}'")).await);
        }
        rows.push(
            self.count(&format!("idem_requests WHERE key = '{key}' AND result IS NOT NULL")).await,
        );
        ensure!(rows == [0; 4] || rows == [1, 1, 2, 1], "{key} is half stored: {rows:?}");
        Ok(rows[0] == 1)
    }

    /// Returns once a session of this database waits for `event`, or for that type of event.
    pub async fn until_waiting(&self, event: &str) {
        let waiting = format!(
            "pg_stat_activity WHERE datname = current_database() AND '{event}' IN (wait_event, wait_event_type)"
        );
        until(&format!("a session waits for {event}"), async || self.count(&waiting).await > 0)
            .await;
    }

    /// Commits an order, and says whether it was replayed.
    pub async fn order(&self, key: &str) -> Result<bool> {
        let (key, (tell, told)) = (key.to_owned(), oneshot::channel());
        self.transaction(body!(tx => {
            let outcome = tx.order(&key).await?;
            assert_eq!(outcome.value, format!("secret {key}"));
            let _ = tell.send(outcome.replayed);
        }))
        .await??;
        Ok(told.await?)
    }

    /// Makes an order, and keeps its transaction open.
    pub async fn begin_order(&self, key: &'static str) -> Result<OpenOrder> {
        let (shop, (ready, is_ready), (end, ended)) =
            (self.clone(), oneshot::channel(), oneshot::channel());
        let task = tokio::spawn(async move {
            shop.transaction(body!(tx => {
                tx.order(key).await?;
                let _ = ready.send(());
                ended.await?;
            }))
            .await
        });
        is_ready.await?;
        Ok(OpenOrder(end, task))
    }

    pub async fn confirm(&self, key: &str) -> Result<bool, Error> {
        with_ledger!(self, ledger => ledger.confirm(&id(key)).await)
    }
}
