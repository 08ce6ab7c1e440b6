//! A body that is sent as a form.

use idem_http::caller::Status;
use serde_json::{json, value::RawValue};

use crate::buyer::{MINUTE, caller, on_sqlite};
use crate::supplier::{LOST, reply};

#[tokio::test]
async fn every_attempt_sends_the_form_that_stripe_would_write() {
    let buyer = on_sqlite().await;
    let (caller, id) = (caller(&buyer.ledger, buyer.supplier().with_form_body()), buyer.id("PO-1"));
    let json = r#"{"items": [{"price": "p1", "tax": [1, 2]}, {"live": false}], "amount": 2.50,
        "metadata": {"a&b": "x+y =é", "gone": ""}, "none": null, "empty": [], "rate": 1e-7,
        "serial": 36893488147419103233, "expand[]": "customer"}"#;
    let body = RawValue::from_string(json.into()).unwrap();
    assert_eq!(caller.send(&id, &body).await.unwrap(), Status::AwaitingConfirmation);
    buyer.pass(MINUTE).await;
    buyer.script.then(reply(200, "", ""));
    assert_eq!(caller.send(&id, &body).await.unwrap().to_string(), "confirmed");

    let seen = buyer.script.seen();
    assert_eq!(
        seen[0].body,
        "amount=2.50&expand[]=customer&items[0][price]=p1&items[0][tax][0]=1&items[0][tax][1]=2\
         &items[1][live]=false&metadata[a%26b]=x%2By+%3D%C3%A9&metadata[gone]=&rate=0.0000001\
         &serial=36893488147419103233"
    );
    assert_eq!(seen[0].header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!((&seen[1], buyer.records().await), (&seen[0], 1));
}

#[tokio::test]
async fn a_form_can_carry_the_key() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier().with_form_body().with_key_field("key"));
    caller.send(&buyer.id("PO-1"), &json!({ "amount": 5 })).await.unwrap();
    let seen = buyer.script.seen().remove(0);
    assert_eq!(seen.body, format!("amount=5&key={}", seen.key()));
}

#[tokio::test]
async fn a_body_that_cannot_be_a_form_is_not_saved() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier().with_form_body());
    let repeats_its_name = json!({ "n".repeat(1 << 20): vec![1; 100_000] }).to_string();
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(1000), "]".repeat(1000));
    let reshapes = r#"{"metadata":{"x][y":1}}"#.into();
    for json in ["[1]".into(), reshapes, r#"{"a":1e999}"#.into(), repeats_its_name, deep] {
        let body = RawValue::from_string(json).unwrap();
        let refused = caller.send(&buyer.id("PO-1"), &body).await;
        assert_eq!(refused.unwrap_err().code(), "invalid_argument");
    }
    assert_eq!((buyer.script.seen().len(), buyer.records().await), (0, 0));
}

#[tokio::test]
async fn a_request_in_doubt_as_json_is_not_repeated_as_a_form() {
    let (buyer, body) = (on_sqlite().await, json!({ "amount": 5 }));
    let id = buyer.id("PO-1");
    buyer.script.then(LOST);
    caller(&buyer.ledger, buyer.supplier()).send(&id, &body).await.unwrap();
    buyer.pass(MINUTE).await;
    let status = caller(&buyer.ledger, buyer.supplier().with_form_body()).send(&id, &body).await;
    assert_eq!((status.unwrap(), buyer.script.seen().len()), (Status::NeedsReconciliation, 1));
}
