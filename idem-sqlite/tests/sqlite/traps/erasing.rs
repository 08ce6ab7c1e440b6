use super::*;

/// Stores a request whose payload and result are each `mark`, `copies` times over.
async fn store(ledger: &Ledger<SqliteStore>, id: &RequestId, mark: &str, copies: usize) {
    let (ledger, text) = (ledger.clone().with_payload_kept("create_order"), mark.repeat(copies));
    ledger.execute(id, &text, async |_| Ok::<_, Error>(text.clone())).await.unwrap();
}

/// How often `mark` is in the file and its log.
fn traces(shop: &Shop, mark: &str) -> usize {
    // Another process reads them, since closing a file drops this one's locks on it.
    let files = [shop.path.clone(), shop.path.with_extension("db-wal")];
    let read = std::process::Command::new("cat").args(files).output().unwrap();
    assert!(read.status.success());
    String::from_utf8_lossy(&read.stdout).matches(mark).count()
}

#[tokio::test]
async fn erased_contents_are_in_neither_the_file_nor_its_log() {
    // Within a page and over many; only in the log, and already in the file.
    for (copies, checkpointed) in [(1, false), (1, true), (5000, false), (5000, true)] {
        let shop = Shop::new().await;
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
    let (shop, mut random) = (Shop::new().await, fastrand::Rng::with_seed(1));
    let accounts = Vec::from_iter((0..10).map(|n| format!("A{n}")));
    for _ in 0..600 {
        let (account, key) = (&accounts[random.usize(..10)], random.u64(..).to_string());
        let id = RequestId::new(Scope::account(account), "create_order", key).unwrap();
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
    let shop = Shop::new().await;
    store(&shop.ledger.clone().with_retention(Duration::ZERO), &id("K1"), "private", 1).await;
    assert_eq!(shop.ledger.sweep().await.unwrap(), 1);
    shop.ledger.erase(&id("K1")).await.unwrap();
    assert_eq!(traces(&shop, "private"), 0);
    assert_eq!(shop.rows(), (0, 1));
}

#[tokio::test]
async fn copies_that_a_reader_held_on_to_go_with_the_next_commit() {
    let shop = Shop::new().await;
    store(&shop.ledger, &id("K1"), "private", 1).await;
    shop.raw.execute_batch("BEGIN").unwrap();
    assert_eq!(shop.rows(), (0, 1));
    shop.ledger.erase(&id("K1")).await.unwrap();
    assert!(traces(&shop, "private") > 0);

    shop.raw.execute_batch("COMMIT").unwrap();
    // This has the writing connection replaced.
    hold(&shop.ledger, "K2").await.execute_batch("ROLLBACK").unwrap();
    order(&shop.ledger, "K2").await.unwrap();
    assert_eq!(traces(&shop, "private"), 0);
    assert_eq!(shop.rows(), (1, 2));
}
