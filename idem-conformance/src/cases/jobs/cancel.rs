//! Cancelling a job.

use super::*;

const FAILED: &str = "job_failed";

async fn cancel(shop: &Shop<impl Jobs>, id: &RequestId) -> std::result::Result<State, Error> {
    shop.ledger.cancel_job(id, "ana", "wrong payee").await
}

fn is_cancelled(found: &idem_core::Lookup) -> bool {
    found.job.as_ref().is_some_and(|job| job.cancelled)
}

pub(super) async fn a_cancelled_job_takes_no_further_step(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let queued = key("queued");
    checkout.accept(&queued).await.first();
    assert_eq!(cancel(&shop, &queued).await.unwrap(), State::Failed);
    checkout.run(&queued).await.is(FAILED);

    for (point, steps) in [
        (Point::BeforeReserve, &[][..]),
        (Point::BeforeCharge, &["reserve"]),
        (Point::BeforeConfirm, &["reserve", "charge"]),
    ] {
        let id = key(&format!("{point:?}"));
        let owner = checkout.pause(&id, point).await;
        let (state, answer) = tokio::join!(cancel(&shop, &id), async {
            checkout.until(&id, is_cancelled).await;
            owner.wake().await
        });
        assert_eq!(state.unwrap(), State::Failed);
        answer.is(FAILED);

        let job = checkout.status(&id).await;
        assert_eq!(job.steps, steps);
        assert_eq!((job.owner, job.due_at, job.cancelled), (None, None, true));
        let [stored] = &job.resolutions[..] else { panic!("expected one") };
        assert_eq!((&*stored.action, &*stored.by, &*stored.why), ("cancel", "ana", "wrong payee"));
        assert_eq!(stored.at, checkout.now());
    }
    assert_eq!(checkout.sent(), (1, 1));
    shop.rows().await.are(&[1, 2], 4);
}

pub(super) async fn a_cancel_waits_for_a_local_step_and_stops_the_next(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    let (other, same) = (shop.another().await, id.clone());
    let owner = checkout.pause(&id, Point::InReserve).await;
    let (_reached, go_on) = checkout.gate(Point::BeforeCharge);
    let cancelling = spawn_waiting(async move { cancel(&other, &same).await });
    let cancelling = cancelling.await.expect("a cancel did not wait for the step");
    assert!(!checkout.status(&id).await.cancelled, "a cancel did not wait for the step");
    let (answer, ()) = tokio::join!(owner.wake(), async {
        checkout.until(&id, is_cancelled).await;
        let steps = checkout.status(&id).await.steps;
        assert_eq!(steps, ["reserve"], "lock_job gave the job as it was before the wait");
        go_on.send(()).unwrap();
    });
    answer.is(FAILED);
    assert_eq!(cancelling.await.unwrap().unwrap(), State::Failed);
    assert_eq!(checkout.sent(), (0, 0));
    shop.rows().await.are(&[1], 1);
}

pub(super) async fn a_cancel_that_waits_for_the_last_step_is_too_late(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    let (other, same) = (shop.another().await, id.clone());
    let owner = checkout.pause(&id, Point::InConfirm).await;
    let (_reached, go_on) = checkout.gate(Point::BeforeEnd);
    let cancelling = spawn_waiting(async move { cancel(&other, &same).await });
    let cancelling = cancelling.await.expect("a cancel did not wait for the step");
    let (answer, ()) = tokio::join!(owner.wake(), async {
        checkout.until(&id, is_cancelled).await;
        go_on.send(()).unwrap();
    });
    checkout.assert_only(answer.first()).await;
    assert_eq!(cancelling.await.unwrap().unwrap_err().code(), "not_cancellable");
    let job = checkout.status(&id).await;
    assert_eq!((job.cancelled, &*job.resolutions[0].action), (false, "cancel_too_late"));
}

pub(super) async fn the_next_run_ends_a_cancelled_job_whose_owner_crashed(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    for (point, answer) in [(Point::BeforeConfirm, FAILED), (Point::BeforeEnd, "first")] {
        let id = key(answer);
        checkout.crash(&id, point).await;
        checkout.pass(LEASE).await;
        for _ in 0..2 {
            assert_eq!(cancel(&shop, &id).await.unwrap(), State::Running);
        }
        checkout.run(&id).await.is(answer);
        assert_eq!(checkout.status(&id).await.resolutions.len(), 1);
    }
    assert_eq!(checkout.sent(), (2, 2));
    shop.rows().await.are(&[1, 2, 3], 2);
}

pub(super) async fn a_cancel_during_a_call_holds_the_job_and_no_resolution_revives_it(
    shop: Shop<impl Jobs>,
) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    for (name, resolution, steps, in_doubt) in [
        ("happened", Resolution::Happened("0".into()), 2, false),
        ("did not", Resolution::DidNotHappen, 1, false),
        ("fail", Resolution::Fail, 2, true),
    ] {
        let id = key(name);
        let owner = checkout.pause(&id, Point::BeforeEffect).await;
        assert_eq!(cancel(&shop, &id).await.unwrap(), State::Held);
        let held = shop.lookup(&id).await;
        owner.wake().await.is(HELD);
        assert_eq!(cancel(&shop, &id).await.unwrap(), State::Held);
        let resumed = shop.ledger.resolve(&held, Resolution::Resume, "ben", "go on").await;
        assert_eq!(resumed.unwrap_err().code(), "unresolvable");
        assert_eq!(shop.lookup(&id).await.job, held.job);

        shop.ledger.resolve(&held, resolution, "ben", "asked the bank").await.unwrap();
        checkout.run(&id).await.is(FAILED);
        checkout.assert_note(&id, "cancelled by ana: wrong payee").await;
        let job = checkout.status(&id).await;
        assert_eq!((job.steps.len(), job.key_in_doubt.is_some()), (steps, in_doubt), "{name}");
    }
    assert_eq!(checkout.sent(), (3, 3));
    shop.rows().await.are(&[1, 2, 3], 3);
}

pub(super) async fn a_cancel_answers_for_whatever_the_id_names(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Neither).await;
    checkout.run(&key("completed")).await.first();
    checkout.fail_at(Point::BeforeReserve, JobError::fail("declined"));
    checkout.run(&key("failed")).await.is(FAILED);
    shop.order(&key("plain")).await.first();
    let mut receipt = Receipt::new(&key("held request"), State::Held);
    receipt.fingerprint = shop.read(&key("plain")).await.record.expect("a record").fingerprint;
    shop.record(receipt).await;
    shop.ledger.void(&key("voided")).await.unwrap();
    for (name, reason) in [
        ("completed", "already completed"),
        ("failed", "already failed"),
        ("plain", "not a job"),
        ("held request", "not a job"),
        ("voided", "voided"),
        ("unknown", "nothing is recorded"),
    ] {
        let before = shop.lookup(&key(name)).await;
        let refusal = cancel(&shop, &before.id).await.unwrap_err();
        assert_eq!(refusal.code(), "not_cancellable");
        assert!(refusal.to_string().contains(reason), "{name}: {refusal}");
        let after = shop.lookup(&before.id).await;
        assert_eq!((after.state, after.job), (before.state, before.job));
    }

    // A finding that was made before the cancel must not send the call again.
    let stale = checkout.held(&key("in doubt"), Point::AfterEffect).await;
    assert_eq!(cancel(&shop, &stale.id).await.unwrap(), State::Held);
    assert!(shop.ledger.resolve(&stale, Resolution::DidNotHappen, "ben", "so").await.is_err());

    let id = key("held");
    checkout.fail_at(Point::BeforeReserve, JobError::hold("check the payee"));
    checkout.run(&id).await.is(HELD);
    assert_eq!(shop.ledger.cancel_job(&id, "", "so").await.unwrap_err().code(), "invalid_argument");
    for _ in 0..2 {
        assert_eq!(cancel(&shop, &id).await.unwrap(), State::Failed);
        assert_eq!(checkout.status(&id).await.resolutions.len(), 1);
    }
    shop.rows().await.are(&[1, 2, 3, 4], 7);
}
