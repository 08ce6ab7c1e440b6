//! What counts as the same request, and what as another.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use idem_core::store::{JobStore, RecordStore};
use idem_core::{Scope, Worker};
use idem_http::caller::Status;
use idem_test_servers::until;

use crate::buyer::{Buyer, DAY, MINUTE, ORDER, caller, on_sqlite};
use crate::supplier::{Act, LOST, problem, reply};

crate::on_both_databases!(
    clicks_are_one_request_and_a_changed_one_is_a_mismatch,
    buying_again_takes_a_settled_request_and_is_safe_to_click_twice,
    an_expired_or_voided_record_is_never_sent,
    a_worker_finishes_what_a_crash_left_in_flight,
);

async fn clicks_are_one_request_and_a_changed_one_is_a_mismatch(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let (caller, id) = (caller(&buyer.ledger, buyer.supplier()), buyer.id("Заказ №17"));
    assert_eq!(caller.status(&id).await.unwrap(), None);
    for status in join_all((0..8).map(|_| caller.send(&id, &ORDER))).await {
        assert_eq!(status.unwrap(), Status::AwaitingConfirmation);
    }
    buyer.pass(MINUTE).await;
    assert_eq!(caller.status(&id).await.unwrap(), Some(Status::AwaitingConfirmation));
    let changed = caller.send(&id, &("FILTER-5", 6)).await;
    assert_eq!(changed.unwrap_err().code(), "request_key_reused");
    let unfit = caller.send(&buyer.id("PO-2"), &f64::NAN).await;
    assert_eq!(unfit.unwrap_err().code(), "invalid_payload");
    assert_eq!((buyer.script.seen().len(), buyer.records().await), (1, 1));
}

async fn buying_again_takes_a_settled_request_and_is_safe_to_click_twice(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let (caller, id) = (caller(&buyer.ledger, buyer.supplier()), buyer.id("PO#1"));
    let refusal = async |id| caller.send_again(id, &ORDER).await.unwrap_err().code();
    assert_eq!(refusal(&id).await, "invalid_argument");
    buyer.attempt(&caller, &id, LOST).await;
    assert_eq!(refusal(&id).await, "in_progress");
    buyer.attempt(&caller, &id, reply(201, "", "")).await;

    buyer.script.then(problem(410, "expired"));
    let second = caller.id(Scope::account("B1"), "PO#1", 2).unwrap();
    for again in join_all((0..4).map(|_| caller.send_again(&id, &ORDER))).await {
        assert_eq!(again.unwrap().0, second);
    }
    assert_eq!(refusal(&second).await, "needs_reconciliation");
    let seen = buyer.script.seen();
    assert_eq!((seen.len(), buyer.records().await), (3, 2));
    assert!(seen[0].key() == seen[1].key() && seen[1].key() != seen[2].key());
}

async fn an_expired_or_voided_record_is_never_sent(buyer: Buyer<impl RecordStore + JobStore>) {
    let caller = caller(&buyer.ledger.clone().with_retention(DAY), buyer.supplier());
    let (expired, voided) = (buyer.id("PO-1"), buyer.id("PO-2"));
    buyer.attempt(&caller, &expired, reply(201, "", "")).await;
    buyer.ledger.void(&voided).await.unwrap();
    buyer.pass(DAY).await;
    for swept in [1, 0] {
        for (id, code) in [(&expired, "expired"), (&voided, "voided")] {
            assert_eq!(caller.send(id, &ORDER).await.unwrap_err().code(), code);
            assert_eq!(caller.status(id).await.unwrap_err().code(), code);
        }
        assert_eq!(buyer.ledger.sweep().await.unwrap(), swept);
    }
    assert_eq!(buyer.script.seen().len(), 1);
}

async fn a_worker_finishes_what_a_crash_left_in_flight(buyer: Buyer<impl RecordStore + JobStore>) {
    let (first, id) = (buyer.restart(buyer.supplier()).await, buyer.id("PO-1"));
    buyer.script.then(Act::Stall(Vec::new()));
    let mut seen = Vec::new();
    let has_arrived = || {
        seen = buyer.script.seen();
        std::future::ready(!seen.is_empty())
    };
    tokio::select! {
        status = first.send(&id, &ORDER) => panic!("it did not stall: {status:?}"),
        () = until("the supplier has the request", has_arrived) => {}
    }
    assert_eq!(buyer.job(&id).await.key_in_doubt.as_deref(), Some(seen[0].key()));

    buyer.pass(MINUTE).await;
    buyer.script.then(reply(201, "", ""));
    let second = caller(&buyer.ledger, buyer.supplier());
    let confirmed =
        async || matches!(second.status(&id).await.unwrap(), Some(Status::Confirmed(_)));
    let worker = Worker::new(&buyer.ledger).job(second.job()).with_poll(Duration::from_millis(20));
    worker.run(until("it is confirmed", confirmed)).await;
    assert_eq!(buyer.script.seen(), seen);
}

#[tokio::test]
async fn each_reference_and_revision_has_its_own_key_or_a_clear_refusal() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier());
    let id = |reference: &str, revision| caller.id(Scope::account("B1"), reference, revision);
    let long = "発注".repeat(600);
    let hashed = id(&long, 1).unwrap().key().strip_suffix("#1").unwrap().to_owned();
    let mut references = ["a", "A", "a1", "a#1", "a%231", "é", "%C3%A9"].map(String::from).to_vec();
    references.extend([format!("{long}a"), format!("{long}b"), long, hashed]);
    references.extend((240..260).map(|length| "x".repeat(length)));
    let mut keys = HashSet::new();
    for reference in &references {
        for revision in [0, 1, 11, u32::MAX] {
            assert!(keys.insert(id(reference, revision).unwrap()), "{reference} {revision}");
        }
    }

    assert_eq!(id("PO 17/é#%", 2).unwrap().key(), "PO 17/%C3%A9%23%25#2");
    let hash = idem_core::fingerprint(&"x".repeat(245)).unwrap();
    assert_eq!(id(&"x".repeat(245), 2).unwrap().key(), format!("{}#{hash}#2", "x".repeat(179)));

    let huge = "x".repeat(4097);
    for (reference, cause) in
        [("", "empty"), ("a\n", "control"), ("a\u{a0}", "white space"), (&huge, "4096")]
    {
        let message = id(reference, 1).unwrap_err().to_string();
        assert!(message.contains("business reference") && message.contains(cause), "{message}");
    }
    let last = caller.send_again(&id("a", u32::MAX).unwrap(), &ORDER).await;
    assert!(last.unwrap_err().to_string().contains("no next revision"));
}
