//! Credentials reach the supplier, and nothing else.

use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use idem_core::store::{JobStore, RecordStore};
use idem_http::caller::{Caller, Status, Supplier};
use reqwest::{Client, redirect::Policy};

use crate::buyer::{Buyer, DAY, ORDER, caller, on_sqlite};
use crate::supplier::{Act, LOST, reply};

crate::on_both_databases!(
    each_attempt_and_lookup_gets_fresh_credentials_and_none_is_stored,
    without_credentials_nothing_is_sent_or_put_in_doubt,
);

fn with_tokens(supplier: Supplier) -> Supplier {
    let issued = AtomicU32::new(0);
    supplier.with_credentials(move |request, _| {
        let number = issued.fetch_add(1, SeqCst);
        async move {
            let (client, request) = request.bearer_auth(format!("SECRET-{number}")).build_split();
            let mut request = request?;
            request.url_mut().query_pairs_mut().append_pair("token", "SECRET-URL");
            Ok(reqwest::RequestBuilder::from_parts(client, request))
        }
    })
}

async fn each_attempt_and_lookup_gets_fresh_credentials_and_none_is_stored(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let supplier = with_tokens(buyer.supplier().with_lookup(&buyer.script.url));
    let (caller, id) = (caller(&buyer.ledger, supplier), buyer.id("PO-1"));
    let cut = Act::Write(b"HTTP/1.1 201 X\r\ncontent-length: 9\r\n\r\n".into());
    for (pause, act) in [(0, LOST), (0, cut), (0, reply(401, "", "SECRET-2")), (1, LOST)] {
        buyer.pass(DAY * pause).await;
        assert_eq!(buyer.attempt(&caller, &id, act).await, Status::AwaitingConfirmation);
        let stored = buyer.stored(&id).await;
        assert!(stored.contains("FILTER-5") && !stored.contains("SECRET"), "{stored}");
    }
    let seen = buyer.script.seen();
    assert_eq!(seen.len(), 4);
    for (number, seen) in seen.iter().enumerate() {
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer SECRET-{number}")));
        assert!(seen.head.contains("token=SECRET-URL"));
    }

    buyer.script.then(reply(401, "", ""));
    let quoting = reply(401, "", "Bearer SECRET-4, SECRET-5 or SECRET-URL for application/json");
    let Status::Rejected(Some(why)) = buyer.attempt(&caller, &buyer.id("PO-2"), quoting).await
    else {
        panic!("it was not rejected");
    };
    assert_eq!(why.body, "Bearer [hidden], [hidden] or [hidden] for application/json");

    let (id, quoting) = (buyer.id("PO-3"), reply(201, "location: /1?SECRET-6\r\n", "by SECRET-6"));
    assert_eq!(buyer.attempt(&caller, &id, quoting).await.to_string(), "confirmed");
    assert!(!buyer.stored(&id).await.contains("SECRET"));
}

async fn without_credentials_nothing_is_sent_or_put_in_doubt(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    let hasty = buyer.supplier().with_timeout(Duration::from_millis(10));
    for (note, supplier) in [
        ("failed", buyer.supplier().with_credentials(async |_, _| Err("SECRET".into()))),
        ("too long", hasty.with_credentials(|_, _| std::future::pending())),
        ("cannot", buyer.supplier().with_credentials(async |it, _| Ok(it.bearer_auth("SECRET\n")))),
        ("refused", with_tokens(Supplier::new(&buyer.script.closed_url, DAY))),
    ] {
        let id = buyer.id(note);
        let status = caller(&buyer.ledger, supplier).send(&id, &ORDER).await.unwrap();
        let job = buyer.job(&id).await;
        assert_eq!((status, &job.key_in_doubt), (Status::AwaitingConfirmation, &None));
        assert!(job.note.as_ref().unwrap().contains(note), "{job:?}");
        assert!(!buyer.stored(&id).await.contains("SECRET"));
    }
    assert_eq!(buyer.script.seen(), []);
}

#[tokio::test]
async fn a_url_that_would_expose_credentials_is_refused_without_repeating_it() {
    let buyer = on_sqlite().await;
    let make = |supplier| Caller::new(&buyer.ledger, "buy", supplier, Client::builder()).map(drop);
    for (url, cause) in [
        ("http://user:SECRET@127.0.0.1/", "password"),
        ("https://SECRET@shop.invalid/", "password"),
        ("http://shop.invalid/?SECRET", "in the clear"),
        ("ftp://shop.invalid/SECRET", "neither"),
        ("shop.invalid/SECRET", "absolute"),
    ] {
        for supplier in [Supplier::new(url, DAY), buyer.supplier().with_lookup(url)] {
            let message = make(supplier).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("SECRET"), "{message}");
        }
    }
    make(Supplier::new("http://shop.invalid/", DAY).with_plain_http()).unwrap();
    let mixed = buyer.supplier().with_lookup("http://shop.invalid/").with_plain_http();
    assert!(make(mixed).unwrap_err().to_string().contains("both be on loopback"));
}

/// Any member of the workspace can give reqwest TLS, so this finds out by trying.
#[tokio::test]
async fn https_is_refused_only_if_reqwest_cannot_speak_it() {
    let buyer = on_sqlite().await;
    let dials = async |url: &str| {
        let client = Client::builder().no_proxy().build().unwrap();
        let error = client.get(url).send().await.unwrap_err();
        std::iter::successors(error.source(), |&cause| cause.source())
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
    };
    assert!(dials(&buyer.script.closed_url).await);

    let url = buyer.script.closed_url.replace("http:", "https:");
    let made = Caller::new(&buyer.ledger, "buy", Supplier::new(&url, DAY), Client::builder());
    assert_eq!(made.is_ok(), dials(&url).await);
    assert!(made.err().is_none_or(|error| error.to_string().contains("without TLS")));
}

#[tokio::test]
async fn a_confirmation_loses_unmarked_credentials_and_keeps_the_rest() {
    let buyer = on_sqlite().await;
    let supplier = buyer.supplier().with_credentials(async |request, _| {
        let (client, request) = request
            .header("Authorization", "Token SECRET-ONE")
            .header("X-Api-Key", "SECRET-TWO")
            .header("X-Account", "account-17")
            .build_split();
        let mut request = request?;
        request.url_mut().query_pairs_mut().append_pair("accessToken", "SECRET/URL=");
        Ok(reqwest::RequestBuilder::from_parts(client, request))
    });
    let location = "location: /1?accessToken=SECRET%2FURL%3D\r\n";
    let (id, quoting) =
        (buyer.id("PO-1"), reply(201, location, "SECRET-ONE SECRET-TWO account-17"));
    let status = buyer.attempt(&caller(&buyer.ledger, supplier), &id, quoting).await;
    let Status::Confirmed(kept) = status else { panic!("{status}") };
    assert_eq!(kept.body, "[hidden] [hidden] account-17");
    assert_eq!(kept.location.as_deref(), Some("/1?accessToken=[hidden]"));
    assert!(!buyer.stored(&id).await.contains("SECRET"));
}

#[tokio::test]
async fn the_builders_redirects_retries_and_proxy_are_overruled() {
    let buyer = on_sqlite().await;
    let client = Client::builder()
        .proxy(reqwest::Proxy::all(&buyer.script.closed_url).unwrap())
        .redirect(Policy::limited(5))
        .retry(reqwest::retry::for_host("127.0.0.1").no_budget().classify_fn(|it| it.retryable()));
    let caller = Caller::new(&buyer.ledger, "buy", buyer.supplier(), client).unwrap();
    let moved = reply(307, "location: /elsewhere\r\n", "");
    let status = buyer.attempt(&caller, &buyer.id("PO-1"), moved).await;
    assert_eq!((status, buyer.script.seen().len()), (Status::NeedsReconciliation, 1));
}

#[tokio::test]
async fn a_signature_can_cover_the_key_and_the_body() {
    let buyer = on_sqlite().await;
    let supplier = buyer.supplier().with_key_field("key").with_credentials(async |request, _| {
        let seen = request.try_clone().unwrap().build()?;
        let key = seen.headers().get("idempotency-key").ok_or("no key")?.to_str()?;
        let body = str::from_utf8(seen.body().and_then(|body| body.as_bytes()).unwrap())?;
        Ok(request.header("x-covers", format!("{key}/{body}")))
    });
    buyer.script.then(Act::Serve(std::sync::Arc::new(|seen| reply(402, "", seen.key()))));
    let (caller, body) = (caller(&buyer.ledger, supplier), serde_json::json!({ "cents": 5 }));
    let status = caller.send(&buyer.id("PO-1"), &body).await.unwrap();
    let Status::Rejected(Some(why)) = status else { panic!("{status}") };
    let seen = buyer.script.seen().remove(0);
    assert_eq!(seen.header("x-covers"), Some(&*format!("{}/{}", seen.key(), seen.body)));
    // The key is no credential, so it is not hidden.
    assert_eq!((&*why.body, buyer.records().await), (seen.key(), 1));
}

#[tokio::test]
async fn a_reply_keeps_the_signing_time_and_loses_a_secret_that_was_added_to_the_body() {
    let buyer = on_sqlite().await;
    let supplier = buyer.supplier().with_form_body().with_credentials(async |request, _| {
        let seen = request.try_clone().unwrap().build()?;
        let body = str::from_utf8(seen.body().and_then(|body| body.as_bytes()).unwrap())?;
        let body = format!("{body}&api_secret=SECRET-ONE");
        Ok(request.header("X-Signature-Timestamp", "1798896600").body(body))
    });
    let (caller, body) =
        (caller(&buyer.ledger, supplier), serde_json::json!({ "sku": "FILTER-5" }));
    for status in [201, 400] {
        buyer.script.then(reply(status, "", "1798896600 sku=FILTER-5&api_secret=SECRET-ONE"));
        let (Status::Confirmed(kept) | Status::Rejected(Some(kept))) =
            caller.send(&buyer.id(&status.to_string()), &body).await.unwrap()
        else {
            panic!("{status} has no reply");
        };
        assert!(
            kept.body.starts_with("1798896600 sku=FILTER-5&") && kept.body.ends_with("=[hidden]")
        );
    }
}
