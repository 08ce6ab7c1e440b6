//! A request that is still in doubt when the supplier may have forgotten its key.

use std::time::Duration;

use idem_core::store::{JobStore, RecordStore};
use idem_core::{Error, RequestId, Resolution, Scope, Worker};
use idem_http::caller::{Status, Supplier};
use idem_http::{Answer, Reply};
use idem_test_servers::until;

use crate::buyer::{Buyer, DAY, ORDER, caller};
use crate::supplier::{LOST, reply};

crate::on_both_databases!(
    nothing_is_repeated_outside_the_window,
    the_lookup_settles_what_it_can,
    a_request_that_the_lookup_lacks_is_sent_again_after_a_wait,
    the_default_attempts_reach_the_lookup_after_a_window_of_a_day,
    an_operator_resolves_it_as_any_job,
);

fn with_lookup(buyer: &Buyer<impl RecordStore + JobStore>) -> Supplier {
    buyer.supplier().with_lookup(format!("{}/requests?v=1", buyer.script.url))
}

async fn nothing_is_repeated_outside_the_window(buyer: Buyer<impl RecordStore + JobStore>) {
    for (window, pause, status, requests) in [
        (Duration::ZERO, Duration::ZERO, Status::NeedsReconciliation, 1),
        (DAY, DAY, Status::NeedsReconciliation, 1),
        (Duration::MAX, DAY * 3650, Status::AwaitingConfirmation, 2),
    ] {
        let caller = caller(&buyer.ledger, Supplier::new(&buyer.script.url, window));
        let id = buyer.id(&format!("{window:?}"));
        buyer.attempt(&caller, &id, LOST).await;
        buyer.pass(pause).await;
        assert_eq!(caller.send(&id, &ORDER).await.unwrap(), status);
        let seen = buyer.script.seen();
        assert_eq!(seen.len(), requests);
        assert_eq!(buyer.job(&id).await.key_in_doubt.as_deref(), Some(seen[0].key()));
    }
}

async fn the_lookup_settles_what_it_can(buyer: Buyer<impl RecordStore + JobStore>) {
    // The documents come from the server's own code.
    let document = async |key: &str, status: u16| {
        let id = RequestId::new(Scope::account("shop"), "create_order", key).unwrap();
        let stored = Reply::new(status.try_into().unwrap(), "é").unwrap().with_location("/1");
        buyer.ledger.execute(&id, &(), async |_| Ok::<_, Error>(stored)).await.unwrap();
        let response = http::Response::from(Answer::lookup(buyer.ledger.lookup(&id).await));
        reply(200, "", response.into_body())
    };
    let state = |state| reply(200, "", format!(r#"{{"state":"{state}","reference":"order/7"}}"#));
    let (awaiting, held) = ("awaiting confirmation", "needs reconciliation");
    let rows = [
        (vec![document("A", 201).await], "confirmed", r#"\"é\""#),
        (vec![document("B", 402).await], "rejected", "/1"),
        (vec![document("C", 500).await], held, "500"),
        (vec![state("failed")], "rejected", "job_failed"),
        (vec![state("running")], awaiting, "says running"),
        (vec![state("expired")], held, "order/7"),
        (vec![state("voided")], held, "says voided"),
        (vec![state("held")], held, "says held"),
        (vec![state("completed")], held, "not known"),
        (vec![reply(200, "", "<html>")], held, "not known"),
        (vec![reply(404, "", r#"{"state":"not_recorded"}"#)], awaiting, "answered 404"),
        (vec![reply(302, "location: /login\r\n", "")], awaiting, "answered 302"),
        (vec![LOST], awaiting, "error sending request"),
    ];
    let caller = caller(&buyer.ledger, with_lookup(&buyer));
    for (row, (acts, status, stored)) in rows.into_iter().enumerate() {
        let (id, requests) = (buyer.id(&format!("PO-{row}")), acts.len() + 1);
        buyer.attempt(&caller, &id, LOST).await;
        buyer.pass(DAY).await;
        acts.into_iter().for_each(|act| buyer.script.then(act));
        assert_eq!(caller.send(&id, &ORDER).await.unwrap().to_string(), status, "row {row}");
        assert!(buyer.stored(&id).await.contains(stored), "row {row}");

        let seen = buyer.script.seen();
        assert_eq!(seen.len(), requests, "row {row}");
        let asked = format!("GET /orders/requests?v=1&key={} ", seen[0].key());
        assert!(seen[1].head.starts_with(&asked), "{seen:?}");
    }
}

async fn a_request_that_the_lookup_lacks_is_sent_again_after_a_wait(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let (caller, id) = (caller(&buyer.ledger, with_lookup(&buyer)), buyer.id("PO-1"));
    let absent = http::Response::from(Answer::lookup(buyer.ledger.lookup(&id).await)).into_body();
    buyer.attempt(&caller, &id, LOST).await;
    buyer.pass(DAY).await;
    let asked = buyer.attempt(&caller, &id, reply(200, "", absent.clone())).await;
    assert_eq!(asked, Status::AwaitingConfirmation);

    // That attempt has waited for all of this shorter lease.
    let job = caller.job().clone().with_lease(Duration::from_secs(10));
    buyer.script.then(reply(200, "", absent));
    buyer.script.then(reply(201, "", "anew"));
    let answered = async || caller.status(&id).await.unwrap() != Some(Status::AwaitingConfirmation);
    Worker::new(&buyer.ledger).job(&job).run(until("it is answered", answered)).await;
    assert_eq!(caller.status(&id).await.unwrap().unwrap().to_string(), "confirmed");
    let seen = buyer.script.seen();
    assert_eq!((seen.len(), &seen[3]), (4, &seen[0]));
}

async fn the_default_attempts_reach_the_lookup_after_a_window_of_a_day(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let (caller, id) = (caller(&buyer.ledger, with_lookup(&buyer)), buyer.id("PO-1"));
    while caller.send(&id, &ORDER).await.unwrap() == Status::AwaitingConfirmation {
        buyer.pass(buyer.due_in(&id).await).await;
    }
    let seen = buyer.script.seen();
    assert_eq!(seen.len(), 40);
    assert!(seen[20].head.starts_with("POST") && seen[39].head.starts_with("GET"));
}

async fn an_operator_resolves_it_as_any_job(buyer: Buyer<impl RecordStore + JobStore>) {
    let caller = caller(&buyer.ledger, buyer.supplier()).with_attempts(1);
    let happened = |json: &str| Resolution::Happened(json.into());
    for (row, (resolution, status, requests)) in [
        (happened(r#"{"status":201,"body":"{}"}"#), "confirmed", 1),
        (happened(r#"{"status":402}"#), "rejected", 1),
        (Resolution::Fail, "rejected", 1),
        (Resolution::Resume, "needs reconciliation", 2),
        (Resolution::DidNotHappen, "needs reconciliation", 2),
    ]
    .into_iter()
    .enumerate()
    {
        let id = buyer.id(&format!("PO-{row}"));
        assert_eq!(buyer.attempt(&caller, &id, LOST).await, Status::NeedsReconciliation);
        let held = buyer.ledger.lookup(&id).await.unwrap();
        buyer.ledger.resolve(&held, resolution, "on call", "asked the supplier").await.unwrap();
        let sent = caller.send(&id, &ORDER).await.unwrap();
        assert_eq!(sent.to_string(), status, "row {row}");
        assert_eq!(caller.status(&id).await.unwrap(), Some(sent));
        let seen = buyer.script.seen();
        assert_eq!(seen, vec![seen[0].clone(); requests]);
    }
}
