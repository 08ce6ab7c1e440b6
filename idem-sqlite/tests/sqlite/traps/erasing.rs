use super::*;

/// Stores a request whose payload and result are each `mark`, `copies` times over.
async fn store(ledger: &Ledger<SqliteStore>, id: &RequestId, mark: &str, copies: usize) {
    let (ledger, text) = (ledger.clone().with_payload_kept("create_order"), mark.repeat(copies));
    ledger.execute(id, &text, async |_| Ok::<_, Error>(text.clone())).await.unwrap();
}

#[tokio::test]
async fn erased_contents_are_in_neither_the_file_nor_its_log() {
    // Within a page and over many; only in the log, and already in the file.
    for (copies, checkpointed) in [(1, false), (1, true), (5000, false), (5000, true)] {
        let shop = new_shop().await;
        store(&shop.ledger, &id("K1"), "private", copies).await;
        store(&shop.ledger, &id("K2"), "neighbour", 1).await;
        if checkpointed {
            assert_eq!(number(&shop.raw, "PRAGMA wal_checkpoint(TRUNCATE)"), 0);
        }
        assert!(traces(&shop, "private") >= 2);

        assert_eq!(shop.ledger.erase(&id("K1")).await.unwrap().requests, 1);
        assert_eq!((traces(&shop, "private"), traces(&shop, "neighbour")), (0, 2));
        assert_eq!(shop.rows(), (0, 2));
    }
}

/// No row here has moved. When a stamp or a forget makes SQLite rebalance pages, it can leave a copy
/// in a page's unused space, which only `VACUUM` removes.
#[tokio::test]
async fn erasing_an_account_leaves_no_copy_on_pages_that_it_shares() {
    let (shop, mut random) = (new_shop().await, fastrand::Rng::with_seed(1));
    let accounts = Vec::from_iter((0..10).map(|n| format!("A{n}")));
    for _ in 0..600 {
        let (account, key) = (&accounts[random.usize(..10)], random.u64(..).to_string());
        let id = idem_test_shop::id_of(account, "create_order", &key);
        store(&shop.ledger, &id, &format!("of {account};"), random.usize(1..40)).await;
    }
    for account in &accounts {
        let mark = format!("of {account};");
        assert!(traces(&shop, &mark) > 0);
        shop.ledger.erase_scope(&Scope::account(account)).await.unwrap();
        assert_eq!(traces(&shop, &mark), 0, "{account}");
    }
    assert_eq!(shop.rows(), (0, 600));
}

#[tokio::test]
async fn erasing_what_a_sweep_took_first_leaves_no_copy_either() {
    let shop = new_shop().await;
    store(&shop.ledger.clone().with_retention(Duration::ZERO), &id("K1"), "private", 1).await;
    assert_eq!(shop.ledger.sweep().await.unwrap(), 1);
    shop.ledger.erase(&id("K1")).await.unwrap();
    assert_eq!(traces(&shop, "private"), 0);
    assert_eq!(shop.rows(), (0, 1));
}

#[tokio::test]
async fn copies_that_a_reader_kept_go_with_the_next_commit() {
    let shop = new_shop().await;
    store(&shop.ledger, &id("K1"), "private", 1).await;
    shop.sql("BEGIN");
    assert_eq!(shop.rows(), (0, 1));
    shop.ledger.erase(&id("K1")).await.unwrap();
    assert!(traces(&shop, "private") > 0);

    shop.sql("COMMIT");
    // After a handler's `ROLLBACK`, the store opens a new connection for writing.
    begin_order(&shop.ledger, "K2").await.execute_batch("ROLLBACK").unwrap();
    order(&shop.ledger, "K2").await.unwrap();
    assert_eq!(traces(&shop, "private"), 0);
    assert_eq!(shop.rows(), (1, 2));
}
