//! Two of PostgreSQL's transactions that want the same key.

use anyhow::Result;
use idem::Error;
use idem_test_shop::id;
use tokio::sync::oneshot;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, NOTE, PAYLOAD, code};

on_drivers! { postgres:
    a_duplicate_replays_or_is_told_to_retry_its_transaction,
    a_deadlock_tells_one_caller_to_retry_its_transaction,
    a_key_that_another_request_or_a_batch_has_claimed_is_in_progress,
}

async fn a_duplicate_replays_or_is_told_to_retry_its_transaction(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let open = shop.begin_order(level).await?;
        let duplicate = shop.transaction(body!(tx => {
            tx.run(&format!("SET TRANSACTION ISOLATION LEVEL {level}")).await?;
            assert!(tx.order(level).await?.replayed);
        }));
        let (duplicate, committed) = tokio::join!(duplicate, async {
            shop.until_waiting("advisory").await;
            open.commit().await
        });
        committed?;
        if level == "READ COMMITTED" {
            duplicate??;
        } else {
            assert!(
                duplicate.as_ref().unwrap_err().downcast_ref().is_some_and(Error::is_retryable)
            );
            assert_eq!(code(duplicate), "retry_transaction");
        }
        assert!(shop.order(level).await? && shop.has(level).await?);
    }
    Ok(())
}

async fn a_deadlock_tells_one_caller_to_retry_its_transaction(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let ((a, a_ready), (b, b_ready)) = (oneshot::channel(), oneshot::channel());
    let caller = |first, second, ready: oneshot::Sender<()>, other: oneshot::Receiver<()>| {
        shop.transaction(body!(tx => {
            tx.order(first).await?;
            let _ = ready.send(());
            other.await?;
            tx.order(second).await?;
        }))
    };
    let ends = tokio::join!(caller("K1", "K2", a, b_ready), caller("K2", "K1", b, a_ready));
    let (winner, victim) = if ends.0.is_ok() { ends } else { (ends.1, ends.0) };

    winner??;
    assert_eq!(code(victim), "retry_transaction");
    assert!(shop.has("K1").await? && shop.has("K2").await?);
    Ok(())
}

async fn a_key_that_another_request_or_a_batch_has_claimed_is_in_progress(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let (impatient, open) = (shop.impatient(), shop.begin_order("K1").await?);
    let requests = [(id("K2"), PAYLOAD)];
    let batch = shop.on_deadpool().execute_batch(&requests, async |_, _| {
        let single =
            impatient.on_sqlx().execute(&requests[0].0, PAYLOAD, async |_| anyhow::Ok(())).await;
        assert_eq!(code(single), "in_progress");
        // On another task, since the batch's own would be told that it is nested.
        let joined = tokio::spawn(async move {
            impatient
                .transaction(body!(tx => {
                    assert_eq!(code(tx.order("K1").await), "in_progress");
                    assert_eq!(code(tx.order("K2").await), "in_progress");
                    tx.run(NOTE).await?;
                }))
                .await
        });
        joined.await???;
        anyhow::Ok(vec![()])
    });
    batch.await?;
    open.commit().await?;
    assert_eq!([shop.count("orders").await, shop.count("notes").await], [1, 1]);

    let mut migration = shop.on_sqlx().store().pool().begin().await?;
    sqlx::query("LOCK TABLE idem_requests").execute(&mut *migration).await?;
    assert_eq!(code(shop.impatient().order("K3").await), "store_busy");
    Ok(())
}
