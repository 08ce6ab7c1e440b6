use super::*;

#[tokio::test]
async fn many_openers_of_one_new_file_all_succeed() {
    for _ in 0..10 {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(8));
        let mut openers = tokio::task::JoinSet::new();
        for _ in 0..8 {
            let barrier = barrier.clone();
            openers.spawn(SqliteStore::open_with(path.clone(), move |_| {
                barrier.wait();
                Ok(())
            }));
        }
        for store in openers.join_all().await {
            store.unwrap();
        }
        assert_eq!(
            number(&Connection::open(&path).unwrap(), "SELECT count(*) FROM idem_schema"),
            1
        );
    }
}

#[tokio::test]
async fn an_applications_database_keeps_its_data_and_version_and_becomes_durable() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file:shop é?.db");
    let raw = Connection::open(&path).unwrap();
    raw.execute_batch(
        "PRAGMA user_version = 41; CREATE TABLE orders (id); INSERT INTO orders VALUES (1)",
    )
    .unwrap();

    let store = SqliteStore::open_with(&path, |c| {
        c.execute_batch("PRAGMA cache_size = 77; PRAGMA synchronous = OFF")
    });
    let transaction = store.await.unwrap().transaction().await.unwrap();
    let found = [
        "SELECT count(*) FROM orders",
        "PRAGMA user_version",
        "PRAGMA cache_size",
        "PRAGMA synchronous",
        "PRAGMA fullfsync",
        "SELECT journal_mode = 'wal' FROM pragma_journal_mode",
    ];
    assert_eq!(found.map(|sql| number(&transaction, sql)), [1, 41, 77, 2, 1, 1]);
}

#[tokio::test]
async fn a_log_that_begins_with_zeros_is_ignored_as_sqlite_ignores_it() {
    for length in [4, 32, 100_000] {
        let Shop { ledger, raw, path, folder: _folder } = new_shop().await;
        order(&ledger, "K1").await.unwrap();
        drop((raw, ledger));
        std::fs::write(path.with_extension("db-wal"), vec![0; length]).unwrap();

        for ledger in futures_util::future::join_all([(); 4].map(|()| open(&path))).await {
            assert!(order(&ledger, "K1").await.unwrap().replayed);
            order(&ledger, "K2").await.unwrap();
        }
        assert_eq!(number(&Connection::open(&path).unwrap(), "SELECT count(*) FROM orders"), 2);
    }
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("orders.csv");
    for text in ["sku,quantity\nFILTER-5,5\n".repeat(50), "sku\n".into()] {
        std::fs::write(&path, &text).unwrap();
        let error = SqliteStore::open(&path).await.unwrap_err();
        let said = format!("{:#}", error);
        assert!(
            said.contains("not a database") && said.contains("orders.csv") && !error.is_retryable(),
            "{said}"
        );
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn what_cannot_be_a_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for path in
        [":memory:".into(), "".into(), folder.path().into(), folder.path().join("no/such.db")]
    {
        assert!(
            matches!(SqliteStore::open(&path).await, Err(Error::Store { retryable: false, .. })),
            "{path:?}"
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let shop = new_shop().await;
    shop.sql("UPDATE idem_schema SET version = 99");
    let error = SqliteStore::open(&shop.path).await.unwrap_err();
    assert!(
        matches!(error, Error::Schema { .. }) && format!("{error:#}").contains("upgrade idem"),
        "{error}"
    );
}

#[tokio::test]
async fn a_dropped_table_is_a_schema_error() {
    let shop = new_shop().await;
    shop.sql("DROP TABLE idem_requests");
    assert!(matches!(order(&shop.ledger, "K1").await, Err(Error::Schema { .. })));
    assert_eq!(shop.count("orders"), 0);
}

#[tokio::test]
async fn closing_the_store_leaves_one_file() {
    let Shop { ledger, raw, folder, .. } = new_shop().await;
    order(&ledger, "K1").await.unwrap();
    drop(raw);
    drop(ledger);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn open_existing_creates_neither_a_file_nor_a_ledger() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    let error = SqliteStore::open_existing(&path).await.unwrap_err();
    assert!(format!("{error:#}").contains("shop.db") && !error.is_retryable(), "{error}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    Connection::open(&path).unwrap().execute_batch("CREATE TABLE orders (id)").unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(SqliteStore::open_existing(&path).await, Err(Error::Schema { .. })));
    assert!(std::fs::read(&path).unwrap() == before);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);

    order(&open(&path).await, "K1").await.unwrap();
    let ledger = Ledger::new(SqliteStore::open_existing(&path).await.unwrap());
    assert!(order(&ledger, "K1").await.unwrap().replayed);
}

#[tokio::test]
async fn open_existing_switches_a_ledger_made_by_another_tool_to_wal() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    Connection::open(&path).unwrap().execute_batch(idem_sqlite::SCHEMA).unwrap();
    let transaction = SqliteStore::open_existing(&path).await.unwrap().transaction().await.unwrap();
    assert_eq!(number(&transaction, "SELECT journal_mode = 'wal' FROM pragma_journal_mode"), 1);
}
