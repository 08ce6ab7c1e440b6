//! Old and new code side by side, as during a rolling deploy.

use super::*;

const HOUR: Duration = Duration::from_secs(60 * 60);

/// Leaves a job whose last step, `confirm`, the older code lacks.
#[track_caller]
fn begun_by_new_code<F: Jobs>(shop: Shop<F>) -> impl Future<Output = (Checkout<F>, RequestId)> {
    step(async move {
        let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
        checkout.fail_at(Point::BeforeEnd, "a restart");
        checkout.run(&id).await.is(INTERRUPTED);
        (checkout, id)
    })
}

pub(super) async fn old_code_leaves_a_job_with_a_new_last_step_for_new_code(shop: Shop<impl Jobs>) {
    let (checkout, id) = begun_by_new_code(shop).await;
    let old = deployed(&["reserve", "charge remotely"]).with_attempts(2);
    for _ in 0..3 {
        checkout.run_as(&old, &id).await.is(INTERRUPTED);
        checkout.assert_note(&id, "the code ended before step").await;
        let job = checkout.status(&id).await;
        assert_eq!((job.owner, job.attempts), (None, 1));
        assert!(job.due_at > Some(checkout.now()), "old code would spin on it");
        checkout.pass(Duration::from_secs(10)).await;
    }
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_last_step_that_was_removed_holds_the_job_after_an_hour(
    shop: Shop<impl Jobs>,
) {
    let (checkout, id) = begun_by_new_code(shop).await;
    let shorter = deployed(&["reserve", "charge remotely"]);
    checkout.run_as(&shorter, &id).await.is(INTERRUPTED);
    // The job is held after an hour in which no run knew the step. A run that knows it resets that hour.
    checkout.pass(HOUR).await;
    checkout.fail_at(Point::BeforeEnd, "a restart");
    checkout.run(&id).await.is(INTERRUPTED);

    for expected in [INTERRUPTED, INTERRUPTED, HELD] {
        checkout.pass(HOUR / 2).await;
        checkout.run_as(&shorter, &id).await.is(expected);
    }
    checkout.assert_note(&id, r#"ended before step "confirm""#).await;
    let held = checkout.shop.lookup(&id).await;
    checkout.shop.ledger.resolve(&held, Resolution::Resume, "on call", "restored").await.unwrap();
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_job_waits_for_code_of_its_version(shop: Shop<impl Jobs>) {
    let (checkout, ledger) = (Checkout::new(shop.clone(), Provider::Keys).await, &shop.ledger);
    let (old, new) = (checkout.job().with_version(1), checkout.job().with_version(2));
    ledger.accept_job(&new, &key("new"), &QUANTITY).await.unwrap();
    checkout.pass(MILLISECOND).await;
    ledger.accept_job(&old, &key("old"), &QUANTITY).await.unwrap();
    let due = async |version| {
        ledger.store().due_jobs("create_order", version, 1, patience()).await.unwrap()
    };
    assert_eq!(due(1).await, [key("old")], "a job for newer code is in the way");
    assert_eq!((due(0).await, due(2).await), (vec![], vec![key("new")]));

    // Once newer code has run a job, older code must leave it alone, whichever of them started it.
    checkout.fail_at(Point::BeforeCharge, "a restart");
    checkout.run_as(&new, &key("old")).await.is(INTERRUPTED);
    assert_eq!(due(1).await, [], "a job for newer code is in the way");
    let ids = [key("new"), key("old")];
    for id in &ids {
        let before = checkout.status(id).await;
        checkout.run_as(&old, id).await.is("in_progress");
        assert_eq!(checkout.status(id).await, before);
    }
    for id in &ids {
        let worker = checkout.worker().job(&checkout.job().with_version(3));
        assert_eq!(checkout.work_off(worker, id).await.state, State::Completed);
    }
    assert_eq!(checkout.sent(), (2, 2));
}
