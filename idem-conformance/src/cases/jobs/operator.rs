//! Resolving and listing jobs.

use idem_core::Lookup;

use super::*;

/// The code of the refusal, if it is refused.
async fn resolve(
    shop: &Shop<impl Jobs>,
    held: &Lookup,
    resolution: Resolution,
) -> Option<&'static str> {
    let resolved = shop.ledger.resolve(held, resolution, "on call", "saw the statement").await;
    resolved.err().map(|error| error.code())
}

fn happened(json: &str) -> Resolution {
    Resolution::Happened(json.into())
}

pub(super) async fn each_resolution_takes_effect_and_stores_who_when_and_why(
    shop: Shop<impl Jobs>,
) {
    let checkout = Checkout::new(shop.clone(), Provider::Neither).await;
    for (action, resolution, point, state, sent) in [
        ("happened", happened("0"), Point::AfterEffect, State::Completed, (1, 1)),
        ("did_not_happen", Resolution::DidNotHappen, Point::BeforeEffect, State::Completed, (3, 2)),
        ("resume", Resolution::Resume, Point::AfterEffect, State::Held, (4, 3)),
        ("fail", Resolution::Fail, Point::AfterEffect, State::Failed, (5, 4)),
    ] {
        let id = key(action);
        let held = checkout.held(&id, point).await;
        checkout.pass(DAY).await;
        assert_eq!(resolve(&shop, &held, resolution).await, None);
        let found = checkout.work_off(checkout.worker(), &id).await;
        assert_eq!((found.state, checkout.sent()), (state, sent), "after {action}");

        let [stored] = &found.job.unwrap().resolutions[..] else { panic!("expected one") };
        assert_eq!((&*stored.action, stored.step.as_deref()), (action, Some("charge")));
        assert_eq!((&*stored.by, &*stored.why), ("on call", "saw the statement"));
        assert_eq!(stored.at, checkout.now());
    }
    let calls = checkout.world().calls.clone();
    assert_eq!(calls[1].key, calls[2].key, "the step's key changed");
    checkout.run(&key("fail")).await.is("job_failed");
    assert_eq!(shop.rows().await.orders.len(), 6);
}

pub(super) async fn a_stale_or_unfit_resolution_changes_nothing(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Neither).await, key("K1"));
    let stale = checkout.held(&id, Point::BeforeEffect).await;
    assert_eq!(resolve(&shop, &stale, Resolution::DidNotHappen).await, None);
    assert_eq!(
        resolve(&shop, &shop.lookup(&id).await, Resolution::Fail).await,
        Some("unresolvable")
    );

    // What was found out about the first call says nothing of the second.
    let held = checkout.held(&id, Point::AfterEffect).await;
    assert_eq!(resolve(&shop, &stale, Resolution::DidNotHappen).await, Some("unresolvable"));
    assert_eq!(resolve(&shop, &held, happened("{")).await, Some("unstorable"));
    for (by, why) in [("", "why"), ("on call", "")] {
        let refused = shop.ledger.resolve(&held, Resolution::Fail, by, why).await;
        assert_eq!(refused.unwrap_err().code(), "invalid_argument");
    }
    assert_eq!(shop.lookup(&id).await.job, held.job);

    let absent = shop.lookup(&key("K2")).await;
    assert_eq!(resolve(&shop, &absent, Resolution::Fail).await, Some("unresolvable"));
    shop.rows().await.are(&[1], 1);

    checkout.fail_at(Point::InConfirm, JobError::hold("check the address"));
    checkout.run(&absent.id).await.is(HELD);
    let certain = shop.lookup(&absent.id).await;
    for resolution in [happened("7"), Resolution::DidNotHappen] {
        assert_eq!(resolve(&shop, &certain, resolution).await, Some("unresolvable"));
    }
    assert_eq!(shop.lookup(&absent.id).await.job, certain.job);
}

pub(super) async fn a_resolved_result_that_does_not_decode_can_be_corrected(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Neither).await, key("K1"));
    let held = checkout.held(&id, Point::AfterEffect).await;
    assert_eq!(resolve(&shop, &held, happened(r#""zero""#)).await, None);
    checkout.run(&id).await.is(HELD);
    checkout.assert_note(&id, r#"the result of step "charge" does not decode"#).await;

    assert_eq!(resolve(&shop, &shop.lookup(&id).await, happened(" 0\n")).await, None);
    checkout.assert_only(checkout.run(&id).await.first()).await;
    assert_eq!(checkout.status(&id).await.resolutions.len(), 2);
}

pub(super) async fn unfinished_jobs_are_listed_by_state_and_page(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let (accepted, held, abandoned) = (key("K1"), key("K3"), id(["B1", "u1", "create_order", "K"]));
    checkout.crash(&abandoned, Point::AfterEffect).await;
    checkout.held(&held, Point::AfterEffect).await;
    checkout.accept(&accepted).await.first();
    checkout.run(&key("K2")).await.first();
    shop.order(&key("K4")).await.first();

    for (state, after, limit, expected) in [
        (None, None, 9, vec![&accepted, &held, &abandoned]),
        (None, Some(&accepted), 1, vec![&held]),
        (Some(State::Running), None, 9, vec![&accepted, &abandoned]),
        (Some(State::Held), None, 9, vec![&held]),
    ] {
        let jobs = shop.ledger.jobs(state, after, limit).await.unwrap();
        assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job.id)), expected);
    }
    let job = shop.ledger.jobs(None, Some(&held), 1).await.unwrap().remove(0).job.unwrap();
    assert!(job.owner.unwrap().ends_with(&format!(":{}", std::process::id())));
    assert_eq!((job.due_at, &*job.steps[1]), (Some(day(0) + LEASE), "charge"));
}

pub(super) async fn a_resolved_result_that_the_job_went_on_from_stands(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Neither).await, key("K1"));
    let held = checkout.held(&id, Point::AfterEffect).await;
    assert_eq!(resolve(&shop, &held, happened("0")).await, None);
    checkout.fail_at(Point::BeforeConfirm, JobError::hold("out of boxes"));
    checkout.run(&id).await.is(HELD);

    let held = shop.lookup(&id).await;
    assert!(resolve(&shop, &held, Resolution::DidNotHappen).await.is_some());
    assert_eq!(resolve(&shop, &held, Resolution::Resume).await, None);
    checkout.assert_only(checkout.run(&id).await.first()).await;
}

pub(super) async fn a_release_deletes_no_job_and_no_receipt(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop, Provider::Neither).await;
    checkout.held(&key("K1"), Point::AfterEffect).await;
    checkout.shop.order(&key("K2")).await.first();
    for id in [key("K1"), key("K2")] {
        let released = checkout.shop.ledger.store().release(&id, day(0), patience()).await;
        assert!(!released.unwrap(), "a release took the wrong record");
    }
    checkout.shop.rows().await.are(&[1, 2], 2);
}

pub(super) async fn a_release_frees_the_held_key_that_it_names(shop: Shop<impl Jobs>) {
    let (id, store) = (key("K1"), shop.ledger.store());
    shop.set_clock(day(0)).await;
    let placed = shop.order(&key("K0")).await.first();
    for id in [&id, &key("K2")] {
        let mut receipt = Receipt::new(id, State::Held);
        receipt.fingerprint = shop.read(&key("K0")).await.record.expect("a record").fingerprint;
        shop.record(receipt).await;
    }
    let release = async |created_at| store.release(&id, created_at, patience()).await.unwrap();
    for created_at in [day(0) - MILLISECOND, day(0) + MILLISECOND] {
        assert!(!release(created_at).await, "a release took a record of another time");
    }
    shop.order(&id).await.is(HELD);

    assert!(release(day(0)).await, "the held key was not released");
    assert!(shop.read(&id).await.record.is_none(), "the released record is still there");
    assert!(!release(day(0)).await, "a key was released twice");
    let number = shop.order(&id).await.first();
    shop.order(&key("K2")).await.is(HELD);
    shop.rows().await.are(&[placed, number], 3);
}

pub(super) async fn only_jobs_that_ran_out_of_attempts_are_resumed_together(shop: Shop<impl Jobs>) {
    let (checkout, ledger) = (Checkout::new(shop.clone(), Provider::Keys).await, &shop.ledger);
    let job = checkout.job().with_attempts(1);
    for (name, point, error) in [
        ("local", Point::BeforeReserve, "down".into()),
        ("repeatable", Point::AfterEffect, "down".into()),
        ("cancelled", Point::AfterEffect, "down".into()),
        ("asked", Point::BeforeReserve, JobError::hold("check the payee")),
    ] {
        checkout.fail_at(point, error);
        checkout.run_as(&job, &key(name)).await.is(HELD);
    }
    ledger.cancel_job(&key("cancelled"), "ana", "wrong payee").await.unwrap();
    checkout.held(&key("in doubt"), Point::AfterEffect).await;
    checkout.crash(&key("crashed"), Point::BeforeReserve).await;
    checkout.pass(LEASE).await;
    checkout.run_as(&job, &key("crashed")).await.is(HELD);

    assert_eq!(ledger.resume_jobs("pay", "ben", "it is back").await.unwrap(), 0);
    for expected in [3, 0] {
        assert_eq!(ledger.resumable_jobs("create_order").await.unwrap(), expected);
        assert_eq!(
            ledger.resume_jobs("create_order", "ben", "it is back").await.unwrap(),
            expected
        );
    }
    for name in ["local", "repeatable", "crashed"] {
        checkout.run_as(&job, &key(name)).await.first();
        assert_eq!(checkout.status(&key(name)).await.resolutions[0].by, "ben");
    }
    for name in ["cancelled", "asked", "in doubt"] {
        checkout.run(&key(name)).await.is(HELD);
    }
    assert_eq!((checkout.sent(), shop.rows().await.orders.len()), ((6, 5), 8));
}
