//! What the relay and the worker report. Whole lines and whole sets of labels are compared, so a
//! body, a payload or an error's text that got in would fail in any encoding.

use std::time::{Duration, Instant};

use anyhow::Result;
use idem::store::{JobStore, OutboxStore};
use idem::{DeliveryError, Job, JobError, Ledger, Message, Relay, Steps, Worker};

use crate::{PAYLOAD, RESULT, WAIT, capture, id};

const HOUR: Duration = Duration::from_secs(60 * 60);

pub async fn relay_on(store: impl OutboxStore) -> Result<()> {
    let (ledger, started) = (Ledger::new(store), Instant::now());
    let bodies = ["secret fine", "secret passing", "secret lasting"];
    for (key, body) in ["F1", "F2", "F3"].into_iter().zip(bodies) {
        ledger.execute(&id(key), PAYLOAD, async |tx| tx.enqueue("mail", body)).await?;
    }
    ledger.execute(&id("F4"), PAYLOAD, async |tx| tx.enqueue("mail", &[PAYLOAD])).await?;
    let ids = ledger.follow_ups(None, None, 4).await?;
    capture::take();

    let deliver = async |message: Message<String>| match message.body.as_str() {
        "secret passing" => Err("secret failure".into()),
        "secret lasting" => Err(DeliveryError::permanent("secret failure")),
        _ => Ok(()),
    };
    let relay = Relay::new(&ledger).with_backoff(HOUR).topic("mail", deliver);
    relay.run(capture::until_samples("idem_deliveries_total", 4)).await;
    let (counted, log) = counters_and_log();
    let outcomes = ["dead", "delivered", "failed", "failed"];
    assert_eq!(
        counted,
        outcomes.map(|is| format!("idem_deliveries_total topic=mail outcome={is}"))
    );
    let mut warnings = [(1, "failed"), (2, "dead"), (3, "failed")].map(|(n, outcome)| {
        let fields = format!(r#"id="{}" topic="mail" attempt=1 outcome="{outcome}""#, ids[n].id);
        format!("WARN idem_core::outbox::delivery: a follow-up was not delivered {fields}")
    });
    warnings.sort();
    let (spans, events): (Vec<_>, Vec<_>) = log.into_iter().partition(|it| it.starts_with("INFO"));
    assert_eq!(events, warnings);
    assert_eq!(spans.len(), 4);
    for (span, idem::FollowUp { id, request, .. }) in spans.iter().zip(&ids) {
        let (start, key) =
            (format!(r#"INFO idem.delivery{{topic="mail" id="{id}" "#), request.key());
        let fields =
            format!(r#"attempt=1 operation="create_order" account="A7" user="u12" key="{key}""#);
        assert_eq!(*span, format!("{start}{fields}}}: idem_core::outbox::relay: close"));
    }

    // A relay reports every topic that has a backlog, and its own when they have none.
    tokio::time::sleep(WAIT).await;
    let relay = Relay::new(&ledger).topic("idle", deliver);
    relay.run(capture::until_samples("idem_oldest_due_seconds", 2)).await;
    gauges(
        started,
        &[
            ("idem_follow_up_oldest_seconds topic=idle", Some(0.0)),
            ("idem_follow_up_oldest_seconds topic=mail", None),
            ("idem_follow_ups topic=idle state=dead", Some(0.0)),
            ("idem_follow_ups topic=idle state=pending", Some(0.0)),
            ("idem_follow_ups topic=mail state=dead", Some(1.0)),
            ("idem_follow_ups topic=mail state=pending", Some(2.0)),
            ("idem_oldest_due_seconds topic=idle", Some(0.0)),
            ("idem_oldest_due_seconds topic=mail", Some(0.0)),
            ("idem_pending_follow_ups topic=idle standing=delayed", Some(0.0)),
            ("idem_pending_follow_ups topic=idle standing=due", Some(0.0)),
            ("idem_pending_follow_ups topic=idle standing=failing", Some(0.0)),
            ("idem_pending_follow_ups topic=idle standing=under_way", Some(0.0)),
            ("idem_pending_follow_ups topic=idle standing=waiting_in_line", Some(0.0)),
            ("idem_pending_follow_ups topic=mail standing=delayed", Some(0.0)),
            ("idem_pending_follow_ups topic=mail standing=due", Some(0.0)),
            ("idem_pending_follow_ups topic=mail standing=failing", Some(2.0)),
            ("idem_pending_follow_ups topic=mail standing=under_way", Some(0.0)),
            ("idem_pending_follow_ups topic=mail standing=waiting_in_line", Some(0.0)),
        ],
    );
    Ok(())
}

async fn work(mut steps: Steps<impl JobStore>, payload: String) -> Result<String, JobError> {
    steps.local("reserve", async |_| Ok(RESULT.to_owned())).await?;
    let charging = steps.remote("charge", |_| async move {
        match payload.as_str() {
            "secret interrupted" => Err(JobError::not_sent("secret failure")),
            "secret held" => Err("secret failure".into()),
            "secret failed" => Err(JobError::fail("secret failure")),
            _ => Ok(RESULT.to_owned()),
        }
    });
    charging.await
}

pub async fn worker_on(store: impl JobStore) -> Result<()> {
    let (ledger, started) = (Ledger::new(store), Instant::now());
    let job = Job::new("create_order", work).with_backoff(HOUR);
    let requests =
        |outcome| format!("idem_requests_total operation=create_order outcome={outcome}");
    for (outcome, answer) in [
        ("completed", "created"),
        ("interrupted", "job_interrupted"),
        ("held", "needs_reconciliation"),
        ("failed", "job_failed"),
    ] {
        let runs = format!("idem_job_runs_total operation=create_order outcome={outcome}");
        let payload = format!("secret {outcome}");
        let expected_log = |span: &str, key: &str, close: String| {
            let fields = format!(
                r#"operation="create_order" account="A7" user="u12" key="{key}" outcome="{outcome}""#
            );
            let warning = format!("WARN {span}: idem_core::jobs::run: a job stopped {fields}");
            Vec::from_iter([close].into_iter().chain((outcome != "completed").then_some(warning)))
        };
        let fields =
            |key| format!(r#"operation="create_order" account="A7" user="u12" key="{key}""#);
        let close = |key, outcome| {
            format!(
                r#"INFO idem.request{{{} outcome="{outcome}"}}: idem_core::ledger::telemetry: close"#,
                fields(key)
            )
        };

        let (inline, accepted) = (format!("inline {outcome}"), format!("accepted {outcome}"));
        if let Err(error) = ledger.run_job(&job, &id(&inline), &payload).await {
            assert!(!error.to_string().contains("secret"), "{error}");
        }
        let run_closed = |span: &str| format!("INFO {span}: idem_core::jobs::run: close");
        let span = format!("idem.request{{{0}}}:idem.job{{{0}}}", fields(&inline));
        let mut log = expected_log(&span, &inline, run_closed(&span));
        log.insert(0, close(&inline, answer));
        assert_eq!(counters_and_log(), (vec![runs.clone(), requests(answer)], log));

        ledger.accept_job(&job, &id(&accepted), &payload).await?;
        assert_eq!(
            counters_and_log(),
            (vec![requests("accepted")], vec![close(&accepted, "accepted")])
        );
        Worker::new(&ledger).job(&job).run(capture::until_samples("idem_job_runs_total", 1)).await;
        let span = format!(
            r#"idem.job{{operation="create_order" account="A7" user="u12" key="{accepted}"}}"#
        );
        let log = expected_log(&span, &accepted, run_closed(&span));
        assert_eq!(counters_and_log(), (vec![runs], log));
    }

    // The time that an inline job takes counts in `idem_hold_seconds`, not in `idem_wait_seconds`.
    let slow = Job::new("create_order", async |_, ()| {
        tokio::time::sleep(WAIT).await;
        Ok(())
    });
    ledger.run_job(&slow, &id("slow job"), &()).await?;
    let (samples, _) = capture::take();
    let held = samples.iter().find(|(name, _)| name.starts_with("idem_hold_seconds"));
    assert!(held.is_some_and(|(_, seconds)| *seconds >= WAIT.as_secs_f64()), "{samples:?}");

    tokio::time::sleep(WAIT).await;
    Worker::new(&ledger).job(&job).run(capture::until_samples("idem_job", 4)).await;
    gauges(
        started,
        &[
            ("idem_job_oldest_seconds operation=create_order state=held", None),
            ("idem_job_oldest_seconds operation=create_order state=running", None),
            ("idem_jobs operation=create_order state=held", Some(2.0)),
            ("idem_jobs operation=create_order state=running", Some(2.0)),
        ],
    );
    Ok(())
}

/// Each count and each line since the last call, both sorted. Gauges come when they will.
fn counters_and_log() -> (Vec<String>, Vec<String>) {
    let (mut samples, log) = capture::take();
    assert!(!format!("{samples:?}").contains("secret"), "{samples:?}");
    samples.retain(|(series, _)| series.contains("_total "));
    assert!(samples.iter().all(|(_, added)| *added == 1.0), "{samples:?}");
    let mut lines = Vec::from_iter(log.lines().map(|line| line.trim().to_owned()));
    lines.sort();
    (samples.into_iter().map(|(series, _)| series).collect(), lines)
}

/// `None` stands for the age of something that was stored since `started`, and at least `WAIT` ago.
#[track_caller]
fn gauges(started: Instant, expected: &[(&str, Option<f64>)]) {
    let (mut samples, log) = capture::take();
    // A machine that stalls gets a second report.
    samples.dedup_by(|a, b| a.0 == b.0);
    // The database's clock counts whole milliseconds.
    let ages = WAIT.as_secs_f64() - 0.001..=started.elapsed().as_secs_f64() + 0.001;
    let found = samples.iter().map(|(series, value)| {
        let is_age = series.contains("_seconds ") && ages.contains(value);
        (series.as_str(), (!is_age).then_some(*value))
    });
    assert_eq!((Vec::from_iter(found).as_slice(), log.as_str()), (expected, ""));
}
