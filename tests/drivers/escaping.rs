//! The caller's transaction ends under the handler of `execute_in`, in each driver's own ways.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use idem::{Error, Resolution, State};
use idem_test_servers::{Pooler, Proxy};
use idem_test_shop::id;
use sqlx::{Connection, Executor};
use tokio::sync::oneshot;

use crate::driver::{Driver, Open, body};
use crate::shop::{DriverShop, NO_CACHE, NOTE, PAYLOAD, Stores, code, with_ledger};

on_drivers! {
    a_write_after_the_end_is_made_once_and_its_key_is_held,
    a_commit_after_the_end_fails,
    a_held_key_that_is_resolved_as_happened_replays,
    a_hold_that_cannot_be_written_is_reported,
    a_dropped_call_holds_its_key_only_if_the_transaction_had_ended,
    a_commit_after_a_drop_stores_what_came_before_or_fails,
    a_request_after_a_dropped_one_lets_no_commit_lose_those_before,
    an_end_inside_a_nested_request_holds_both_keys,
    a_retry_in_the_same_process_does_not_beat_the_hold,
    a_statement_that_outlasts_the_hold_limit_asks_for_a_new_transaction,
}

on_drivers! { postgres:
    the_hold_goes_to_the_ledger_on_the_transactions_own_search_path,
    #[ignore = "needs PgBouncer"]
    pgbouncer_passes_the_hold,
}

const HELD: &str = "idem_requests WHERE state = 'held'";

/// Ways to end a transaction that has the savepoint `mine`, and what the handler sends after its write.
fn endings(driver: Driver) -> Vec<(&'static str, &'static str)> {
    let mut endings = vec![("ROLLBACK", "SELECT 1"), ("ROLLBACK", "BEGIN")];
    if driver == Driver::Sqlite {
        endings.extend([
            ("INSERT OR ROLLBACK INTO notes (rowid) VALUES (-1), (-1)", "SELECT 1"),
            ("PRAGMA max_page_count = 1; INSERT INTO notes VALUES (zeroblob(1000000))", "SELECT 1"),
            ("COMMIT", "SELECT 1"),
        ]);
    } else {
        endings.push(("BEGIN; SELECT 1; ROLLBACK", "BEGIN; SELECT 1 / 0"));
    }
    endings.push(("ROLLBACK TO mine", "SELECT 1"));
    endings
}

impl DriverShop {
    /// The code of an attempt whose handler ignores what `end` and `then` answer.
    async fn escape(&self, key: &str, (end, then): (&'static str, &'static str)) -> &'static str {
        let key = key.to_owned();
        let attempt = self.transaction(body!(tx => {
            tx.run("SAVEPOINT mine").await?;
            let order = tx.order_and(&key, body!(tx => {
                let _ = tx.run(end).await;
                tx.run(NOTE).await?;
                let _ = tx.run(then).await;
            }));
            order.await?
        }));
        code(attempt.await)
    }

    async fn state(&self, key: &str) -> Result<State> {
        Ok(with_ledger!(self, ledger => ledger.lookup(&id(key)).await?.state))
    }

    async fn assert_each_ending_is_held(&self, caller: &Self) -> Result<()> {
        for (number, ending) in endings(self.driver).into_iter().enumerate() {
            let (key, before) = (format!("''K{number}\\"), self.count("notes").await);
            assert_eq!(caller.escape(&key, ending).await, "transaction_ended", "{ending:?}");
            for _ in 0..2 {
                assert_eq!(caller.escape(&key, ending).await, "needs_reconciliation");
            }
            let escaped = i64::from(ending.0 != "ROLLBACK TO mine");
            assert_eq!(self.count("notes").await, before + escaped, "{ending:?}");
        }
        Ok(())
    }
}

async fn a_write_after_the_end_is_made_once_and_its_key_is_held(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let caller = if driver == Driver::Sqlite { shop.clone() } else { shop.through(&shop.url, 1)? };
    shop.assert_each_ending_is_held(&caller).await?;
    assert!(!caller.order("next").await? && shop.has("next").await?);
    Ok(())
}

async fn pgbouncer_passes_the_hold(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let pooler = Pooler::start(&shop.url);
    let on_sqlx = matches!(driver, Driver::Sqlx | Driver::SeaOrm | Driver::SeaOrmClosure);
    let url = format!("{}{}", pooler.url(), if on_sqlx { NO_CACHE } else { "" });
    shop.assert_each_ending_is_held(&shop.through(&url, 1)?).await
}

async fn a_commit_after_the_end_fails(driver: Driver) -> Result<()> {
    // The second is what a nested transaction of the caller's sends when it is dropped.
    for ignored in ["SELECT 1", "ROLLBACK TO mine"] {
        let shop = DriverShop::open(driver).await?;
        let committed = shop.transaction(body!(tx => {
            tx.order("K1").await?;
            let ended = tx.order_and("K2", body!(tx => { tx.run("ROLLBACK").await? })).await;
            assert_eq!(code(ended), "transaction_ended");
            let _ = tx.run(ignored).await;
        }));
        assert!(committed.await?.is_err());
        assert_eq!([shop.count("idem_requests").await, shop.count(HELD).await], [1, 1]);
        assert!(!shop.has("K1").await?);
    }
    Ok(())
}

async fn the_hold_goes_to_the_ledger_on_the_transactions_own_search_path(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let path = r#"SET LOCAL search_path = "Their's", public"#;
    shop.sql(&format!(r#"CREATE SCHEMA "Their's"; {path}; {}"#, idem::postgres::SCHEMA)).await;
    // What the store saw of this request is not true of the next.
    shop.order("K0").await?;
    let attempt = shop.transaction(body!(tx => {
        tx.run(path).await?;
        tx.order_and("K1", body!(tx => { tx.run("ROLLBACK").await? })).await?
    }));
    assert_eq!(code(attempt.await), "transaction_ended");
    assert_eq!(shop.count(r#""Their's".idem_requests WHERE state = 'held'"#).await, 1);
    assert_eq!(shop.count("public.idem_requests").await, 1);
    Ok(())
}

async fn a_held_key_that_is_resolved_as_happened_replays(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let end = if driver == Driver::Sqlite { "COMMIT" } else { "ROLLBACK" };
    for key in ["K1", "held by 0.2.0"] {
        assert_eq!(shop.escape(key, (end, "SELECT 1")).await, "transaction_ended");
        shop.sql("UPDATE idem_requests SET fingerprint = NULL WHERE key <> 'K1'").await;
        with_ledger!(shop, ledger => {
            let happened = Resolution::Happened(format!("\"secret {key}\""));
            ledger.resolve(&ledger.lookup(&id(key)).await?, happened, "ana", "it is there").await?;
        });
        assert!(shop.order(key).await?);
    }
    with_ledger!(shop, ledger => {
        let changed = ledger.execute(&id("K1"), "secret change", async |_| Ok::<_, Error>(())).await;
        assert_eq!(code(changed), "request_key_reused");
    });
    assert_eq!(shop.count("notes").await, 2);
    Ok(())
}

async fn a_hold_that_cannot_be_written_is_reported(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let refuse = match driver {
        Driver::Sqlite => {
            "CREATE TRIGGER refuse BEFORE INSERT ON idem_requests BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
        _ => "ALTER TABLE idem_requests ADD CHECK (state <> 'held')",
    };
    assert_eq!(shop.escape("K1", ("ROLLBACK", refuse)).await, "key_not_held");
    assert_eq!((shop.state("K1").await?, shop.count("notes").await), (State::NotRecorded, 1));
    Ok(())
}

/// Drops a request once its handler has sent `sql` and then a write, whatever they answered.
async fn drop_after(tx: &mut dyn Open, sql: &'static str) -> Result<()> {
    let (reach, reached) = oneshot::channel();
    let order = tx.order_and(
        sql,
        body!(tx => {
            let _ = (tx.run(sql).await, tx.run(NOTE).await);
            let _ = reach.send(());
            pending::<()>().await
        }),
    );
    tokio::select! { answer = order => bail!("it answered {answer:?}"), _ = reached => Ok(()) }
}

async fn a_dropped_call_holds_its_key_only_if_the_transaction_had_ended(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    for (sql, held) in [("SELECT 1", 0), ("ROLLBACK", 1)] {
        let dropped = shop.transaction(body!(tx => {
            drop_after(tx, sql).await?;
            // What the drop has queued is done once this is.
            tx.run("SELECT 1").await?;
            bail!("the client hung up")
        }));
        dropped.await.flatten().unwrap_err();
        assert_eq!(shop.count(HELD).await, held);
    }
    assert_eq!(shop.count("notes").await, 1);
    Ok(())
}

async fn a_commit_after_a_drop_stores_what_came_before_or_fails(driver: Driver) -> Result<()> {
    // SeaORM can queue nothing while the end of a failed statement's reply is unread.
    let failing = match driver {
        Driver::SeaOrm | Driver::SeaOrmClosure => vec![],
        Driver::Sqlite => vec!["SELECT * FROM nowhere"],
        // After the second, the only savepoint of the ledger's is the earlier request's.
        _ => vec!["SELECT * FROM nowhere", "ROLLBACK TO mine; SELECT * FROM nowhere"],
    };
    for sql in ["SELECT 1", "ROLLBACK TO mine", "ROLLBACK"].into_iter().chain(failing) {
        let shop = DriverShop::open(driver).await?;
        let committed = shop.transaction(body!(tx => {
            tx.order("K1").await?;
            tx.run("SAVEPOINT mine").await?;
            drop_after(tx, sql).await?;
        }));
        assert_eq!(committed.await?.is_ok(), shop.has("K1").await?, "{sql}");
        assert_eq!(shop.count("notes").await, shop.count(HELD).await, "{sql}");
    }
    Ok(())
}

async fn a_request_after_a_dropped_one_lets_no_commit_lose_those_before(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let committed = shop.transaction(body!(tx => {
        tx.order("K1").await?;
        drop_after(tx, "SELECT 1").await?;
        let _ = tx.order("K3").await;
    }));
    assert_eq!(committed.await?.is_ok(), shop.has("K1").await?);
    Ok(())
}

async fn an_end_inside_a_nested_request_holds_both_keys(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let committed = shop.transaction(body!(tx => {
        let outer = tx.order_and("outer", body!(tx => {
            let _ = tx.order_and("inner", body!(tx => { tx.run("ROLLBACK").await? })).await;
        }));
        assert_eq!(code(outer.await), "transaction_ended");
    }));
    assert!(committed.await?.is_err());
    assert_eq!([shop.count("orders").await, shop.count(HELD).await], [0, 2]);
    Ok(())
}

async fn a_retry_in_the_same_process_does_not_beat_the_hold(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let ((escape, escaped), (go_on, told)) = (oneshot::channel(), oneshot::channel());
    let first = shop.transaction(body!(tx => {
        let order = tx.order_and("K1", body!(tx => {
            tx.run("ROLLBACK").await?;
            tx.run(NOTE).await?;
            let _ = escape.send(());
            told.await?;
        }));
        order.await?
    }));
    let (first, retries) = tokio::join!(first, async {
        escaped.await?;
        let impatient = shop.impatient();
        let executed = with_ledger!(impatient, ledger => {
            ledger.execute(&id("K1"), PAYLOAD, async |_| Ok::<_, Error>(())).await.map(drop)
        });
        let retries = [executed.map_err(Into::into), impatient.order("K1").await.map(drop)];
        let _ = go_on.send(());
        anyhow::Ok(retries)
    });
    for retry in retries? {
        assert!(retry.unwrap_err().downcast_ref().is_some_and(Error::is_retryable));
    }
    assert_eq!(code(first), "transaction_ended");
    assert_eq!(code(shop.order("K1").await), "needs_reconciliation");
    assert_eq!([shop.count("orders").await, shop.count("notes").await], [0, 1]);
    Ok(())
}

async fn a_statement_that_outlasts_the_hold_limit_asks_for_a_new_transaction(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    // Each waits for a lock that the test keeps until the call has answered.
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("other.db");
    let (lock, wait) = if driver == Driver::Sqlite {
        let lock = idem::sqlite::rusqlite::Connection::open(&file)?;
        lock.execute_batch("CREATE TABLE other (number); BEGIN EXCLUSIVE")?;
        (Box::new(lock) as Box<dyn Send>, format!("ATTACH '{}' AS other", file.display()))
    } else {
        let mut lock = shop.on_sqlx().store().pool().begin().await?;
        lock.execute("SELECT pg_advisory_xact_lock(7)").await?;
        (Box::new(lock) as _, "SELECT pg_advisory_xact_lock(7)".into())
    };
    let (mut hurried, limit) = (shop.clone(), Duration::from_secs(3));
    hurried.stores = match hurried.stores {
        Stores::Postgres(a, b) => {
            Stores::Postgres(a.with_hold_limit(limit), b.with_hold_limit(limit))
        }
        Stores::Sqlite(ledger, pool) => Stores::Sqlite(ledger.with_hold_limit(limit), pool),
    };
    let attempt = hurried.transaction(body!(tx => {
        let answer = tx.order_and("K1", body!(tx => { tx.run(&wait).await? })).await;
        drop(lock);
        answer?
    }));
    assert_eq!(code(attempt.await), "retry_transaction");
    assert!(!shop.has("K1").await? && !shop.order("K1").await?);
    Ok(())
}

/// Stores K1, and drops K2 inside its handler's `begin`.
async fn drop_inside_begin(
    shop: &DriverShop,
    proxy: &Proxy,
    tx: &mut sqlx::PgTransaction<'_>,
) -> Result<()> {
    let (ledger, [first, second]) = (shop.on_sqlx(), ["K1", "K2"].map(id));
    ledger.execute_in(tx, &first, PAYLOAD, async |_| anyhow::Ok(())).await?;
    let nesting = ledger.execute_in(tx, &second, PAYLOAD, async |tx| {
        proxy.pause_replies_after(0);
        anyhow::Ok(tx.begin().await?.commit().await?)
    });
    tokio::select! { answer = nesting => bail!("it answered {answer:?}"), () = proxy.reply_paused() => {} }
    proxy.release_replies();
    Ok(())
}

#[tokio::test]
async fn a_commit_after_a_drop_inside_sqlxs_nested_begin_stores_the_first_request_or_fails()
-> Result<()> {
    for nested in [false, true] {
        let shop = DriverShop::open(Driver::Sqlx).await?;
        let proxy = Proxy::start(&shop.url).await;
        let caller = shop.through(proxy.url(), 1)?;
        let mut tx = caller.on_sqlx().store().pool().begin().await?;
        let mut committed = Ok(());
        if nested {
            let mut inner = tx.begin().await?;
            drop_inside_begin(&caller, &proxy, &mut inner).await?;
            committed = inner.commit().await;
        } else {
            drop_inside_begin(&caller, &proxy, &mut tx).await?;
        }
        let committed = committed.and(tx.commit().await);
        assert_eq!(shop.count("idem_requests").await, i64::from(committed.is_ok()));
        assert!(!caller.order("K2").await? && shop.has("K2").await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_commit_fails_after_a_nested_begin_is_dropped_on_sqlite() -> Result<()> {
    for hangs_up in [true, false] {
        let shop = DriverShop::open(Driver::Sqlite).await?;
        let Stores::Sqlite(ledger, pool) = &shop.stores else { unreachable!() };
        let (mut tx, [first, second]) = (pool.begin().await?, ["K1", "K2"].map(id));
        ledger.execute_in(&mut tx, &first, PAYLOAD, async |_| anyhow::Ok(())).await?;
        let (reach, reached) = oneshot::channel();
        let nesting = ledger.execute_in(&mut tx, &second, PAYLOAD, async |tx| {
            // The connection's thread may answer within the one poll.
            while let Some(nested) = tx.begin().now_or_never() {
                nested?.commit().await?;
            }
            if hangs_up && reach.send(()).is_ok() {
                pending::<()>().await;
            }
            anyhow::Ok(())
        });
        tokio::select! {
            Ok(()) = reached => {}
            answer = nesting => assert_eq!(code(answer), "transaction_ended"),
        }
        assert!(tx.commit().await.is_err());
        assert_eq!(
            [shop.count("idem_requests").await, shop.count(HELD).await],
            [!hangs_up as i64; 2]
        );
        assert!(!shop.order("K1").await? && shop.has("K1").await?);
    }
    Ok(())
}
