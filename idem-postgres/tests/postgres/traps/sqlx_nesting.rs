use futures_util::FutureExt;
use idem_test_servers::Proxy;
use sqlx::{Connection, Executor};

use super::sqlx_driver::{begin_order, borrow_and_insert_two, insert, ledger, order};
use super::{Error, Shop};

#[tokio::test]
async fn nested_transactions_are_savepoints() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url());
    let (mut attempt, first) = begin_order(&ledger, "K1").await;
    let mut kept = attempt.begin().await.unwrap();
    let second = insert(&mut kept).await;
    let mut failed = kept.begin().await.unwrap();
    insert(&mut failed).await;
    failed.execute("SELECT 1/0").await.unwrap_err();
    failed.rollback().await.unwrap();
    kept.commit().await.unwrap();
    insert(&mut attempt.begin().await.unwrap()).await;
    assert_eq!(shop.rows().await, (0, 0));

    attempt.commit(&first).await.unwrap();
    assert_eq!(shop.rows().await, (2, 1));
    assert_eq!(shop.number("SELECT max(id) FROM orders").await, second);
    borrow_and_insert_two(&ledger, &shop).await;
}

#[tokio::test]
async fn a_forgotten_nested_transaction_stores_nothing_and_says_so() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url());
    let (mut attempt, first) = begin_order(&ledger, "K1").await;
    std::mem::forget(attempt.begin().await.unwrap());

    let error = attempt.commit(&first).await.unwrap_err();
    assert!(matches!(error, Error::CommitRejected { retryable: false, .. }), "{error}");
    assert!(format!("{error:#}").contains("nested transaction"), "{error}");
    assert_eq!(shop.rows().await, (0, 0));
    borrow_and_insert_two(&ledger, &shop).await;
    assert!(!order(&ledger, "K1").await.unwrap().replayed);
}

#[tokio::test]
async fn a_nested_begin_dropped_half_way_never_commits_part_of_a_request() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let ledger = ledger(proxy.url());
    let (mut attempt, first) = begin_order(&ledger, "K1").await;
    proxy.pause_replies_after(0);
    assert!(attempt.begin().now_or_never().is_none());
    proxy.release_replies();

    // sqlx 0.9.1 rolls back twice here. One that does it once leaves the request whole.
    match attempt.commit(&first).await {
        Err(Error::TransactionEnded) => assert_eq!(shop.rows().await.0, 0),
        answer => assert_eq!((answer.unwrap().value, shop.rows().await), (first, (1, 1))),
    }
    borrow_and_insert_two(&ledger, &shop).await;
}
