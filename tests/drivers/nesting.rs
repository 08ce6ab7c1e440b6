//! Requests inside each other, under the caller's savepoints, and side by side.

use anyhow::{Result, bail};
use idem::Error;
use idem_test_shop::id;
use sea_orm::{ConnectionTrait, SqlxPostgresConnector, TransactionTrait};
use tokio::sync::oneshot;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, PAYLOAD, code};

on_drivers! {
    a_nested_request_stands_or_falls_with_the_one_around_it,
    a_request_follows_the_callers_own_savepoint,
}

on_drivers! { postgres:
    a_savepoint_that_the_handler_left_open_cannot_split_its_request,
    many_requests_in_one_transaction_leave_few_savepoints_open,
    a_request_in_a_failed_transaction_leaves_the_earlier_ones_alone,
}

async fn a_savepoint_that_the_handler_left_open_cannot_split_its_request(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    shop.transaction(body!(tx => {
        tx.order("kept").await?;
        tx.run("SAVEPOINT mine").await?;
        tx.order_and("undone", body!(tx => { tx.run("SAVEPOINT mine; ROLLBACK TO mine").await? })).await?;
        tx.run("ROLLBACK TO mine").await?;
    }))
    .await??;

    assert!(shop.has("kept").await? && !shop.has("undone").await?);
    Ok(())
}

async fn many_requests_in_one_transaction_leave_few_savepoints_open(driver: Driver) -> Result<()> {
    // The transaction, and each savepoint that is open, has a lock on its id.
    const FEW: &str = "DO $$ BEGIN ASSERT (SELECT count(*) FROM pg_locks
        WHERE pid = pg_backend_pid() AND locktype = 'transactionid') = 1 + 16; END $$";
    let shop = DriverShop::open(driver).await?;
    shop.transaction(body!(tx => {
        for number in 0..40 {
            tx.order(&format!("K{number}")).await?;
            tx.order_and("failed", body!(_ => { bail!("declined") })).await.unwrap_err();
            assert!(tx.order("K0").await?.replayed);
        }
        tx.run(FEW).await?;
    }))
    .await??;

    assert_eq!([shop.count("orders").await, shop.count("idem_requests").await], [40, 40]);
    Ok(())
}

async fn a_request_in_a_failed_transaction_leaves_the_earlier_ones_alone(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    shop.transaction(body!(tx => {
        tx.order("kept").await?;
        tx.run("SAVEPOINT mine; SELECT 1 / 0").await.unwrap_err();
        tx.order("refused").await.unwrap_err();
        tx.run("ROLLBACK TO mine").await?;
    }))
    .await??;

    assert!(shop.has("kept").await? && !shop.has("refused").await?);
    Ok(())
}

async fn a_nested_request_stands_or_falls_with_the_one_around_it(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    shop.transaction(body!(tx => {
        tx.order_and("outer", body!(tx => {
            assert_eq!(code(tx.order("outer").await), "nested_request");
            tx.order_and("failed inner", body!(_ => { bail!("declined") })).await.unwrap_err();
            assert!(!tx.order("inner").await?.replayed && tx.order("inner").await?.replayed);
        }))
        .await?;
        let failing = tx.order_and("failed outer", body!(tx => {
            tx.order("undone inner").await?;
            bail!("declined")
        }));
        assert_eq!(failing.await.unwrap_err().to_string(), "declined");
    }))
    .await??;

    assert!(shop.has("outer").await? && shop.has("inner").await?);
    for key in ["failed inner", "failed outer", "undone inner"] {
        assert!(!shop.has(key).await?, "{key}");
    }
    Ok(())
}

async fn a_request_follows_the_callers_own_savepoint(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    shop.transaction(body!(tx => {
        tx.run("SAVEPOINT mine").await?;
        tx.order("undone").await?;
        tx.order("again").await?;
        tx.run("ROLLBACK TO mine").await?;
        assert!(!tx.order("again").await?.replayed);
        tx.run("RELEASE mine").await?;
    }))
    .await??;

    assert!(shop.has("again").await? && !shop.has("undone").await?);
    Ok(())
}

/// Only a shared reference lets two requests overlap in one transaction.
#[tokio::test]
async fn a_request_that_overlaps_another_is_refused_and_harms_nothing() -> Result<()> {
    let shop = DriverShop::open(Driver::SeaOrm).await?;
    let ledger = shop.on_sqlx();
    let tx = SqlxPostgresConnector::from_sqlx_postgres_pool(ledger.store().pool().clone())
        .begin()
        .await?;
    let ((start, started), (collide, collided)) = (oneshot::channel(), oneshot::channel());
    let (mut one, mut other, k1, k2) = (&tx, &tx, id("K1"), id("K2"));

    let first = ledger.execute_in(&mut one, &k1, PAYLOAD, async |tx| {
        tx.execute_unprepared("INSERT INTO orders (key) VALUES ('K1')").await?;
        let _ = start.send(());
        anyhow::Ok(collided.await?)
    });
    let second = async {
        let _ = started.await;
        let second =
            ledger.execute_in(&mut other, &k2, PAYLOAD, async |_| Ok::<_, Error>(())).await;
        let _ = collide.send(());
        second
    };
    let (first, second) = tokio::join!(first, second);
    tx.commit().await?;

    assert!(!first?.replayed && code(second) == "invalid_argument");
    assert_eq!([shop.count("orders").await, shop.count("idem_requests").await], [1, 1]);
    Ok(())
}
