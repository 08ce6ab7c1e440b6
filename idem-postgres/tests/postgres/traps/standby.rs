//! A primary can show a commit that its synchronous standby lacks. No answer may rest on one.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use idem_core::store::{JobStore, OutboxStore, RecordStore};
use idem_core::{Job, JobError, State, Steps};
use idem_test_servers::{Cluster, Replication};
use tokio::time::{Instant, sleep};

use super::{Duration, Error, INSERT_ORDER, Ledger, Outcome, Shop, id, ledger};
use super::{reaching, tried_to_commit};
use crate::drivers::Driver;

macro_rules! on_both_drivers {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            #[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
            async fn on_tokio_postgres() {
                super::$case::<idem_postgres::PostgresStore>().await
            }

            #[cfg(feature = "sqlx")]
            #[tokio::test]
            #[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
            async fn on_sqlx() {
                super::$case::<idem_postgres::SqlxStore>().await
            }
        }
    )*};
}

on_both_drivers! {
    a_cancelled_wait_acknowledges_nothing_that_a_failover_loses,
    after_a_restart_every_answer_waits_for_the_standby,
    a_connected_bystander_confirms_nothing,
    cancelled_waits_start_no_delivery_and_no_remote_call,
    no_timeout_of_the_ledger_ends_the_wait,
    without_a_synchronous_standby_a_replay_writes_nothing,
}

const WAITING: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

struct Pair {
    primary: Cluster,
    standby: Cluster,
}

impl Pair {
    async fn new(replication: Replication) -> Self {
        // Autovacuum's commits would wait too, and be counted.
        let primary = Cluster::start(&[("autovacuum", "off")]).unwrap();
        Shop::at(primary.url()).await.migrated().await;
        Self { standby: primary.standby(replication).unwrap(), primary }
    }

    /// Cancels every wait for the standby until `work` ends, as an administrator might.
    async fn cancelling<T>(&self, work: impl Future<Output = T>) -> T {
        let shop = self.shop().await;
        let cancelling = async {
            loop {
                shop.sql(&format!("SELECT pg_cancel_backend(pid) {WAITING}")).await;
                sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! { done = work => done, never = cancelling => never }
    }

    /// The primary, on a new connection, since none survives a restart.
    async fn shop(&self) -> Shop {
        Shop::at(self.primary.url()).await
    }

    async fn until(&self, condition: &str) {
        self.shop().await.until(condition).await;
    }

    async fn stop_standby(&self) {
        self.standby.crash().unwrap();
        self.until("count(*) = 0 FROM pg_stat_replication WHERE sync_state = 'sync'").await;
    }

    async fn resume_standby(&self) {
        self.standby.resume().unwrap();
        self.until("count(*) = 1 FROM pg_stat_replication WHERE sync_state = 'sync'").await;
    }
}

async fn rows(server: &Cluster) -> (i64, i64) {
    Shop::at(server.url()).await.rows().await
}

fn open<S: Driver>(server: &Cluster) -> Ledger<S> {
    Ledger::new(S::direct(server.url()).unwrap()).with_wait(Duration::from_secs(30))
}

async fn order<S: Driver>(ledger: &Ledger<S>, key: &str) -> Result<Outcome<i64>, Error> {
    let ordering = async |tx: &mut _| {
        // It fails once a short hold limit has passed, which the ledger reports itself.
        let _ = S::batch(tx, INSERT_ORDER).await;
        Ok(1)
    };
    ledger.execute(&id(key), &5, ordering).await
}

#[track_caller]
fn assert_unknown<T: std::fmt::Debug>(answer: Result<T, Error>) {
    let error = answer.unwrap_err();
    assert!(matches!(error, Error::CommitUnknown { .. }), "{error}");
    assert!(!format!("{error:#}").contains("nothing was stored"), "{error}");
}

async fn a_cancelled_wait_acknowledges_nothing_that_a_failover_loses<S: Driver>() {
    let pair = Pair::new(Replication::Synchronous).await;
    let ledger = open::<S>(&pair.primary);
    order(&ledger, "K0").await.unwrap();
    pair.stop_standby().await;

    assert_unknown(pair.cancelling(order(&ledger, "K1")).await);
    assert_unknown(pair.cancelling(order(&ledger, "K1")).await);

    assert_eq!(rows(&pair.primary).await, (2, 2));
    assert_eq!(ledger.lookup(&id("K1")).await.unwrap().state, State::Completed);
    pair.primary.crash().unwrap();
    pair.standby.resume().unwrap();
    pair.standby.promote().unwrap();
    assert_eq!(rows(&pair.standby).await, (1, 1));
    let ledger = open::<S>(&pair.standby);
    assert!(order(&ledger, "K0").await.unwrap().replayed);
    assert!(!order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(rows(&pair.standby).await, (2, 2));
}

async fn after_a_restart_every_answer_waits_for_the_standby<S: Driver + RecordStore + JobStore>() {
    let pair = Pair::new(Replication::Synchronous).await;
    let job = Job::new("create_order", async |_: Steps<S>, _: i64| Ok(1));
    let (ordered, accepted, voided) = (id("K1"), id("J1"), id("V1"));
    let forgotten = id("018f0000-0000-7000-8000-000000000000");
    pair.stop_standby().await;
    let ledger = open::<S>(&pair.primary);
    let (now, patience) = (std::time::SystemTime::now(), Instant::now() + Duration::from_secs(30));
    let restarting = async {
        pair.until(&format!("count(*) = 4 {WAITING}")).await;
        pair.primary.restart().unwrap();
    };
    let (first, job_first, void, _, ()) = tokio::join!(
        order(&ledger, "K1"),
        ledger.accept_job(&job, &accepted, &5),
        ledger.void(&voided),
        ledger.store().raise_horizon("create_order", now, patience),
        restarting,
    );
    for answer in [first.map(drop), job_first.map(drop), void.map(drop)] {
        assert_unknown(answer);
    }
    assert_eq!(rows(&pair.primary).await, (1, 3));

    let ledger = open::<S>(&pair.primary);
    for duplicate in join_all([(); 8].map(|()| order(&ledger, "K1"))).await {
        assert_unknown(duplicate);
    }
    assert_unknown(ledger.execute(&ordered, &6, async |_| Ok(1)).await);
    assert_unknown(order(&ledger, voided.key()).await);
    assert_unknown(order(&ledger, forgotten.key()).await);
    assert_unknown(ledger.accept_job(&job, &accepted, &5).await);
    assert_unknown(ledger.run_job(&job, &accepted, &5).await);
    for id in [&ordered, &voided, &forgotten] {
        assert_unknown(ledger.void(id).await);
    }
    // With no wait, the duplicates behind the first only read.
    let hasty = ledger.clone().with_wait(Duration::ZERO);
    for duplicate in join_all([(); 3].map(|()| order(&hasty, "K1"))).await {
        assert!(duplicate.unwrap_err().is_retryable());
    }

    pair.resume_standby().await;
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    assert!(ledger.accept_job(&job, &accepted, &5).await.unwrap().replayed);
    assert_eq!(ledger.void(&voided).await.unwrap().state, State::Voided);
    assert!(matches!(order(&ledger, forgotten.key()).await, Err(Error::Expired { .. })));
    pair.primary.crash().unwrap();
    pair.standby.promote().unwrap();
    assert_eq!(rows(&pair.standby).await, (1, 3));
}

/// With another standby connected, the barrier has to commit to find out.
async fn a_connected_bystander_confirms_nothing<S: Driver>() {
    let pair = Pair::new(Replication::Synchronous).await;
    let _bystander = pair.primary.standby(Replication::Asynchronous).unwrap();
    let ledger = open::<S>(&pair.primary);
    // A slot's first barrier inserts its row. Later ones only lock it, and must wait all the same.
    let slots = "INSERT INTO idem_barriers SELECT generate_series(0, 31)";
    pair.shop().await.sql(slots).await;
    pair.stop_standby().await;

    let brief = ledger.clone().with_hold_limit(Duration::from_secs(3));
    let cancel_once = format!("count(pg_cancel_backend(pid)) = 1 {WAITING}");
    let first = reaching(async || order(&brief, "K1").await, tried_to_commit);
    assert_unknown(tokio::join!(first, pair.until(&cancel_once)).0);
    assert_eq!(rows(&pair.primary).await, (1, 1));

    // Each gives its connection up, and yet they do not pile up on the server.
    let others = [(); 48].map(|()| open::<S>(&pair.primary).with_wait(Duration::from_secs(3)));
    for retry in join_all(others.iter().map(|other| order(other, "K1"))).await {
        assert!(retry.unwrap_err().is_retryable());
    }
    pair.until(&format!("count(*) BETWEEN 2 AND 32 {WAITING}")).await;

    pair.resume_standby().await;
    assert!(order(&ledger, "K1").await.unwrap().replayed);
    pair.primary.crash().unwrap();
    pair.standby.promote().unwrap();
    assert_eq!(rows(&pair.standby).await, (1, 1));
}

async fn cancelled_waits_start_no_delivery_and_no_remote_call<S>()
where
    S: Driver + RecordStore + JobStore + OutboxStore,
{
    let pair = Pair::new(Replication::Synchronous).await;
    let (ledger, calls) = (open::<S>(&pair.primary), Arc::new(AtomicUsize::new(0)));
    let (standby_gone, gone) = tokio::sync::watch::channel(false);
    let job = Job::new("create_order", {
        let calls = calls.clone();
        move |mut steps: Steps<S>, _: i64| {
            let (calls, mut gone) = (calls.clone(), gone.clone());
            async move {
                gone.wait_for(|gone| *gone).await?;
                let charge = async move |_| Ok::<_, JobError>(calls.fetch_add(1, Ordering::SeqCst));
                steps.remote("charge", charge).await
            }
        }
    })
    .with_lease(Duration::from_secs(600));
    let key = id("J1");
    let stopping = async {
        // A barrier's row shows only once the job's first commit has been confirmed.
        pair.until("count(*) > 0 FROM idem_barriers").await;
        pair.stop_standby().await;
        standby_gone.send_replace(true);
        // Each try at storing the doubt moves the lease, so a second one shows how the first ended.
        let first_try = std::cell::OnceCell::new();
        let tried_again = super::until("it tries again", async || {
            let job = ledger.lookup(&key).await.unwrap().job.unwrap();
            job.key_in_doubt.is_some() && *first_try.get_or_init(|| job.due_at) != job.due_at
        });
        pair.cancelling(tried_again).await
    };
    tokio::select! {
        answer = ledger.run_job(&job, &key, &5) => panic!("{answer:?}"),
        () = stopping => {}
    }
    assert_eq!(calls.load(Ordering::SeqCst), 0);

    let key = id("K1");
    let enqueuing = ledger.execute(&key, &5, async |tx| tx.enqueue("warehouse", &1));
    assert_unknown(pair.cancelling(enqueuing).await);
    let minute = Duration::from_secs(60);
    let leasing = ledger.store().lease("warehouse", 1, minute, Instant::now() + minute);
    assert_unknown(pair.cancelling(leasing).await.map(|leased| leased.len()));
    assert_eq!(ledger.lookup(&key).await.unwrap().follow_ups[0].attempts, 1);
}

/// The server's limits here are 1.5 s a statement and 3 s a transaction. The client hangs up after
/// 4 s, and the server looks for that every second.
async fn no_timeout_of_the_ledger_ends_the_wait<S: Driver>() {
    let pair = Pair::new(Replication::Synchronous).await;
    pair.stop_standby().await;

    let ledger = open::<S>(&pair.primary).with_hold_limit(Duration::from_secs(1));
    assert_unknown(reaching(async || order(&ledger, "K1").await, tried_to_commit).await);

    pair.until(&format!("count(*) = 1 {WAITING} AND query_start < now() - interval '6 s'")).await;
    assert_eq!(rows(&pair.primary).await, (0, 0));
}

async fn without_a_synchronous_standby_a_replay_writes_nothing<S: Driver>() {
    let pair = Pair::new(Replication::Asynchronous).await;
    let (ledger, shop) = (open::<S>(&pair.primary), pair.shop().await);
    pair.standby.crash().unwrap();
    let next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint";
    let next_xid = || shop.number(next_xid);
    assert!(!order(&ledger, "K1").await.unwrap().replayed);
    let before = next_xid().await;

    assert!(order(&ledger, "K1").await.unwrap().replayed);
    assert_eq!(next_xid().await, before);
    assert_eq!(rows(&pair.primary).await, (1, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
async fn the_barrier_needs_one_connection_and_no_special_privilege() {
    let pair = Pair::new(Replication::Synchronous).await;
    let (owner, mut url) = (pair.shop().await, pair.primary.url().to_owned());
    let role = "CREATE ROLE shop;
        GRANT SELECT, INSERT, UPDATE ON orders, idem_requests, idem_horizons, idem_barriers TO shop;
        ALTER DATABASE postgres SET default_transaction_isolation = serializable";
    owner.sql(role).await;
    url.push_str("?options=-crole%3Dshop");
    let ledger = ledger(&url, 1);

    assert!(!order(&ledger, "K1").await.unwrap().replayed);
    assert!(order(&ledger, "K1").await.unwrap().replayed);

    assert_eq!(rows(&pair.primary).await, (1, 1));
    owner.sql("REVOKE ALL ON idem_barriers FROM shop").await;
    let error = order(&ledger, "K1").await.unwrap_err();
    assert!(format!("{error:#}").contains("permission denied for table idem_barriers"), "{error}");
}

#[tokio::test]
async fn a_barrier_refuses_to_speak_for_another_server() {
    let shop = Shop::new().await;
    let other = "SELECT idem_barrier(idem_ms(pg_postmaster_start_time()) - 1, NULL)";
    let error = shop.raw.batch_execute(other).await.unwrap_err();
    assert!(error.as_db_error().unwrap().message().contains("replaced"), "{error:?}");
}

#[tokio::test]
async fn an_owner_whose_takeover_was_lost_cannot_use_the_next_owners_fence() {
    let shop = Shop::new().await;
    let (arrive, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let job = Job::<super::PostgresStore, _, _>::new("create_order", move |mut steps, ()| {
        let (wake, woken) = tokio::sync::oneshot::channel::<()>();
        arrive.send(wake).unwrap();
        async move {
            woken.await?;
            steps.local("order", async |tx| Ok(super::insert(tx).await?)).await
        }
    });
    let run = || {
        let (ledger, job) = (shop.ledger(), job.clone());
        tokio::spawn(async move { ledger.run_job(&job, &id("K1"), &()).await })
    };
    shop.ledger().accept_job(&job, &id("K1"), &()).await.unwrap();
    shop.sql("CREATE TABLE backup AS TABLE idem_requests").await;
    let (old, wake_old) = (run(), arrivals.recv().await.unwrap());
    shop.sql("DELETE FROM idem_requests; INSERT INTO idem_requests TABLE backup").await;
    let (new, wake_new) = (run(), arrivals.recv().await.unwrap());

    wake_old.send(()).unwrap();
    assert_eq!(old.await.unwrap().unwrap_err().code(), "in_progress");
    wake_new.send(()).unwrap();
    assert_eq!((new.await.unwrap().unwrap().value, shop.rows().await), (1, (1, 1)));
}

#[tokio::test]
async fn an_owner_whose_checkpoint_was_lost_stops_and_the_step_runs_again() {
    let shop = Shop::new().await;
    let (arrive, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let job = Job::<super::PostgresStore, _, _>::new("create_order", move |mut steps, ()| {
        let arrive = arrive.clone();
        async move {
            for name in ["reserve", "confirm"] {
                let (wake, woken) = tokio::sync::oneshot::channel::<()>();
                arrive.send(wake).unwrap();
                // A dropped sender wakes it too.
                let _ = woken.await;
                steps.local(name, async |tx| Ok(super::insert(tx).await?)).await?;
            }
            Ok(())
        }
    });
    let run = || {
        let (ledger, job) = (shop.ledger(), job.clone());
        tokio::spawn(async move { ledger.run_job(&job, &id("K1"), &()).await })
    };
    let (old, before_reserve) = (run(), arrivals.recv().await);
    shop.sql("CREATE TABLE backup AS TABLE idem_requests").await;
    drop(before_reserve);
    let before_confirm = arrivals.recv().await;
    shop.sql(
        "DELETE FROM orders; DELETE FROM idem_requests; INSERT INTO idem_requests TABLE backup",
    )
    .await;
    drop(before_confirm);
    assert_eq!(old.await.unwrap().unwrap_err().code(), "in_progress");
    assert_eq!(shop.rows().await, (0, 1));

    shop.sql("UPDATE idem_requests SET due_from = 'epoch'").await;
    let new = run();
    for _ in 0..2 {
        drop(arrivals.recv().await);
    }
    assert_eq!((new.await.unwrap().unwrap().replayed, shop.rows().await), (false, (2, 1)));
}
