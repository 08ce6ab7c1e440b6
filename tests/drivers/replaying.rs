//! A replay on any driver, and what a call leaves behind in the transaction.

use anyhow::Result;
use idem::Error;

use crate::driver::{Driver, body};
use crate::shop::{PAYLOAD, Shop, code, id, with_ledger};

on_drivers! { a_key_replays_in_every_mode }
on_drivers! { postgres: no_setting_outlasts_the_call_and_a_replay_keeps_no_lock }

async fn a_key_replays_in_every_mode(driver: Driver) -> Result<()> {
    let shop = Shop::open(driver).await?;
    shop.hold("K1").await?.commit().await?;
    assert!(shop.order("K1").await? && shop.has("K1").await?);

    with_ledger!(shop, ledger => {
        let found = ledger.lookup(&id("K1")).await?;
        assert_eq!(found.reference.as_deref(), Some("order/K1"));
        let follow_ups = found.follow_ups.iter().map(|it| (&*it.topic, it.due_at.is_some()));
        assert_eq!(Vec::from_iter(follow_ups), [("warehouse", true), ("mail", false)]);
        let made = async |_: &mut _| Ok::<_, Error>("secret K2".to_owned());
        assert_eq!(ledger.execute(&id("K1"), PAYLOAD, made).await?.value, "secret K1");
        ledger.execute(&id("K2"), PAYLOAD, made).await?;
        ledger.execute(&id("K3"), "secret change", made).await?;
    });
    assert!(shop.order("K2").await?);
    assert_eq!(code(shop.order("K3").await), "request_key_reused");
    assert_eq!(shop.count("orders").await?, 1);
    Ok(())
}

async fn no_setting_outlasts_the_call_and_a_replay_keeps_no_lock(driver: Driver) -> Result<()> {
    const SAME_SETTINGS: &str = "DO $$ BEGIN
        ASSERT NOT EXISTS (TABLE before EXCEPT SELECT name, setting FROM pg_settings), 'a setting changed';
        ASSERT NOT EXISTS (SELECT FROM pg_cursors WHERE name LIKE 'idem%'), 'a guard is open'; END $$";
    const NO_LOCK: &str = "DO $$ BEGIN ASSERT NOT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid()
        AND mode <> 'SIReadLock' -- It blocks nobody.
        AND (locktype = 'advisory' OR relation::regclass::text LIKE 'idem%')), 'a lock is kept'; END $$";
    let shop = Shop::open(driver).await?;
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
