//! sqlx's own connection to the ledger's SQLite file.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use idem::Error;
use idem::sqlite::store_error;
use idem_test_shop::id;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, NOTE, PAYLOAD, Stores, code};

#[tokio::test]
async fn a_deferred_transaction_that_has_read_is_told_to_retry() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlite).await?;
    let other = shop.clone();
    let stale = shop.transaction(body!(tx => {
        tx.run("SELECT * FROM notes").await?;
        other.sql(NOTE).await;
        tx.order("K1").await?
    }));
    assert_eq!(code(stale.await), "retry_transaction");
    assert!(!shop.has("K1").await? && !shop.order("K1").await?);
    Ok(())
}

#[tokio::test]
async fn a_duplicate_waits_for_the_write_lock_and_a_replay_takes_none() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlite).await?;
    let open = shop.begin_order("K1").await?;
    let duplicate = shop.transaction(body!(tx => {
        let (duplicate, committed) = tokio::join!(biased; tx.order("K1"), open.commit());
        assert!(committed.and(duplicate)?.replayed);
    }));
    duplicate.await??;

    let replay = shop.begin_order("K1").await?;
    assert!(!shop.order("K2").await?);
    replay.commit().await?;
    assert!(shop.has("K1").await? && shop.has("K2").await?);
    Ok(())
}

#[tokio::test]
async fn the_callers_connection_gets_the_time_and_deletes_securely() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlite).await?;
    let Stores::Sqlite(ledger, pool) = &shop.stores else { unreachable!() };
    let day = Duration::from_secs(24 * 60 * 60);
    let (ledger, before) = (ledger.clone().with_retention(day), SystemTime::now());
    let mut tx = pool.begin().await?;
    sqlx::query("PRAGMA secure_delete = OFF").execute(&mut *tx).await?;
    ledger.execute_in(&mut tx, &id("K1"), PAYLOAD, async |tx| tx.enqueue("mail", "")).await?;
    let secure: i64 = sqlx::query_scalar("PRAGMA secure_delete").fetch_one(&mut *tx).await?;
    tx.commit().await?;

    assert_eq!(secure, 1);
    let found = ledger.lookup(&id("K1")).await?;
    let meanwhile = before - Duration::from_millis(1)..=SystemTime::now();
    let (created_at, due_at) = (found.created_at.unwrap(), found.follow_ups[0].due_at.unwrap());
    assert!(meanwhile.contains(&created_at) && meanwhile.contains(&due_at));
    assert_eq!(found.expires_at, Some(created_at + day));
    Ok(())
}

#[tokio::test]
async fn joining_from_a_handler_that_has_the_write_lock_is_refused_at_once() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlite).await?;
    let Stores::Sqlite(ledger, _) = &shop.stores else { unreachable!() };
    let inner =
        async |_: &mut _| Ok::<_, Error>(code(shop.impatient().order("inner").await).to_owned());
    assert_eq!(ledger.execute(&id("outer"), PAYLOAD, inner).await?.value, "nested_request");
    assert!(!shop.has("inner").await?);
    Ok(())
}

#[tokio::test]
async fn a_saturated_ledger_leaves_the_write_lock_to_a_joined_request() -> Result<()> {
    for sharing in [true, false] {
        let shop = DriverShop::open(Driver::Sqlite).await?;
        let Stores::Sqlite(ledger, _) = &shop.stores else { unreachable!() };
        let (keys, noted) = (Arc::new(AtomicI64::new(0)), watch::Sender::new(0));
        let (mut clients, mut watching) = (JoinSet::new(), noted.subscribe());
        for _ in 0..16 {
            let ledger = ledger.clone().with_shared_commits(sharing);
            let (keys, noted) = (keys.clone(), noted.clone());
            clients.spawn(async move {
                while !noted.is_closed() {
                    let id = id(&keys.fetch_add(1, Relaxed).to_string());
                    let note = async |tx: &mut idem::Tx<_>| note(tx);
                    ledger.execute(&id, PAYLOAD, note).await.unwrap();
                    noted.send_modify(|notes| *notes += 1);
                }
            });
        }
        watching.wait_for(|notes| *notes >= 64).await?;
        assert!(!shop.order("K1").await?);
        drop(watching);
        clients.join_all().await;
        assert!(shop.has("K1").await?);
        assert_eq!(shop.count("notes").await, *noted.borrow());
    }
    Ok(())
}

fn note(tx: &idem::Tx<idem::sqlite::SqliteStore>) -> Result<(), Error> {
    tx.execute_batch(NOTE).map_err(store_error)
}
