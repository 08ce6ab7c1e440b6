//! The service copies its own files, which drops its POSIX locks, and another process comes by.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

const ROLE: &str = "IDEM_TEST_VISITOR";

/// Runs this program again, to do `task` with the database. It answers with the number of orders.
fn visit(path: &Path, task: &str) -> i64 {
    let test = "traps::copying::commits_after_a_copy_and_a_visit_survive_a_crash";
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture"]).env(ROLE, task);
    let output = command.current_dir(path.parent().unwrap()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said.trim().parse().unwrap()
}

async fn be_the_visitor(task: &str) {
    let ledger = Ledger::new(SqliteStore::open_existing("shop.db").await.unwrap());
    let raw = Connection::open("shop.db").unwrap();
    match task {
        "look" => {}
        "write without idem" => raw.execute_batch("INSERT INTO orders (note) VALUES (7)").unwrap(),
        "be turned away" => {
            let answer = order(&ledger.clone().with_wait(Duration::ZERO), "V").await;
            assert!(matches!(answer, Err(Error::StoreBusy)), "{answer:?}");
        }
        key => {
            let patient = ledger.clone().with_wait(Duration::from_secs(60));
            for n in 0..10 {
                order(&patient, &format!("{key}-{n}")).await.unwrap();
            }
        }
    }
    eprintln!("{}", number(&raw, "SELECT count(*) FROM orders"));
}

fn copy(path: &Path, extensions: &[&str]) {
    for extension in extensions {
        std::fs::copy(path.with_extension(extension), path.with_extension("copy")).unwrap();
    }
}

const ALL: &[&str] = &["db", "db-wal", "db-shm"];

#[tokio::test]
async fn commits_after_a_copy_and_a_visit_survive_a_crash() {
    if let Ok(task) = std::env::var(ROLE) {
        return be_the_visitor(&task).await;
    }
    for extensions in [&["db"], ALL] {
        let shop = new_shop().await;
        copy(&shop.path, extensions);
        assert_eq!(visit(&shop.path, "look"), 0);
        for n in 0..50 {
            order(&shop.ledger, &format!("K{n}")).await.unwrap();
        }
        // The store is still open, so the visitor sees what a crash would leave.
        assert_eq!(visit(&shop.path, "look"), 50);
    }
}

#[tokio::test]
async fn a_visitor_does_not_truncate_the_index_that_the_service_has_mapped() {
    let shop = new_shop().await;
    let attempt = begin_order(&shop.ledger, "K1").await;
    attempt.execute_batch("UPDATE orders SET note = zeroblob(20000000)").unwrap();
    attempt.commit(&()).await.unwrap();
    let length = || shop.path.with_extension("db-shm").metadata().unwrap().len();
    let mapped = length();
    copy(&shop.path, &["db-shm"]);
    assert_eq!((visit(&shop.path, "look"), length()), (1, mapped));
}

#[tokio::test]
async fn a_copy_during_a_transaction_lets_no_other_store_in() {
    let shop = new_shop().await;
    let _attempt = begin_order(&shop.ledger, "K1").await;
    copy(&shop.path, ALL);
    assert_eq!(visit(&shop.path, "be turned away"), 0);
}

#[tokio::test]
async fn a_transaction_that_lost_its_lock_overwrites_no_other_programs_commit() {
    let shop = new_shop().await;
    let attempt = begin_order(&shop.ledger, "K1").await;
    copy(&shop.path, ALL);
    assert_eq!(visit(&shop.path, "write without idem"), 1);
    let answer = attempt.commit(&()).await;
    assert!(matches!(answer, Err(Error::CommitRejected { retryable: true, .. })), "{answer:?}");
    assert!(!order(&shop.ledger, "K1").await.unwrap().replayed);
    assert_eq!((shop.rows(), number(&shop.raw, "SELECT sum(note) FROM orders")), ((2, 1), 7));
}

#[tokio::test]
async fn no_commit_is_lost_while_copies_and_other_stores_race_the_service() {
    let shop = new_shop().await;
    let done = Arc::new(AtomicBool::new(false));
    let (path, finished) = (shop.path.clone(), done.clone());
    let copier = std::thread::spawn(move || {
        while !finished.load(SeqCst) {
            copy(&path, ALL);
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    let path = shop.path.clone();
    let visitors = std::thread::spawn(move || {
        for n in 0..10 {
            visit(&path, &format!("V{n}"));
        }
    });
    let mut made = 0;
    while !visitors.is_finished() {
        match order(&shop.ledger, &format!("K{made}")).await {
            Ok(_) => made += 1,
            Err(Error::CommitRejected { retryable: true, .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
    done.store(true, SeqCst);
    copier.join().unwrap();
    visitors.join().unwrap();
    assert_eq!(visit(&shop.path, "look"), made + 100);
    assert_eq!(shop.rows(), (made + 100, made + 100));
}

#[tokio::test]
async fn closing_a_store_neither_unlocks_the_applications_connection_nor_piles_up_descriptors() {
    let Shop { ledger, raw, path, folder: _folder } = new_shop().await;
    drop(ledger);
    let descriptors = || {
        let all = Path::new("/proc/self/fd").read_dir().unwrap();
        let files = all.filter_map(|entry| entry.ok()?.path().read_link().ok());
        files.filter(|file| file.parent() == path.parent()).count()
    };
    let before = descriptors();
    for _ in 0..5 {
        drop(open(&path).await);
    }
    assert_eq!(descriptors(), before);
    assert_eq!(visit(&path, "look"), 0);
    raw.execute_batch(INSERT_ORDER).unwrap();
    assert_eq!(visit(&path, "look"), 1);
}

/// The kernel reports an open file description lock with the process -1, as LiteFS does every lock.
#[tokio::test]
async fn a_write_lock_whose_process_is_not_reported_is_not_taken_for_lost() {
    use nix::fcntl::{FcntlArg, fcntl};
    use nix::libc::{F_WRLCK, flock};

    let shop = new_shop().await;
    let attempt = begin_order(&shop.ledger, "K1").await;
    copy(&shop.path, &["db-shm"]);
    let shm = std::fs::File::options().write(true).open(shop.path.with_extension("db-shm"));
    let (shm, l_type) = (shm.unwrap(), F_WRLCK as _);
    let writer = flock { l_type, l_whence: 0, l_start: 120, l_len: 1, l_pid: 0 };
    fcntl(&shm, FcntlArg::F_OFD_SETLK(&writer)).unwrap();
    attempt.commit(&()).await.unwrap();
    assert_eq!(shop.rows(), (1, 1));
}
