//! A job that asks to be run again later.

use super::*;

const PAUSE: Duration = Duration::from_secs(60);

pub(super) async fn not_yet_pauses_and_uses_no_attempt_wherever_it_is_said(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Neither).await, key("K1"));
    let job = checkout.job().with_attempts(1);
    for point in [Point::BeforeReserve, Point::BeforeEffect, Point::InConfirm, Point::BeforeEnd] {
        let mut sizes = Vec::new();
        for (asked, pause) in [(PAUSE, PAUSE), (Duration::ZERO, MILLISECOND * 100), (DAY * 9, DAY)]
        {
            checkout.fail_at(point, JobError::not_yet(asked));
            checkout.run_as(&job, &id).await.is(INTERRUPTED);
            let status = checkout.status(&id).await;
            assert_eq!((status.attempts, status.key_in_doubt), (0, None), "at {point:?}");
            assert_eq!(status.due_at, Some(checkout.now() + pause));
            checkout.run_as(&job, &id).await.is("in_progress");
            checkout.pass(pause).await;
            sizes.push(shop.read(&id).await.extras.job.unwrap().journal.len());
        }
        // The journal has counters, which may gain a few digits. Nothing else in it may grow.
        assert!(sizes[2] <= sizes[0] + 12, "the journal grows: {sizes:?}");
    }
    checkout.assert_only(checkout.run_as(&job, &id).await.first()).await;
}

pub(super) async fn not_yet_leaves_a_repeatable_call_in_doubt_and_its_window_running(
    shop: Shop<impl Jobs>,
) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    for _ in 0..12 {
        checkout.fail_at(Point::AfterEffect, JobError::not_yet(PAUSE));
        checkout.run(&id).await.is(INTERRUPTED);
        checkout.pass(WINDOW / 13).await;
    }
    checkout.run(&id).await.is(HELD);
    checkout.assert_note(&id, "cannot be repeated safely").await;
    assert!(checkout.world().calls[1..].iter().all(|call| call.in_doubt));
    assert_eq!(checkout.sent(), (12, 1));
    shop.rows().await.are(&[1], 1);
}

pub(super) async fn not_yet_from_a_probe_settles_nothing(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Probe).await, key("K1"));
    let job = checkout.job().with_attempts(1);
    for point in [Point::AfterEffect, Point::InProbe, Point::InProbe] {
        checkout.fail_at(point, JobError::not_yet(PAUSE));
        checkout.run_as(&job, &id).await.is(INTERRUPTED);
        assert!(checkout.status(&id).await.key_in_doubt.is_some());
        checkout.pass(PAUSE).await;
    }
    checkout.assert_only(checkout.run_as(&job, &id).await.first()).await;
    assert_eq!(checkout.sent(), (1, 1));
}
