use idem_core::Forget;

use super::*;

/// A UUIDv7 from 2024.
const OLD_KEY: &str = "01900000-0001-7000-8000-000000000000";

async fn order_with_reference(ledger: &Ledger<PostgresStore>, key: &str) {
    let (attempt, order) = begin_order(ledger, key).await;
    attempt.set_reference(format!("order/{order}")).unwrap();
    attempt.commit(&order).await.unwrap();
}

async fn forget(ledger: &Ledger<PostgresStore>) -> u64 {
    ledger.forget(Forget::older_than(Duration::ZERO)).await.unwrap().refused
}

#[tokio::test]
async fn a_receipt_with_a_reference_and_a_window_is_a_heap_only_update() {
    let shop = Shop::new().await;
    // Unlike the shared statistics, a transaction's own are there at once.
    shop.sql(
        "CREATE TABLE heap_only (updates bigint);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO heap_only VALUES (pg_stat_get_xact_tuples_hot_updated(TG_RELID));
           RETURN NULL;
         END $$;
         CREATE TRIGGER note AFTER UPDATE ON idem_requests EXECUTE FUNCTION note()",
    )
    .await;
    let ledger = shop.ledger().with_retention(Duration::from_secs(3600));
    order_with_reference(&ledger.with_payload_kept("create_order"), "K1").await;

    assert_eq!(shop.number("SELECT updates FROM heap_only").await, 1);
    assert_eq!(shop.number("SELECT count(reference || expires_at) FROM idem_requests").await, 1);
}

#[tokio::test]
async fn a_snapshot_from_before_a_key_was_placed_and_forgotten_does_not_run_it_again() {
    // The first raise inserts the operation's horizon, and a later one updates it.
    for (level, raised_before) in
        LEVELS.into_iter().flat_map(|level| [(level, false), (level, true)])
    {
        let shop = Shop::new().await;
        shop.set("default_transaction_isolation", level).await;
        if raised_before {
            shop.sql("INSERT INTO idem_horizons VALUES ('create_order', '2020-01-01')").await;
        }
        // The late claim takes its snapshot, and then waits here.
        shop.sql(
            "ALTER FUNCTION idem_claim_key RENAME TO claim;
             CREATE FUNCTION idem_claim_key(text, text, text, text, bigint, bigint, bigint, bigint)
             RETURNS bytea[] LANGUAGE sql AS $$
                 SELECT pg_advisory_xact_lock_shared(7) WHERE $5 IS NULL;
                 SELECT claim($1, $2, $3, $4, $5, $6, $7, $8)
             $$;
             SELECT pg_advisory_lock(7)",
        )
        .await;
        let late = spawn_order(shop.ledger(), OLD_KEY);
        shop.until_sessions(1, "wait_event = 'advisory'").await;

        let other = shop.ledger().with_retention(Duration::ZERO);
        order(&other, OLD_KEY).await.unwrap();
        assert_eq!(forget(&other).await, 1);
        shop.sql("SELECT pg_advisory_unlock(7)").await;

        let answer = late.await.unwrap();
        assert!(matches!(answer, Err(Error::Expired { .. })), "{level}: {answer:?}");
        assert_eq!(shop.rows().await, (1, 0));
    }
}

#[tokio::test]
async fn forgetting_a_request_removes_its_reference_and_no_other() {
    let shop = Shop::new().await;
    let ledger = shop.ledger().with_retention(Duration::ZERO);
    order_with_reference(&ledger, OLD_KEY).await;
    order_with_reference(&ledger, "K1").await;
    assert_eq!(ledger.sweep().await.unwrap(), 2);
    assert_eq!(shop.count("idem_references").await, 2);

    assert_eq!(forget(&ledger).await, 1);
    let left = shop.raw.query_one("SELECT key FROM idem_references", &[]).await.unwrap();
    assert_eq!(left.get::<_, &str>(0), "K1");
    assert_eq!(shop.rows().await, (2, 1));
}

#[tokio::test]
async fn a_retry_does_not_wait_for_a_sweep_of_its_row_below_serializable() {
    for level in &LEVELS[..2] {
        let shop = Shop::new().await;
        shop.set("default_transaction_isolation", level).await;
        let ledger = shop.ledger().with_retention(Duration::ZERO);
        for key in ["K1", "K2"] {
            order(&ledger, key).await.unwrap();
        }
        order(&shop.ledger(), "K3").await.unwrap();
        // The sweep has changed K1 by the time that it stops at K2.
        let blocker = shop.connect().await;
        blocker
            .batch_execute("BEGIN; SELECT FROM idem_requests WHERE key = 'K2' FOR UPDATE")
            .await
            .unwrap();
        let sweeper = shop.ledger();
        let sweep = tokio::spawn(async move { sweeper.sweep().await });
        shop.until_sessions(1, "wait_event = 'transactionid'").await;

        // The sweep stays stopped until both have their answers, so no wait would be long enough.
        assert!(matches!(order(&ledger, "K1").await, Err(Error::Expired { .. })), "{level}");
        assert!(order(&ledger, "K3").await.unwrap().replayed, "{level}");
        blocker.batch_execute("ROLLBACK").await.unwrap();
        assert_eq!(sweep.await.unwrap().unwrap(), 2);
        assert_eq!(shop.rows().await, (3, 3));
    }
}

#[tokio::test]
async fn a_job_that_changes_its_reference_leaves_only_the_last() {
    let shop = Shop::new().await;
    let job = idem_core::Job::<idem_postgres::PostgresStore, _, _>::new(
        "create_order",
        |mut steps, ()| async move {
            for name in ["cart/1", "order/1"] {
                steps.local(name, async |tx| Ok(tx.set_reference(name)?)).await?;
            }
            Ok(())
        },
    );
    shop.ledger().run_job(&job, &id("K1"), &()).await.unwrap();
    let left = shop.raw.query_one("SELECT reference FROM idem_references", &[]).await.unwrap();
    assert_eq!(left.get::<_, &str>(0), "order/1");
}

#[tokio::test]
async fn a_page_of_a_rare_state_reads_little_of_a_large_account() {
    let shop = Shop::new().await;
    shop.sql(
        "INSERT INTO idem_requests (account, user_id, operation, key, state, created_at)
         SELECT 'A7', '', 'create_order', n,
                CASE WHEN n > 29000 THEN 'voided' WHEN n % 2 = 0 THEN 'expired' ELSE 'completed' END, idem_now()
         FROM generate_series(10000, 29999) n;
         ANALYZE idem_requests;
         CREATE OR REPLACE FUNCTION idem_ms(timestamptz) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN
           ASSERT (SELECT sum(pg_stat_get_xact_tuples_returned(oid)) < 500 FROM pg_class
                   WHERE relname LIKE 'idem_requests%'), 'it read too much';
           RETURN (date_part('epoch', $1) * 1000)::bigint;
         END $$",
    )
    .await;
    let (ledger, voided) = (shop.ledger(), Some(idem_core::State::Voided));
    let page = ledger.list(id("K1").scope(), voided, None, 10).await.unwrap();
    assert_eq!((page.len(), page[0].id.key()), (10, "29001"));
}
