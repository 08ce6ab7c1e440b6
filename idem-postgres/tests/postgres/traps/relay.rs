//! A running relay, on a database that is slow, counts its transactions or refuses some.

use idem_core::{Message, Relay, Schedule};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DELIVERED: &str = "SELECT count(*) FROM idem_follow_ups WHERE state = 'delivered'";
const LEASED: &str =
    "SELECT count(*) FROM idem_follow_ups WHERE state = 'pending' AND attempts > 0";
const EXCHANGES: &str = "SELECT last_value FROM exchanges";

/// Counts the transactions that settle or lease, and makes each take this many seconds.
async fn watch(shop: &Shop, seconds: f64) {
    shop.sql(&format!(
        "CREATE SEQUENCE exchanges;
         CREATE OR REPLACE FUNCTION idem_mend_schedules() RETURNS text[] LANGUAGE sql
         AS $$ SELECT NULL::text[] FROM nextval('exchanges'), pg_sleep({seconds}) $$"
    ))
    .await;
}

/// Waits until `sql` gives `expected`.
async fn until_number(shop: &Shop, sql: &str, expected: i64) {
    shop.until(&format!("({sql}) = {expected}")).await;
}

async fn send(ledger: &Ledger<PostgresStore>, key: &str, count: i64, schedule: Schedule) {
    let (attempt, order) = begin_order(ledger, key).await;
    (0..count).for_each(|n| attempt.enqueue_with("pick", &n, schedule.clone()).unwrap());
    attempt.commit(&order).await.unwrap();
}

/// A relay for `pick`, whose deliveries hang from the `hangs_from`th until their `Sender` is dropped.
struct Running {
    calls: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

fn start(relay: Relay<PostgresStore>, hangs_from: usize) -> Running {
    let ((sender, calls), (stop, stopped)) = (mpsc::unbounded_channel(), oneshot::channel());
    let started = std::sync::atomic::AtomicUsize::new(0);
    let relay = relay.with_poll(DAY).topic("pick", move |_: Message<i64>| {
        let (call, ended) = oneshot::channel();
        let hangs = started.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= hangs_from;
        drop(sender.send(call));
        async move {
            if hangs {
                let _ = ended.await;
            }
            Ok(())
        }
    });
    Running { calls, stop, task: tokio::spawn(relay.run(stopped)) }
}

impl Running {
    /// Ends the calls and the relay, and counts the calls that nobody had taken.
    async fn stop(mut self) -> usize {
        drop(self.stop);
        let mut calls = 0;
        while self.calls.recv().await.is_some() {
            calls += 1;
        }
        self.task.await.unwrap();
        calls
    }
}

#[tokio::test]
async fn settling_is_tried_again_and_one_that_is_refused_harms_no_other() {
    let shop = Shop::new().await;
    let ledger = shop.ledger();
    send(&ledger, "K1", 4, Schedule::unordered()).await;
    shop.sql(
        "CREATE SEQUENCE tries;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF nextval('tries') <= 4 THEN RAISE lock_not_available; END IF;
           IF OLD.body = '2' THEN RAISE 'never'; END IF;
           RETURN NEW;
         END $$;
         CREATE TRIGGER refuse BEFORE UPDATE ON idem_follow_ups FOR EACH ROW WHEN (NEW.settled) EXECUTE FUNCTION refuse()",
    )
    .await;
    let relay = start(Relay::new(&ledger), usize::MAX);
    until_number(&shop, DELIVERED, 3).await;
    assert_eq!((relay.stop().await, shop.number(LEASED).await), (4, 1));
}

#[tokio::test]
async fn a_topic_that_the_database_refuses_harms_no_other() {
    let shop = Shop::new().await;
    let ledger = shop.ledger();
    send(&ledger, "K1", 1, Schedule::now()).await;
    let relay = start(Relay::new(&ledger).topic("\0", async |_: Message<()>| Ok(())), usize::MAX);
    until_number(&shop, DELIVERED, 1).await;
    assert_eq!(relay.stop().await, 1);
}

#[tokio::test]
async fn a_line_takes_one_exchange_a_message_whatever_other_topics_and_relays_there_are() {
    let shop = Shop::new().await;
    let ledger = shop.ledger();
    watch(&shop, 0.0).await;
    let with_topics = |names: std::ops::Range<u8>| {
        names.fold(Relay::new(&ledger).with_poll(DAY), |relay, name| {
            relay.topic(name.to_string(), async |_: Message<()>| Ok(()))
        })
    };
    let other = tokio::spawn(with_topics(10..20).run(std::future::pending::<()>()));
    let relay = start(with_topics(0..9), usize::MAX);
    until_number(&shop, EXCHANGES, 2).await;
    shop.until_sessions(0, "state <> 'idle' AND query NOT LIKE '%pg_stat_activity%'").await;
    send(&ledger, "K1", 10, Schedule::now().in_line("L")).await;
    until_number(&shop, DELIVERED, 10).await;
    assert_eq!(relay.stop().await, 10);
    assert_eq!(shop.number(EXCHANGES).await, 2 + 1 + 10);
    other.abort();
}

#[tokio::test]
async fn a_backlog_is_leased_ahead_and_what_is_not_started_is_given_back() {
    for shuts_down in [false, true] {
        let shop = Shop::new().await;
        let ledger = shop.ledger();
        send(&ledger, "K1", 900, Schedule::unordered()).await;
        watch(&shop, 0.03).await;
        let mut relay = start(Relay::new(&ledger).with_concurrency(2), 300);
        let mut calls = Vec::new();
        while calls.len() < 302 {
            calls.extend(relay.calls.recv().await);
        }
        let exchanges = shop.number(EXCHANGES).await;
        assert!(exchanges < 75, "{exchanges} exchanges, where two at a time would take 150");
        if !shuts_down {
            until_number(&shop, DELIVERED, 300).await;
            until_number(&shop, LEASED, 2).await;
        }
        drop(std::mem::replace(&mut relay.stop, oneshot::channel().0));
        tokio::task::yield_now().await;
        drop(calls);
        let delivered = 302 + relay.stop().await as i64;
        assert_eq!((shop.number(DELIVERED).await, shop.number(LEASED).await), (delivered, 0));
    }
}

#[tokio::test]
async fn nothing_is_leased_ahead_that_a_crash_could_kill() {
    for (attempts, limit) in [(0, 1), (1, 2)] {
        let shop = Shop::new().await;
        let ledger = shop.ledger();
        send(&ledger, "K1", 50, Schedule::unordered()).await;
        shop.sql(&format!("UPDATE idem_follow_ups SET attempts = {attempts}")).await;
        watch(&shop, 0.01).await;
        let mut relay = start(Relay::new(&ledger).with_concurrency(4).with_attempts(limit), 12);
        let (mut calls, places) = (Vec::new(), 4 - attempts);
        while calls.len() < 12 + places {
            calls.extend(relay.calls.recv().await);
        }
        let leased = format!("SELECT count(*) FROM idem_follow_ups WHERE attempts = {limit}");
        assert_eq!(shop.number(&leased).await, calls.len() as i64);
        relay.task.abort();
    }
}
