//! What real workers do with jobs that requests start, and with code that misbehaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use idem::sqlite::SqliteStore;
use idem::testing::advance;
use idem::{Error, Job, JobError, Ledger, Lookup, Propagator, RequestId, State, Steps, Worker};
use idem_test_servers::until;
use idem_test_shop::{AnyShop, id, until_lookup};
use tokio::runtime::Handle;

use crate::stores::HOUR;

fn is_completed(found: &Lookup) -> bool {
    found.state == State::Completed
}

#[tokio::test]
async fn an_undone_savepoint_starts_no_job_and_a_commit_wakes_the_worker() -> Result<()> {
    let (store, _shop) = AnyShop::on_sqlite().await;
    let (ledger, job) = (Ledger::new(store), Job::new("refund", async |_, cents: u32| Ok(cents)));
    let ordering = async {
        let handler = async |tx: &mut idem::Tx<SqliteStore>| {
            let start = async |tx: &mut idem::Tx<SqliteStore>| tx.start_job(&job, &1);
            let undone = tx.decline_if(|_| true, start).await?;
            let kept = tx.savepoint(start).await?;
            Ok::<_, Error>([undone, kept].map(|id| id.key().to_owned()))
        };
        let keys = ledger.execute(&id("K1"), "", handler).await.unwrap().value;
        let [undone, kept] =
            keys.map(|key| RequestId::new(id("K1").scope().clone(), "refund", key).unwrap());
        until_lookup(&ledger, &kept, is_completed).await;
        assert_eq!(ledger.lookup(&undone).await.unwrap().state, State::NotRecorded);
    };
    let after_its_first_look = async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        ordering.await;
    };
    Worker::new(&ledger).job(&job).with_poll(HOUR).run(after_its_first_look).await;
    Ok(())
}

#[tokio::test]
async fn a_job_with_a_bad_failure_topic_is_refused() -> Result<()> {
    let (store, _shop) = AnyShop::on_sqlite().await;
    let (ledger, job) = (Ledger::new(store), Job::new("create_order", async |_, (): ()| Ok(())));
    let (job, id) = (job.with_failure_topic(""), id("K1"));
    let started = ledger.execute(&id, "", async |tx| tx.start_job(&job, &()).map(drop)).await;
    for error in [started.unwrap_err(), ledger.accept_job(&job, &id, &()).await.unwrap_err()] {
        assert!(error.to_string().contains("failure topic"), "{error}");
    }
    assert_eq!(ledger.lookup(&id).await?.state, State::NotRecorded);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_that_blocks_keeps_its_lease() -> Result<()> {
    let (store, _shop) = AnyShop::on_sqlite().await;
    let ledger = Ledger::new(store);
    let watcher = ledger.clone();
    let job = Job::new("create_order", move |mut steps: Steps<SqliteStore>, ()| {
        let (ledger, id) = (watcher.clone(), steps.id().clone());
        let blocking = move || {
            Handle::current().block_on(async {
                let due = |found: &Lookup| found.job.as_ref().unwrap().due_at;
                let first = due(&ledger.lookup(&id).await.unwrap());
                until_lookup(&ledger, &id, |found| due(found) > first).await;
            })
        };
        async move {
            let compute = async |_| {
                tokio::task::block_in_place(blocking);
                Ok(())
            };
            steps.remote("compute", compute).await
        }
    });
    ledger.run_job(&job.with_lease(Duration::from_secs(1)), &id("K1"), &()).await?;
    Ok(())
}

/// Panics outside any step, the first time that a job is run.
struct Faulty(Arc<AtomicBool>);

impl Propagator for Faulty {
    fn capture(&self) -> Option<String> {
        Some("a trace".into())
    }

    fn attach(&self, _: &str, _: &tracing::Span) {
        if !self.0.swap(true, SeqCst) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

#[tokio::test]
async fn a_worker_takes_a_job_again_after_its_task_panicked() -> Result<()> {
    let ((store, _shop), panicked) = (AnyShop::on_sqlite().await, Arc::default());
    let ledger = Ledger::new(store).with_propagator(Faulty(Arc::clone(&panicked)));
    let (job, id) = (Job::new("create_order", async |_, (): ()| Ok::<_, JobError>(())), id("K1"));
    ledger.accept_job(&job, &id, &()).await?;
    let watching = async {
        until("the task has panicked", async || panicked.load(SeqCst)).await;
        advance(&ledger, HOUR).await.unwrap();
        until_lookup(&ledger, &id, is_completed).await;
    };
    Worker::new(&ledger).job(&job).with_poll(Duration::from_millis(10)).run(watching).await;
    Ok(())
}

#[tokio::test]
async fn a_job_that_the_database_refuses_keeps_no_other_waiting() -> Result<()> {
    let (store, shop) = AnyShop::on_sqlite().await;
    let (ledger, job) = (Ledger::new(store), Job::new("create_order", async |_, (): ()| Ok(())));
    for key in ["refused", "K2"] {
        ledger.accept_job(&job, &id(key), &()).await?;
        advance(&ledger, HOUR).await?;
    }
    shop.sql(
        "CREATE TRIGGER refuse BEFORE UPDATE ON idem_requests WHEN old.key = 'refused'
         BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    .await;
    let worker = Worker::new(&ledger).job(&job).with_concurrency(1).with_poll(HOUR);
    worker.run(until_lookup(&ledger, &id("K2"), is_completed)).await;
    Ok(())
}
