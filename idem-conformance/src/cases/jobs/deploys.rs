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
    for names in [&["reserve", "charge remotely"], &["reserve", "fail"]] {
        let old = deployed(names).with_attempts(2).with_backoff(Duration::ZERO);
        for _ in 0..3 {
            checkout.run_as(&old, &id).await.is(INTERRUPTED);
            checkout.assert_note(&id, "the code ended before step").await;
            let job = checkout.status(&id).await;
            assert_eq!((job.owner, job.attempts), (None, 1));
            assert!(job.due_at > Some(checkout.now()), "old code would spin on it");
            checkout.pass(Duration::from_secs(10)).await;
        }
    }
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_last_step_that_was_removed_holds_the_job_after_an_hour(
    shop: Shop<impl Jobs>,
) {
    let (checkout, id) = begun_by_new_code(shop).await;
    let shorter = deployed(&["reserve", "charge remotely"]);
    checkout.run_as(&shorter, &id).await.is(INTERRUPTED);
    // A run that knows the step starts the hour again.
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
