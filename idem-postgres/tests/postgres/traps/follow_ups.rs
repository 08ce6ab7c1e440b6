use std::sync::Arc;

use idem_core::store::{Leased, OutboxStore, Settlement};
use idem_core::{Delivery, Job, Steps};
use tokio::sync::Barrier;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// From now on, the commit of a follow-up of the topic `late` waits for `OPEN_GATE`.
const CLOSE_GATE: &str = "
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER gate AFTER INSERT ON idem_follow_ups INITIALLY DEFERRED
    FOR EACH ROW WHEN (NEW.topic = 'late') EXECUTE FUNCTION gate();
    SELECT pg_advisory_lock(7)";
const OPEN_GATE: &str = "SELECT pg_advisory_unlock(7)";

async fn enqueue(ledger: &Ledger<PostgresStore>, key: &str, topics: &[&str]) {
    let (attempt, order) = begin_order(ledger, key).await;
    for topic in topics {
        attempt.enqueue(topic, "private").unwrap();
    }
    attempt.commit(&order).await.unwrap();
}

async fn lease(ledger: &Ledger<PostgresStore>, topic: &str) -> Vec<Leased> {
    ledger.store().lease(topic, 4, MINUTE, Instant::now() + MINUTE).await.unwrap()
}

/// Leases the topic's due follow-ups, gives them this state, and counts them.
pub(super) async fn relay(ledger: &Ledger<PostgresStore>, topic: &str, state: Delivery) -> u64 {
    let settlement = |leased| {
        let mut settlement = Settlement::of(&leased, state);
        settlement.due_in = (state == Delivery::Pending).then_some(Duration::ZERO);
        settlement
    };
    let settlements = Vec::from_iter(lease(ledger, topic).await.into_iter().map(settlement));
    ledger.store().settle(&settlements, Instant::now() + MINUTE).await.unwrap()
}

/// A job that has enqueued to `early`, and is inside a step that will enqueue to `late`.
struct InStep {
    shop: Shop,
    barrier: Arc<Barrier>,
    job: JoinHandle<Result<Outcome<()>, Error>>,
}

impl InStep {
    async fn new(level: &str, set_up: &str) -> Self {
        let (shop, barrier) = (Shop::new().await, Arc::new(Barrier::new(2)));
        shop.set("default_transaction_isolation", level).await;
        shop.sql(set_up).await;
        let (ledger, inner) = (shop.ledger(), barrier.clone());
        let job = Job::new("create_order", move |mut steps: Steps<PostgresStore>, (): ()| {
            let barrier = inner.clone();
            async move {
                steps.local("first", async |tx| Ok(tx.enqueue("early", "")?)).await?;
                let second = steps.local("second", async |tx| {
                    barrier.wait().await;
                    barrier.wait().await;
                    Ok(tx.enqueue("late", "")?)
                });
                second.await
            }
        });
        let job = tokio::spawn(async move { ledger.run_job(&job, &id("K1"), &()).await });
        barrier.wait().await;
        Self { shop, barrier, job }
    }

    async fn assert_ends_with_due(self, topics: &[&str]) {
        self.job.await.unwrap().expect("the relay interrupted the job");
        let found = self.shop.ledger().lookup(&id("K1")).await.unwrap().follow_ups;
        let due = found.iter().filter(|found| found.due_at.is_some()).map(|found| &found.topic);
        assert_eq!(Vec::from_iter(due), topics);
        assert_eq!(found.len(), 2);
    }
}

#[tokio::test]
async fn a_settlement_that_waits_for_a_steps_commit_makes_its_follow_up_due() {
    for level in LEVELS {
        let step = InStep::new(level, CLOSE_GATE).await;
        let ledger = step.shop.ledger();
        // The step locks a version of the row that is no longer the latest.
        assert_eq!(relay(&ledger, "early", Delivery::Pending).await, 1);
        step.barrier.wait().await;
        step.shop.until_sessions(1, "wait_event = 'advisory'").await;
        let settling =
            tokio::spawn(async move { relay(&ledger, "early", Delivery::Delivered).await });
        step.shop.until_sessions(1, "wait_event = 'transactionid'").await;
        step.shop.sql(OPEN_GATE).await;
        assert_eq!(settling.await.unwrap(), 1, "{level}");
        step.assert_ends_with_due(&["late"]).await;
    }
}

#[tokio::test]
async fn a_step_that_waits_for_a_settlement_sees_how_it_ended() {
    for level in LEVELS {
        for (end, due) in [("COMMIT", "late"), ("ROLLBACK", "early")] {
            let step = InStep::new(level, "").await;
            assert_eq!(lease(&step.shop.ledger(), "early").await.len(), 1);
            let settler = step.shop.connect().await;
            let settle = "BEGIN ISOLATION LEVEL READ COMMITTED;
                SELECT idem_settle(array[account], array[user_id], array[operation], array[key], array[id], array[fence], '{delivered}', '{}', '{}', '{1}', '{}') FROM idem_follow_ups";
            settler.batch_execute(settle).await.unwrap();
            step.barrier.wait().await;
            step.shop.until_sessions(1, "wait_event = 'transactionid'").await;
            settler.batch_execute(end).await.unwrap();
            step.assert_ends_with_due(&[due]).await;
        }
    }
}

#[tokio::test]
async fn a_delivery_since_a_steps_snapshot_neither_fails_nor_misleads_it() {
    for level in LEVELS {
        for (state, due) in [
            (Delivery::Delivered, &["late"][..]),
            (Delivery::Pending, &["early"]),
            (Delivery::Dead, &[]),
        ] {
            let step = InStep::new(level, "").await;
            assert_eq!(relay(&step.shop.ledger(), "early", state).await, 1);
            step.barrier.wait().await;
            step.assert_ends_with_due(due).await;
        }
    }
}

#[tokio::test]
async fn a_row_that_commits_after_a_later_one_was_delivered_is_still_leased() {
    let shop = Shop::new().await;
    shop.sql(CLOSE_GATE).await;
    let (ledger, slow) = (shop.ledger(), shop.ledger());
    let slow = tokio::spawn(async move { enqueue(&slow, "K1", &["late"]).await });
    shop.until_sessions(1, "wait_event = 'advisory'").await;
    enqueue(&ledger, "K2", &["early"]).await;
    shop.sql("UPDATE idem_follow_ups SET topic = 'late'").await;
    assert_eq!(relay(&ledger, "late", Delivery::Delivered).await, 1);

    shop.sql(OPEN_GATE).await;
    slow.await.unwrap();
    assert_eq!(relay(&ledger, "late", Delivery::Delivered).await, 1);
    assert_eq!(shop.number("SELECT count(settled_since) FROM idem_follow_ups").await, 2);
}

#[tokio::test]
async fn a_settled_follow_up_has_no_body() {
    let shop = Shop::new().await;
    let ledger = shop.ledger();
    enqueue(&ledger, "K1", &["pick"; 2]).await;
    let bodies = async || shop.number("SELECT count(body) FROM idem_follow_ups").await;
    relay(&ledger, "pick", Delivery::Delivered).await;
    relay(&ledger, "pick", Delivery::Dead).await;
    assert_eq!(bodies().await, 1);
    let dead = ledger.follow_ups(None, None, 1).await.unwrap().remove(0);
    assert!(ledger.skip_follow_up(&dead.id).await.unwrap());
    assert_eq!(bodies().await, 0);
}

#[tokio::test]
async fn plans_made_for_a_tiny_table_read_little_of_a_large_one() {
    // Statistics: none, of one pending row, and of one delivered row.
    for analyse_at in [None, Some(0), Some(1)] {
        let shop = Shop::new().await;
        shop.sql("ALTER TABLE idem_follow_ups SET (autovacuum_enabled = off)").await;
        // One connection, which settles on its generic plans while the table is tiny.
        let ledger = ledger(shop.url(), 1);
        let clean =
            async || ledger.store().clean("pick", Duration::ZERO, 4, Instant::now() + MINUTE).await;
        for round in 0..8 {
            enqueue(&ledger, &format!("K{round}"), &["pick"]).await;
            for moment in 0..2 {
                if round == 0 && analyse_at == Some(moment) {
                    shop.sql("VACUUM ANALYZE idem_follow_ups").await;
                }
                relay(&ledger, "pick", Delivery::Delivered).await;
            }
            assert_eq!(clean().await.unwrap(), 1);
        }
        shop.sql(
            "INSERT INTO idem_follow_ups (account, user_id, operation, key, id, topic, body, state, created_at, due_from, scheduled_at, settled_since, position, settled)
             SELECT 'A7', '', 'create_order', 'bulk' || n / 3, n, 'pick', '', CASE n % 3 WHEN 0 THEN 'delivered' ELSE 'pending' END,
                    now(), CASE n % 3 WHEN 1 THEN now() END, CASE n % 3 WHEN 1 THEN now() END,
                    CASE n % 3 WHEN 0 THEN idem_now() END, n, n % 3 = 0
             FROM generate_series(0, 8999) n;
             CREATE TABLE reads (entries numeric);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO reads SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
               WHERE relname LIKE 'idem_follow_ups%';
               RETURN NULL;
             END $$;
             CREATE TRIGGER note AFTER UPDATE OR DELETE ON idem_follow_ups EXECUTE FUNCTION note()",
        )
        .await;
        assert_eq!(relay(&ledger, "pick", Delivery::Delivered).await, 4);
        assert_eq!(clean().await.unwrap(), 4);
        let most = shop.number("SELECT max(entries)::bigint FROM reads").await;
        assert!((4..1000).contains(&most), "{analyse_at:?}: {most} entries were read");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start a server of its own"]
async fn ten_times_the_steps_write_about_ten_times_the_log_of_a_cluster() {
    let cluster = idem_test_servers::Cluster::start(&[("autovacuum", "off")]).unwrap();
    let shop = Shop::at(cluster.url()).await.migrated().await;
    let ledger = shop.ledger();
    let job = Job::new("create_order", |mut steps: Steps<PostgresStore>, count: u32| async move {
        for n in 0..count {
            let result = String::from_iter((0..55).map(|_| idem_core::new_key()));
            steps.local(&n.to_string(), async |_| Ok(result)).await?;
        }
        Ok(())
    });
    let written = || shop.number("SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint");
    let mut marks = vec![written().await];
    for count in [30, 300] {
        ledger.run_job(&job, &id(&count.to_string()), &count).await.unwrap();
        marks.push(written().await);
    }
    let (few, many) = (marks[1] - marks[0], marks[2] - marks[1]);
    println!("{few} and {many} bytes");
    assert!(many < 12 * few, "{few} and {many} bytes");
}

#[tokio::test]
async fn a_lease_that_read_the_time_before_a_receipt_does_not_cut_its_delay_short() {
    // The first is a lease that was delayed, and the second a clock that has stepped back since.
    for error in ["-50 s", "100 s"] {
        let shop = Shop::new().await;
        let ledger = shop.ledger();
        let (attempt, order) = begin_order(&ledger, "K1").await;
        attempt.enqueue_with("mail", "", idem_core::Schedule::after(MINUTE)).unwrap();
        attempt.commit(&order).await.unwrap();
        let due = "SELECT idem_ms(due_from) FROM idem_follow_ups";
        let before = shop.number(due).await;
        shop.sql(&format!(
            "CREATE SEQUENCE readings;
             CREATE OR REPLACE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
             AS $$ SELECT clock_timestamp() + CASE WHEN nextval('readings') <= 2 THEN interval '{error}' ELSE '0' END $$"
        ))
        .await;
        assert!(lease(&ledger, "mail").await.is_empty(), "{error}");
        assert_eq!(shop.number(due).await, before, "{error}");
    }
}
