//! Runs that stop early: errors, panics, crashes, shutdown and the time limit.

use super::*;

pub(super) async fn a_job_that_keeps_stopping_is_held(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop, Provider::Keys).await;
    let job = checkout.job().with_attempts(2);
    let ids = ["errors", "panics", "crashes"].map(key);
    let [errors, panics, crashes] = &ids;
    for expected in [INTERRUPTED, HELD] {
        checkout.fail_at(Point::InReserve, "no stock file");
        checkout.run_as(&job, errors).await.is(expected);
        checkout.panic_at(Point::InReserve);
        checkout.run_as(&job, panics).await.is(expected);
        checkout.crash(crashes, Point::InReserve).await;
        checkout.pass(LEASE).await;
    }
    assert_eq!(checkout.work_off(checkout.worker().job(&job), crashes).await.state, State::Held);

    for (id, note) in ids.iter().zip(["no stock file", "panicked", "run 2 times"]) {
        checkout.run(id).await.is(HELD);
        checkout.accept(id).await.is(HELD);
        checkout.assert_note(id, note).await;
    }
    assert_eq!(checkout.shop.writes(), 6);
    checkout.shop.rows().await.are(&[], 3);
}

pub(super) async fn a_finished_step_restores_the_attempts(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    let job = checkout.job().with_attempts(2);
    for point in [Point::InReserve, Point::AfterEffect, Point::InConfirm, Point::BeforeEnd] {
        checkout.fail_at(point, "a passing fault");
        checkout.run_as(&job, &id).await.is(INTERRUPTED);
    }
    checkout.assert_only(checkout.run_as(&job, &id).await.first()).await;
}

pub(super) async fn an_interrupted_job_waits_out_its_pause(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    let job = checkout.job().with_backoff(LEASE);
    for (asked, about) in [(Duration::ZERO, LEASE), (Duration::ZERO, LEASE * 2), (DAY, DAY)] {
        checkout.fail_at(Point::InReserve, JobError::from("busy").retry_after(asked));
        let answer = checkout.run_as(&job, &id).await.one_of(&[INTERRUPTED]);
        let Some(&Error::JobInterrupted { retry_after, .. }) = answer.error() else {
            unreachable!("checked");
        };
        assert!((about * 3 / 4..=about * 5 / 4).contains(&retry_after), "{retry_after:?}");
        checkout.pass(retry_after - MILLISECOND * 2).await;
        checkout.run(&id).await.is("in_progress");
        checkout.pass(MILLISECOND * 4).await;
    }
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_worker_shuts_down_at_a_step_boundary(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    checkout.accept(&id).await.first();
    let (reached, wake) = checkout.gate(Point::AfterEffect);
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let mut working = std::pin::pin!(checkout.worker().run(stopped));
    tokio::select! { _ = reached => drop(stop), () = &mut working => panic!("it ended unasked") }
    assert!(ends_at_once(working.as_mut()).await.is_none(), "it left a step half way");
    wake.send(()).unwrap();
    working.await;

    let job = checkout.status(&id).await;
    assert_eq!(job.steps, ["reserve", "charge"]);
    assert_eq!((job.owner, job.key_in_doubt, job.attempts), (None, None, 0));
    // The clock stands still, so the next owner can have the job only because it was given up.
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_step_that_hangs_is_stopped_at_the_time_limit(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.with(|ledger| ledger.with_hold_limit(DAY)), Provider::Keys);
    let (checkout, id) = (checkout.await, key("K1"));
    // Under the short lease, a heartbeat is waiting for the local step when the limit comes.
    for (point, lease) in [(Point::InReserve, MOMENT), (Point::AfterEffect, LEASE)] {
        let job = checkout.job().with_lease(lease).with_time_limit(MOMENT).with_attempts(100);
        let (mut reached, _wake) = checkout.gate(point);
        // On a loaded machine the limit can come before the point does.
        while reached.try_recv().is_err() {
            checkout.run_as(&job, &id).await.is(INTERRUPTED);
        }
        checkout.assert_note(&id, "no step finished in 300ms").await;
    }
    assert!(checkout.status(&id).await.key_in_doubt.is_some());
    checkout.assert_only(checkout.run(&id).await.first()).await;
}
