use super::*;

#[tokio::test]
async fn a_backup_has_every_commit_and_waits_for_no_writer() {
    let (shop, folder) = (new_shop().await, tempfile::tempdir().unwrap());
    let copy = folder.path().join("it's a copy?.db");
    order(&shop.ledger, "K1").await.unwrap();
    let unfinished = begin_order(&shop.ledger, "K2").await;
    shop.ledger.store().backup(&copy).await.unwrap();
    unfinished.commit(&()).await.unwrap();
    assert_eq!(shop.rows(), (2, 2));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&copy.metadata().unwrap()) & 0o077, 0);

    let restored = open(&copy).await;
    assert!(order(&restored, "K1").await.unwrap().replayed);
    assert!(!order(&restored, "K2").await.unwrap().replayed);
    assert_eq!(number(&Connection::open(&copy).unwrap(), "SELECT count(*) FROM orders"), 2);
}

#[tokio::test]
async fn a_backup_overwrites_nothing_and_joins_no_old_log() {
    let shop = new_shop().await;
    order(&shop.ledger, "K1").await.unwrap();
    let folder = shop.path.parent().unwrap();
    std::fs::write(folder.join("old.db-wal"), "a log").unwrap();
    for (name, cause) in [
        ("shop.db", "exists"),
        ("shop.db-shm", "exists"),
        ("old.db", "old.db-wal"),
        ("no/such.db", "such.db"),
    ] {
        let error = shop.ledger.store().backup(folder.join(name)).await.unwrap_err();
        assert!(format!("{error:#}").contains(cause) && !error.is_retryable(), "{error}");
    }
    assert_eq!((folder.read_dir().unwrap().count(), shop.rows()), (4, (1, 1)));
}
