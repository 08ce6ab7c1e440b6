//! What a call leaves behind in the caller's transaction.

use anyhow::Result;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, code};

on_drivers! { postgres:
    no_setting_outlasts_the_call_and_a_replay_keeps_no_lock,
    a_key_that_was_forgotten_since_the_last_call_is_refused,
}

async fn no_setting_outlasts_the_call_and_a_replay_keeps_no_lock(driver: Driver) -> Result<()> {
    const SAME_SETTINGS: &str = "DO $$ BEGIN
        ASSERT NOT EXISTS (TABLE before EXCEPT SELECT name, setting FROM pg_settings), 'a setting changed';
        ASSERT NOT EXISTS (SELECT FROM pg_cursors WHERE name LIKE 'idem%'), 'a guard is open'; END $$";
    const NO_LOCK: &str = "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid()
        AND mode <> 'SIReadLock' -- It blocks nobody.
        AND (locktype = 'advisory' OR relation::regclass::text LIKE 'idem%')), 'a lock is kept'; END $$";
    let shop = DriverShop::open(driver).await?;
    shop.order("old").await?;
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        shop.transaction(body!(tx => {
            tx.run(&format!("SET TRANSACTION ISOLATION LEVEL {level}; SET LOCAL lock_timeout = '77s'")).await?;
            tx.run("CREATE TEMP TABLE before ON COMMIT DROP AS SELECT name, setting FROM pg_settings").await?;
            assert!(tx.order("old").await?.replayed);
            tx.run(NO_LOCK).await?;
            assert!(!tx.order(level).await?.replayed && tx.order(level).await?.replayed);
            tx.run(SAME_SETTINGS).await?;
        }))
        .await??;
        assert!(shop.has(level).await?);
    }
    Ok(())
}

async fn a_key_that_was_forgotten_since_the_last_call_is_refused(driver: Driver) -> Result<()> {
    const OF_2020: &str = "016f5e66-e800-7000-8000-000000000000";
    let shop = DriverShop::open(driver).await?;
    shop.order(&idem::new_key()).await?;
    shop.sql(
        "INSERT INTO idem_horizons (operation, horizon) VALUES ('create_order', '2021-01-01')",
    )
    .await;
    for _ in 0..2 {
        assert_eq!(code(shop.order(OF_2020).await), "expired");
        assert!(!shop.order(&idem::new_key()).await?);
    }
    assert_eq!([shop.count("orders").await, shop.count("idem_requests").await], [3, 3]);
    Ok(())
}
