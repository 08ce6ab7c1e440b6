//! Large work stays out of memory, and off the async thread.

use std::sync::{Arc, Mutex};

use idem_core::Tx;
use idem_sqlite::rusqlite::functions::FunctionFlags;

use super::*;

/// A journal in memory also takes quadratic time, since each statement walks it from the start.
#[tokio::test]
async fn many_updates_under_a_savepoint_and_one_large_update_need_little_memory() {
    let Some(path) = path_from_parent() else {
        let shop = new_shop().await;
        let fill =
            "CREATE TABLE items (id INTEGER PRIMARY KEY, n NOT NULL, parent REFERENCES items, pad);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
            INSERT INTO items SELECT i, 0, NULL, zeroblob(1000) FROM n";
        shop.sql(fill);
        // In a process of its own, since the limit on memory is the whole process's.
        assert_passes(this_test_again(&[], &shop.path));
        assert_eq!(number(&shop.raw, "SELECT sum(n) FROM items"), 40_000);
        return assert_eq!(shop.rows(), (0, 2));
    };
    let limit =
        |connection: &Connection| connection.pragma_update(None, "hard_heap_limit", 8 << 20);
    let ledger = Ledger::new(SqliteStore::open_with(path, limit).await.unwrap());
    let one_by_one = async |tx: &mut Tx<SqliteStore>| {
        let mut update = tx.prepare("UPDATE items SET n = n + 1, parent = 1 WHERE id = ?1")?;
        Ok::<_, AnyError>((1..=20_000).try_for_each(|id| update.execute([id]).map(drop))?)
    };
    let declinable = async |tx: &mut Tx<SqliteStore>| tx.decline_if(|()| false, one_by_one).await;
    ledger.execute(&id("K1"), &5, declinable).await.unwrap();
    let at_once = async |tx: &mut Tx<SqliteStore>| {
        Ok::<_, AnyError>(tx.execute_batch("UPDATE items SET n = n + 1, parent = 2")?)
    };
    ledger.execute(&id("K2"), &5, at_once).await.unwrap();
}

#[tokio::test]
async fn a_batchs_receipts_are_not_written_on_the_async_thread() {
    let shop = new_shop().await;
    let trigger = "CREATE TRIGGER watch AFTER INSERT ON idem_requests BEGIN SELECT note(); END";
    shop.sql(trigger);
    let threads = Arc::new(Mutex::new(Vec::new()));
    let noted = threads.clone();
    let store = SqliteStore::open_with(&shop.path, move |connection| {
        let noted = noted.clone();
        connection.create_scalar_function("note", 0, FunctionFlags::empty(), move |_| {
            noted.lock().unwrap().push(std::thread::current().id());
            Ok(0)
        })
    });
    let ledger = Ledger::new(store.await.unwrap());
    let requests = Vec::from_iter((0..100).map(|n| (id(&format!("K{n}")), n)));
    let answers =
        ledger.execute_batch(&requests, async |_, fresh| Ok::<_, Error>(vec![(); fresh.len()]));
    assert!(answers.await.unwrap().iter().all(Result::is_ok));
    assert_eq!((shop.rows(), threads.lock().unwrap().len()), ((0, 100), 100));
    assert!(!threads.lock().unwrap().contains(&std::thread::current().id()));
}

/// An upgraded ledger has `delay_ms` behind `body`.
#[cfg(target_os = "linux")]
#[test]
fn the_backlog_reads_no_body() {
    let bytes_read = || {
        let io = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        io.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().max_blocking_threads(1).thread_keep_alive(Duration::from_secs(3600));
    runtime.build().unwrap().block_on(async {
        for earlier in ["", include_str!("../../../../tests/formats/2/sqlite.sql")] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("shop.db");
            Connection::open(&path).unwrap().execute_batch(earlier).unwrap();
            let ledger = open(&path).await;
            let enqueue = async |tx: &mut Tx<SqliteStore>| {
                let (body, hour) = ("x".repeat(500_000), Duration::from_secs(3600));
                tx.enqueue("now", &body)?;
                tx.enqueue_with("later", &body, idem_core::Schedule::after(hour)).map(drop)
            };
            ledger.execute(&id("large"), &5, enqueue).await.unwrap();

            let before = tokio::task::spawn_blocking(bytes_read).await.unwrap();
            let backlog = ledger.backlog().await.unwrap();
            let read = tokio::task::spawn_blocking(bytes_read).await.unwrap() - before;
            assert!((1..200_000).contains(&read), "{read} bytes");
            let later = backlog.iter().find(|it| it.topic == "later").unwrap();
            assert_eq!((later.pending, later.oldest), (1, Duration::ZERO));
        }
    });
}
