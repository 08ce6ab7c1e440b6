//! A remote step that may or may not have happened.

use idem_core::store::Deadlines;

use super::*;

/// Asserts that the job is held over its only key, with only its reservation made.
async fn assert_held_in_doubt(checkout: &Checkout<impl Records>, id: &RequestId) {
    checkout.run(id).await.is(HELD);
    let key = checkout.world().calls[0].key.clone();
    assert!(checkout.world().calls.iter().all(|call| call.key == key), "the step's key changed");
    assert_eq!(checkout.status(id).await.key_in_doubt, Some(key));
    checkout.shop.rows().await.are(&[1], 1);
}

fn doubts(checkout: &Checkout<impl Records>) -> Vec<bool> {
    checkout.world().calls.iter().map(|call| call.in_doubt).collect()
}

pub(super) async fn a_call_in_doubt_is_repeated_under_its_key_only_inside_the_window(
    shop: Shop<impl Records>,
) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    // The window runs from the first call, whatever comes after it.
    for pause in [WINDOW * 9 / 10 - MILLISECOND, MILLISECOND] {
        checkout.fail_at(Point::AfterEffect, "timed out");
        checkout.run(&id).await.is(INTERRUPTED);
        checkout.pass(pause).await;
    }
    assert_held_in_doubt(&checkout, &id).await;
    assert_eq!((doubts(&checkout), checkout.sent()), (vec![false, true], (2, 1)));
}

pub(super) async fn a_probe_settles_a_call_that_happened(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Probe).await, key("K1"));
    checkout.fail_at(Point::AfterEffect, "timed out");
    checkout.run(&id).await.is(INTERRUPTED);
    checkout.assert_only(checkout.run(&id).await.first()).await;
    assert_eq!(checkout.sent(), (1, 1));
}

pub(super) async fn absence_is_believed_only_a_lease_after_the_call(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Probe).await, key("K1"));
    // The lease counts from when a slow call was given up, not from when it began.
    let slow = checkout.pause(&id, Point::BeforeEffect).await;
    checkout.pass(LEASE / 2).await;
    slow.fail().await.is(INTERRUPTED);

    checkout.pass(LEASE - MILLISECOND).await;
    checkout.run(&id).await.is(INTERRUPTED);
    assert_eq!(checkout.sent(), (1, 0));
    assert_eq!(checkout.status(&id).await.due_at, Some(checkout.now() + MILLISECOND));

    checkout.pass(MILLISECOND).await;
    checkout.assert_only(checkout.run(&id).await.first()).await;
    assert_eq!(doubts(&checkout), [false, false]);
}

pub(super) async fn a_failing_probe_settles_nothing(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Probe).await, key("K1"));
    checkout.crash(&id, Point::AfterEffect).await;
    checkout.pass(LEASE).await;
    for error in ["timed out".into(), JobError::not_sent("connection refused")] {
        checkout.fail_at(Point::InProbe, error);
        checkout.run(&id).await.is(INTERRUPTED);
    }
    checkout.fail_at(Point::InProbe, JobError::fail("forbidden"));
    assert_held_in_doubt(&checkout, &id).await;
    assert_eq!(checkout.sent(), (1, 1));
}

pub(super) async fn a_call_that_nothing_can_settle_is_held(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    checkout.held(&id, Point::AfterEffect).await;
    checkout.pass(DAY * 365).await;
    checkout.worker().run(tokio::time::sleep(MOMENT)).await;
    assert_held_in_doubt(&checkout, &id).await;
    checkout.assert_note(&id, r#"step "charge" may or may not have happened: timed out"#).await;
    assert_eq!(checkout.sent(), (1, 1));
}

pub(super) async fn a_call_that_was_not_sent_is_made_again(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    checkout.fail_at(Point::BeforeEffect, JobError::not_sent("connection refused"));
    checkout.run(&id).await.is(INTERRUPTED);
    assert_eq!(checkout.status(&id).await.key_in_doubt, None);
    checkout.pass(DAY * 365).await;
    checkout.assert_only(checkout.run(&id).await.first()).await;
    assert_eq!(doubts(&checkout), [false, false]);
}

pub(super) async fn not_sent_leaves_earlier_doubt_standing(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    checkout.crash(&id, Point::AfterEffect).await;
    checkout.pass(LEASE).await;
    checkout.fail_at(Point::BeforeEffect, JobError::not_sent("connection refused"));
    checkout.run(&id).await.is(INTERRUPTED);
    checkout.pass(WINDOW).await;
    assert_held_in_doubt(&checkout, &id).await;
    assert_eq!(checkout.sent(), (2, 1));
}

pub(super) async fn a_refusal_fails_the_job_only_without_earlier_doubt(shop: Shop<impl Records>) {
    let (checkout, doubted) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    checkout.crash(&doubted, Point::AfterEffect).await;
    checkout.pass(LEASE).await;
    checkout.fail_at(Point::BeforeEffect, JobError::fail("unauthorised"));
    assert_held_in_doubt(&checkout, &doubted).await;

    let clear = key("K2");
    checkout.fail_at(Point::BeforeEffect, JobError::fail("unauthorised"));
    checkout.run(&clear).await.is("job_failed");
    assert_eq!((checkout.status(&clear).await.key_in_doubt, checkout.sent()), (None, (3, 1)));
}

pub(super) async fn after_a_crash_absence_counts_from_the_end_of_the_lease(
    shop: Shop<impl Records>,
) {
    let (checkout, id) = (Checkout::new(shop, Provider::Probe).await, key("K1"));
    checkout.crash(&id, Point::BeforeEffect).await;
    checkout.pass(LEASE * 2 - MILLISECOND).await;
    checkout.run(&id).await.is(INTERRUPTED);
    assert_eq!(checkout.sent(), (1, 0));
    checkout.pass(MILLISECOND).await;
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_window_that_closes_during_a_stall_stops_the_repeat(shop: Shop<impl Records>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    checkout.fail_at(Point::AfterEffect, "timed out");
    checkout.run(&id).await.is(INTERRUPTED);

    let (paused, rival) = (checkout.pause(&id, Point::BeforeCharge).await, shop.another().await);
    let deadlines = Deadlines { duplicate: patience(), store: patience(), hold: LEASE };
    let lock = rival.ledger.store().lock(&id, deadlines).await.unwrap();
    let mut repeat = std::pin::pin!(paused.wake());
    assert!(
        tokio::time::timeout(MOMENT, &mut repeat).await.is_err(),
        "it did not wait for the lock"
    );
    checkout.pass(WINDOW).await;
    drop(lock);
    repeat.await.one_of(&[INTERRUPTED, HELD]).unwrap_err();
    assert_held_in_doubt(&checkout, &id).await;
    assert_eq!(checkout.sent(), (1, 1));
}
