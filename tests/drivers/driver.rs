//! Every driver's transaction behind one trait, so that a case is written and compiled once.

use std::pin::Pin;

use ::sea_orm::{ConnectionTrait, DatabaseTransaction, TransactionTrait};
use ::sqlx::{AssertSqlSafe, Executor, PgTransaction, SqliteTransaction};
use anyhow::Result;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use idem::postgres::{PostgresStore, SqlxStore, deadpool_postgres, tokio_postgres as tokio_pg};
use idem::sqlite::SqliteStore;
use idem::store::{JoinStore, async_trait};
use idem::{Ledger, Outcome};
use idem_test_shop::id;

use crate::shop::{DriverShop, PAYLOAD, Stores};

pub type Boxed<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;
pub type Body = Box<dyn for<'a> FnOnce(&'a mut dyn Open) -> Boxed<'a, ()> + Send>;

/// How the commit went, after a body that succeeded.
pub type Committed = Result<()>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Sqlx,
    TokioPostgres,
    Deadpool,
    SeaOrm,
    SeaOrmClosure,
    Diesel,
    Sqlite,
}

impl DriverShop {
    /// Runs `body` in a transaction of the shop's driver, and commits if it succeeds.
    pub fn transaction(&self, body: Body) -> Boxed<'_, Committed> {
        match self.driver {
            Driver::Sqlx => sqlx(self, body),
            Driver::TokioPostgres => tokio_postgres(self, body),
            Driver::Deadpool => deadpool(self, body),
            Driver::SeaOrm => sea_orm(self, body),
            Driver::SeaOrmClosure => sea_orm_closure(self, body),
            Driver::Diesel => diesel(self, body),
            Driver::Sqlite => sqlite(self, body),
        }
    }
}

/// A caller's open transaction.
#[async_trait]
pub trait Open: Send {
    async fn run(&mut self, sql: &str) -> Result<()>;

    /// `execute_in`, whose handler adds an order, a reference and two follow-ups, and then runs `rest`.
    async fn order_and(&mut self, key: &str, rest: Body) -> Result<Outcome<String>>;

    async fn order(&mut self, key: &str) -> Result<Outcome<String>> {
        self.order_and(key, Box::new(|_| Box::pin(async { Ok(()) }))).await
    }
}

/// `body!(tx => { ... })` is a [`Body`] that ends in `Ok(())`.
macro_rules! body {
    ($tx:pat_param => $block:block) => {
        Box::new(move |$tx: &mut dyn crate::driver::Open| {
            Box::pin(async move {
                $block;
                #[allow(unreachable_code)]
                anyhow::Ok(())
            })
        })
    };
}
pub(crate) use body;

struct Caller<'a, S, C>(&'a Ledger<S>, &'a mut C);

macro_rules! open {
    ($($store:ty, $transaction:ty, |$tx:ident, $sql:ident| $run:expr;)*) => {$(
        #[async_trait]
        impl Open for Caller<'_, $store, $transaction> {
            async fn run(&mut self, $sql: &str) -> Result<()> {
                let $tx = &mut *self.1;
                $run.await?;
                Ok(())
            }

            async fn order_and(&mut self, key: &str, rest: Body) -> Result<Outcome<String>> {
                order(self.0, self.1, key, rest).await
            }
        }
    )*};
}

open! {
    SqlxStore, PgTransaction<'_>, |tx, sql| tx.execute(AssertSqlSafe(sql));
    PostgresStore, tokio_pg::Transaction<'_>, |tx, sql| tx.batch_execute(sql);
    PostgresStore, deadpool_postgres::Transaction<'_>, |tx, sql| tx.batch_execute(sql);
    SqlxStore, DatabaseTransaction, |tx, sql| tx.execute_unprepared(sql);
    SqlxStore, &DatabaseTransaction, |tx, sql| tx.execute_unprepared(sql);
    PostgresStore, AsyncPgConnection, |tx, sql| tx.batch_execute(sql);
    SqliteStore, SqliteTransaction<'_>, |tx, sql| tx.execute(AssertSqlSafe(sql));
}

async fn order<S: JoinStore<C, ()>, C: Send>(
    ledger: &Ledger<S>,
    tx: &mut C,
    key: &str,
    rest: Body,
) -> Result<Outcome<String>>
where
    for<'a> Caller<'a, S, C>: Open,
{
    let id = id(key);
    let outcome = ledger.execute_in(tx, &id, PAYLOAD, async |tx| {
        tx.set_reference(format!("order/{key}"))?;
        tx.enqueue("warehouse", key)?;
        tx.enqueue("mail", key)?;
        let mut tx = Caller(ledger, &mut **tx);
        tx.run(&format!("INSERT INTO orders (key) VALUES ('{key}')")).await?;
        rest(&mut tx).await?;
        Ok(format!("secret {key}"))
    });
    outcome.await
}

macro_rules! committing {
    ($ledger:expr, $tx:expr, $body:expr) => {{
        let mut tx = $tx;
        if let Err(error) = $body(&mut Caller($ledger, &mut tx)).await {
            let _ = tx.rollback().await;
            return Err(error);
        }
        Ok(tx.commit().await.map_err(Into::into))
    }};
}

fn sqlx(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    let ledger = shop.on_sqlx();
    Box::pin(async move { committing!(ledger, ledger.store().pool().begin().await?, body) })
}

fn tokio_postgres(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    Box::pin(async move {
        let mut pooled = shop.on_deadpool().store().pool().get().await?;
        committing!(shop.on_deadpool(), tokio_pg::Client::transaction(&mut pooled).await?, body)
    })
}

fn deadpool(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    Box::pin(async move {
        let mut pooled = shop.on_deadpool().store().pool().get().await?;
        committing!(shop.on_deadpool(), pooled.transaction().await?, body)
    })
}

fn sea(shop: &DriverShop) -> ::sea_orm::DatabaseConnection {
    ::sea_orm::SqlxPostgresConnector::from_sqlx_postgres_pool(shop.on_sqlx().store().pool().clone())
}

fn sea_orm(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    Box::pin(async move { committing!(shop.on_sqlx(), sea(shop).begin().await?, body) })
}

fn sea_orm_closure(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    Box::pin(async move {
        let (ledger, sea) = (shop.on_sqlx().clone(), sea(shop));
        let ended = sea.transaction(|mut tx| {
            Box::pin(async move { body(&mut Caller(&ledger, &mut tx)).await })
        });
        match ended.await {
            Ok(()) => Ok(Ok(())),
            Err(::sea_orm::TransactionError::Connection(error)) => Ok(Err(error.into())),
            Err(::sea_orm::TransactionError::Transaction(error)) => Err(error),
        }
    })
}

fn diesel(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    Box::pin(async move {
        let mut connection = AsyncPgConnection::establish(&shop.url).await?;
        let mut ran = false;
        let ended = connection.transaction(async |connection| {
            body(&mut Caller(shop.on_deadpool(), connection)).await?;
            ran = true;
            anyhow::Ok(())
        });
        let ended = ended.await;
        if ran { Ok(ended) } else { ended.map(Ok) }
    })
}

fn sqlite(shop: &DriverShop, body: Body) -> Boxed<'_, Committed> {
    let Stores::Sqlite(ledger, pool) = &shop.stores else { panic!("not on SQLite") };
    Box::pin(async move { committing!(ledger, pool.begin().await?, body) })
}
