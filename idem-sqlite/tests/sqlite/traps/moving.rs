//! The database's files are deleted, moved or replaced under an open store.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::*;

/// A store with one order, that is alone on its file.
async fn alone() -> (Ledger<SqliteStore>, PathBuf, tempfile::TempDir) {
    let Shop { ledger, path, folder, .. } = new_shop().await;
    order(&ledger, "K1").await.unwrap();
    (ledger, path, folder)
}

fn orders(path: &Path) -> i64 {
    number(&Connection::open(path).unwrap(), "SELECT count(*) FROM orders")
}

fn assert_names<T>(answer: Result<T, Error>, file: &str) {
    let Err(error) = answer else { panic!("the store answered without {file}") };
    let said = format!("{:#}", error);
    assert!(said.contains(&format!("{file}\" was")) && !error.is_retryable(), "{said}");
}

async fn assert_refuses_everything(ledger: &Ledger<SqliteStore>, file: &str) {
    assert_names(order(ledger, "K2").await, file);
    assert_names(order(ledger, "K1").await, file);
    assert_names(ledger.lookup(&id("K3")).await, file);
    assert_names(ledger.void(&id("K3")).await, file);
    assert_names(ledger.erase(&id("K1")).await, file);
    assert_names(ledger.backlog().await, file);
    assert_names(ledger.store().transaction().await, file);
}

const FILES: [&str; 3] = ["shop.db", "shop.db-wal", "shop.db-shm"];

#[tokio::test]
async fn nothing_is_answered_once_a_file_is_deleted_moved_or_replaced() {
    let mishaps: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| fs::rename(file, file.with_file_name("moved")).unwrap(),
        |file| {
            fs::remove_file(file).unwrap();
            fs::write(file, "").unwrap();
        },
    ];
    for (file, mishap) in FILES.iter().flat_map(|file| mishaps.map(|mishap| (file, mishap))) {
        for has_reader in [false, true] {
            let (ledger, path, _folder) = alone().await;
            if has_reader {
                ledger.lookup(&id("K1")).await.unwrap();
            }
            mishap(&path.with_file_name(file));
            assert_refuses_everything(&ledger, file).await;
        }
    }
}

#[tokio::test]
async fn a_transaction_that_was_open_is_rejected_and_earlier_commits_are_saved() {
    for file in FILES {
        for keyed in [true, false] {
            let (ledger, path, _folder) = alone().await;
            let moved = path.with_file_name("moved");
            let move_it = || fs::rename(path.with_file_name(file), &moved).unwrap();
            let answer = if keyed {
                let attempt = begin_order(&ledger, "K2").await;
                move_it();
                attempt.commit(&()).await.map(drop)
            } else {
                let transaction = ledger.store().transaction().await.unwrap();
                transaction.execute_batch(INSERT_ORDER).unwrap();
                move_it();
                transaction.commit().await
            };
            assert!(matches!(answer, Err(Error::CommitRejected { .. })), "{file}: {answer:?}");

            // What a crash would leave now, without any log.
            let left = path.with_file_name("left.db");
            fs::copy(if file == "shop.db" { &moved } else { &path }, &left).unwrap();
            assert_eq!(orders(&left), 1, "{file}");
        }
    }
}

#[tokio::test]
async fn the_first_refused_request_saves_what_was_in_a_deleted_log() {
    let (ledger, path, _folder) = alone().await;
    fs::remove_file(path.with_extension("db-wal")).unwrap();
    assert_names(order(&ledger, "K2").await, "shop.db-wal");
    let left = path.with_file_name("left.db");
    fs::copy(&path, &left).unwrap();
    assert_eq!(orders(&left), 1);
}

#[tokio::test]
async fn a_log_that_is_deleted_during_the_commit_leaves_it_unknown() {
    let (ledger, path, _folder) = alone().await;
    let transaction = ledger.store().transaction().await.unwrap();
    transaction.execute_batch(INSERT_ORDER).unwrap();
    let log = path.with_extension("db-wal");
    let flags = rusqlite::functions::FunctionFlags::empty();
    let delete = move |_: &mut rusqlite::functions::Context<'_>| Ok(fs::remove_file(&log).is_ok());
    transaction.create_scalar_function("delete_log", 0, flags, delete).unwrap();
    // A full-text index is written out by the COMMIT itself.
    let sql = "CREATE VIRTUAL TABLE notes USING fts5 (note);
        CREATE TRIGGER mishap AFTER INSERT ON notes_data BEGIN SELECT delete_log(); END;
        INSERT INTO notes VALUES ('a note')";
    transaction.execute_batch(sql).unwrap();
    assert!(matches!(transaction.commit().await, Err(Error::CommitUnknown { .. })));
}

#[tokio::test]
async fn no_commit_is_acknowledged_into_a_truncated_log() {
    let (ledger, path, _folder) = alone().await;
    fs::write(path.with_extension("db-wal"), "").unwrap();
    assert!(order(&ledger, "K2").await.is_err());
    assert!(order(&ledger, "K2").await.is_err());

    // The log now begins with zeros, which a newcomer must neither write behind nor checkpoint.
    let before = fs::read(&path).unwrap();
    if let Ok(store) = SqliteStore::open(&path).await {
        assert!(order(&Ledger::new(store), "K3").await.is_err());
    }
    assert!(fs::read(&path).unwrap() == before);
}

#[tokio::test]
async fn closing_spares_the_log_of_a_store_that_came_after() {
    let (ledger, path, _folder) = alone().await;
    for file in FILES {
        fs::remove_file(path.with_file_name(file)).unwrap();
    }
    let next = open(&path).await;
    Connection::open(&path).unwrap().execute_batch("CREATE TABLE orders (id)").unwrap();
    assert_refuses_everything(&ledger, "shop.db").await;
    drop(ledger);
    assert!(!order(&next, "K1").await.unwrap().replayed);
    assert_eq!(orders(&path), 1);
}

#[tokio::test]
async fn a_symbolic_link_serves_until_it_points_elsewhere() {
    let ((_, first, _a), (_, second, _b)) = (alone().await, alone().await);
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link.db");
    symlink(&first, &link).unwrap();
    let ledger = open(&link).await;
    assert!(!order(&ledger, "K4").await.unwrap().replayed);

    fs::remove_file(&link).unwrap();
    symlink(&second, &link).unwrap();
    assert_names(ledger.lookup(&id("K4")).await, "link.db");
    assert_refuses_everything(&ledger, "link.db").await;
    assert_eq!((orders(&first), orders(&second)), (2, 1));
}

async fn assert_refused_as(path: &Path, cause: &str) {
    for opened in [SqliteStore::open_existing(path).await, SqliteStore::open(path).await] {
        let error = opened.unwrap_err();
        assert!(format!("{error:#}").contains(cause) && !error.is_retryable(), "{error:#}");
    }
    assert!(!path.with_extension("db-wal").exists());
}

#[tokio::test]
async fn a_hard_link_is_refused_since_it_would_have_a_log_of_its_own() {
    let shop = new_shop().await;
    order(&shop.ledger, "K1").await.unwrap();
    let link = shop.path.with_file_name("link.db");
    fs::hard_link(&shop.path, &link).unwrap();
    assert_refused_as(&link, "hard link").await;
    assert!(!order(&shop.ledger, "K2").await.unwrap().replayed);

    fs::remove_file(link).unwrap();
    assert!(order(&open(&shop.path).await, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows(), (2, 2));
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs a machine that lets `unshare` give a process mounts of its own"]
async fn a_mount_of_the_file_alone_is_refused_and_one_of_its_folder_serves() {
    let mount = |from: &Path, to: &Path| {
        assert!(Command::new("mount").arg("--bind").args([from, to]).status().unwrap().success());
    };
    if let Some(path) = path_from_parent() {
        let (file, folder) = (path.with_file_name("alone.db"), path.with_file_name("volume"));
        fs::create_dir(&folder).unwrap();
        mount(path.parent().unwrap(), &folder);
        assert!(order(&open(&folder.join("shop.db")).await, "K1").await.unwrap().replayed);
        fs::write(&file, "").unwrap();
        mount(&path, &file);
        return assert_refused_as(&file, "mount its folder").await;
    }
    let own_mounts = ["unshare", "--map-root-user", "--mount"];
    let shop = new_shop().await;
    order(&shop.ledger, "K1").await.unwrap();
    assert_passes(this_test_again(&own_mounts, &shop.path));
    assert_eq!(shop.rows(), (1, 1));
}
