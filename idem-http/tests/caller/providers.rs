//! Mocks of real providers, which charge for every request whose key they do not know.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use idem_core::store::{JobStore, RecordStore};
use idem_http::caller::{Caller, Status, Supplier, Verdict};
use serde_json::{Value, json};

use crate::buyer::{Buyer, MINUTE, caller};
use crate::supplier::{Act, NO_RETRY, RETRY, Seen, reply};

crate::on_both_databases!(
    paypal_charges_once_only_with_its_own_header,
    square_charges_once_with_the_key_in_the_body,
    a_server_of_the_ietf_draft_charges_once_with_a_quoted_key,
    adyen_is_asked_again_while_it_is_in_progress,
    stripe_is_asked_again_only_when_it_says_so,
    a_cached_token_is_renewed_after_a_401,
);

const AWAITING: &str = "awaiting confirmation";

#[derive(Clone)]
struct Provider {
    key_of: fn(&Seen) -> Option<String>,
    charges: Arc<Mutex<Vec<Option<String>>>>,
}

impl Provider {
    fn new(key_of: fn(&Seen) -> Option<String>) -> Self {
        Self { key_of, charges: Arc::default() }
    }

    /// Takes the request, and then answers with `act`.
    fn takes(&self, act: Act) -> Act {
        let Self { key_of, charges } = self.clone();
        Act::Serve(Arc::new(move |seen| {
            let (key, mut charges) = (key_of(seen), charges.lock().unwrap());
            if key.is_none() || !charges.contains(&key) {
                charges.push(key);
            }
            act.clone()
        }))
    }

    /// How many since this was last called.
    fn charges(&self) -> usize {
        std::mem::take(&mut *self.charges.lock().unwrap()).len()
    }
}

fn bare_key(seen: &Seen) -> Option<String> {
    seen.header("idempotency-key").map(Into::into)
}

/// One attempt for each act, and the status after each.
async fn pay<S: RecordStore + JobStore>(
    buyer: &Buyer<S>,
    caller: &Caller<S>,
    reference: &str,
    acts: impl IntoIterator<Item = Act>,
) -> Vec<String> {
    let (id, mut statuses) = (buyer.id(reference), Vec::new());
    for act in acts {
        buyer.script.then(act);
        statuses.push(caller.send(&id, &json!({ "cents": 500 })).await.unwrap().to_string());
        buyer.pass(MINUTE).await;
    }
    statuses
}

async fn paypal_charges_once_only_with_its_own_header(buyer: Buyer<impl RecordStore + JobStore>) {
    let paypal = Provider::new(|seen| seen.header("paypal-request-id").map(Into::into));
    let acts = [reply(504, "", ""), reply(201, "", "{}")].map(|act| paypal.takes(act));
    pay(&buyer, &caller(&buyer.ledger, buyer.supplier()), "PO-1", acts).await;
    assert_eq!((paypal.charges(), buyer.script.seen().len()), (2, 2));

    let caller = caller(&buyer.ledger, buyer.supplier().with_key_header("PayPal-Request-Id"));
    let busy = reply(409, "", r#"{"details":[{"issue":"PREVIOUS_REQUEST_IN_PROGRESS"}]}"#);
    let acts = [reply(504, "", ""), busy, reply(201, "", "{}")].map(|act| paypal.takes(act));
    assert_eq!(pay(&buyer, &caller, "PO-2", acts).await, [AWAITING, AWAITING, "confirmed"]);
    assert_eq!(paypal.charges(), 1);
    assert!(buyer.script.seen().iter().all(|seen| bare_key(seen).is_none()));
}

async fn square_charges_once_with_the_key_in_the_body(buyer: Buyer<impl RecordStore + JobStore>) {
    let square = Provider::new(|seen| {
        let body: Value = serde_json::from_str(&seen.body).ok()?;
        body["idempotency_key"].as_str().filter(|key| key.len() <= 45).map(Into::into)
    });
    let caller = caller(&buyer.ledger, buyer.supplier().with_key_field("idempotency_key"));
    for reference in ["PO-1", "PO-2"] {
        let acts = [reply(504, "", ""), reply(200, "", "{}")].map(|act| square.takes(act));
        assert_eq!(pay(&buyer, &caller, reference, acts).await, [AWAITING, "confirmed"]);
    }
    assert_eq!(square.charges(), 2);
}

async fn a_server_of_the_ietf_draft_charges_once_with_a_quoted_key(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let server = Provider::new(|seen| {
        let item = sfv::Parser::new(seen.key()).parse::<sfv::Item>().ok()?;
        Some(item.bare_item.as_string()?.as_str().into())
    });
    let caller = caller(&buyer.ledger, buyer.supplier().with_quoted_key());
    let acts = [504, 409, 201].map(|status| server.takes(reply(status, "", "{}")));
    assert_eq!(pay(&buyer, &caller, "PO-1", acts).await, [AWAITING, AWAITING, "confirmed"]);
    assert_eq!(server.charges(), 1);
}

async fn adyen_is_asked_again_while_it_is_in_progress(buyer: Buyer<impl RecordStore + JobStore>) {
    let adyen = Provider::new(bare_key);
    let supplier = buyer.supplier().with_classifier(|reply, headers| {
        let body: Value = serde_json::from_str(&reply.body).ok()?;
        if headers.get("transient-error").is_some_and(|value| value == "true") {
            return Some(Verdict::InDoubt);
        }
        (body["resultCode"] == "Refused").then_some(Verdict::RequestRejected)
    });
    let caller = caller(&buyer.ledger, supplier);
    let busy = reply(422, "transient-error: true\r\n", r#"{"errorCode":"704"}"#);
    let acts = [busy, reply(200, "", r#"{"resultCode":"Authorised"}"#)].map(|act| adyen.takes(act));
    assert_eq!(pay(&buyer, &caller, "PO-1", acts).await, [AWAITING, "confirmed"]);

    let acts = [reply(504, "", ""), reply(200, "", r#"{"resultCode":"Refused"}"#)];
    assert_eq!(pay(&buyer, &caller, "PO-2", acts).await, [AWAITING, "rejected"]);
    let invalid = reply(422, "", r#"{"errorCode":"100"}"#);
    assert_eq!(pay(&buyer, &caller, "PO-3", [invalid]).await, ["rejected"]);
    assert_eq!(adyen.charges(), 1);
}

async fn stripe_is_asked_again_only_when_it_says_so(buyer: Buyer<impl RecordStore + JobStore>) {
    let (stripe, caller) = (Provider::new(bare_key), caller(&buyer.ledger, buyer.supplier()));
    let acts = [reply(400, RETRY, "{}"), stripe.takes(reply(200, "", "{}"))];
    assert_eq!(pay(&buyer, &caller, "PO-1", acts).await, [AWAITING, "confirmed"]);
    assert_eq!((stripe.charges(), buyer.script.seen().len()), (1, 2));

    let acts = [reply(500, NO_RETRY, "{}"), reply(200, "", "{}")].map(|act| stripe.takes(act));
    assert_eq!(pay(&buyer, &caller, "PO-2", acts).await, ["needs reconciliation"; 2]);
    let seen = buyer.script.seen();
    assert_eq!((stripe.charges(), seen.len()), (1, 1));
    assert_eq!(buyer.job(&buyer.id("PO-2")).await.key_in_doubt, bare_key(&seen[0]));
}

async fn a_cached_token_is_renewed_after_a_401(buyer: Buyer<impl RecordStore + JobStore>) {
    let provider = Provider::new(bare_key);
    let cached = Arc::new(AtomicU32::new(0));
    let cache = cached.clone();
    let supplier: Supplier = buyer
        .supplier()
        .with_credentials(move |request, _| {
            std::future::ready(Ok(request.bearer_auth(cached.load(SeqCst))))
        })
        .with_classifier(move |reply, _| {
            cache.fetch_add((reply.status == 401).into(), SeqCst);
            None
        });
    let caller = caller(&buyer.ledger, supplier);
    let needs = |token: &'static str, status| {
        let taken = provider.takes(reply(status, "", "{}"));
        Act::Serve(Arc::new(move |seen| match seen.header("authorization") {
            Some(sent) if sent == token => taken.clone(),
            _ => reply(401, NO_RETRY, ""),
        }))
    };

    buyer.script.then(needs("Bearer 1", 201));
    assert_eq!(pay(&buyer, &caller, "PO-1", [needs("Bearer 1", 201)]).await, ["confirmed"]);
    let seen = buyer.script.seen();
    assert_eq!((provider.charges(), seen.len(), seen[0].key()), (1, 2, seen[1].key()));

    // The token runs out after a charge whose reply was lost.
    let acts = [needs("Bearer 1", 504), needs("Bearer 3", 201), needs("Bearer 3", 201)];
    assert_eq!(pay(&buyer, &caller, "PO-2", acts).await, [AWAITING; 3]);
    assert_eq!(pay(&buyer, &caller, "PO-2", [needs("Bearer 3", 201)]).await, ["confirmed"]);
    assert_eq!((provider.charges(), buyer.script.seen().len()), (1, 4));

    buyer.script.then(needs("none", 201));
    assert_eq!(pay(&buyer, &caller, "PO-3", [needs("none", 201)]).await, ["rejected"]);
    assert_eq!((provider.charges(), buyer.script.seen().len()), (0, 2));

    buyer.script.then(needs("none", 201));
    pay(&buyer, &caller, "PO-4", [provider.takes(reply(504, "", ""))]).await;
    let id = buyer.id("PO-4");
    assert_eq!(caller.status(&id).await.unwrap(), Some(Status::AwaitingConfirmation));
    assert_eq!((provider.charges(), buyer.job(&id).await.key_in_doubt.is_some()), (1, true));
}
