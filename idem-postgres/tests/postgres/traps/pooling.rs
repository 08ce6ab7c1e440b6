use idem_test_servers::{Fault, Proxy};

use super::*;

#[tokio::test]
async fn the_next_borrower_inherits_no_transaction() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    let borrow_and_insert =
        async || insert(&ledger.store().pool().get().await.unwrap()).await.unwrap();

    drop(begin_order(&ledger, "K1").await);
    borrow_and_insert().await;
    assert_eq!(shop.rows().await, (1, 0));

    order(&ledger, "K2").await.unwrap();
    assert!(order(&ledger, "K2").await.unwrap().replayed);
    borrow_and_insert().await;
    assert_eq!(shop.rows().await, (3, 1));
}

#[tokio::test]
async fn an_attempt_dropped_inside_a_long_statement_frees_its_key_and_its_connection() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    let (attempt, _) = begin_order(&ledger, "K1").await;
    tokio::select! {
        _ = attempt.batch_execute("SELECT pg_sleep(600)") => panic!("woke"),
        () = shop.until_sessions(1, "wait_event = 'PgSleep'") => {}
    }
    drop(attempt);

    assert!(!order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn duplicates_of_a_slow_key_leave_the_pool_to_others() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 2);
    let (slow, first) = begin_order(&ledger, "K1").await;
    let duplicates = futures_util::future::join_all((0..20).map(|_| order(&ledger, "K1")));

    // In this order, every duplicate is waiting before the other key asks for a connection.
    let (duplicates, ()) = tokio::join!(biased; duplicates, async {
        order(&ledger, "K2").await.unwrap();
        slow.commit(&first).await.unwrap();
    });
    for duplicate in duplicates {
        assert_eq!(duplicate.unwrap().value, first);
    }
    assert_eq!(shop.rows().await, (2, 2));
}

#[tokio::test]
async fn a_full_pool_is_store_busy_for_other_keys_and_in_progress_for_the_key_that_has_it() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    let (attempt, first) = begin_order(&ledger, "K1").await;
    let ledger = ledger.with_wait(Duration::ZERO);
    assert!(matches!(order(&ledger, "K2").await, Err(Error::StoreBusy)));
    assert!(matches!(order(&ledger, "K1").await, Err(Error::InProgress { .. })));
    attempt.commit(&first).await.unwrap();
    assert_eq!(shop.rows().await, (1, 1));
}

async fn prepared_statements(ledger: &Ledger<PostgresStore>) -> usize {
    let client = ledger.store().pool().get().await.unwrap();
    client.query_typed("SELECT name FROM pg_prepared_statements", &[]).await.unwrap().len()
}

#[tokio::test]
async fn a_direct_connection_names_its_statements_until_the_application_discards_them() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    for (key, replayed, named) in [("K1", false, 2), ("K1", true, 0), ("K2", false, 0)] {
        assert_eq!(order(&ledger, key).await.unwrap().replayed, replayed);
        assert_eq!(prepared_statements(&ledger).await, named);
        let client = ledger.store().pool().get().await.unwrap();
        let cursors = "SELECT name FROM pg_cursors WHERE is_holdable";
        assert!(client.query_typed(cursors, &[]).await.unwrap().is_empty());
        client.batch_execute("DISCARD ALL").await.unwrap();
    }
    assert_eq!(shop.rows().await, (2, 2));
}

#[tokio::test]
async fn a_handler_that_deallocates_the_receipt_stores_nothing_and_its_retry_succeeds() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    order(&ledger, "K1").await.unwrap();
    let (attempt, number) = begin_order(&ledger, "K2").await;
    attempt.batch_execute("DEALLOCATE ALL").await.unwrap();
    let refused = attempt.commit(&number).await;
    assert!(matches!(refused, Err(Error::CommitRejected { retryable: true, .. })), "{refused:?}");
    assert_eq!(shop.rows().await, (1, 1));
    assert!(!order(&ledger, "K2").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (2, 2));
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn no_statement_is_named_through_pgbouncer() {
    let shop = Shop::new().await;
    let pooler = idem_test_servers::Pooler::start(shop.url());
    let ledger = ledger(pooler.url(), 1);
    order(&ledger, "K1").await.unwrap();
    assert_eq!(prepared_statements(&ledger).await, 0);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_stalled_claim_is_given_up() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    proxy.arm(b"idem_claim", Fault::StallBefore);
    let ledger = ledger(proxy.url(), 1).with_wait(Duration::ZERO);
    let stalled = reaching(async || order(&ledger, "K1").await, |_| proxy.fired() == 1);
    let error = stalled.await.unwrap_err();
    assert!(matches!(error, Error::Store { retryable: true, .. }), "{error}");
    assert_eq!(shop.rows().await, (0, 0));
}

#[tokio::test]
async fn an_unreachable_server_is_named_and_its_password_is_not() {
    // Bound but not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("postgres://shop:hunter2@{}/shop", socket.local_addr().unwrap());
    let error = order(&ledger(&url, 1), "K1").await.unwrap_err();
    let said = format!("{error:#} {error:?}");
    assert!(
        error.is_retryable()
            && format!("{error:#}").contains("refused")
            && !said.contains("hunter2"),
        "{said}"
    );
}
