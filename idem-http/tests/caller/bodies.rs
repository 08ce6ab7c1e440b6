//! What is sent, and what counts as the same body.

use std::collections::HashSet;

use idem_core::store::{JobStore, RecordStore};
use idem_http::caller::Status;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use crate::buyer::{Buyer, DAY, MINUTE, ORDER, caller, on_sqlite};
use crate::supplier::{LOST, reply};

crate::on_both_databases!(a_body_is_sent_as_serialised_and_compared_as_canonical);

async fn a_body_is_sent_as_serialised_and_compared_as_canonical(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    #[derive(Serialize)]
    struct Order {
        price: Box<RawValue>,
        kg: f64,
    }
    let (caller, id) = (caller(&buyer.ledger, buyer.supplier()), buyer.id("PO-1"));
    let order = Order { price: RawValue::from_string("2.50".into()).unwrap(), kg: 2.0 };
    caller.send(&id, &order).await.unwrap();
    buyer.pass(MINUTE).await;
    caller.send(&id, &json!({ "kg": 2, "price": 2.5 })).await.unwrap();
    let bodies = Vec::from_iter(buyer.script.seen().into_iter().map(|seen| seen.body));
    assert_eq!(bodies, [r#"{"price":2.50,"kg":2.0}"#; 2]);
    assert_eq!(buyer.records().await, 1);
}

#[tokio::test]
async fn a_body_with_a_set_is_one_request_also_if_it_was_saved_unsorted() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier());
    let (new, old) = (buyer.id("PO-1"), buyer.id("PO-2"));
    // 0.1.0 saved and hashed the canonical text, with a set in the order that it iterated.
    buyer.script.then(reply(201, "", ""));
    buyer.ledger.run_job(caller.job(), &old, &r#"[2,["c","a","b"]]"#.into()).await.unwrap();
    buyer.script.then(reply(201, "", ""));
    for _ in 0..10 {
        let small = caller.send(&old, &(2.0, HashSet::from(["a", "b", "c"]))).await;
        let large = caller.send(&new, &HashSet::<_>::from_iter(0..40)).await;
        assert!(matches!([small, large], [Ok(Status::Confirmed(_)), Ok(Status::Confirmed(_))]));
    }
    assert_eq!((buyer.script.seen().len(), buyer.records().await), (2, 2));
}

#[tokio::test]
async fn the_ledgers_size_limit_bounds_a_body() {
    let buyer = on_sqlite().await;
    for (limit, body) in [(100, "\"".repeat(49)), (9 << 20, "x".repeat((9 << 20) - 2))] {
        let caller = caller(&buyer.ledger.clone().with_size_limit(limit), buyer.supplier());
        let id = buyer.id(&limit.to_string());
        assert_eq!(caller.send(&id, &format!("{body}x")).await.unwrap_err().code(), "too_large");
        assert_eq!(caller.send(&id, &body).await.unwrap(), Status::AwaitingConfirmation);
        assert_eq!(buyer.script.seen()[0].body.len(), limit);
    }
}

#[tokio::test]
async fn a_raised_size_limit_lets_a_larger_lookup_be_read() {
    let buyer = on_sqlite().await;
    let supplier = buyer.supplier().with_lookup(&buyer.script.url);
    let caller = caller(&buyer.ledger.clone().with_size_limit(16 << 20), supplier);
    let id = buyer.id("PO-1");
    buyer.attempt(&caller, &id, LOST).await;
    buyer.pass(DAY).await;
    let body = "x".repeat(12 << 20);
    let found = format!(r#"{{"state":"completed","reply":{{"status":201,"body":"{body}"}}}}"#);
    buyer.script.then(reply(200, "", found));
    assert!(matches!(caller.send(&id, &ORDER).await.unwrap(), Status::Confirmed(_)));
}
