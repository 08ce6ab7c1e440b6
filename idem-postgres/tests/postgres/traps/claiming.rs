use super::*;

const QUEUED: &str = "wait_event = 'advisory'";

#[tokio::test]
async fn a_winner_deleted_before_it_can_be_read_leaves_the_key_to_the_waiter() {
    let shop = Shop::new().await;
    let (first, order) = begin_order(&shop.ledger(), "K1").await;
    first.commit(&order).await.unwrap();
    // Under SERIALIZABLE the claim inserts first, so this runs between its conflict and its read.
    shop.set("default_transaction_isolation", "serializable").await;
    shop.sql(
        "CREATE FUNCTION deleter() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN DELETE FROM idem_requests WHERE result IS NOT NULL; RETURN NULL; END $$;
         CREATE TRIGGER deleter AFTER INSERT ON idem_requests EXECUTE FUNCTION deleter()",
    )
    .await;

    assert!(!super::order(&shop.ledger(), "K1").await.unwrap().replayed);
    assert_eq!(shop.rows().await, (2, 1));
}

#[tokio::test]
async fn a_replay_does_not_wait_for_a_writer_of_its_row() {
    for level in &LEVELS[..2] {
        let shop = Shop::new().await;
        shop.set("default_transaction_isolation", level).await;
        let ledger = shop.ledger();
        order(&ledger, "K1").await.unwrap();
        shop.sql("BEGIN; UPDATE idem_requests SET result = NULL").await;

        // The writer stays until the replay has its answer, so no wait would be long enough.
        assert!(order(&ledger, "K1").await.unwrap().replayed, "{level}");
        shop.sql("ROLLBACK").await;
        assert_eq!(shop.rows().await, (1, 1));
    }
}

#[tokio::test]
async fn neighbouring_keys_do_not_abort_each_other_under_serializable() {
    let shop = Shop::new().await;
    shop.set("default_transaction_isolation", "serializable").await;
    let ledger = shop.ledger();
    // Statistics of a tiny table tempt the planner into a scan, which locks the whole table.
    order(&ledger, "K0").await.unwrap();
    shop.sql("ANALYZE").await;
    let mut attempts = Vec::new();
    for key in ["K1", "K2", "K3", "K4"] {
        attempts.push(begin_order(&ledger, key).await);
    }
    for (attempt, order) in attempts {
        attempt.commit(&order).await.unwrap();
    }
    assert_eq!(shop.rows().await, (5, 5));
}

#[tokio::test]
async fn a_wait_does_not_start_afresh_when_the_first_attempt_rolls_back() {
    let shop = Shop::new().await;
    let (first, _) = begin_order(&shop.ledger(), "K1").await;
    let second = shop.ledger();
    let second = tokio::spawn(async move { begin_order(&second, "K1").await });
    shop.until_sessions(1, QUEUED).await;
    let third = spawn_order(shop.ledger(), "K1");
    shop.until_sessions(2, QUEUED).await;
    let latest_wait = "SELECT (extract(epoch FROM max(waitstart)) * 1e6)::bigint FROM pg_locks
        WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    shop.until_sessions(2, "pid IN (SELECT pid FROM pg_locks WHERE waitstart IS NOT NULL)").await;
    let waiting_since = shop.number(latest_wait).await;

    drop(first);
    let (second, order) = second.await.unwrap();
    assert_eq!(shop.number(latest_wait).await, waiting_since);
    second.commit(&order).await.unwrap();
    assert_eq!(third.await.unwrap().unwrap().value, order);
    assert_eq!(shop.rows().await, (1, 1));
}

#[tokio::test]
async fn a_zero_wait_does_not_fail_distinct_keys() {
    let shop = Shop::new().await;
    let orders = (0..8).map(|worker| {
        let ledger = shop.ledger().with_wait(Duration::ZERO);
        tokio::spawn(async move {
            drop(ledger.store().pool().get().await.unwrap());
            for n in 0..20 {
                let (key, mut asked) = (format!("K{worker}-{n}"), std::time::Instant::now());
                // Only a machine that stalls for the store's own shortest wait may fail one.
                while let Err(error) = order(&ledger, &key).await {
                    assert!(matches!(error, Error::StoreBusy | Error::Store { .. }), "{error}");
                    assert!(asked.elapsed() > Duration::from_millis(200), "{error}");
                    assert!(error.is_retryable(), "{error}");
                    asked = std::time::Instant::now();
                }
            }
        })
    });
    futures_util::future::try_join_all(orders).await.unwrap();
    assert_eq!(shop.rows().await, (160, 160));
}

#[tokio::test]
async fn a_wait_that_runs_out_behind_a_migration_is_store_busy() {
    let shop = Shop::new().await;
    let ledger = shop.ledger().with_wait(Duration::ZERO);
    drop(ledger.store().pool().get().await.unwrap());
    shop.sql("BEGIN; LOCK idem_requests").await;
    let answered = |answer: &Result<_, _>| !matches!(answer, Err(Error::Store { .. }));
    let answer = reaching(async || order(&ledger, "K1").await, answered).await;
    assert!(matches!(answer, Err(Error::StoreBusy)));
    shop.sql("ROLLBACK").await;
    assert_eq!(shop.rows().await, (0, 0));
}

#[tokio::test]
async fn the_handler_keeps_the_applications_timeouts_and_ours_end_with_the_transaction() {
    async fn timeouts(client: &Client) -> String {
        let sql = "SELECT concat_ws(' ', current_setting('lock_timeout'), current_setting('statement_timeout'),
            current_setting('idle_in_transaction_session_timeout'), current_setting('enable_seqscan'))";
        client.query_one(sql, &[]).await.unwrap().get(0)
    }
    let shop = Shop::new().await;
    shop.set("lock_timeout", "7s").await;
    shop.set("statement_timeout", "20s").await;
    let ledger = ledger(shop.url(), 1);

    let (attempt, order) = begin_order(&ledger, "K1").await;
    assert_eq!(timeouts(&attempt).await, "7s 20s 60500ms on");
    attempt.commit(&order).await.unwrap();
    assert_eq!(timeouts(&ledger.store().pool().get().await.unwrap()).await, "7s 20s 0 on");
}

#[tokio::test]
async fn a_requests_lock_goes_by_the_name_of_its_ledgers_schema() {
    let shop = Shop::new().await;
    let url = format!("{}?options=-csearch_path%3Dtenant,public", shop.url());
    let locks = "SELECT bit_xor(classid::bigint << 32 | objid::bigint) FROM pg_locks WHERE locktype = 'advisory'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let mut seen = Vec::new();
    // The second ledger has the first one's name and other oids, as on another node.
    for _ in 0..2 {
        shop.sql("DROP SCHEMA IF EXISTS tenant CASCADE; CREATE SCHEMA tenant").await;
        let tenant = ledger(&url, 1);
        tenant.store().migrate_separate().await.unwrap();
        let (attempt, placed) = begin_order(&tenant, "K1").await;
        seen.push(shop.number(locks).await);
        // The same request in another schema does not queue behind it.
        order(&shop.ledger(), "K1").await.unwrap();
        attempt.commit(&placed).await.unwrap();
        shop.sql("DELETE FROM idem_requests").await;
    }
    assert_eq!(seen[0], seen[1]);
    assert_eq!(shop.rows().await, (4, 0));
}
