//! Handlers that end their transaction, and write afterwards. Where the connection is not known to be
//! direct, the tripwire stops that write. A database that is not in UTF8 has none, so the key is held.

use futures_util::FutureExt;
use idem_conformance::Result;
use idem_core::{Job, Resolution, State, Steps, Tx};
use idem_postgres::tokio_postgres::types::Type;
use idem_test_servers::{Fault, Pooler, Proxy, connect};
use tokio::sync::Notify;

use super::*;
use crate::drivers::Driver;

const BORROWED_ROLLBACK: &str = "BEGIN; SELECT 1; ROLLBACK";

/// What the handler does once it has tried its insert.
#[derive(Debug, Clone, Copy)]
enum Then {
    Succeeds,
    Fails,
    FailsInAnotherTransaction,
    IgnoresAFailureInAnotherTransaction,
    IsDropped,
}

const EVERY_ENDING: [Then; 5] = [
    Then::Succeeds,
    Then::Fails,
    Then::FailsInAnotherTransaction,
    Then::IgnoresAFailureInAnotherTransaction,
    Then::IsDropped,
];

async fn misbehave<S: Driver>(
    tx: &mut Tx<S>,
    end: &'static str,
    then: Then,
    stuck: &Notify,
) -> Result {
    let _ = S::batch(tx, end).await;
    let _ = S::batch(tx, INSERT_ORDER).await;
    match then {
        Then::Succeeds => Ok(()),
        Then::Fails => Err("declined".into()),
        Then::FailsInAnotherTransaction => S::batch(tx, "BEGIN; SELECT 1/0").await,
        Then::IgnoresAFailureInAnotherTransaction => {
            S::batch(tx, "BEGIN; SELECT 1/0").await.or(Ok(()))
        }
        Then::IsDropped => {
            stuck.notify_one();
            std::future::pending().await
        }
    }
}

async fn attempt<S: Driver>(ledger: &Ledger<S>, key: &str, end: &'static str, then: Then) {
    let (id, stuck) = (id(key), Notify::new());
    let attempt = ledger.execute(&id, &5, async |tx| misbehave(tx, end, then, &stuck).await);
    tokio::select! {
        answer = attempt => drop(answer.unwrap_err()),
        () = stuck.notified() => {}
    }
}

/// Makes three attempts at a key for each [`Then`], and voids it. Gives each key's orders and its state.
async fn three_attempts<S: Driver>(shop: &Shop, store: S, end: &'static str) -> Vec<(i64, State)> {
    let (ledger, mut left) = (Ledger::new(store).with_wait(Duration::from_secs(30)), Vec::new());
    for then in EVERY_ENDING {
        let (key, before) = (format!("{end} {then:?}"), shop.rows().await.0);
        for _ in 0..3 {
            attempt(&ledger, &key, end, then).await;
        }
        let state = ledger.void(&id(&key)).await.unwrap().state;
        left.push((shop.rows().await.0 - before, state));
    }
    left
}

/// A shop whose database cannot have the tripwire.
async fn unprotected_shop() -> Shop {
    Shop::in_latin1().await
}

async fn make_the_role_read_only(shop: &Shop) {
    shop.sql(
        "DO $$ BEGIN EXECUTE format('ALTER ROLE CURRENT_USER IN DATABASE %I SET default_transaction_read_only = on',
            current_database()); END $$",
    )
    .await;
}

async fn assert_a_freeze_stops_writes<S: Driver + idem_core::store::RecordStore>(shop: &Shop) {
    let open = || Ledger::new(S::direct(shop.url()).unwrap()).with_wait(Duration::from_secs(30));
    let order =
        async |key| open().execute(&id(key), &5, async |tx| S::batch(tx, INSERT_ORDER).await).await;
    order("K1").await.unwrap();
    shop.set("default_transaction_read_only", "on").await;

    let refusal = order("K2").await.unwrap_err().downcast::<Error>().unwrap();
    let (voided, erased) = (open().void(&id("K2")).await, open().erase(&id("K1")).await);
    for error in [*refusal, voided.unwrap_err(), erased.unwrap_err()] {
        assert!(error.is_retryable() && format!("{error:#}").contains("read-only"), "{error:#}");
    }
    assert_eq!(
        open().list(&Scope::account("A7"), None, None, 9).await.unwrap()[0].state,
        State::Completed
    );
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_database_that_was_made_read_only_takes_no_write() {
    for role_too in [false, true] {
        let shops = [Shop::new().await, Shop::new().await];
        for shop in shops.iter().filter(|_| role_too) {
            make_the_role_read_only(shop).await;
        }
        assert_a_freeze_stops_writes::<PostgresStore>(&shops[0]).await;
        #[cfg(feature = "sqlx")]
        assert_a_freeze_stops_writes::<idem_postgres::SqlxStore>(&shops[1]).await;

        shops[0].sql("DROP FUNCTION idem_clean").await;
        let refusal = shops[0].ledger().store().migrate().await.unwrap_err();
        assert!(format!("{refusal:#}").contains("read-only"), "{refusal:#}");
        assert_eq!(shops[0].number("SELECT count(to_regproc('idem_clean'))").await, 0);
    }
}

const NO_ORDER: [(i64, State); 5] = [(0, State::Voided); 5];
const ONE_HELD: [(i64, State); 5] = [(1, State::Held); 5];

async fn assert_an_escape_holds_its_key<S: Driver>(shop: &Shop, open: impl Fn() -> Result<S>) {
    assert_eq!(three_attempts(shop, open().unwrap(), BORROWED_ROLLBACK).await, ONE_HELD);
    assert_eq!(three_attempts(shop, open().unwrap(), "COMMIT").await, NO_ORDER);
}

async fn assert_nothing_escapes<S: Driver>(shop: &Shop, open: impl Fn() -> Result<S>) {
    for end in [BORROWED_ROLLBACK, "COMMIT"] {
        assert_eq!(three_attempts(shop, open().unwrap(), end).await, NO_ORDER, "{end}");
    }
}

#[tokio::test]
async fn on_a_direct_connection_nothing_escapes_and_the_next_borrower_can_write() {
    let shop = Shop::new().await;
    let store = ledger(shop.url(), 1).store().clone();
    assert_nothing_escapes(&shop, || Ok(store.clone())).await;
    insert(&store.pool().get().await.unwrap()).await.unwrap();
    assert_eq!(shop.rows().await, (1, 10));
}

#[tokio::test]
async fn a_session_that_overrules_a_read_only_role_keeps_its_setting() {
    let shop = Shop::new().await;
    make_the_role_read_only(&shop).await;
    let ledger = ledger(shop.url(), 1);
    let pool = ledger.store().pool();
    let overrule = "SET default_transaction_read_only = off";
    pool.get().await.unwrap().batch_execute(overrule).await.unwrap();
    order(&ledger, "K1").await.unwrap();
    insert(&pool.get().await.unwrap()).await.unwrap();
    attempt(&ledger, "K2", BORROWED_ROLLBACK, Then::Succeeds).await;
    assert_eq!(shop.rows().await, (2, 1));
}

/// Each of the tripwire's settings, with its value and where that comes from.
const SETTINGS: &str = "SELECT concat_ws(' ', name, setting, source) FROM pg_settings
    WHERE name IN ('TimeZone', 'client_encoding', 'exit_on_error', 'default_transaction_read_only')
    AND $1::bigint = 0 ORDER BY name";

async fn assert_no_other_client_is_harmed<S: Driver>(shop: &Shop) {
    shop.set("TimeZone", "Asia/Tokyo").await;
    let pooler = Pooler::start(shop.url());
    let bystander = connect(pooler.url()).await.unwrap();
    let settings = async || {
        let rows = bystander.query_typed(SETTINGS, &[(&0_i64, Type::INT8)]).await.unwrap();
        Vec::from_iter(rows.iter().map(|row| row.get::<_, String>(0)))
    };
    let (before, done) = (settings().await, Notify::new());
    let watching = async {
        loop {
            bystander.batch_execute("CREATE TEMP TABLE mine () ON COMMIT DROP").await.unwrap();
            // A pooler sets each client's own time zone and encoding, so their source can change.
            let now = settings().await;
            for (now, before) in now.iter().zip(&before) {
                assert_eq!(now.split(' ').nth(1), before.split(' ').nth(1), "{now}");
            }
            if done.notified().now_or_never().is_some() {
                break;
            }
        }
    };
    tokio::join!(watching, async {
        assert_nothing_escapes(shop, || S::through_pooler(pooler.url())).await;
        done.notify_one();
    });
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn through_pgbouncer_nothing_escapes_and_no_other_client_is_harmed() {
    assert_no_other_client_is_harmed::<PostgresStore>(&Shop::new().await).await;
    #[cfg(feature = "sqlx")]
    assert_no_other_client_is_harmed::<idem_postgres::SqlxStore>(&Shop::new().await).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn through_pgbouncer_with_no_tripwire_an_escaped_write_holds_its_key() {
    let shop = unprotected_shop().await;
    let pooler = Pooler::start(shop.url());
    assert_an_escape_holds_its_key(&shop, || PostgresStore::through_pooler(pooler.url())).await;
    insert(&connect(pooler.url()).await.unwrap()).await.unwrap();
    assert_a_job_is_held(&shop, PostgresStore::through_pooler(pooler.url()).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn through_pgbouncer_a_read_only_default_lets_nothing_escape() {
    let shop = Shop::new().await;
    make_the_role_read_only(&shop).await;
    let pooler = Pooler::start(shop.url());
    assert_nothing_escapes(&shop, || PostgresStore::through_pooler(pooler.url())).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn through_pgbouncer_a_lost_reply_to_the_ledgers_rollback_holds_nothing() {
    let shop = unprotected_shop().await;
    let pooler = Pooler::start(shop.url());
    let proxy = Proxy::start(pooler.url()).await;
    let refusing = async |tx: &mut Tx<PostgresStore>| {
        insert(tx).await.unwrap();
        proxy.arm(b"ROLLBACK;", Fault::StallAfter);
        Err::<(), _>(Error::StoreBusy)
    };
    let answer = ledger(proxy.url(), 2).execute(&id("K1"), &5, refusing).await;
    assert!(matches!(answer, Err(Error::StoreBusy)), "{answer:?}");
    assert!(!order(&shop.ledger(), "K1").await.unwrap().replayed);
    assert_eq!((shop.rows().await, proxy.fired()), ((1, 1), 1));
}

/// A worker runs each job until it stops, and an operator then settles its step.
async fn assert_a_job_is_held<S: Driver + idem_core::store::JobStore>(shop: &Shop, store: S) {
    let ledger = Ledger::new(store).with_wait(Duration::from_secs(30));
    for then in EVERY_ENDING {
        let job = Job::new("create_order", move |mut steps: Steps<S>, (): ()| async move {
            let step = steps.local("order", async move |tx| {
                Ok(misbehave(tx, BORROWED_ROLLBACK, then, &Notify::new()).await.map(|()| 0)?)
            });
            step.await
        });
        let dropped = matches!(then, Then::IsDropped);
        let limit = Duration::from_secs(if dropped { 3 } else { 60 });
        let hurried = ledger.clone().with_hold_limit(limit);
        let first = async || {
            let (id, before) = (id(&idem_core::new_key()), shop.rows().await.0);
            let answer = hurried.run_job(&job, &id, &()).await;
            let held = matches!(answer, Err(Error::NeedsReconciliation { .. }));
            (id, before, held && shop.rows().await.0 > before)
        };
        let (id, before, held) = reaching(first, |(_, _, held)| *held || !dropped).await;
        assert!(held, "{then:?}");
        let run = async || ledger.run_job(&job, &id, &()).await;
        let resolve = async |resolution| {
            let held = ledger.lookup(&id).await.unwrap();
            ledger.resolve(&held, resolution, "on call", "checked").await.unwrap();
        };
        resolve(Resolution::Resume).await;
        assert!(matches!(run().await, Err(Error::NeedsReconciliation { .. })), "{then:?}");
        resolve(Resolution::Happened("17".into())).await;
        assert_eq!(run().await.unwrap().value, 17);
        assert_eq!(shop.rows().await.0, before + 1, "{then:?}");
    }
}

#[cfg(feature = "sqlx")]
mod on_sqlx {
    use std::sync::Arc;

    use idem_postgres::SqlxStore;
    use sqlx::{Connection, Executor, PgConnection};

    use super::super::sqlx_driver::{begin_order, ledger, order};
    use super::*;

    #[tokio::test]
    async fn nothing_escapes() {
        let shop = Shop::new().await;
        let open = || SqlxStore::direct(shop.url());
        assert_nothing_escapes(&shop, open).await;
        let in_one_message = "ROLLBACK; INSERT INTO orders DEFAULT VALUES";
        assert_eq!(three_attempts(&shop, open().unwrap(), in_one_message).await, NO_ORDER);
    }

    #[tokio::test]
    async fn the_handler_and_the_next_borrower_have_the_sessions_own_settings() {
        let shop = Shop::new().await;
        let ledger = ledger(shop.url());
        let pool = ledger.store().pool();
        let settings = || sqlx::query_scalar::<_, String>(SETTINGS).bind(0_i64);
        let session = || sqlx::query_scalar::<_, i32>("SELECT pg_backend_pid()").fetch_one(pool);
        for (key, set_up) in [("K1", "SELECT"), ("K2", "SET TimeZone = 'Asia/Tokyo'")] {
            pool.execute(set_up).await.unwrap();
            let before = (settings().fetch_all(pool).await.unwrap(), session().await.unwrap());
            // It fails, commits, and replays.
            for sql in ["SELECT 1/0", INSERT_ORDER, "SELECT"] {
                let id = id(key);
                let answer = ledger.execute(&id, &5, async |tx| {
                    assert_eq!(settings().fetch_all(&mut **tx).await?, before.0);
                    SqlxStore::batch(tx, sql).await
                });
                assert_eq!(answer.await.is_err(), sql.contains('/'));
                let after = (settings().fetch_all(pool).await.unwrap(), session().await.unwrap());
                assert_eq!(after, before, "{sql}");
            }
        }
        assert_eq!(shop.rows().await, (2, 2));
    }

    #[tokio::test]
    async fn a_retry_in_the_same_process_waits_for_a_batchs_hold() {
        let shop = unprotected_shop().await;
        let ledger = Ledger::new(SqlxStore::direct(shop.url()).unwrap());
        let (ledger, requests) = (ledger.with_wait(Duration::from_secs(30)), [(id("K1"), 5)]);
        let (escaped, go_on) = (Notify::new(), Notify::new());
        let batch = ledger.execute_batch(&requests, async |tx, _| {
            tx.execute("ROLLBACK").await?;
            tx.execute(INSERT_ORDER).await?;
            escaped.notify_one();
            go_on.notified().await;
            Result::Ok(vec![1])
        });
        let (batch, (single, again)) = tokio::join!(batch, async {
            escaped.notified().await;
            let early = order(&ledger.clone().with_wait(Duration::ZERO), "K1").await;
            assert!(early.as_ref().is_err_and(Error::is_retryable), "{early:?}");
            let again = ledger.execute_batch(&requests, async |_, _| Ok::<_, Error>(vec![2]));
            let (single, again, ()) =
                tokio::join!(biased; order(&ledger, "K1"), again, async { go_on.notify_one() });
            (single, again)
        });
        assert!(matches!(batch.unwrap_err().downcast_ref(), Some(Error::TransactionEnded)));
        assert!(matches!(single, Err(Error::NeedsReconciliation { .. })), "{single:?}");
        assert!(matches!(again.unwrap()[0], Err(Error::NeedsReconciliation { .. })));
        assert_eq!(shop.rows().await, (1, 1));
    }

    #[tokio::test]
    async fn a_cancel_does_not_hide_a_step_whose_write_escapes() {
        let shop = unprotected_shop().await;
        let open = || Ledger::new(SqlxStore::direct(shop.url()).unwrap());
        let (owner, operator, id) = (open(), open().with_wait(Duration::from_secs(30)), id("K1"));
        let (escaped, go_on) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let signals = (escaped.clone(), go_on.clone());
        let job = Job::new("create_order", move |mut steps: Steps<SqlxStore>, (): ()| {
            let (escaped, go_on) = signals.clone();
            async move {
                let step = steps.local("pay", async move |tx| {
                    SqlxStore::batch(tx, "ROLLBACK; INSERT INTO orders DEFAULT VALUES").await?;
                    escaped.notify_one();
                    go_on.notified().await;
                    Ok(())
                });
                step.await
            }
        });
        let cancelling = async {
            escaped.notified().await;
            operator.cancel_job(&id, "ana", "wrong payee").await
        };
        let (answer, state, ()) = tokio::join!(owner.run_job(&job, &id, &()), cancelling, async {
            let job = async || operator.lookup(&id).await.unwrap().job;
            until("the job is cancelled", async || job().await.is_some_and(|job| job.cancelled))
                .await;
            go_on.notify_one();
        });
        assert!(matches!(answer, Err(Error::NeedsReconciliation { .. })), "{answer:?}");
        assert_eq!(state.unwrap(), State::Held);
        assert_eq!(operator.lookup(&id).await.unwrap().job.unwrap().steps, ["pay"]);
        assert_eq!(shop.rows().await, (1, 1));
    }

    #[tokio::test]
    async fn an_escaped_write_holds_its_key() {
        let shop = unprotected_shop().await;
        assert_an_escape_holds_its_key(&shop, || SqlxStore::direct(shop.url())).await;
        assert_a_job_is_held(&shop, SqlxStore::direct(shop.url()).unwrap()).await;
    }

    #[tokio::test]
    #[ignore = "needs PgBouncer"]
    async fn an_escaped_write_holds_its_key_through_pgbouncer() {
        let shop = unprotected_shop().await;
        let pooler = Pooler::start(shop.url());
        assert_an_escape_holds_its_key(&shop, || SqlxStore::through_pooler(pooler.url())).await;
    }

    #[tokio::test]
    async fn a_read_only_default_lets_nothing_escape() {
        let shop = unprotected_shop().await;
        make_the_role_read_only(&shop).await;
        assert_nothing_escapes(&shop, || SqlxStore::direct(shop.url())).await;
        let ledger = ledger(shop.url());
        ledger.store().migrate().await.unwrap();
        order(&ledger, "K1").await.unwrap();
        assert_eq!(ledger.erase(&id("K1")).await.unwrap().requests, 1);
    }

    #[tokio::test]
    async fn an_operator_completes_fails_or_frees_a_held_key() {
        let shop = unprotected_shop().await;
        let ledger = ledger(shop.url());
        let resolve = async |key, resolution| {
            attempt(&ledger, key, "ROLLBACK", Then::Succeeds).await;
            assert!(matches!(order(&ledger, key).await, Err(Error::NeedsReconciliation { .. })));
            let held = ledger.jobs(Some(State::Held), None, 9).await.unwrap().remove(0);
            let resolve = async |how| ledger.resolve(&held, how, "on call", "checked").await;
            assert!(matches!(resolve(Resolution::Resume).await, Err(Error::Unresolvable { .. })));
            resolve(resolution).await.unwrap();
            let answer = order(&ledger, key).await;
            let again = resolve(Resolution::DidNotHappen).await;
            assert!(matches!(again, Err(Error::Unresolvable { .. })));
            answer.map(|outcome| (outcome.value, outcome.replayed))
        };
        assert_eq!(resolve("K1", Resolution::Happened("1".into())).await.unwrap(), (1, true));
        assert!(matches!(resolve("K2", Resolution::Fail).await, Err(Error::JobFailed { .. })));
        assert_eq!(resolve("K3", Resolution::DidNotHappen).await.unwrap(), (4, false));
        assert_eq!(shop.rows().await, (4, 3));
    }

    #[tokio::test]
    async fn after_a_failed_begin_the_connection_is_unusable() {
        let shop = unprotected_shop().await;
        let ledger = ledger(shop.url());
        let (mut attempt, first) = begin_order(&ledger, "K1").await;
        attempt.begin_with("BEGIN").await.unwrap_err();
        attempt.execute(INSERT_ORDER).await.unwrap_err();
        assert!(matches!(attempt.commit(&first).await, Err(Error::TransactionEnded)));
        assert_eq!(shop.rows().await.0, 0);
    }

    #[tokio::test]
    async fn a_function_that_keeps_the_connection_past_a_failed_begin_holds_its_key() {
        for begins_again in [false, true] {
            let shop = unprotected_shop().await;
            let ledger = ledger(shop.url());
            let (mut attempt, first) = begin_order(&ledger, "K1").await;
            let connection: &mut PgConnection = &mut attempt;
            connection.begin_with("BEGIN").await.unwrap_err();
            connection.execute(INSERT_ORDER).await.unwrap();
            if begins_again {
                drop(connection.begin().await.unwrap());
            }
            assert!(matches!(attempt.commit(&first).await, Err(Error::TransactionEnded)));
            assert!(matches!(order(&ledger, "K1").await, Err(Error::NeedsReconciliation { .. })));
            assert_eq!(shop.rows().await, (1, 1));
        }
    }

    #[tokio::test]
    async fn a_request_dropped_inside_a_nested_begin_or_commit_holds_nothing() {
        for (inside, has_tripwire) in [("begin", true), ("begin", false), ("commit", false)] {
            let shop = if has_tripwire { Shop::new().await } else { unprotected_shop().await };
            let proxy = Proxy::start(shop.url()).await;
            let (ledger, id) = (ledger(proxy.url()), id("K1"));
            let stall = |at| (at == inside).then(|| proxy.pause_replies_after(0));
            let nesting = ledger.execute(&id, &5, async |tx| {
                stall("begin");
                let mut nested = tx.begin().await?;
                nested.execute(INSERT_ORDER).await?;
                stall("commit");
                Result::Ok(nested.commit().await?)
            });
            tokio::select! {
                answer = nesting => panic!("{answer:?}"),
                () = proxy.reply_paused() => {}
            }
            proxy.release_replies();
            assert!(!order(&ledger, "K1").await.unwrap().replayed, "{inside}");
            assert_eq!(shop.rows().await, (1, 1));
        }
    }

    #[tokio::test]
    async fn a_request_dropped_inside_a_long_statement_is_held_only_if_it_had_escaped() {
        for (before, escaped) in [("SELECT 1", false), ("ROLLBACK", true)] {
            let shop = unprotected_shop().await;
            let ledger = Ledger::new(SqlxStore::direct(shop.url()).unwrap());
            let ledger = ledger.with_wait(Duration::from_secs(30));
            let (mut attempt, _) = begin_order(&ledger, "K1").await;
            attempt.execute(before).await.unwrap();
            attempt.execute(INSERT_ORDER).await.unwrap();
            tokio::select! {
                _ = attempt.execute("SELECT pg_sleep(600)") => panic!("woke"),
                () = shop.until_sessions(1, "wait_event = 'PgSleep'") => {}
            }
            drop(attempt);
            let retry = order(&ledger, "K1").await;
            assert_eq!(
                matches!(retry, Err(Error::NeedsReconciliation { .. })),
                escaped,
                "{retry:?}"
            );
            assert_eq!(shop.rows().await, (1, 1));
        }
    }
}
