//! Servers that are set up in ordinary ways that a ledger can get wrong.

use idem_core::store::OutboxStore;
use idem_core::{Delivery, DeliveryError, Forget, Job, Message, Relay, State, Steps};
use idem_test_servers::{Cluster, Replication};

use super::*;

const OLD_KEY: &str = "01900000-0001-7000-8000-000000000000";

/// Stores a follow-up for each body, and relays until each has been tried. `bad` ones fail for good.
async fn deliver(ledger: &Ledger<PostgresStore>, bodies: &[&str]) -> Vec<idem_core::FollowUp> {
    for body in bodies {
        ledger.execute(&id(body), &5, async |tx| tx.enqueue("mail", body)).await.unwrap();
    }
    let stored = async || {
        let mut found = Vec::new();
        for body in bodies {
            found.extend(ledger.lookup(&id(body)).await.unwrap().follow_ups);
        }
        found
    };
    // All end together, so that they are settled together.
    let together = std::sync::Arc::new(tokio::sync::Barrier::new(bodies.len()));
    let relay = Relay::new(ledger).topic("mail", move |message: Message<String>| {
        let together = together.clone();
        async move {
            together.wait().await;
            if message.body == "bad" { Err(DeliveryError::permanent("can’t")) } else { Ok(()) }
        }
    });
    relay
        .run(until("each has been tried", async || {
            stored().await.iter().all(|found| found.attempts > 0)
        }))
        .await;
    stored().await
}

#[tokio::test]
async fn a_latin1_database_stores_any_error_of_a_delivery() {
    let shop = Shop::in_latin1().await;
    let found = deliver(&shop.ledger(), &["K1", "bad", "K2"]).await;
    let states = Vec::from_iter(found.iter().map(|found| found.state));
    assert_eq!(states, [Delivery::Delivered, Delivery::Dead, Delivery::Delivered]);
    assert_eq!(found[1].error.as_deref(), Some("can’t"));
}

#[tokio::test]
async fn a_settlement_that_the_database_refuses_spoils_no_other() {
    let shop = Shop::new().await;
    shop.sql("ALTER TABLE idem_follow_ups ADD CHECK (state <> 'dead')").await;
    let found = deliver(&shop.ledger(), &["K1", "bad", "K2"]).await;
    let states = Vec::from_iter(found.iter().map(|found| found.state));
    assert_eq!(states, [Delivery::Delivered, Delivery::Pending, Delivery::Delivered]);
}

#[tokio::test]
async fn the_ledgers_commits_wait_for_the_disk_whatever_the_default() {
    for (default, expected) in [("off", "local"), ("remote_write", "remote_write")] {
        let shop = Shop::new().await;
        shop.set("synchronous_commit", default).await;
        shop.sql(
            "CREATE TABLE commits (setting text);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN INSERT INTO commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER note AFTER UPDATE OR DELETE ON idem_requests
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
        )
        .await;
        let ledger = shop.ledger().with_retention(Duration::ZERO);
        order(&ledger, OLD_KEY).await.unwrap();
        ledger.void(&id("K2")).await.unwrap();
        ledger.forget(Forget::older_than(Duration::ZERO)).await.unwrap();
        let agreeing = format!("SELECT count(*) FROM commits WHERE setting = '{expected}'");
        assert_eq!(shop.number(&agreeing).await, 3);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn a_steps_key_survives_a_crash_of_a_cluster_that_commits_lazily() {
    let settings = [("synchronous_commit", "off"), ("wal_writer_delay", "10s")];
    let cluster = Cluster::start(&settings).unwrap();
    let ledger = ledger(cluster.url(), 2);
    ledger.store().migrate().await.unwrap();
    let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let job = Job::new("create_order", move |mut steps: Steps<PostgresStore>, (): ()| {
        let sender = sender.clone();
        let charge = async move |call: idem_core::Call| {
            sender.send(call.key)?;
            std::future::pending::<Result<(), _>>().await
        };
        async move { steps.remote("charge", charge).await }
    });
    let id = id("K1");
    let key = tokio::select! {
        ended = ledger.run_job(&job, &id, &()) => panic!("{ended:?}"),
        key = calls.recv() => key,
    };
    cluster.restart().unwrap();
    let found = super::ledger(cluster.url(), 1).lookup(&id).await.unwrap();
    assert_eq!(found.job.unwrap().key_in_doubt, key);
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
async fn a_subscriber_cluster_copies_the_ledger_and_follows_its_deliveries() {
    let publisher = Cluster::start(&[("wal_level", "logical")]).unwrap();
    let subscriber = Cluster::start(&[]).unwrap();
    let (theirs, ours) = (Shop::at(subscriber.url()).await, Shop::at(publisher.url()).await);
    ours.sql("CREATE PUBLICATION everything FOR ALL TABLES").await;
    ours.set("default_transaction_isolation", "serializable").await;
    let (ledger, copy) = (ours.ledger(), theirs.ledger());
    for ledger in [&ledger, &copy] {
        ledger.store().migrate().await.unwrap();
    }
    let brief = ledger.clone().with_retention(Duration::ZERO);
    brief.execute(&id(OLD_KEY), &5, async |tx| tx.set_reference("order/1")).await.unwrap();
    ledger.forget(Forget::older_than(Duration::ZERO)).await.unwrap();
    deliver(&ledger, &["K1"]).await;

    let subscribe = format!(
        "CREATE SUBSCRIPTION everything CONNECTION '{}' PUBLICATION everything",
        publisher.url()
    );
    theirs.sql(&subscribe).await;
    theirs.until("bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel").await;
    assert_eq!(copy.lookup(&id(OLD_KEY)).await.unwrap().state, State::Expired);

    let found = deliver(&ledger, &["K2", "bad"]).await;
    assert_eq!([found[0].state, found[1].state], [Delivery::Delivered, Delivery::Dead]);
    let minute = tokio::time::Instant::now() + Duration::from_secs(60);
    assert_eq!(ledger.store().clean("mail", Duration::ZERO, 9, minute).await.unwrap(), 2);
    theirs.until("string_agg(state, ' ') = 'dead' IS TRUE FROM idem_follow_ups").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
async fn a_standby_is_refused_and_its_connection_leaves_the_pool() {
    let primary = Cluster::start(&[]).unwrap();
    ledger(primary.url(), 1).store().migrate().await.unwrap();
    let standby = primary.standby(Replication::Asynchronous).unwrap();

    async fn assert_refused<S: idem_core::store::RecordStore>(
        ledger: Ledger<S>,
        open: impl Fn(&S) -> usize,
    ) {
        let (id, scope) = (id("K1"), Scope::account("A7"));
        for error in [
            ledger.lookup(&id).await.unwrap_err(),
            ledger.erase(&id).await.unwrap_err(),
            ledger.erase_scope(&scope).await.unwrap_err(),
            ledger.list(&scope, None, None, 9).await.unwrap_err(),
            ledger.void(&id).await.unwrap_err(),
        ] {
            assert!(error.is_retryable() && format!("{error:#}").contains("standby"), "{error}");
        }
        assert_eq!(open(ledger.store()), 0);
    }
    assert_refused(ledger(standby.url(), 4), |store| store.pool().status().size).await;
    #[cfg(feature = "sqlx")]
    assert_refused(super::sqlx_driver::ledger(standby.url()), |store| store.pool().size() as usize)
        .await;
}

#[tokio::test]
async fn row_level_security_on_a_ledgers_table_is_refused_by_name() {
    for table in ["idem_requests", "idem_horizons", "idem_follow_ups"] {
        let shop = Shop::new().await;
        let brief = shop.ledger().with_retention(Duration::ZERO);
        order(&brief, OLD_KEY).await.unwrap();
        brief.forget(Forget::older_than(Duration::ZERO)).await.unwrap();
        order(&shop.ledger(), "K1").await.unwrap();
        shop.sql(&format!(
            "GRANT ALL ON ALL TABLES IN SCHEMA public TO pg_monitor;
             GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO pg_monitor;
             ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
             CREATE POLICY hides ON {table} USING (false) WITH CHECK (true)"
        ))
        .await;
        shop.set("role", "pg_monitor").await;

        let ledger = shop.ledger();
        let mut errors = vec![ledger.lookup(&id("K1")).await.unwrap_err()];
        errors.push(match table {
            "idem_requests" => order(&ledger, "K1").await.unwrap_err(),
            "idem_horizons" => order(&ledger, OLD_KEY).await.unwrap_err(),
            _ => ledger.backlog().await.unwrap_err(),
        });
        for error in errors.iter().map(|error| format!("{error:#}")) {
            assert!(
                error.contains("turn row-level security off") && error.contains(table),
                "{error}"
            );
        }
        assert_eq!(shop.rows().await, (2, 1));
    }
}

#[tokio::test]
async fn a_looser_timeout_that_is_already_running_is_restarted() {
    let shop = Shop::new().await;
    // Before PostgreSQL 17 there is no such timeout to set.
    let since_17 = shop.count("pg_settings WHERE name = 'transaction_timeout'").await;
    let setting = if since_17 > 0 { "transaction_timeout" } else { "statement_timeout" };
    shop.sql(&format!("SET {setting} = '1h'")).await;
    let sleeping = "BEGIN; SELECT idem_limit_transaction(200);
        SELECT set_config('statement_timeout', '0', true) WHERE idem_has_transaction_timeout();
        SELECT pg_sleep(60)";
    let error = shop.raw.batch_execute(sleeping).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("timeout"), "{error}");
}

/// As Citus gives for a worker node that dies during a statement.
#[tokio::test]
async fn an_internal_error_in_a_statement_is_retryable() {
    let shop = Shop::new().await;
    let ledger = shop.ledger();
    shop.sql(
        "CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE internal_error; END $$",
    )
    .await;
    for table in ["idem_requests", "orders"] {
        shop.sql(&format!("CREATE TRIGGER lose BEFORE INSERT ON {table} EXECUTE FUNCTION lose()"))
            .await;
        let error = order(&ledger, "K1").await.unwrap_err();
        assert!(error.is_retryable() && format!("{error:#}").contains("XX000"), "{error:#}");
        assert_eq!(shop.rows().await, (0, 0));
        shop.sql(&format!("DROP TRIGGER lose ON {table}")).await;
    }
    assert!(!order(&ledger, "K1").await.unwrap().replayed);
}

/// As Supavisor and Neon do for a full pool, or a server that is waking.
#[tokio::test]
async fn an_internal_error_at_login_is_retryable() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://shop@{}/shop?sslmode=disable", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut start_up = vec![0; client.read_u32().await.unwrap() as usize - 4];
            client.read_exact(&mut start_up).await.unwrap();
            let fields = b"SFATAL\0VFATAL\0CXX000\0Mmax clients reached\0\0";
            let length = (fields.len() as u32 + 4).to_be_bytes();
            client.write_all(&[&b"E"[..], &length, fields].concat()).await.unwrap();
        }
    });
    let errors = [
        order(&ledger(&url, 1), "K1").await.unwrap_err(),
        #[cfg(feature = "sqlx")]
        super::sqlx_driver::order(&super::sqlx_driver::ledger(&url), "K1").await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.is_retryable() && format!("{error:#}").contains("max clients"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn behind_pgbouncer_a_connection_is_lent_again_only_after_its_rollback() {
    let shop = Shop::new().await;
    let pooler = idem_test_servers::Pooler::start(shop.url());
    let proxy = idem_test_servers::Proxy::start(pooler.url()).await;
    let ledger = ledger(proxy.url(), 1);
    order(&ledger, "K1").await.unwrap();
    proxy.arm(b"ROLLBACK", idem_test_servers::Fault::StallAfter);
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    // On the connection whose ROLLBACK has no answer, this would get none either.
    order(&ledger, "K2").await.unwrap();
    assert_eq!((proxy.fired(), shop.rows().await), (1, (2, 2)));
}
