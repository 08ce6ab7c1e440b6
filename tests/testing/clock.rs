//! Moving time, and how far that reaches.

use anyhow::Result;
use idem::sqlite::SqliteStore;
use idem::testing::advance;
use idem::{Forget, Ledger, State, new_key};
use idem_test_shop::{AnyShop, id, postgres};

use crate::stores::{HOUR, Store, code, order};

on_stores!(moves_add_up_to_expire_and_forget_keys(shop));

async fn moves_add_up_to_expire_and_forget_keys<S: Store>(
    ledger: Ledger<S>,
    shop: &AnyShop,
) -> Result<()> {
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
    assert_eq!(shop.count("orders").await, 2);
    Ok(())
}

#[tokio::test]
async fn another_store_on_the_same_file_keeps_the_real_time() -> Result<()> {
    let (store, shop) = AnyShop::on_sqlite().await;
    let other = Ledger::new(SqliteStore::open(shop.address()).await?);
    let ledger = Ledger::new(store).with_retention(HOUR);
    order(&ledger, &id("K1"), "PUMP").await?;
    advance(&ledger, std::time::Duration::MAX).await?;
    assert_eq!(ledger.lookup(&id("K1")).await?.state, State::Expired);
    assert_eq!(other.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

#[tokio::test]
async fn a_ledger_in_another_schema_keeps_the_real_time() -> Result<()> {
    let shop = postgres::Shop::new().await;
    shop.sql(r#"CREATE SCHEMA "Mine""#).await;
    let mine =
        postgres::store(&format!("{}?options=-csearch_path%3D%22Mine%22,public", shop.url()), 4);
    mine.migrate_separate().await?;
    let [mine, other] = [mine, shop.store()].map(|store| Ledger::new(store).with_retention(HOUR));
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
    let shop = postgres::Shop::new().await;
    let ledger = Ledger::new(shop.store()).with_retention(24 * HOUR);
    order(&ledger, &id("K1"), "PUMP").await?;
    let age = "UPDATE idem_requests SET created_at = created_at - interval '61 minutes'";
    shop.sql(age).await;
    let refusal = advance(&ledger, 48 * HOUR).await.unwrap_err();
    assert!(refusal.to_string().contains("a database of its own"), "{refusal}");
    assert_eq!(ledger.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

#[tokio::test]
async fn a_moved_postgres_clock_goes_back_after_an_hour() -> Result<()> {
    let shop = postgres::Shop::new().await;
    advance(&shop.ledger(), 48 * HOUR).await?;
    let source = shop.text("SELECT prosrc FROM pg_proc WHERE proname = 'idem_now'").await;
    for (minutes, hours_ahead) in [(55, 48), (61, 0)] {
        let then = format!("(now() + interval '{minutes} minutes')");
        let clock = source.replace("clock_timestamp()", &then);
        let lead = format!("SELECT (idem_ms(({clock})) - idem_ms({then}) + 1000) / 3600000");
        assert_eq!(shop.number(&lead).await, hours_ahead);
    }
    Ok(())
}
