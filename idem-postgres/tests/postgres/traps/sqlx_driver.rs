use std::error::Error as _;

use idem_core::{Attempt, Begin, Tx};
use idem_postgres::{ServerError, SqlxStore, store_error};
use idem_test_servers::{Fault, Pooler, Proxy};
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, Executor, PgConnection};

use super::{Duration, Error, INSERT_ORDER, Ledger, ORDERS, Outcome, Shop, id, reaching, until};
use crate::drivers::Driver;

/// On one connection, so that whatever is left on it meets the next borrower.
pub fn ledger(url: &str) -> Ledger<SqlxStore> {
    let pool = PgPoolOptions::new().max_connections(1).connect_lazy(url).unwrap();
    Ledger::new(SqlxStore::new(pool)).with_wait(Duration::from_secs(30))
}

pub async fn insert(connection: &mut PgConnection) -> i64 {
    sqlx::query_scalar(INSERT_ORDER).fetch_one(connection).await.unwrap()
}

pub async fn order(ledger: &Ledger<SqlxStore>, key: &str) -> Result<Outcome<i64>, Error> {
    ledger.execute(&id(key), &5, async |tx: &mut Tx<_>| Ok(insert(tx).await)).await
}

pub async fn begin_order(ledger: &Ledger<SqlxStore>, key: &str) -> (Attempt<SqlxStore, i64>, i64) {
    let Begin::First(mut attempt) = ledger.begin(&id(key), &5).await.unwrap() else {
        panic!("{key} replayed")
    };
    let order = insert(&mut attempt).await;
    (attempt, order)
}

/// Returns once the pool has its connection back, and has pinged it.
async fn until_idle(ledger: &Ledger<SqlxStore>) {
    until("the connection is idle", async || ledger.store().pool().num_idle() == 1).await;
}

/// Adds one order without a transaction, and one in a transaction of sqlx's own.
pub async fn borrow_and_insert_two(ledger: &Ledger<SqlxStore>, shop: &Shop) {
    let (orders, records) = shop.rows().await;
    let mut connection = ledger.store().pool().acquire().await.unwrap();
    assert!(!connection.is_in_transaction());
    insert(&mut connection).await;
    assert_eq!(shop.rows().await, (orders + 1, records));
    let mut transaction = connection.begin().await.unwrap();
    insert(&mut transaction).await;
    transaction.commit().await.unwrap();
    assert_eq!(shop.rows().await, (orders + 2, records));
}

#[tokio::test]
async fn a_key_made_through_one_driver_replays_through_the_other() {
    let shop = Shop::empty().await;
    let (ours, theirs) = (ledger(shop.url()), shop.ledger());
    assert!(matches!(order(&ours, "K1").await, Err(Error::Schema { .. })));
    ours.store().migrate().await.unwrap();
    shop.sql(ORDERS).await;

    let firsts = [order(&ours, "K1").await.unwrap(), super::order(&theirs, "K2").await.unwrap()];
    let retries = [super::order(&theirs, "K1").await.unwrap(), order(&ours, "K2").await.unwrap()];
    assert_eq!(firsts.map(|it| (it.value, it.replayed)), [(1, false), (2, false)]);
    assert_eq!(retries.map(|it| (it.value, it.replayed)), [(1, true), (2, true)]);
    assert_eq!(shop.rows().await, (2, 2));
}

#[tokio::test]
async fn a_lost_verdict_is_unknown_and_a_lost_receipt_is_rejected() {
    for (needle, fault, code, committed) in [
        ("COMMIT\0", Fault::CutBefore, "commit_unknown", false),
        ("COMMIT\0", Fault::StallAfter, "commit_unknown", true),
        ("idem_receipt", Fault::CutAfter, "commit_rejected", false),
    ] {
        let shop = Shop::new().await;
        let proxy = Proxy::start(shop.url()).await;
        let ledger = ledger(proxy.url());
        let hurried = ledger.clone().with_hold_limit(Duration::from_secs(2));
        proxy.arm(needle.as_bytes(), fault);

        let attempt = async || {
            let insert = sqlx::query_scalar::<_, i64>(INSERT_ORDER);
            let insert = async |tx: &mut Tx<SqlxStore>| {
                insert.fetch_one(&mut **tx).await.map_err(store_error)
            };
            hurried.execute(&id("K1"), &5, insert).await
        };
        let error = reaching(attempt, |_| proxy.fired() == 1).await.unwrap_err();
        assert!(error.code() == code && error.is_retryable(), "{fault:?}: {error}");
        assert_eq!(order(&ledger, "K1").await.unwrap().replayed, committed, "{fault:?}");
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
async fn a_stalled_network_is_not_taken_for_a_handler_that_ended_its_transaction() {
    for fault in [Fault::StallBefore, Fault::StallAfter] {
        let shop = Shop::new().await;
        let proxy = Proxy::start(shop.url()).await;
        let ledger = ledger(proxy.url());
        let hurried = ledger.clone().with_hold_limit(Duration::from_secs(1));
        proxy.arm(b"INSERT INTO orders", fault);

        let error = reaching(async || order(&hurried, "K1").await, |_| proxy.fired() == 1).await;
        assert!(matches!(error, Err(Error::HeldTooLong { .. })), "{fault:?}: {error:?}");
        assert!(!order(&ledger, "K1").await.unwrap().replayed);
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
async fn a_begin_dropped_at_any_await_leaves_no_transaction_in_the_pool() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let (ledger, id) = (ledger(proxy.url()), id("K1"));
    borrow_and_insert_two(&ledger, &shop).await;
    for replies in 0.. {
        until_idle(&ledger).await;
        proxy.pause_replies_after(replies);
        let finished = tokio::select! {
            begun = ledger.begin::<_, i64>(&id, &5) => matches!(begun.unwrap(), Begin::First(_)),
            () = proxy.reply_paused() => false,
        };
        proxy.release_replies();
        borrow_and_insert_two(&ledger, &shop).await;
        if finished {
            assert!(replies >= 3, "the ping, BEGIN and the claim did not each have a drop");
            break;
        }
    }
    assert_eq!(shop.rows().await.1, 0);
}

#[tokio::test]
async fn a_connection_that_stalls_on_its_way_back_gives_up_its_place() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let ledger = ledger(proxy.url());
    order(&ledger, "K1").await.unwrap();
    proxy.arm(b"ROLLBACK", Fault::StallAfter);
    assert!(order(&ledger, "K1").await.unwrap().replayed);

    borrow_and_insert_two(&ledger, &shop).await;
    assert_eq!(proxy.fired(), 1);
}

#[tokio::test]
async fn an_attempt_dropped_inside_a_long_statement_frees_its_key_and_its_connection() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url());
    let (mut attempt, _) = begin_order(&ledger, "K1").await;
    tokio::select! {
        _ = attempt.execute("SELECT pg_sleep(600)") => panic!("woke"),
        () = shop.until_sessions(1, "wait_event = 'PgSleep'") => {}
    }
    drop(attempt);

    assert!(!order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn errors_name_their_cause_and_no_value() {
    let shop = Shop::new().await;
    shop.sql("CREATE TABLE cards (number text UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let ledger = ledger(shop.url());
    let (mut attempt, first) = begin_order(&ledger, "K1").await;
    attempt.execute("INSERT INTO cards VALUES ('4242'), ('4242')").await.unwrap();
    let rejected = attempt.commit(&first).await.unwrap_err();
    let said = rejected.source().unwrap().downcast_ref::<ServerError>().unwrap();
    assert_eq!(said.constraint.as_deref(), Some("cards_number_key"));
    assert!(!format!("{rejected} {rejected:?}").contains("4242"));
    assert_eq!(shop.rows().await, (0, 0));

    for (sql, cause, retryable) in [
        ("SELECT 'x4242'::text::bigint", "22P02", false),
        ("SELECT 'x4242'", "column 0", false),
        ("SELECT 1::bigint WHERE false", "no rows", false),
        ("DO $$ BEGIN RAISE serialization_failure; END $$", "40001", true),
        ("DO $$ BEGIN RAISE data_corrupted; END $$", "XX001", false),
    ] {
        let query = sqlx::query_scalar::<_, i64>(sql).fetch_one(ledger.store().pool());
        let error = store_error(query.await.unwrap_err());
        let said = format!("{error:#} {error:?}");
        assert!(said.contains(cause) && !said.contains("4242"), "{said}");
        assert_eq!(error.is_retryable(), retryable, "{said}");
    }
}

#[tokio::test]
async fn the_ledger_adds_two_round_trips_and_a_replay_waits_for_two() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let ledger = ledger(proxy.url());
    let count = async || {
        let _settled = ledger.store().pool().acquire().await.unwrap();
        proxy.round_trips()
    };
    order(&ledger, "K0").await.unwrap();
    // The pool pings at each loan and each return: the ledger's, and that of the count.
    let pings = 4;
    for (trips, sent) in
        [(5, "BEGIN, claim, insert, receipt, COMMIT"), (3, "BEGIN, claim, ROLLBACK")]
    {
        let before = count().await;
        order(&ledger, "K1").await.unwrap();
        assert_eq!(count().await - before, trips + pings, "{sent}");
    }
}

#[tokio::test]
async fn a_full_pool_is_store_busy() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url());
    let (attempt, first) = begin_order(&ledger, "K1").await;
    assert!(matches!(order(&ledger.with_wait(Duration::ZERO), "K2").await, Err(Error::StoreBusy)));
    attempt.commit(&first).await.unwrap();
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn migrations_and_lookups_keep_their_statements_through_pgbouncer() {
    let shop = Shop::empty().await;
    let pooler = Pooler::start(shop.url());
    let ledger = Ledger::new(SqlxStore::through_pooler(pooler.url()).unwrap());
    let ledger = ledger.with_wait(Duration::from_secs(30));
    ledger.store().migrate().await.unwrap();
    shop.sql(ORDERS).await;

    let callers = ["K1", "K2", "K3", "K4"].map(async |key| {
        for retry in 0..25 {
            assert_eq!(order(&ledger, key).await.unwrap().replayed, retry > 0);
            assert_eq!(ledger.lookup(&id(key)).await.unwrap().state.as_str(), "completed");
        }
    });
    futures_util::future::join_all(callers).await;
    assert_eq!(shop.rows().await, (4, 4));
}

#[tokio::test]
async fn an_attempt_dropped_outside_the_runtime_rolls_back() {
    let shop = Shop::new().await;
    let pool =
        sqlx::postgres::PgPoolOptions::new().min_connections(1).connect(shop.url()).await.unwrap();
    let on_sqlx = Ledger::new(idem_postgres::SqlxStore::new(pool));
    let attempt = on_sqlx.begin::<_, i64>(&id("K1"), &5).await.unwrap();
    std::thread::spawn(|| drop(attempt)).join().unwrap();
    assert!(!super::order(&shop.ledger(), "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn upkeep_that_freezes_before_its_commit_loses_its_locks() {
    use idem_core::store::RecordStore;

    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let ledger = ledger(proxy.url());
    proxy.arm(b"COMMIT\0", Fault::StallBefore);

    let freezing = async || {
        let deadline = tokio::time::Instant::now() + Duration::from_secs(2);
        let mut raising =
            ledger.store().raise_horizon("create_order", std::time::SystemTime::now(), deadline);
        tokio::select! {
            _ = &mut raising => None,
            () = until("it sends COMMIT", async || proxy.fired() == 1) => Some(raising),
        }
    };
    let _frozen = reaching(freezing, Option::is_some).await;
    let writing = "state = 'idle in transaction' AND backend_xid IS NOT NULL";
    shop.until_sessions(0, writing).await;
    assert_eq!(shop.count("idem_horizons WHERE operation <> ''").await, 0);
}

#[tokio::test]
async fn a_wait_that_ends_while_the_pool_is_testing_a_connection_does_not_cost_it() {
    let shop = Shop::new().await;
    let (reached, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
    let open = gate.clone();
    let pool = PgPoolOptions::new().max_connections(1).before_acquire(move |_, _| {
        let (gate, _) = (gate.clone(), reached.send(()));
        Box::pin(async move { Ok(gate.acquire().await.is_ok()) })
    });
    let ledger = Ledger::new(SqlxStore::new(pool.connect_lazy(shop.url()).unwrap()));
    let server = async |key| {
        let (id, select) = (id(key), sqlx::query_scalar::<_, i32>("SELECT pg_backend_pid()"));
        let answer = ledger
            .execute(&id, &5, async |tx| select.fetch_one(&mut **tx).await.map_err(store_error));
        answer.await.unwrap().value
    };
    let first = server("K1").await;
    until_idle(&ledger).await;

    let hurried = ledger.clone().with_wait(Duration::ZERO);
    let (answer, _) = tokio::join!(order(&hurried, "K2"), arrivals.recv());
    assert!(matches!(answer, Err(Error::StoreBusy)), "{answer:?}");
    open.add_permits(1);
    assert_eq!(server("K3").await, first);
}
