//! The edges of a supplier's own rules: verdicts in doubt, unfit names and bodies, older requests.

use idem_core::Resolution;
use idem_core::store::{JobStore, RecordStore};
use idem_http::caller::{Caller, Received, SetupError, Status, Verdict};
use serde_json::{json, value::RawValue};

use crate::buyer::{Buyer, DAY, MINUTE, caller, on_sqlite};
use crate::supplier::{LOST, REPLAYED, reply};

crate::on_both_databases!(
    each_verdict_gives_its_status_to_every_reader,
    a_classifier_that_panics_leaves_the_request_in_doubt,
    a_request_saved_under_the_default_rules_resumes_under_its_key,
    a_request_in_doubt_is_held_if_its_key_has_moved,
);

const AWAITING: &str = "awaiting confirmation";
const HELD: &str = "needs reconciliation";

async fn each_verdict_gives_its_status_to_every_reader(buyer: Buyer<impl RecordStore + JobStore>) {
    let plain = caller(&buyer.ledger, buyer.supplier());
    let table = [
        (Verdict::Confirmed, 202, "", ["confirmed", "confirmed"]),
        (Verdict::Confirmed, 409, "", ["confirmed", "confirmed"]),
        (Verdict::AttemptRejected, 200, "", ["rejected", AWAITING]),
        (Verdict::AttemptRejected, 401, "", ["rejected", AWAITING]),
        (Verdict::AttemptRejected, 200, REPLAYED, ["rejected", "rejected"]),
        (Verdict::RequestRejected, 200, "", ["rejected", "rejected"]),
        (Verdict::InDoubt, 422, "", [AWAITING, AWAITING]),
        (Verdict::NeedsReconciliation, 200, "", [HELD, HELD]),
    ];
    for (row, (verdict, status, headers, expected)) in table.into_iter().enumerate() {
        let own =
            caller(&buyer.ledger, buyer.supplier().with_classifier(move |_, _| Some(verdict)));
        for (doubted, expected) in [false, true].into_iter().zip(expected) {
            let id = buyer.id(&format!("PO-{row}-{doubted}"));
            if doubted {
                buyer.attempt(&plain, &id, LOST).await;
            }
            let got = buyer.attempt(&own, &id, reply(status, headers, "")).await;
            assert_eq!(got.to_string(), expected, "{id:?}");
            assert_eq!(plain.status(&id).await.unwrap(), Some(got), "{id:?}");
            if [AWAITING, HELD].contains(&expected) {
                assert!(buyer.job(&id).await.key_in_doubt.is_some(), "{id:?}");
            }
        }
    }
}

async fn a_classifier_that_panics_leaves_the_request_in_doubt(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let supplier = buyer.supplier().with_classifier(|reply, _| {
        assert_ne!(reply.status, 201, "the classifier's own fault");
        None
    });
    let (caller, id) = (caller(&buyer.ledger, supplier), buyer.id("PO-1"));
    for (status, expected) in [(201, AWAITING), (400, AWAITING), (200, "confirmed")] {
        assert_eq!(buyer.attempt(&caller, &id, reply(status, "", "")).await.to_string(), expected);
    }
    let seen = buyer.script.seen();
    assert_eq!(seen, vec![seen[0].clone(); 3]);
}

async fn a_request_saved_under_the_default_rules_resumes_under_its_key(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let old = caller(&buyer.ledger, buyer.supplier());
    let new = buyer.restart(buyer.supplier().with_key_header("X-Id").with_key_field("id")).await;
    for (reference, body, resent) in [
        ("no field", json!({ "n": 1 }), Some(r#"{"id":"KEY","n":1}"#)),
        ("its own key", json!({ "id": "mine" }), Some(r#"{"id":"mine"}"#)),
        ("null", json!({ "id": null }), None),
        ("no object", json!([1]), None),
    ] {
        let id = buyer.id(reference);
        buyer.script.then(reply(429, "", ""));
        old.send(&id, &body).await.unwrap();
        let key = buyer.script.seen()[0].key().to_owned();
        buyer.pass(MINUTE).await;
        assert_eq!(new.send(&id, &body).await.unwrap(), Status::AwaitingConfirmation);

        let seen = buyer.script.seen();
        let bodies = Vec::from_iter(seen.iter().map(|seen| seen.body.replace(&key, "KEY")));
        assert_eq!(bodies, resent.as_slice(), "{reference}");
        assert!(seen.iter().all(|seen| seen.header("x-id") == Some(&key)));
        let job = buyer.job(&id).await;
        assert_eq!(job.note.unwrap().contains("the body cannot be sent"), resent.is_none());
        assert_eq!(job.key_in_doubt, resent.and(Some(key)));
    }
}

async fn a_request_in_doubt_is_held_if_its_key_has_moved(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let usual = || buyer.supplier().with_lookup(&buyer.script.url);
    let moves = [
        (usual(), usual().with_key_header("X-Id")),
        (usual(), usual().with_quoted_key()),
        (usual().with_key_field("id"), usual()),
        (usual().with_key_field("id"), usual().with_key_field("key")),
    ];
    let body = json!({ "n": 1 });
    for (row, (old, new)) in moves.into_iter().enumerate() {
        let (old, id) = (caller(&buyer.ledger, old), buyer.id(&format!("PO-{row}")));
        old.send(&id, &body).await.unwrap();
        buyer.pass(MINUTE).await;
        let moved = buyer.restart(new).await.send(&id, &body).await.unwrap();
        assert_eq!(moved, Status::NeedsReconciliation, "{row}");

        let held = buyer.ledger.lookup(&id).await.unwrap();
        buyer.ledger.resolve(&held, Resolution::Resume, "ana", "moved it back").await.unwrap();
        assert_eq!(old.send(&id, &body).await.unwrap(), Status::AwaitingConfirmation);
        let seen = buyer.script.seen();
        assert_eq!(seen, vec![seen[0].clone(); 2]);
    }

    let id = buyer.id("the same header");
    buyer.attempt(&caller(&buyer.ledger, usual()), &id, LOST).await;
    let same = caller(&buyer.ledger, usual().with_key_header("IDEMPOTENCY-KEY"));
    assert_eq!(buyer.attempt(&same, &id, reply(201, "", "")).await.to_string(), "confirmed");
}

#[tokio::test]
async fn the_classifier_sees_the_reply_that_a_lookup_finds() {
    let buyer = on_sqlite().await;
    let supplier = buyer.supplier().with_lookup(&buyer.script.url);
    let supplier =
        supplier.with_classifier(|reply, _| (reply.status == 202).then_some(Verdict::Confirmed));
    let (caller, id) = (caller(&buyer.ledger, supplier), buyer.id("PO-1"));
    buyer.attempt(&caller, &id, LOST).await;
    buyer.pass(DAY).await;
    let found = reply(200, "", r#"{"state":"completed","reply":{"status":202}}"#);
    assert_eq!(buyer.attempt(&caller, &id, found).await.to_string(), "confirmed");
}

#[tokio::test]
async fn the_key_joins_a_body_whose_own_bytes_are_kept() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier().with_key_field("k\""));
    for (body, sent) in [
        ("{ }", r#"{"k\"":"KEY" }"#),
        (r#"{"z":2.50,"a":{"k\"":1}}"#, r#"{"k\"":"KEY","z":2.50,"a":{"k\"":1}}"#),
    ] {
        caller.send(&buyer.id(body), &RawValue::from_string(body.into()).unwrap()).await.unwrap();
        let seen = buyer.script.seen().remove(0);
        assert_eq!(seen.body.replace(seen.key(), "KEY"), sent);
    }
}

#[tokio::test]
async fn a_new_body_with_no_place_for_the_key_is_neither_saved_nor_sent() {
    let buyer = on_sqlite().await;
    let caller = caller(&buyer.ledger, buyer.supplier().with_key_field("id"));
    for (body, cause) in [
        (json!([{}]), "not a JSON object"),
        (json!("{}"), "not a JSON object"),
        (json!({ "id": "mine" }), "already has"),
        (json!({ "id": null }), "already has"),
    ] {
        let error = caller.send(&buyer.id("PO-1"), &body).await.unwrap_err();
        assert!(error.code() == "invalid_argument" && error.to_string().contains(cause), "{error}");
    }
    assert_eq!((buyer.records().await, buyer.script.seen().len()), (0, 0));
}

#[tokio::test]
async fn an_unfit_name_for_the_key_is_refused() {
    let buyer = on_sqlite().await;
    let headers =
        ["", "Request Id", "X-Id:", "X-Id\r\nX", "Clé", "Content-Length", "Authorization"];
    let headers = headers.map(|name| buyer.supplier().with_key_header(name));
    let fields = ["", "id "].map(|name| buyer.supplier().with_key_field(name));
    for supplier in headers.into_iter().chain(fields) {
        let made = Caller::new(&buyer.ledger, "buy", supplier, reqwest::Client::builder());
        assert!(matches!(made, Err(SetupError::Key(_))));
    }
}

#[tokio::test]
async fn try_later_waits_and_neither_makes_nor_clears_a_doubt() {
    let buyer = on_sqlite().await;
    let throttled = |reply: &Received, _: &_| (reply.body == "slow").then_some(Verdict::TryLater);
    let caller = caller(&buyer.ledger, buyer.supplier().with_classifier(throttled));
    for (doubted, after_a_refusal) in [(false, "rejected"), (true, AWAITING)] {
        let id = buyer.id(&format!("PO-{doubted}"));
        if doubted {
            buyer.attempt(&caller, &id, LOST).await;
        }
        let slow = reply(200, "retry-after: 120\r\n", "slow");
        assert_eq!(buyer.attempt(&caller, &id, slow).await.to_string(), AWAITING);
        assert_eq!(buyer.job(&id).await.key_in_doubt.is_some(), doubted);
        assert_eq!(buyer.due_in(&id).await, MINUTE);
        buyer.pass(MINUTE).await;
        let refused = buyer.attempt(&caller, &id, reply(400, "", "")).await;
        assert_eq!(refused.to_string(), after_a_refusal);
    }
}
