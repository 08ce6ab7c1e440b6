use idem_test_servers::{Cluster, Fault, Proxy};

use super::*;

#[tokio::test]
async fn a_handlers_commit_stores_neither_claim_nor_order() {
    let shop = Shop::new().await;
    let (attempt, order) = begin_order(&shop.ledger(), "K1").await;
    let refusal = attempt.batch_execute("COMMIT").await.unwrap_err();
    assert!(refusal.as_db_error().unwrap().message().contains("belongs to the ledger"));
    assert!(matches!(attempt.commit(&order).await, Err(Error::TransactionEnded)));
    assert_eq!(shop.rows().await, (0, 0));
}

#[tokio::test]
async fn a_claim_whose_begin_was_lost_cannot_commit() {
    let shop = Shop::new().await;
    let claim =
        "SELECT idem_claim_key(p_account => 'A7', p_user => '', p_operation => 'op', p_key => 'K1',
        p_keep_ms => NULL, p_wait_ms => 0, p_busy_ms => 1000, p_hold_ms => 1000)";
    let refusal = shop.raw.batch_execute(claim).await.unwrap_err();
    assert_eq!(refusal.code().unwrap().code(), "ID001");
    // The refusal may have ended that session.
    assert_eq!(Shop::at(shop.url()).await.rows().await, (0, 0));
}

#[tokio::test]
async fn a_handler_may_check_its_constraints_early() {
    let shop = Shop::new().await;
    let (attempt, order) = begin_order(&shop.ledger(), "K1").await;
    attempt.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await.unwrap();
    attempt.commit(&order).await.unwrap();
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_receipt_after_the_handlers_rollback_leaves_the_rivals_result() {
    let shop = Shop::new().await;
    let (attempt, lost) = begin_order(&shop.ledger(), "K1").await;
    attempt.batch_execute("ROLLBACK; BEGIN READ WRITE").await.unwrap();
    insert(&attempt).await.unwrap();
    let rival = order(&shop.ledger(), "K1").await.unwrap();

    let error = attempt.commit(&lost).await.unwrap_err();
    assert!(matches!(error, Error::TransactionEnded) && !error.is_retryable());
    assert_eq!(order(&shop.ledger(), "K1").await.unwrap().value, rival.value);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_rejection_names_the_constraint_and_no_value() {
    let shop = Shop::new().await;
    shop.sql("CREATE TABLE cards (number text UNIQUE DEFERRABLE INITIALLY DEFERRED)").await;
    let (attempt, order) = begin_order(&shop.ledger(), "K1").await;
    attempt.batch_execute("INSERT INTO cards VALUES ('4242'), ('4242')").await.unwrap();
    let error = attempt.commit(&order).await.unwrap_err();
    let said = format!("{error:#} {error:?}");
    assert!(said.contains("cards_number_key") && !said.contains("4242"), "{said}");
    assert_eq!(shop.rows().await, (0, 0));
}

#[tokio::test]
async fn a_lost_verdict_is_unknown_and_the_retry_settles_it() {
    for (fault, committed) in [(Fault::CutBefore, false), (Fault::StallAfter, true)] {
        let shop = Shop::new().await;
        let proxy = Proxy::start(shop.url()).await;
        let ledger = ledger(proxy.url(), 1);
        let hurried = ledger.clone().with_hold_limit(Duration::from_secs(2));
        proxy.arm(b"COMMIT\0", fault);

        let lost = reaching(async || order(&hurried, "K1").await, |_| proxy.fired() == 1);
        let error = lost.await.unwrap_err();
        assert!(
            matches!(error, Error::CommitUnknown { .. }) && error.is_retryable(),
            "{fault:?}: {error}"
        );
        // The pool has one connection, so this also shows that the broken one was discarded.
        assert_eq!(order(&ledger, "K1").await.unwrap().replayed, committed, "{fault:?}");
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn a_commit_that_waits_for_a_missing_standby_is_unknown() {
    let settings = [("synchronous_standby_names", "absent"), ("synchronous_commit", "local")];
    let cluster = Cluster::start(&settings).unwrap();
    let ledger = ledger(cluster.url(), 2);
    ledger.store().migrate().await.unwrap();

    let hurried = ledger.clone().with_hold_limit(Duration::from_secs(1));
    let attempt = async || {
        let synchronous = async |tx: &mut idem_core::Tx<PostgresStore>| {
            let set = tx.batch_execute("SET LOCAL synchronous_commit = on").await;
            set.map_err(idem_postgres::store_error)
        };
        hurried.execute(&id("K1"), &5, synchronous).await
    };
    let answer = reaching(attempt, tried_to_commit).await;
    assert!(matches!(answer, Err(Error::CommitUnknown { .. })), "{answer:?}");
    // Had the wait been cancelled, the commit would be visible by now.
    assert!(matches!(
        order(&ledger.with_wait(Duration::from_secs(2)), "K1").await,
        Err(Error::InProgress { .. })
    ));
}

#[tokio::test]
async fn the_ledger_adds_no_round_trip_and_a_replay_waits_for_one() {
    let shop = Shop::new().await;
    let proxy = Proxy::start(shop.url()).await;
    let ledger = ledger(proxy.url(), 1);
    order(&ledger, "K0").await.unwrap();

    // The server gets all the way to the claim, and to the commit, with no reply passed on.
    let before = proxy.round_trips();
    proxy.pause_replies_after(0);
    let ((attempt, first), ()) = tokio::join!(begin_order(&ledger, "K1"), async {
        shop.until_sessions(1, "state = 'idle in transaction' AND backend_xid IS NOT NULL").await;
        proxy.release_replies();
    });
    proxy.pause_replies_after(0);
    let (committed, ()) = tokio::join!(attempt.commit(&first), async {
        until("the order is committed", async || shop.rows().await == (2, 2)).await;
        proxy.release_replies();
    });
    committed.unwrap();
    assert_eq!(proxy.round_trips() - before, 3, "BEGIN, the insert and COMMIT");

    proxy.arm(b"ROLLBACK", Fault::StallBefore);
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(proxy.round_trips() - before, 4);
}

#[tokio::test]
async fn receipts_are_heap_only_updates() {
    let shop = Shop::new().await;
    let ledger = ledger(shop.url(), 1);
    for n in 0..20 {
        order(&ledger, &format!("K{n}")).await.unwrap();
    }
    // A session reports its statistics when it ends.
    drop(ledger);
    let updates =
        "(SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'idem_requests') = 20";
    shop.until_sessions(1, &format!("pid = pg_backend_pid() AND {updates}")).await;
    let hot = "SELECT n_tup_hot_upd FROM pg_stat_user_tables WHERE relname = 'idem_requests'";
    assert_eq!(shop.number(hot).await, 20);
}

#[tokio::test]
async fn a_receipt_never_lands_in_another_ledgers_row() {
    let shop = Shop::new().await;
    shop.sql(&format!(
        "CREATE SCHEMA other; SET search_path = other; {}; RESET search_path",
        idem_postgres::SCHEMA
    ))
    .await;
    let other = ledger(&format!("{}?options=-csearch_path%3Dother,public", shop.url()), 1);
    let theirs = order(&other, "K1").await.unwrap().value;
    // Our next row then has the same address as theirs.
    drop(begin_order(&shop.ledger(), "K0").await);

    for path in ["other", "pg_catalog"] {
        let (attempt, ours) = begin_order(&shop.ledger(), "K2").await;
        attempt.batch_execute(&format!("SET LOCAL search_path = {path}")).await.unwrap();
        let error = attempt.commit(&ours).await.unwrap_err();
        assert!(format!("{error:#}").contains("search path"), "{error}");
    }
    assert_eq!(order(&other, "K1").await.unwrap().value, theirs);
    assert_eq!(shop.rows().await, (1, 0));
}

#[tokio::test]
async fn a_value_that_a_deferred_trigger_quotes_stays_out_of_the_error() {
    for body in ["RAISE 'bad card %', NEW.number", "PERFORM NEW.number::int"] {
        let shop = Shop::new().await;
        shop.sql(&format!(
            "CREATE TABLE cards (number text);
             CREATE FUNCTION vet() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; END $$;
             CREATE CONSTRAINT TRIGGER vet AFTER INSERT ON cards INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION vet()"
        ))
        .await;
        let (attempt, order) = begin_order(&shop.ledger(), "K1").await;
        attempt.batch_execute("INSERT INTO cards VALUES ('x4242')").await.unwrap();
        let error = attempt.commit(&order).await.unwrap_err();
        assert!(
            matches!(error, Error::CommitRejected { .. })
                && !format!("{error:#} {error:?}").contains("4242"),
            "{error}"
        );
        assert_eq!(shop.rows().await, (0, 0));
    }
}
