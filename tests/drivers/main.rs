//! `execute_in` on every driver that has a feature, and a batch on every store, each on a task of its own.

use anyhow::Result;
use diesel_async::{AsyncConnection, AsyncPgConnection, RunQueryDsl};
use idem::postgres::{PostgresStore, SqlxStore, pool_builder};
use idem::sqlite::SqliteStore;
use idem::store::{BatchStore, OutboxStore};
use idem::{Error, Ledger, Outcome, RequestId, Scope};
use idem_test_servers::TestDatabase;
use sea_orm::{ConnectionTrait, TransactionTrait};
use sqlx::{PgPool, SqlitePool};

const INSERT: &str = "INSERT INTO orders VALUES (1)";
const COUNT: &str = "SELECT count(*) FROM orders";

fn id(key: &str) -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", key).unwrap()
}

/// What each handler does after its insert.
fn note<C>(tx: &idem::Joined<'_, C>, driver: &str) -> Result<String> {
    tx.set_reference(format!("order/{driver}"))?;
    tx.enqueue("warehouse", driver)?;
    tx.enqueue("mail", driver)?;
    Ok(driver.into())
}

#[derive(Clone)]
struct Shop {
    url: String,
    on_sqlx: Ledger<SqlxStore>,
    on_deadpool: Ledger<PostgresStore>,
}

const DRIVERS: [&str; 6] =
    ["sqlx", "tokio-postgres", "deadpool", "sea-orm", "sea-orm closure", "diesel"];

impl Shop {
    async fn order(self, driver: &'static str, id: RequestId) -> Result<Outcome<String>> {
        let Self { url, on_sqlx, on_deadpool } = self;
        let sea =
            sea_orm::SqlxPostgresConnector::from_sqlx_postgres_pool(on_sqlx.store().pool().clone());
        match driver {
            "sqlx" => {
                let mut tx = on_sqlx.store().pool().begin().await?;
                let outcome = on_sqlx.execute_in(&mut tx, &id, &5, async |tx| {
                    sqlx::query(INSERT).execute(&mut ***tx).await?;
                    note(tx, driver)
                });
                let outcome = outcome.await?;
                Ok(tx.commit().await.map(|()| outcome)?)
            }
            "tokio-postgres" => {
                let mut pooled = on_deadpool.store().pool().get().await?;
                let mut tx =
                    idem::postgres::tokio_postgres::Client::transaction(&mut pooled).await?;
                let outcome = on_deadpool.execute_in(&mut tx, &id, &5, async |tx| {
                    tx.batch_execute(INSERT).await?;
                    note(tx, driver)
                });
                let outcome = outcome.await?;
                Ok(tx.commit().await.map(|()| outcome)?)
            }
            "deadpool" => {
                let mut pooled = on_deadpool.store().pool().get().await?;
                let mut tx = pooled.transaction().await?;
                let outcome = on_deadpool.execute_in(&mut tx, &id, &5, async |tx| {
                    tx.batch_execute(INSERT).await?;
                    note(tx, driver)
                });
                let outcome = outcome.await?;
                Ok(tx.commit().await.map(|()| outcome)?)
            }
            "sea-orm" => {
                let mut tx = sea.begin().await?;
                let outcome = on_sqlx.execute_in(&mut tx, &id, &5, async |tx| {
                    tx.execute_unprepared(INSERT).await?;
                    note(tx, driver)
                });
                let outcome = outcome.await?;
                Ok(tx.commit().await.map(|()| outcome)?)
            }
            "sea-orm closure" => {
                let outcome = sea.transaction(|mut tx| {
                    Box::pin(async move {
                        let outcome = on_sqlx.execute_in(&mut tx, &id, &5, async |tx| {
                            tx.execute_unprepared(INSERT).await?;
                            note(tx, driver)
                        });
                        outcome.await
                    })
                });
                outcome.await.map_err(|error| anyhow::anyhow!("{error}"))
            }
            _ => {
                let mut connection = AsyncPgConnection::establish(&url).await?;
                let outcome = connection.transaction(async |connection| {
                    let outcome = on_deadpool.execute_in(connection, &id, &5, async |tx| {
                        diesel::sql_query(INSERT).execute(&mut **tx).await?;
                        note(tx, driver)
                    });
                    outcome.await
                });
                outcome.await
            }
        }
    }
}

async fn assert_stored(ledger: &Ledger<impl OutboxStore>, driver: &str) -> Result<()> {
    assert!(ledger.confirm(&id(driver)).await?);
    let found = ledger.lookup(&id(driver)).await?;
    assert_eq!(found.reference, Some(format!("order/{driver}")));
    let follow_ups = found.follow_ups.iter().map(|found| (&*found.topic, found.due_at.is_some()));
    assert_eq!(Vec::from_iter(follow_ups), [("warehouse", true), ("mail", false)]);
    let replay = ledger.execute(&id(driver), &5, async |_| Ok::<_, Error>(String::new())).await?;
    assert_eq!((&*replay.value, replay.replayed), (driver, true));
    Ok(())
}

/// Two new requests, the first one again, and one that `driver` has made.
async fn assert_a_batch_replays<S: BatchStore>(
    ledger: Ledger<S>,
    driver: &'static str,
) -> Result<()> {
    let requests = ["b2", "b1", "b2", driver].map(|key| (id(key), 5));
    let answers = ledger.execute_batch(&requests, async |_, fresh| {
        let note = |fresh: &idem::Fresh<i32>| {
            fresh.set_reference(format!("order/{}", fresh.id.key()))?;
            fresh.enqueue("warehouse", "")?;
            fresh.enqueue("mail", "").map(|()| fresh.id.key().to_owned())
        };
        fresh.iter().map(note).collect::<Result<Vec<_>, Error>>()
    });
    let answers = answers.await?.into_iter().map(|answer| answer.map(|it| (it.value, it.replayed)));
    let expected = [("b2", false), ("b1", false), ("b2", true), (driver, true)];
    assert_eq!(
        answers.collect::<Result<Vec<_>, _>>()?,
        expected.map(|(key, replayed)| (key.into(), replayed))
    );
    assert_stored(&ledger, "b1").await?;
    assert_stored(&ledger, "b2").await
}

#[tokio::test]
async fn a_key_made_on_any_postgres_driver_replays_on_all_of_them() -> Result<()> {
    let database = TestDatabase::new().await;
    let pool = PgPool::connect(database.url()).await?;
    let on_deadpool = Ledger::new(PostgresStore::new(pool_builder(database.url())?.build()?));
    let shop = Shop {
        url: database.url().into(),
        on_sqlx: Ledger::new(SqlxStore::new(pool.clone())),
        on_deadpool,
    };
    shop.on_sqlx.store().migrate().await?;
    sqlx::query("CREATE TABLE orders (number integer)").execute(&pool).await?;

    for maker in DRIVERS {
        assert!(!shop.on_sqlx.confirm(&id(maker)).await?);
        assert!(!tokio::spawn(shop.clone().order(maker, id(maker))).await??.replayed);
        assert_stored(&shop.on_deadpool, maker).await?;
        for driver in DRIVERS {
            let replay = tokio::spawn(shop.clone().order(driver, id(maker))).await??;
            assert_eq!((&*replay.value, replay.replayed), (maker, true), "on {driver}");
        }
    }
    tokio::spawn(assert_a_batch_replays(shop.on_sqlx.clone(), "diesel")).await??;
    assert_eq!(shop.order("diesel", id("b1")).await?.value, "b1");
    assert_eq!(sqlx::query_scalar::<_, i64>(COUNT).fetch_one(&pool).await?, 6);
    Ok(())
}

#[tokio::test]
async fn a_key_made_through_sqlx_on_sqlite_replays_through_rusqlite() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shop.db");
    let ledger = Ledger::new(SqliteStore::open(&path).await?);
    let pool = SqlitePool::connect(&format!("sqlite:{}", path.display())).await?;
    sqlx::query("CREATE TABLE orders (number integer)").execute(&pool).await?;

    for replayed in [false, true] {
        let (ledger, mut tx) = (ledger.clone(), pool.begin().await?);
        let outcome = tokio::spawn(async move {
            let id = id("sqlx");
            let outcome = ledger.execute_in(&mut tx, &id, &5, async |tx| {
                sqlx::query(INSERT).execute(&mut ***tx).await?;
                note(tx, "sqlx")
            });
            let outcome = outcome.await?;
            anyhow::Ok(tx.commit().await.map(|()| outcome)?)
        });
        assert_eq!(outcome.await??.replayed, replayed);
    }
    assert_stored(&ledger, "sqlx").await?;
    tokio::spawn(assert_a_batch_replays(ledger, "sqlx")).await??;
    assert_eq!(sqlx::query_scalar::<_, i64>(COUNT).fetch_one(&pool).await?, 1);
    Ok(())
}
