use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::*;

#[tokio::test]
async fn the_applications_own_writes_take_their_turn_in_order() {
    let shop = new_shop().await;
    let writer = begin_order(&shop.ledger, "K0").await;
    let mut writers = tokio::task::JoinSet::new();
    for n in 1..=20 {
        let ledger = shop.ledger.clone();
        writers.spawn(async move {
            if n != 10 {
                order(&ledger, &format!("K{n}")).await.unwrap();
                return;
            }
            let transaction = ledger.store().transaction().await.unwrap();
            transaction.execute_batch("INSERT INTO orders (note) VALUES ('own')").unwrap();
            transaction.commit().await.unwrap();
        });
        tokio::task::yield_now().await;
    }
    writer.commit(&()).await.unwrap();
    writers.join_all().await;
    assert_eq!(number(&shop.raw, "SELECT id FROM orders WHERE note = 'own'"), 11);
    assert_eq!(shop.rows(), (21, 20));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_busy_store_starves_the_others() {
    let shop = new_shop().await;
    // Each store keeps writing until all have made 30 orders, so a starved one runs out of wait.
    let finished = Arc::new(AtomicUsize::new(0));
    let mut stores = tokio::task::JoinSet::new();
    for store in 0..3 {
        let (ledger, finished) = (open(&shop.path).await, finished.clone());
        stores.spawn(async move {
            let mut made = 0;
            while finished.load(SeqCst) < 3 && made < 50_000 {
                order(&ledger, &format!("K{store}-{made}")).await.unwrap();
                made += 1;
                finished.fetch_add(usize::from(made == 30), SeqCst);
            }
            made
        });
    }
    let made: Vec<i64> = stores.join_all().await;
    assert!(made.iter().all(|&made| made < 50_000), "{made:?}");
    assert_eq!(shop.rows(), (made.iter().sum(), made.iter().sum()));
}

#[tokio::test]
async fn overlapping_readers_do_not_grow_the_log_without_bound() {
    let shop = new_shop().await;
    let stop = Arc::new(AtomicBool::new(false));
    let mut readers = [(); 2].map(|()| Connection::open(&shop.path).unwrap());
    readers[0].execute_batch("BEGIN; SELECT 1 FROM orders").unwrap();
    let stopped = stop.clone();
    let readers = std::thread::spawn(move || {
        while !stopped.load(SeqCst) {
            readers[1].execute_batch("BEGIN; SELECT 1 FROM orders").unwrap();
            readers[0].execute_batch("COMMIT").unwrap();
            readers.swap(0, 1);
            std::thread::sleep(Duration::from_millis(10));
        }
    });

    // A checkpoint waits only so long for the readers, so on a busy machine it takes more writes.
    let (mut writes, mut size, mut emptied) = (0, 0, 0);
    while emptied < 3 && writes < 400 {
        writes += 1;
        let attempt = begin_order(&shop.ledger, &format!("K{writes}")).await;
        attempt.execute_batch("UPDATE orders SET note = randomblob(1000000) WHERE id = 1").unwrap();
        attempt.commit(&()).await.unwrap();
        let before = size;
        size = shop.path.with_extension("db-wal").metadata().unwrap().len();
        emptied += u32::from(size < before);
    }
    stop.store(true, SeqCst);
    readers.join().unwrap();
    assert_eq!(emptied, 3, "{writes} MB of writes grew the log to {size} bytes");
    assert_eq!(shop.rows(), (writes, writes));
}

#[tokio::test]
async fn a_reader_that_never_ends_does_not_stop_commits() {
    let shop = new_shop().await;
    shop.sql("BEGIN; SELECT 1 FROM orders");
    let attempt = begin_order(&shop.ledger, "K1").await;
    attempt.execute_batch("UPDATE orders SET note = zeroblob(20000000)").unwrap();
    attempt.commit(&()).await.unwrap();
    shop.sql("COMMIT");
    assert_eq!(shop.rows(), (1, 1));
}

#[tokio::test]
async fn the_applications_wal_autocheckpoint_is_honoured() {
    for (threshold, pages, checkpointed) in
        [(10, 50, true), (0, 4500, false), (5000, 4500, false), (1000, 1100, true)]
    {
        let shop = new_shop().await;
        let store = SqliteStore::open_with(&shop.path, move |connection| {
            connection.pragma_update(None, "wal_autocheckpoint", threshold)
        });
        let transaction = store.await.unwrap().transaction().await.unwrap();
        let insert = "INSERT INTO orders (note) VALUES (zeroblob(?1 * 4096))";
        transaction.execute(insert, [pages]).unwrap();
        transaction.commit().await.unwrap();
        let in_file = shop.path.metadata().unwrap().len() / 4096;
        assert_eq!(in_file >= u64::try_from(pages).unwrap(), checkpointed, "{threshold}");
    }
}

#[tokio::test]
async fn a_record_that_commits_between_the_read_and_the_lock_is_replayed() {
    let shop = new_shop().await;
    order(&shop.ledger, "K1").await.unwrap();
    let hide = "CREATE TABLE hidden AS SELECT * FROM idem_requests; DELETE FROM idem_requests";
    shop.sql(hide);

    // The read asks for the time once it has its snapshot.
    let rival = std::cell::Cell::new(Some(Connection::open(&shop.path).unwrap()));
    let commit_once = move |_: &mut rusqlite::functions::Context<'_>| {
        let restore = "INSERT INTO idem_requests SELECT * FROM hidden";
        rival.take().map_or(Ok(()), |rival| rival.execute_batch(restore))?;
        Ok(idem_core::store::timestamp(std::time::SystemTime::now()))
    };
    let writer = shop.ledger.store().transaction().await.unwrap();
    let flags = rusqlite::functions::FunctionFlags::SQLITE_UTF8;
    writer.create_scalar_function("idem_now", 0, flags, commit_once).unwrap();
    writer.commit().await.unwrap();

    assert!(order(&shop.ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows(), (1, 1));
}
