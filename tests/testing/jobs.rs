//! Jobs over hours of the store's clock: outages, polls, deadlines and late providers.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use idem::store::Instant;
use idem::testing::{advance, run_due_jobs};
use idem::{Job, JobError, Ledger, State, Steps, Worker};
use idem_test_shop::{AnyShop, id};

use crate::stores::{HOUR, Store};

on_stores!(
    a_probe_that_finds_nothing_never_repeats_the_call,
    a_call_is_repeated_only_after_the_declared_delay,
    a_job_outlasts_an_outage_of_three_hours,
    only_failures_in_a_row_count,
    a_deadline_ends_a_job_unless_its_call_is_in_doubt(shop),
    a_replayed_step_gets_the_age_that_it_had,
    a_wake_is_deleted_when_it_is_taken,
);

const MINUTE: Duration = Duration::from_secs(60);

/// Accepts the job, and runs it after each `pause` until it stops for good or `runs` are over.
async fn drive<S: Store>(
    ledger: &Ledger<S>,
    (key, job): (&str, &Job<S, (), ()>),
    pause: Duration,
    runs: u32,
) -> Result<State> {
    let worker = Worker::new(ledger).job(job);
    ledger.accept_job(job, &id(key), &()).await?;
    for _ in 0..runs {
        let _ = run_due_jobs(&worker).await?;
        if ledger.lookup(&id(key)).await?.state != State::Running {
            break;
        }
        advance(ledger, pause).await?;
    }
    Ok(ledger.lookup(&id(key)).await?.state)
}

/// A refund whose first call times out, and whose probe finds nothing or, every third time, fails.
fn unreported<S: Store>(calls: &Arc<AtomicU32>, after: Option<Duration>) -> Job<S, (), ()> {
    let (calls, probes) = (calls.clone(), Arc::new(AtomicU32::new(0)));
    let job = Job::new("create_order", move |mut steps: Steps<S>, ()| {
        let (calls, probes) = (calls.clone(), probes.clone());
        async move {
            let send = steps.remote("send", async |_| match calls.fetch_add(1, SeqCst) {
                0 => Err("it timed out".into()),
                _ => Ok(()),
            });
            let send = send.probe(async |_| match probes.fetch_add(1, SeqCst) % 3 {
                2 => Err("the lookup is down".into()),
                _ => Ok(None),
            });
            if let Some(after) = after { send.absent_after(after).await } else { send.await }
        }
    });
    job.with_attempts(4)
}

async fn a_probe_that_finds_nothing_never_repeats_the_call<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let calls = Arc::default();
    let job = unreported(&calls, None);
    assert_eq!(drive(&ledger, ("K1", &job), HOUR, 9).await?, State::Held);
    let held = ledger.lookup(&id("K1")).await?.job.unwrap();
    assert!(held.out_of_attempts && held.key_in_doubt.is_some());
    assert_eq!(calls.load(SeqCst), 1);
    Ok(())
}

async fn a_call_is_repeated_only_after_the_declared_delay<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let calls = Arc::default();
    let job = unreported(&calls, Some(HOUR));
    assert_eq!(drive(&ledger, ("K1", &job), 4 * MINUTE, 14).await?, State::Running);
    ledger.execute(&id("event"), "", async |tx| tx.wake_job(&id("K1"))).await?;
    let _ = run_due_jobs(&Worker::new(&ledger).job(&job)).await?;
    assert_eq!(calls.load(SeqCst), 1);
    assert_eq!(drive(&ledger, ("K1", &job), 5 * MINUTE, 3).await?, State::Completed);
    assert_eq!(calls.load(SeqCst), 2);
    Ok(())
}

async fn a_job_outlasts_an_outage_of_three_hours<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let job = Job::new("create_order", async |mut steps: Steps<S>, ()| {
        let is_down = steps.age() < 3 * HOUR;
        let send = async |_| if is_down { Err(JobError::not_sent("it is down")) } else { Ok(()) };
        steps.remote("send", send).await
    });
    assert_eq!(drive(&ledger, ("K1", &job), 10 * MINUTE, 30).await?, State::Completed);
    Ok(())
}

async fn only_failures_in_a_row_count<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let polls = Arc::new(AtomicU32::new(0));
    let job = Job::new("create_order", move |mut steps: Steps<S>, ()| {
        let answer = match polls.fetch_add(1, SeqCst) {
            12 => Ok(()),
            poll if poll % 3 == 0 => Err(JobError::not_yet(MINUTE)),
            _ => Err(JobError::not_sent("it is down")),
        };
        async move { steps.remote("poll", async |_| answer).await }
    });
    let job = job.with_attempts(3);
    assert_eq!(drive(&ledger, ("K1", &job), MINUTE, 13).await?, State::Completed);
    Ok(())
}

async fn a_deadline_ends_a_job_unless_its_call_is_in_doubt<S: Store>(
    ledger: Ledger<S>,
    shop: &AnyShop,
) -> Result<()> {
    let job = Job::new("create_order", async |mut steps: Steps<S>, ()| {
        let key = steps.id().key().to_owned();
        steps.local("first", async |tx| Ok(S::insert(tx).await.map(drop)?)).await?;
        if steps.age() > HOUR {
            return match key.split(' ').next() {
                Some("fails") => Err(JobError::fail("it is too late")),
                Some("answers") => Ok(()),
                _ => steps.local("give up", async |_| Ok(())).await,
            };
        }
        let poll = steps.remote("poll", async |_| Err(JobError::not_yet(MINUTE)));
        if key.ends_with("in doubt") { poll.repeatable_for(9 * HOUR).await } else { poll.await }
    });
    for (key, state, steps) in [
        ("fails", State::Failed, &["first"][..]),
        ("answers", State::Completed, &["first"]),
        ("turns", State::Completed, &["first", "give up"]),
        ("fails in doubt", State::Held, &["first", "poll"]),
        ("answers in doubt", State::Held, &["first", "poll"]),
        ("turns in doubt", State::Held, &["first", "poll"]),
    ] {
        assert_eq!(drive(&ledger, (key, &job), 40 * MINUTE, 2).await?, State::Running, "{key}");
        assert_eq!(drive(&ledger, (key, &job), MINUTE, 1).await?, state, "{key}");
        assert_eq!(ledger.lookup(&id(key)).await?.job.unwrap().steps, steps, "{key}");
    }
    assert_eq!(shop.count("orders").await, 6);
    Ok(())
}

async fn a_replayed_step_gets_the_age_that_it_had<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let job = Job::new("create_order", move |mut steps: Steps<S>, ()| {
        let log = log.clone();
        async move {
            let before = steps.age();
            steps.local("first", async |_| Ok(())).await?;
            log.lock().unwrap().push((before, steps.age()));
            Err(JobError::not_yet(MINUTE))
        }
    });
    ledger.accept_job(&job, &id("K1"), &()).await?;
    advance(&ledger, HOUR).await?;
    drive(&ledger, ("K1", &job), HOUR, 2).await?;

    let [(first, after), (again, later)] = seen.lock().unwrap()[..] else { panic!("two runs") };
    assert_eq!(first, again);
    assert_eq!([first, after, later].map(|age| age.as_secs() / HOUR.as_secs()), [1, 1, 2]);
    Ok(())
}

async fn a_wake_is_deleted_when_it_is_taken<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let job = Job::new("create_order", async |_: Steps<S>, ()| Err(JobError::not_yet(HOUR)));
    drive(&ledger, ("K1", &job), Duration::ZERO, 1).await?;
    let worker = Worker::new(&ledger).job(&job);
    assert_eq!(run_due_jobs(&worker).await?.failed.len(), 0);

    ledger.execute(&id("event"), "", async |tx| tx.wake_job(&id("K1"))).await?;
    assert_eq!(run_due_jobs(&worker).await?.failed.len(), 1, "the job was not run");
    let (event, purpose) = (id("event"), idem::store::Purpose::Lookup);
    let stored = ledger.store().read(&event, purpose, Instant::now() + HOUR).await?;
    assert_eq!(stored.extras.follow_ups, []);
    Ok(())
}
