//! The follow-up that announces a job's failure.

use idem_core::store::OutboxStore;
use serde_json::{Value, json};

use super::*;

pub(super) async fn every_way_to_fail_is_announced_once(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop.clone(), Provider::Neither).await;
    let job = checkout.job().with_failure_topic("failed");
    // The operator's process does not have the job's code, just as the `idem` command does not.
    let operator = shop.another().await.ledger.clone();
    let announced = async |id: &RequestId| {
        let mut leased = operator.store().lease("failed", 9, LEASE, patience()).await.unwrap();
        assert_eq!(Vec::from_iter(leased.iter().map(|it| &it.follow_up.request)), [id]);
        serde_json::from_slice::<Value>(&leased.remove(0).body).unwrap()
    };

    let id = key("refused");
    checkout.fail_at(Point::BeforeEffect, JobError::fail("no such card"));
    for _ in 0..2 {
        checkout.run_as(&job, &id).await.is("job_failed");
    }
    let body = json!({ "reason": "no such card", "cancelled": false, "steps": ["reserve"], "step_in_doubt": null });
    assert_eq!(announced(&id).await, body);

    let id = key("cancelled");
    shop.ledger.accept_job(&job, &id, &QUANTITY).await.unwrap();
    for _ in 0..2 {
        operator.cancel_job(&id, "on call", "wrong payee").await.unwrap();
    }
    let reason = "cancelled by on call: wrong payee";
    let body = json!({ "reason": reason, "cancelled": true, "steps": [], "step_in_doubt": null });
    assert_eq!(announced(&id).await, body);

    let id = key("resolved");
    checkout.fail_at(Point::AfterEffect, "timed out");
    checkout.run_as(&job, &id).await.is(HELD);
    let held = shop.lookup(&id).await;
    assert_eq!(held.follow_ups, []);
    operator.resolve(&held, Resolution::Fail, "on call", "gave up").await.unwrap();
    let body = json!({ "reason": "gave up", "cancelled": false, "steps": ["reserve"], "step_in_doubt": "charge" });
    assert_eq!(announced(&id).await, body);

    checkout.run_as(&job, &key("completed")).await.first();
    assert_eq!(shop.lookup(&key("completed")).await.follow_ups, []);
}
