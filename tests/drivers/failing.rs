//! The handler fails, panics or is dropped, and the caller commits anyway.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use anyhow::{Result, bail};
use tokio::sync::oneshot;

use crate::driver::{Driver, body};
use crate::shop::{NOTE, Shop, code};

on_drivers! {
    a_failed_handler_leaves_only_the_callers_own_writes,
    a_handler_that_panics_or_is_dropped_stores_nothing,
    a_request_dropped_at_any_await_is_whole_or_absent,
    a_connection_in_no_transaction_is_refused_before_the_handler_runs,
}

on_drivers! { postgres: a_failed_statement_or_receipt_undoes_only_its_request }

async fn a_failed_handler_leaves_only_the_callers_own_writes(driver: Driver) -> Result<()> {
    let shop = Shop::open(driver).await?;
    shop.transaction(body!(tx => {
        tx.run(NOTE).await?;
        let failed = tx.order_and("K1", body!(_ => { bail!("declined") })).await;
        assert_eq!(failed.unwrap_err().to_string(), "declined");
        let failed = tx.order_and("K2", body!(tx => { tx.run("SELECT * FROM nowhere").await? })).await;
        assert!(format!("{:#}", failed.unwrap_err()).contains("nowhere"));
        tx.order_and("K3", body!(_ => { bail!("declined") })).await.unwrap_err();
        assert!(!tx.order("K3").await?.replayed);
        tx.run(NOTE).await?;
    }))
    .await??;

    assert_eq!(
        [shop.has("K1").await?, shop.has("K2").await?, shop.has("K3").await?],
        [false, false, true]
    );
    assert_eq!(shop.count("notes").await?, 2);
    assert!(!shop.order("K1").await?);
    Ok(())
}

async fn a_failed_statement_or_receipt_undoes_only_its_request(driver: Driver) -> Result<()> {
    let shop = Shop::open(driver).await?;
    // The server's detail quotes the whole row, with its result.
    shop.run("ALTER TABLE idem_requests ADD CHECK (key <> 'K2' OR result IS NULL)").await?;
    shop.transaction(body!(tx => {
        tx.run(NOTE).await?;
        let ignoring = tx.order_and("K1", body!(tx => { tx.run("SELECT 1 / 0").await.unwrap_err() }));
        assert_eq!(code(ignoring.await), "commit_rejected");
        assert_eq!(code(tx.order("K2").await), "commit_rejected");
    }))
    .await??;

    assert!(!shop.has("K1").await? && !shop.has("K2").await?);
    assert_eq!(shop.count("notes").await?, 1);
    Ok(())
}

async fn a_handler_that_panics_or_is_dropped_stores_nothing(driver: Driver) -> Result<()> {
    let shop = Shop::open(driver).await?;
    let panicked = shop.transaction(body!(tx => {
        tx.run(NOTE).await?;
        let mut order = tx.order_and("K1", body!(_ => { std::panic::resume_unwind(Box::new(())) }));
        poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| order.as_mut().poll(context))) {
            Ok(polled) => polled.map(|answer| panic!("it answered {answer:?}")),
            Err(_) => Poll::Ready(()),
        })
        .await;
    }));
    let panicked = panicked.await?;
    // A new pool, since the guard may have ended the session.
    let shop = if driver == Driver::Sqlite { shop } else { shop.through(&shop.url, 2)? };
    let dropped = shop.transaction(body!(tx => {
        tx.run(NOTE).await?;
        let (reach, reached) = oneshot::channel();
        let order = tx.order_and("K2", body!(_ => {
            let _ = reach.send(());
            pending::<()>().await
        }));
        tokio::select! { answer = order => bail!("it answered {answer:?}"), _ = reached => {} }
    }));
    let dropped = dropped.await?;

    // SQLite undoes the request, and PostgreSQL refuses the commit.
    let committed = driver == Driver::Sqlite;
    assert_eq!([panicked.is_ok(), dropped.is_ok()], [committed; 2]);
    assert_eq!(shop.count("notes").await?, if committed { 2 } else { 0 });
    assert!(!shop.has("K1").await? && !shop.has("K2").await?);
    Ok(())
}

async fn a_request_dropped_at_any_await_is_whole_or_absent(driver: Driver) -> Result<()> {
    let shop = Shop::open(driver).await?;
    for awaits in 1.. {
        let caller =
            if driver == Driver::Sqlite { shop.clone() } else { shop.through(&shop.url, 1)? };
        let (finish, finished) = oneshot::channel();
        let committed = caller.transaction(body!(tx => {
            let key = format!("K{awaits}");
            let (mut order, mut left) = (tx.order(&key), awaits);
            let answer = poll_fn(|context| match order.as_mut().poll(context) {
                Poll::Pending if left > 1 => {
                    left -= 1;
                    Poll::Pending
                }
                polled => Poll::Ready(polled),
            });
            if let Poll::Ready(answer) = answer.await {
                let _ = finish.send(answer?);
            }
        }));
        let committed = committed.await?.is_ok();

        let key = format!("K{awaits}");
        let stored = shop.has(&key).await?;
        assert!(committed || !stored);
        assert_eq!(shop.order(&key).await?, stored);
        assert!(shop.has(&key).await?);
        if finished.await.is_ok() {
            assert!(stored);
            break;
        }
    }
    Ok(())
}

async fn a_connection_in_no_transaction_is_refused_before_the_handler_runs(
    driver: Driver,
) -> Result<()> {
    let shop = Shop::open(driver).await?;
    let refused = shop.transaction(body!(tx => {
        tx.run("ROLLBACK").await?;
        tx.order_and("K1", body!(_ => { panic!("the handler ran") })).await?
    }));
    assert_eq!(code(refused.await), "invalid_argument");
    assert!(!shop.has("K1").await?);
    Ok(())
}
