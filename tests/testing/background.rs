//! Delivering follow-ups and running jobs at once.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use idem::store::Instant;
use idem::testing::{Report, advance, call, deliver_due, lose_next_reply, message, run_due_jobs};
use idem::{
    DeliveryError, Job, JobError, Ledger, Lookup, Message, Relay, Schedule, State, Steps, Worker,
};
use idem_test_shop::{id, until_lookup};

use crate::stores::{HOUR, Store};

on_stores!(
    follow_ups_go_in_order_and_a_failure_is_tried_once,
    a_lease_lapses_when_time_is_moved,
    a_delay_ends_when_time_is_moved,
    an_unordered_follow_up_neither_waits_nor_delays_another,
    jobs_run_once_each_and_resume_when_time_is_moved,
    a_cancel_does_not_fail_a_job_whose_last_step_lost_its_reply,
    a_cancelled_job_whose_last_attempt_crashed_fails,
    a_cancel_does_not_fail_a_job_whose_last_step_an_operator_finished,
);

fn counts(report: Report) -> (usize, usize) {
    (report.done, report.failed.len())
}

async fn send(message: Message<String>) -> Result<(), DeliveryError> {
    match (message.body.as_str(), message.attempt) {
        ("flaky", 1) => Err("the mailbox is full".into()),
        ("bad", _) => Err(DeliveryError::permanent("no such address")),
        _ => Ok(()),
    }
}

async fn follow_ups_go_in_order_and_a_failure_is_tried_once<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let deliver = move |message: Message<String>| {
        log.lock().unwrap().push(message.body.clone());
        send(message)
    };
    let relay = Relay::new(&ledger).with_backoff(Duration::ZERO);
    let relay = relay.topic("mail", deliver.clone()).topic("post", deliver);
    let all = [("post", "first"), ("mail", "flaky"), ("mail", "third"), ("post", "bad")];
    let enqueue = async |tx: &mut idem::Tx<S>| {
        all.into_iter().try_for_each(|(topic, body)| tx.enqueue(topic, body))
    };
    ledger.execute(&id("K1"), "", enqueue).await?;

    for error in ["the mailbox is full", "no such address"] {
        let report = deliver_due(&relay).await?;
        assert!(matches!(&report.failed[..], [failure] if failure.ends_with(error)), "{report:?}");
    }
    assert_eq!(counts(deliver_due(&relay).await?), (0, 0));
    assert_eq!(*seen.lock().unwrap(), ["first", "flaky", "flaky", "third", "bad"]);
    let left = ledger.lookup(&id("K1")).await?.follow_ups;
    let states = Vec::from_iter(left.iter().map(|follow_up| follow_up.state.as_str()));
    assert_eq!(states, ["delivered", "delivered", "delivered", "dead"]);
    Ok(())
}

async fn a_lease_lapses_when_time_is_moved<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let relay = Relay::new(&ledger).topic("mail", send);
    ledger.execute(&id("K1"), "", async |tx| tx.enqueue("mail", "hello")).await?;
    assert_eq!(ledger.store().lease("mail", 1, HOUR, Instant::now() + HOUR).await?.len(), 1);
    assert_eq!(counts(deliver_due(&relay).await?), (0, 0));
    advance(&ledger, HOUR).await?;
    assert_eq!(counts(deliver_due(&relay).await?), (1, 0));
    Ok(())
}

async fn a_delay_ends_when_time_is_moved<S: Store>(ledger: Ledger<S>) -> Result<()> {
    let relay = Relay::new(&ledger).topic("mail", send);
    let later = Schedule::after(HOUR);
    ledger.execute(&id("K1"), "", async |tx| tx.enqueue_with("mail", "hello", later)).await?;
    for due in [0, 1, 0] {
        advance(&ledger, HOUR / 2).await?;
        assert_eq!(counts(deliver_due(&relay).await?), (due, 0));
    }
    assert_eq!(ledger.lookup(&id("K1")).await?.follow_ups[0].state.as_str(), "delivered");
    Ok(())
}

async fn an_unordered_follow_up_neither_waits_nor_delays_another<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let enqueue = async |tx: &mut idem::Tx<S>| {
        tx.enqueue_with("mail", "bad", Schedule::unordered())?;
        ["first", "bad", "behind"].into_iter().try_for_each(|body| tx.enqueue("mail", body))?;
        tx.enqueue_with("mail", "last", Schedule::unordered())
    };
    ledger.execute(&id("K1"), "", enqueue).await?;
    assert_eq!(counts(deliver_due(&Relay::new(&ledger).topic("mail", send)).await?), (2, 2));
    let left = ledger.lookup(&id("K1")).await?.follow_ups;
    let states = Vec::from_iter(left.iter().map(|follow_up| follow_up.state.as_str()));
    assert_eq!(states, ["dead", "delivered", "dead", "pending", "delivered"]);
    Ok(())
}

async fn jobs_run_once_each_and_resume_when_time_is_moved<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let work = move |mut steps: Steps<S>, card: String| {
        let calls = counted.clone();
        async move {
            let charge = steps.remote("charge", move |_| async move {
                match card.as_str() {
                    "stolen" => Err(JobError::fail("the card is stolen")),
                    "odd" => Err(JobError::hold("the card is odd")),
                    "slow" if std::mem::replace(&mut *calls.lock().unwrap(), 1) == 0 => {
                        Err("it timed out".into())
                    }
                    _ => Ok(()),
                }
            });
            charge.probe(|_| async { Ok(None) }).absent_after(Duration::ZERO).await
        }
    };
    let job = Job::new("create_order", work).with_backoff(HOUR / 4).with_lease(HOUR);
    let worker = Worker::new(&ledger).job(&job);
    for card in ["good", "stolen", "odd", "slow"] {
        ledger.accept_job(&job, &id(card), &card.to_owned()).await?;
    }

    let mut report = run_due_jobs(&worker).await?;
    report.failed.sort();
    let failed = [
        r#""create_order" "odd" held: the card is odd"#,
        r#""create_order" "slow" stopped: it timed out"#,
        r#""create_order" "stolen" failed: the card is stolen"#,
    ];
    assert_eq!((report.done, report.failed), (1, failed.map(String::from).to_vec()));
    assert_eq!(counts(run_due_jobs(&worker).await?), (0, 0));

    // The pause is over, but the probe's `None` is not believed until a lease has passed.
    advance(&ledger, HOUR / 2).await?;
    let report = run_due_jobs(&worker).await?;
    assert!(matches!(&report.failed[..], [failure] if failure.contains("probe")), "{report:?}");
    advance(&ledger, HOUR / 2).await?;
    assert_eq!(counts(run_due_jobs(&worker).await?), (1, 0));
    assert_eq!(ledger.lookup(&id("slow")).await?.state, State::Completed);
    Ok(())
}

async fn a_cancel_does_not_fail_a_job_whose_last_step_lost_its_reply<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let inner = ledger.clone();
    let job = Job::new("create_order", move |mut steps: Steps<S>, (): ()| {
        let (ledger, same) = (inner.clone(), inner.clone());
        async move {
            let paying = steps.local("pay", async move |_| {
                lose_next_reply(&same, &id("K1"));
                Ok(())
            });
            let paid = paying.await;
            if paid.is_err() {
                let same = ledger.clone();
                tokio::spawn(async move { same.cancel_job(&id("K1"), "ana", "late").await });
                let is_cancelled = |it: &Lookup| it.job.as_ref().is_some_and(|job| job.cancelled);
                until_lookup(&ledger, &id("K1"), is_cancelled).await;
            }
            paid
        }
    });
    assert!(ledger.run_job(&job, &id("K1"), &()).await.unwrap_err().is_retryable());
    ledger.run_job(&job, &id("K1"), &()).await?;
    assert_eq!(ledger.lookup(&id("K1")).await?.state, State::Completed);
    Ok(())
}

async fn a_cancelled_job_whose_last_attempt_crashed_fails<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let job = Job::new("create_order", move |mut steps: Steps<S>, (): ()| {
        let is_first = started.send(()).is_ok();
        async move {
            if is_first {
                std::future::pending::<()>().await;
            }
            steps.local("pay", async |_| Ok(())).await
        }
    });
    let (job, id) = (job.with_attempts(1).with_lease(HOUR / 4), id("K1"));
    tokio::select! { ended = ledger.run_job(&job, &id, &()) => panic!("{ended:?}"), _ = starts.recv() => {} }
    drop(starts);
    advance(&ledger, HOUR / 2).await?;
    assert_eq!(ledger.cancel_job(&id, "ana", "no").await?, State::Running);
    assert_eq!(ledger.run_job(&job, &id, &()).await.unwrap_err().code(), "job_failed");
    Ok(())
}

async fn a_cancel_does_not_fail_a_job_whose_last_step_an_operator_finished<S: Store>(
    ledger: Ledger<S>,
) -> Result<()> {
    let job = Job::new("create_order", |mut steps: Steps<S>, (): ()| async move {
        steps.remote("pay", async |_| Err::<u32, _>(JobError::hold("no answer"))).await
    });
    let id = id("K1");
    ledger.run_job(&job, &id, &()).await.unwrap_err();
    let happened = idem::Resolution::Happened("7".into());
    ledger.resolve(&ledger.lookup(&id).await?, happened, "ana", "it is on the statement").await?;
    assert_eq!(ledger.cancel_job(&id, "ben", "late").await?, State::Running);
    assert_eq!(ledger.run_job(&job, &id, &()).await?.value, 7);
    Ok(())
}

#[tokio::test]
async fn a_message_and_a_call_can_be_made_by_hand() {
    let flaky = || message(&id("K1"), "flaky".to_owned());
    assert!(send(flaky()).await.is_err());
    let mut again = flaky();
    again.attempt = 2;
    assert!(again.request == id("K1") && again.id != flaky().id);
    assert!(send(again).await.is_ok());
    assert!(call().key != call().key && !call().in_doubt);
}
