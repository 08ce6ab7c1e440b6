use idem_core::Delivery::Delivered;
use idem_core::store::OutboxStore;
use idem_core::{Forget, Schedule};

use super::follow_ups::relay;
use super::*;

async fn send(
    ledger: Ledger<PostgresStore>,
    key: &str,
    topic: &str,
    lines: &[&str],
) -> Result<(), Error> {
    let (attempt, order) = begin_order(&ledger, key).await;
    for line in lines {
        attempt.enqueue_with(topic, key, Schedule::now().in_line(*line))?;
    }
    attempt.commit(&order).await.map(drop)
}

async fn open_lines(shop: &Shop) -> i64 {
    shop.count("idem_lines").await
}

#[tokio::test]
async fn a_relay_does_not_wait_for_a_receipt_and_its_lines_move_on_however_that_ends() {
    for (level, commits) in LEVELS.into_iter().flat_map(|level| [(level, true), (level, false)]) {
        let shop = Shop::new().await;
        shop.set("default_transaction_isolation", level).await;
        let ledger = shop.ledger().with_retention(Duration::ZERO);
        send(ledger.clone(), &idem_core::new_key(), "early", &["M", "L"]).await.unwrap();
        let mut client = ledger.store().pool().get().await.unwrap();
        let (mut tx, id) = (client.transaction().await.unwrap(), id("K2"));
        let joined = ledger.execute_in(&mut tx, &id, &5, async |tx| {
            tx.enqueue_with("late", "", Schedule::now().in_line("L"))?;
            tx.enqueue_with("late", "", Schedule::now().in_line("M"))
        });
        joined.await.unwrap();

        assert_eq!(relay(&ledger, "early", Delivered).await, 2, "{level}");
        assert_eq!(relay(&ledger, "early", Delivered).await, 0);
        let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
        assert_eq!(ledger.store().clean("early", Duration::ZERO, 9, deadline).await.unwrap(), 0);
        ledger.forget(Forget::older_than(Duration::ZERO)).await.unwrap();
        if commits { tx.commit().await } else { tx.rollback().await }.unwrap();

        assert_eq!(relay(&ledger, "late", Delivered).await, if commits { 2 } else { 0 });
        assert_eq!(open_lines(&shop).await, 0);
        assert_eq!(ledger.store().clean("early", Duration::ZERO, 9, deadline).await.unwrap(), 2);
    }
}

#[tokio::test]
async fn a_receipt_that_waits_for_a_settlement_sees_how_it_ended() {
    for level in LEVELS {
        for (end, due) in [("COMMIT", 1), ("ROLLBACK", 0)] {
            let shop = Shop::new().await;
            shop.set("default_transaction_isolation", level).await;
            send(shop.ledger(), "K1", "early", &["L"]).await.unwrap();
            let settler = shop.connect().await;
            let skip = "BEGIN ISOLATION LEVEL READ COMMITTED;
                SELECT idem_settle('{}', '{}', '{}', '{}', array[id], '{}', '{skipped}', '{}', '{}', '{}', '{}') FROM idem_follow_ups";
            settler.batch_execute(skip).await.unwrap();
            let late = tokio::spawn(send(shop.ledger(), "K2", "late", &["L"]));
            shop.until_sessions(1, "wait_event = 'transactionid'").await;
            settler.batch_execute(end).await.unwrap();
            late.await.unwrap().unwrap();
            assert_eq!(relay(&shop.ledger(), "late", Delivered).await, due, "{level}, {end}");
            assert_eq!(open_lines(&shop).await, 1 - due as i64);
        }
    }
}

#[tokio::test]
async fn receipts_lock_lines_in_sorted_order() {
    let shop = Shop::new().await;
    let (ledger, locker) = (shop.ledger(), shop.connect().await);
    send(shop.ledger(), "K1", "early", &["M", "L"]).await.unwrap();
    locker
        .batch_execute("BEGIN; SELECT FROM idem_lines WHERE line = 'L' FOR UPDATE")
        .await
        .unwrap();
    let late = tokio::spawn(send(shop.ledger(), "K2", "late", &["M", "L"]));
    shop.until_sessions(1, "wait_event_type = 'Lock'").await;
    locker.batch_execute("SELECT FROM idem_lines FOR UPDATE NOWAIT; COMMIT").await.unwrap();
    late.await.unwrap().unwrap();
    assert_eq!(relay(&ledger, "early", Delivered).await, 2);
    assert_eq!(relay(&shop.ledger(), "late", Delivered).await, 2);
}

#[tokio::test]
async fn plans_made_for_a_short_line_read_little_of_a_long_one() {
    for analyse in [false, true] {
        let shop = Shop::new().await;
        shop.sql("ALTER TABLE idem_follow_ups SET (autovacuum_enabled = off)").await;
        // One connection, which settles on its generic plans while the table is tiny.
        let ledger = ledger(shop.url(), 1);
        for round in 0..8 {
            send(ledger.clone(), &format!("K{round}"), "pick", &["L"; 2]).await.unwrap();
            if analyse && round == 0 {
                shop.sql("VACUUM ANALYZE idem_follow_ups").await;
            }
            for _ in 0..2 {
                assert_eq!(relay(&ledger, "pick", Delivered).await, 1);
            }
        }
        let other = shop.ledger();
        for number in 0..100 {
            send(other.clone(), &format!("long{number}"), "pick", &["L"; 30]).await.unwrap();
        }
        shop.sql(
            "CREATE TABLE reads (entries numeric);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               INSERT INTO reads SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
               WHERE relname LIKE 'idem_follow_ups%';
               RETURN NULL;
             END $$;
             CREATE TRIGGER note AFTER INSERT OR UPDATE ON idem_follow_ups EXECUTE FUNCTION note()",
        )
        .await;
        send(ledger.clone(), "last", "pick", &["L"]).await.unwrap();
        assert_eq!(relay(&ledger, "pick", Delivered).await, 1);
        let most = shop.number("SELECT max(entries)::bigint FROM reads").await;
        assert!((1..1000).contains(&most), "{analyse}: {most} entries were read");
    }
}

#[tokio::test]
async fn a_settlement_takes_no_line_while_it_may_still_wait_for_a_follow_up() {
    let shop = Shop::new().await;
    let (ledger, job) = (shop.ledger(), shop.connect().await);
    send(shop.ledger(), "K1", "pick", &["L"]).await.unwrap();
    send(shop.ledger(), "K2", "pick", &["M"]).await.unwrap();
    job.batch_execute("BEGIN; SELECT FROM idem_follow_ups WHERE key = 'K2' FOR KEY SHARE")
        .await
        .unwrap();
    let settling = tokio::spawn(async move { relay(&ledger, "pick", Delivered).await });
    shop.until_sessions(1, "wait_event_type = 'Lock'").await;
    job.batch_execute("SELECT FROM idem_lines FOR UPDATE NOWAIT; COMMIT").await.unwrap();
    assert_eq!((settling.await.unwrap(), open_lines(&shop).await), (2, 0));
}
