//! Jobs that a request starts or wakes, in its own transaction.

use idem_core::Worker;
use idem_core::store::OutboxStore;

use super::*;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// The same process, whose handlers start a refund that gives its payload back.
fn refunding<F: Jobs>(shop: &Shop<F>) -> (Shop<F>, Job<F::Store, u32, u32>) {
    let job = Job::new("refund", async |_, cents| Ok(cents)).with_version(2);
    (shop.with(|ledger| ledger.with_payload_kept("refund")).starting(&job), job)
}

async fn refunds(shop: &Shop<impl Jobs>) -> Vec<idem_core::Lookup> {
    let mut jobs = shop.ledger.jobs(None, None, 9).await.unwrap();
    jobs.retain(|job| job.id.operation() == "refund");
    jobs
}

pub(super) async fn started_jobs_commit_with_their_request_and_only_once(shop: Shop<impl Jobs>) {
    let ((shop, job), id) = (refunding(&shop), id(["A7", "u'1", "create_order", "K1"]));
    shop.set_clock(day(0)).await;
    let acts = [Write, StartJob, StartJob, Reference("order/1".into())];
    let number = shop.order_with(&id, acts.clone()).await.first();
    shop.order_with(&id, acts).await.replay();
    shop.rows().await.are(&[number], 3);
    shop.assert_follow_ups(&id).await;

    let (other, started) = (shop.another().await, refunds(&shop).await);
    let due = |version| other.ledger.store().due_jobs("refund", version, 9, patience());
    assert_eq!((due(1).await.unwrap().len(), due(2).await.unwrap().len()), (0, 2));
    for found in &started {
        assert_eq!((found.id.scope(), found.state), (id.scope(), State::Running));
        assert_eq!((found.created_at, found.expires_at), (Some(day(0)), None));
        assert_eq!(found.job.as_ref().unwrap().due_at, Some(day(0)));

        let mismatch = other.ledger.run_job(&job, &found.id, &(QUANTITY + 1)).await;
        assert!(matches!(mismatch, Err(Error::PayloadMismatch { .. })));
        let outcome = other.ledger.run_job(&job, &found.id, &QUANTITY).await.unwrap();
        assert_eq!((outcome.value, outcome.replayed), (QUANTITY, false));
        for found in [found, &other.lookup(&found.id).await] {
            let kept = (found.reference.as_deref(), found.payload.as_deref());
            assert_eq!(kept, (Some("order/1"), Some("5")));
        }
    }
}

pub(super) async fn a_request_that_fails_starts_no_job(shop: Shop<impl Jobs>) {
    let (shop, _) = refunding(&shop);
    shop.order_with(&key("K1"), [Write, StartJob, Fail]).await.is(HANDLER_ERROR);
    assert!(refunds(&shop).await.is_empty());
    shop.assert_nothing_happened(&key("K1")).await;
}

pub(super) async fn a_wake_from_another_account_ends_a_pause(shop: Shop<impl Jobs>) {
    let (checkout, waiting) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    checkout.fail_at(Point::InConfirm, JobError::not_yet(HOUR));
    checkout.run(&waiting).await.is(INTERRUPTED);

    let (hooks, event) = (refunding(&shop.another().await).0, id(["B2", "", "event", "E1"]));
    hooks.order_with(&event, [WakeJob(waiting.clone())]).await.first();
    hooks.assert_follow_ups(&event).await;
    let listed = hooks.ledger.follow_ups(None, None, 9).await.unwrap().len();
    let counted = hooks.ledger.backlog().await.unwrap().len();
    assert_eq!([listed, counted], [shop.mode.topics().len(); 2], "the wake shows");

    assert_eq!(checkout.work_off(checkout.worker(), &waiting).await.state, State::Completed);
    assert_eq!(checkout.sent(), (1, 1));
}

/// Wakes the job, and returns once a worker has applied that. The worker runs no job.
async fn wake<F: Jobs>(checkout: &Checkout<F>, job: &RequestId) {
    let shop = refunding(&checkout.shop).0;
    let event = id(["B2", "", "event", &idem_core::new_key()]);
    shop.order_with(&event, [WakeJob(job.clone())]).await.first();
    let applied = until(async || {
        let wakes = shop.ledger.store().unsettled("", 1, patience()).await.unwrap();
        wakes.is_empty().then_some(()).ok_or("the wake was not taken")
    });
    Worker::new(&shop.ledger).job(&checkout.job()).run(applied).await;
}

pub(super) async fn a_wake_during_a_run_ends_the_next_pause_and_no_other(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    let running = checkout.pause(&id, Point::BeforeConfirm).await;
    wake(&checkout, &id).await;
    assert_eq!(checkout.status(&id).await.due_at, Some(checkout.now() + LEASE));

    checkout.fail_at(Point::InConfirm, JobError::not_yet(HOUR));
    running.wake().await.is(INTERRUPTED);
    assert_eq!(checkout.status(&id).await.due_at, Some(checkout.now()), "the wake was lost");
    checkout.fail_at(Point::InConfirm, JobError::not_yet(HOUR));
    checkout.run(&id).await.is(INTERRUPTED);
    assert_eq!(checkout.status(&id).await.due_at, Some(checkout.now() + HOUR));
}

pub(super) async fn a_wake_leaves_other_pauses_and_jobs_alone(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    checkout.run(&key("ended")).await.first();
    checkout.held(&key("held"), Point::AfterEffect).await;
    checkout.fail_at(Point::BeforeEnd, JobError::from("busy").retry_after(HOUR));
    checkout.run(&key("failing")).await.is(INTERRUPTED);

    for id in ["ended", "held", "failing", "unknown"].map(key) {
        let before = shop.lookup(&id).await;
        wake(&checkout, &id).await;
        let after = shop.lookup(&id).await;
        assert_eq!((after.state, after.job), (before.state, before.job));
    }
}
