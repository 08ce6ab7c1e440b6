//! What each attempt at a job is told.

use super::*;

pub(super) async fn an_inline_job_runs_each_step_once_and_replays(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let sale = checkout.run(&id).await.first();
    assert_eq!(checkout.another().await.run(&id).await.replay(), sale);
    assert_eq!(checkout.accept(&id).await.replay(), Some(sale));
    checkout.assert_only(sale).await;

    let found = checkout.shop.lookup(&id).await;
    assert_eq!((found.state, found.value().unwrap()), (State::Completed, Some(sale)));
    assert_eq!(found.reference.as_deref(), Some("sale/K1"));
    let job = found.job.unwrap();
    assert_eq!(job.steps, ["reserve", "charge", "confirm"]);
    assert_eq!((job.owner, job.due_at, job.key_in_doubt, job.note), (None, None, None, None));

    let call = checkout.world().calls[0].clone();
    assert_eq!((call.key.len(), &call.key[14..15], call.in_doubt), (36, "7", false));
}

pub(super) async fn an_accepted_job_waits_for_a_worker_that_knows_it(shop: Shop<impl Jobs>) {
    let (checkout, refund) =
        (Checkout::new(shop, Provider::Neither).await, id(["A7", "", "refund", "K1"]));
    let unknown = Job::new("refund", async |_, (): ()| Ok(()));
    checkout.shop.ledger.accept_job(&unknown, &refund, &()).await.unwrap();

    let (accepting, id) = (checkout.clone(), key("K1"));
    let accepted = tokio::spawn(async move { accepting.accept(&key("K1")).await });
    assert_eq!(accepted.await.unwrap().first(), None);
    assert_eq!(checkout.accept(&id).await.replay(), None);
    checkout.shop.rows().await.are(&[], 2);

    checkout.work_off(checkout.another().await.worker(), &id).await;
    let (reserved, _, confirmed) = checkout.accept(&id).await.replay().unwrap();
    checkout.shop.rows().await.are(&[reserved, confirmed], 2);
    assert_eq!(checkout.sent(), (1, 1));
    assert_eq!(checkout.status(&refund).await.fence, 0, "a worker took a job that it lacks");
}

pub(super) async fn an_accepted_job_wakes_a_worker_in_its_process(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop, Provider::Neither).await;
    // A worker looks for jobs once when it starts, and may find the first that way. It finds the
    // second only if it is woken.
    let accepting = async {
        for id in ["K1", "K2"].map(key) {
            checkout.accept(&id).await.first();
            checkout.until(&id, |found| found.state == State::Completed).await;
        }
    };
    checkout.worker().with_poll(DAY).run(accepting).await;
    assert_eq!((checkout.sent(), checkout.shop.rows().await.orders.len()), ((2, 2), 4));
}

pub(super) async fn a_duplicate_is_in_progress_and_then_gets_the_result(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    let (other, paused) = (checkout.another().await, checkout.pause(&id, Point::AfterEffect).await);
    for duplicate in [&checkout, &other] {
        duplicate.run(&id).await.is("in_progress");
        assert_eq!(duplicate.accept(&id).await.replay(), None);
    }
    let sale = paused.wake().await.first();
    assert_eq!(other.run(&id).await.replay(), sale);
    checkout.assert_only(sale).await;
}

pub(super) async fn a_changed_payload_is_a_mismatch_in_every_state(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop, Provider::Keys).await;
    let ids = ["accepted", "abandoned", "running", "held", "failed", "completed"].map(key);
    let [accepted, abandoned, running, held, failed, completed] = &ids;
    checkout.accept(accepted).await.first();
    checkout.crash(abandoned, Point::BeforeCharge).await;
    checkout.pass(LEASE).await;
    let _paused = checkout.pause(running, Point::BeforeCharge).await;
    checkout.held(held, Point::AfterEffect).await;
    checkout.fail_at(Point::InReserve, JobError::fail("sold out"));
    checkout.run(failed).await.is("job_failed");
    checkout.run(completed).await.first();

    let (ledger, job, before) = (&checkout.shop.ledger, checkout.job(), checkout.shop.rows().await);
    for id in &ids {
        let status = checkout.status(id).await;
        assert_eq!(ledger.run_job(&job, id, &6).await.unwrap_err().code(), "request_key_reused");
        assert_eq!(ledger.accept_job(&job, id, &6).await.unwrap_err().code(), "request_key_reused");
        checkout.shop.order_of(id, &6).await.is("request_key_reused");
        assert_eq!(checkout.status(id).await, status);
    }
    checkout.shop.rows().await.are(&before.orders, ids.len());
}

pub(super) async fn neither_execute_nor_void_takes_over_a_job(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let [abandoned, held] = ["K1", "K2"].map(key);
    checkout.crash(&abandoned, Point::BeforeCharge).await;
    checkout.held(&held, Point::AfterEffect).await;
    checkout.pass(DAY).await;

    shop.order(&abandoned).await.is("in_progress");
    shop.order(&held).await.is(HELD);
    assert_eq!(shop.ledger.void(&abandoned).await.unwrap().state, State::Running);
    assert_eq!(shop.ledger.void(&held).await.unwrap().state, State::Held);
    shop.rows().await.are(&[1, 2], 2);
}

pub(super) async fn a_failed_job_replays_its_failure(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop.clone(), Provider::Keys).await, key("K1"));
    checkout.fail_at(Point::InConfirm, JobError::fail("sold out"));
    for _ in 0..2 {
        let answer = checkout.run(&id).await;
        assert!(
            matches!(answer.error(), Some(Error::JobFailed { reason, .. }) if reason == "sold out")
        );
        checkout.pass(DAY).await;
    }
    checkout.accept(&id).await.is("job_failed");
    shop.order(&id).await.is("job_failed");
    assert_eq!((shop.lookup(&id).await.state, checkout.sent()), (State::Failed, (1, 1)));
    shop.rows().await.are(&[1], 1);
}

pub(super) async fn an_id_of_another_operation_is_refused(shop: Shop<impl Jobs>) {
    let (checkout, id) =
        (Checkout::new(shop, Provider::Keys).await, id(["A7", "", "refund", "K1"]));
    checkout.run(&id).await.is("invalid_id");
    checkout.accept(&id).await.is("invalid_id");
    checkout.shop.rows().await.are(&[], 0);
}
