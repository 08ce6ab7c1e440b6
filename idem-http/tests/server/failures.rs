//! What a client is told when the database, or the application, fails.

use std::time::Duration;

use idem_core::{Error, Ledger};
use idem_postgres::PostgresStore;
use idem_sqlite::{SqliteStore, rusqlite::Connection};
use idem_test_servers::{Fault, Proxy};
use idem_test_shop::AnyShop;

use crate::backend::Backend;
use crate::client::{order, request};
use crate::server::{Script, Server};

crate::on_both! {
    statement_that_may_pass_is_503_and_the_retry_succeeds,
    statement_that_cannot_pass_is_500_and_shows_no_values,
    rejected_commit_is_500_and_stores_nothing,
    transaction_ended_by_the_handler_is_500,
    unreadable_result_is_500_and_does_not_run_again,
}

crate::on_frameworks! {
    busy_sqlite_is_503: super::busy_sqlite_is_503,
    full_postgres_pool_is_503: super::full_postgres_pool_is_503,
    serialisation_failure_at_commit_is_503: super::serialisation_failure_at_commit_is_503,
    lost_connection_is_503_and_the_retry_settles_it: super::lost_connection_is_503_and_the_retry_settles_it,
}

async fn statement_that_may_pass_is_503_and_the_retry_succeeds<S: Backend>() {
    let server = Server::<S>::start().await;
    for (done, sql) in (0..).zip(S::PASSING) {
        server.script(Script::Run(sql));
        server.send(&order(&format!("K{done}"))).await.assert_try_again(503, "store_failure");
        server.send(&order(&format!("K{done}"))).await.assert_created();
        assert_eq!(server.rows().await, (done + 1, done + 1));
    }
}

async fn statement_that_cannot_pass_is_500_and_shows_no_values<S: Backend>() {
    let server = Server::<S>::start().await;
    for sql in S::LASTING {
        server.script(Script::Run(sql));
        server.send(&order("K1")).await.assert_problem(500, "store_failure");
        let logged = server.app.log.lock().unwrap().pop().unwrap();
        assert!(!logged.contains("SECRET"), "{logged}");
        assert_eq!(logged.contains("missing"), sql.contains("missing"), "{logged}");
    }
    assert_eq!(server.rows().await, (0, 0));
}

async fn rejected_commit_is_500_and_stores_nothing<S: Backend>() {
    let server = Server::<S>::start().await;
    server.script(Script::Run("INSERT INTO offers VALUES ('SECRET')"));
    server.send(&order("K1")).await.assert_problem(500, "commit_rejected");
    assert_eq!(server.rows().await, (0, 0));
    server.send(&order("K1")).await.assert_created();
}

async fn transaction_ended_by_the_handler_is_500<S: Backend>() {
    let server = Server::<S>::start().await;
    for script in
        [Script::Run("ROLLBACK"), Script::Run("COMMIT"), Script::RunAndIgnoreErrors("COMMIT")]
    {
        server.script(script);
        server.send(&order("K1")).await.assert_problem(500, "transaction_ended");
    }
    assert_eq!(server.rows().await, (0, 0));
}

async fn unreadable_result_is_500_and_does_not_run_again<S: Backend>() {
    let server = Server::<S>::start().await;
    server.send(&order("K1")).await.assert_created();
    // The JSON text "SECRET".
    let spoil = format!("UPDATE idem_requests SET result = {}", S::blob("2253454352455422"));
    server.shop.sql(&spoil).await;
    for request in [order("K1"), request("GET /requests?key=K1", "", "")] {
        server.send(&request).await.assert_problem(500, "unreadable_result");
    }
    assert_eq!(server.rows().await, (1, 1));
}

async fn busy_sqlite_is_503() {
    let server = Server::<SqliteStore>::with(|ledger| ledger.with_wait(Duration::ZERO)).await;
    let writer = server.app.ledger.store().transaction().await.unwrap();
    server.send(&order("K1")).await.assert_try_again(503, "store_busy");

    let rival = Connection::open(writer.path().unwrap()).unwrap();
    rival.busy_timeout(Duration::ZERO).unwrap();
    let error = rival.execute_batch("BEGIN IMMEDIATE").unwrap_err();
    assert!(matches!(idem_sqlite::store_error(error), Error::StoreBusy));

    drop(writer);
    server.send(&order("K1")).await.assert_created();
}

async fn full_postgres_pool_is_503() {
    let server = Server::<PostgresStore>::with(|ledger| ledger.with_wait(Duration::ZERO)).await;
    let (pool, mut borrowed) = (server.app.ledger.store().pool(), Vec::new());
    while borrowed.len() < pool.status().max_size {
        borrowed.push(pool.get().await.unwrap());
    }
    server.send(&order("K1")).await.assert_try_again(503, "store_busy");

    // The driver's own refusals are no lost connection.
    let error = borrowed[0].query("SELECT $1::int", &[&"SECRET"]).await.unwrap_err();
    let error = idem_postgres::store_error(error);
    assert!(!error.is_retryable() && format!("{error:#}").contains("int4"), "{error:#}");

    drop(borrowed);
    server.send(&order("K1")).await.assert_created();
}

async fn serialisation_failure_at_commit_is_503() {
    let server = Server::<PostgresStore>::start().await;
    server.script(Script::Run(
        "CREATE FUNCTION conflict() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE serialization_failure; END $$;
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON products INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION conflict();
        INSERT INTO products VALUES ('SECRET')",
    ));
    server.send(&order("K1")).await.assert_try_again(503, "commit_rejected");
    server.send(&order("K1")).await.assert_created();
    assert_eq!(server.rows().await, (1, 1));
}

pub async fn behind_a_proxy() -> (Server<PostgresStore>, Proxy) {
    let (_, shop) = AnyShop::on_postgres().await;
    let proxy = Proxy::start(&shop.address()).await;
    let ledger = Ledger::new(idem_test_shop::postgres::store(proxy.url(), 4));
    (Server::on(ledger, shop).await, proxy)
}

async fn lost_connection_is_503_and_the_retry_settles_it() {
    let (server, proxy) = behind_a_proxy().await;
    for (done, (needle, fault, code, happened)) in (0..).zip([
        ("COMMIT\0", Fault::CutAfter, "commit_unknown", true),
        ("COMMIT\0", Fault::CutBefore, "commit_unknown", false),
        ("INSERT INTO orders", Fault::CutAfter, "store_failure", false),
    ]) {
        proxy.arm(needle.as_bytes(), fault);
        server.send(&order(&format!("K{done}"))).await.assert_try_again(503, code);
        let retry = server.send(&order(&format!("K{done}"))).await;
        assert_eq!((retry.status, retry.is_replay()), (201, happened));
        assert_eq!(server.rows().await, (done + 1, done + 1));
    }

    drop(proxy);
    for request in [order("K9"), request("GET /requests?key=K9", "", "")] {
        server.send(&request).await.assert_try_again(503, "store_failure");
    }
}
