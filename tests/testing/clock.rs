//! Moving time, and how far that reaches.

use anyhow::Result;
use idem::postgres::PostgresStore;
use idem::postgres::deadpool_postgres::{Manager, Pool};
use idem::postgres::tokio_postgres::{Config, NoTls};
use idem::sqlite::SqliteStore;
use idem::testing::advance;
use idem::{Forget, Ledger, State, new_key};

use crate::shop::{HOUR, Shop, code, id, order};

on_stores!(moves_add_up_to_expire_and_forget_keys);

async fn moves_add_up_to_expire_and_forget_keys<S: Shop>(ledger: Ledger<S>) -> Result<()> {
    let (ledger, plain, joined) = (ledger.with_retention(3 * HOUR), id(&new_key()), id("K2"));
    order(&ledger, &plain, "PUMP").await?;
    advance(&ledger, HOUR).await?;
    S::joined(&ledger, &joined, "PUMP").await?;

    tokio::try_join!(advance(&ledger, HOUR), advance(&ledger, HOUR))?;
    assert_eq!(code(order(&ledger, &plain, "PUMP").await), "expired");
    assert!(S::joined(&ledger, &joined, "PUMP").await?.replayed);
    advance(&ledger, HOUR).await?;
    assert_eq!(code(S::joined(&ledger, &joined, "PUMP").await), "expired");

    assert_eq!(ledger.sweep().await?, 2);
    assert_eq!(ledger.forget(Forget::older_than(24 * HOUR)).await?.refused, 0);
    advance(&ledger, 24 * HOUR).await?;
    assert_eq!(ledger.forget(Forget::older_than(24 * HOUR)).await?.refused, 1);
    assert_eq!(code(order(&ledger, &plain, "PUMP").await), "expired");
    assert_eq!(ledger.store().orders().await?, 2);
    Ok(())
}

#[tokio::test]
async fn another_store_on_the_same_file_keeps_the_real_time() -> Result<()> {
    let (store, folder) = SqliteStore::create().await?;
    let other = Ledger::new(SqliteStore::open(folder.path().join("shop.db")).await?);
    let ledger = Ledger::new(store).with_retention(HOUR);
    order(&ledger, &id("K1"), "PUMP").await?;
    advance(&ledger, std::time::Duration::MAX).await?;
    assert_eq!(ledger.lookup(&id("K1")).await?.state, State::Expired);
    assert_eq!(other.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

#[tokio::test]
async fn a_ledger_in_another_schema_keeps_the_real_time() -> Result<()> {
    let (store, database) = PostgresStore::create().await?;
    database.connect().await.batch_execute(r#"CREATE SCHEMA "Mine""#).await?;
    let mut config: Config = database.url().parse()?;
    config.options(r#"-c search_path="Mine",public"#);
    let mine = PostgresStore::new(Pool::builder(Manager::new(config, NoTls)).build()?);
    mine.migrate_separate().await?;
    let [mine, other] = [mine, store].map(|store| Ledger::new(store).with_retention(HOUR));
    for ledger in [&mine, &other] {
        order(ledger, &id("K1"), "PUMP").await?;
    }
    advance(&mine, std::time::Duration::MAX).await?;
    assert_eq!(mine.lookup(&id("K1")).await?.state, State::Expired);
    assert_eq!(other.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

#[tokio::test]
async fn a_postgres_ledger_with_a_history_is_refused() -> Result<()> {
    let (store, database) = PostgresStore::create().await?;
    let ledger = Ledger::new(store).with_retention(24 * HOUR);
    order(&ledger, &id("K1"), "PUMP").await?;
    let age = "UPDATE idem_requests SET created_at = created_at - interval '61 minutes'";
    database.connect().await.batch_execute(age).await?;
    let refusal = advance(&ledger, 48 * HOUR).await.unwrap_err();
    assert!(refusal.to_string().contains("a database of its own"), "{refusal}");
    assert_eq!(ledger.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

#[tokio::test]
async fn a_moved_postgres_clock_goes_back_after_an_hour() -> Result<()> {
    let (store, database) = PostgresStore::create().await?;
    advance(&Ledger::new(store), 48 * HOUR).await?;
    let client = database.connect().await;
    let source = "SELECT prosrc FROM pg_proc WHERE proname = 'idem_now'";
    let source: String = client.query_one(source, &[]).await?.get(0);
    for (minutes, hours_ahead) in [(55, 48), (61, 0)] {
        let then = format!("(now() + interval '{minutes} minutes')");
        let clock = source.replace("clock_timestamp()", &then);
        let lead = format!("SELECT (idem_ms(({clock})) - idem_ms({then}) + 1000) / 3600000");
        assert_eq!(client.query_one(&lead, &[]).await?.get::<_, i64>(0), hours_ahead);
    }
    Ok(())
}
