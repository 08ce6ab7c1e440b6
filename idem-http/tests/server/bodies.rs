//! A retry is compared by the body that was sent.

use idem_core::Scope;
use idem_http::{Idempotency, Problem, Reply, StatusCode};
use idem_test_shop::id;
use serde_json::json;

use crate::app::SMALL;
use crate::backend::Backend;
use crate::client::{keyed, typed};
use crate::server::Server;

crate::on_both! {
    retry_replays_after_a_deploy_adds_a_field_and_moves_to_as_sent,
    each_kind_of_body_is_compared_by_its_own_rules,
    payloads_of_forms_and_bytes_never_change,
    unreadable_body_is_a_problem_that_does_not_quote_it,
    handler_gets_the_cause_of_a_refusal_and_no_message_shows_it,
    body_within_the_default_json_limit_is_taken,
}

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

async fn retry_replays_after_a_deploy_adds_a_field_and_moves_to_as_sent<S: Backend>() {
    #[derive(serde::Serialize)]
    struct GiftBeforeTheDeploy {
        sku: &'static str,
    }

    let server = Server::<S>::start().await;
    let old = http::Request::post("/gifts").header("Idempotency-Key", "K1").body(()).unwrap();
    let key = Idempotency::new(old.method(), old.uri(), old.headers()).unwrap();
    let (ledger, gift) = (&server.app.ledger, GiftBeforeTheDeploy { sku: "SECRET" });
    let first = key.execute(ledger, Scope::account("A7"), "create_order", &gift, async |_| {
        Ok::<_, Problem>(Reply::created(&1042)?)
    });
    assert_eq!(first.await.unwrap().status(), StatusCode::CREATED);

    let retry = server.send(&keyed("POST /gifts", "K1", r#"{"sku":"SECRET"}"#)).await;
    assert_eq!((retry.status, retry.is_replay(), &*retry.body), (201, true, "1042"));
    let other = keyed("POST /gifts", "K1", r#"{"sku":"SECRET","note":"x"}"#);
    server.send(&other).await.assert_problem(422, "request_key_reused");
    assert_eq!(server.rows().await, (0, 1));
}

async fn each_kind_of_body_is_compared_by_its_own_rules<S: Backend>() {
    let server = Server::<S>::start().await;
    let cases: [(_, _, &[u8], &[u8], _); _] = [
        ("/gifts", JSON, br#"{"sku":"A","n":5}"#, br#" { "n": 5.0, "sku": "\u0041" } "#, true),
        ("/orders", "application/a+json; charset=utf-8", b"[1]", b"[ 1 ]", true),
        ("/gifts", JSON, br#"{"sku":"A"}"#, br#"{"sku":"A","note":null}"#, false),
        ("/gifts", JSON, br#"{"sku":"A","unknown":1}"#, br#"{"sku":"A","unknown":2}"#, false),
        ("/orders", JSON, b"36893488147419103232", b"36893488147419103233", false),
        ("/forms", FORM, b"x=1&sku=A+B&x=2", b"sku=%41%20B&x=1&x=2", true),
        ("/forms", FORM, b"sku=A&x=1&x=2", b"sku=A&x=2&x=1", false),
        ("/forms", FORM, b"sku=A&x=%FE", b"sku=A&x=%FF", false),
        ("/files", "image/png", b"\xFE\0", b"\xFE\0", true),
        ("/files", "image/png", b"\xFE", b"\xFF", false),
        ("/files", JSON, b"", b"", true),
        ("/files", JSON, b"[1]", b"[ 1 ]", false),
        ("/notes", "text/csv", b"a,b\n", b"a,b\n", true),
        ("/notes", FORM, b"a+b", b"a b", false),
    ];
    for (key, (path, kind, body, retry, same)) in cases.into_iter().enumerate() {
        let first = server.send_bytes(&typed(path, &key.to_string(), kind, body)).await;
        first.assert_created();
        let second = server.send_bytes(&typed(path, &key.to_string(), kind, retry)).await;
        assert_eq!(second.is_replay(), same, "case {key}");
        if same {
            second.assert_replay_of(&first);
        } else {
            second.assert_problem(422, "request_key_reused");
        }
    }
    assert_eq!(server.rows().await, (cases.len() as i64, cases.len() as i64));
}

/// If this fails, retries of every such request stored before the change would be refused.
async fn payloads_of_forms_and_bytes_never_change<S: Backend>() {
    let server = Server::<S>::with(|ledger| ledger.with_payload_kept("create_order")).await;
    let body = "sku=A+B&note=x";
    for (path, read, payload) in [
        ("/forms", json!(["A B", "x"]), r#"{"$idem:form":[["note","x"],["sku","A%20B"]]}"#),
        ("/files", json!(body.as_bytes()), r#"{"$idem:bytes":"c2t1PUErQiZub3RlPXg="}"#),
        ("/notes", json!(body), r#"{"$idem:bytes":"c2t1PUErQiZub3RlPXg="}"#),
    ] {
        let first = server.send_bytes(&typed(path, path, FORM, body.as_bytes())).await;
        assert_eq!(first.json()["order"], read);
        assert_eq!(
            server.app.ledger.lookup(&id(path)).await.unwrap().payload.unwrap(),
            format!(r#"{{"body":{payload},"method":"POST","path":"{path}","query":[]}}"#)
        );
    }
    let part =
        "--b\r\nContent-Disposition: form-data; name=a\r\nContent-Type: a/b\r\n\r\n1\r\n--b--";
    let upload = typed("/files", "K1", "multipart/form-data; boundary=b", part.as_bytes());
    server.send_bytes(&upload).await.assert_created();
    assert_eq!(
        server.app.ledger.lookup(&id("K1")).await.unwrap().payload.unwrap(),
        r#"{"body":{"$idem:multipart":{"parts":[{"bytes":"MQ==","file_name":null,"headers":[["content-type","a/b"]],"name":"a"}],"subtype":"form-data"}},"method":"POST","path":"/files","query":[]}"#
    );
}

async fn unreadable_body_is_a_problem_that_does_not_quote_it<S: Backend>() {
    let server = Server::<S>::start().await;
    let large = format!("{:1$}", "SECRET", SMALL + 1);
    let cases: [(&str, &str, &[u8], u16, &str); _] = [
        ("/gifts", JSON, b"", 400, "malformed_body"),
        ("/gifts", JSON, br#"{"sku":"SECRET""#, 400, "malformed_body"),
        ("/gifts", JSON, br#"{"sku":"A"} SECRET"#, 400, "malformed_body"),
        ("/notes", "text/plain", b"SECRET\xFF", 400, "malformed_body"),
        ("/gifts", JSON, br#""SECRET""#, 422, "invalid_body"),
        ("/forms", FORM, b"note=SECRET", 422, "invalid_body"),
        ("/gifts", FORM, b"sku=SECRET", 415, "unsupported_media_type"),
        ("/forms", JSON, br#"{"sku":"SECRET"}"#, 415, "unsupported_media_type"),
        ("/gifts", JSON, large.as_bytes(), 413, "too_large"),
        ("/forms", FORM, large.as_bytes(), 413, "too_large"),
        ("/files", "image/png", large.as_bytes(), 413, "too_large"),
        ("/notes", "text/plain", large.as_bytes(), 413, "too_large"),
    ];
    for (path, kind, body, status, code) in cases {
        server.send_bytes(&typed(path, "K1", kind, body)).await.assert_problem(status, code);
    }
    assert_eq!(server.rows().await, (0, 0));
    server.send(&keyed("POST /gifts", "K1", r#"{"sku":"A"}"#)).await.assert_created();
}

async fn handler_gets_the_cause_of_a_refusal_and_no_message_shows_it<S: Backend>() {
    let server = Server::<S>::start().await;
    for (body, cause) in [("{}", "missing field `sku`"), (r#"{"sku":4242}"#, "4242")] {
        let refused = server.send(&keyed("POST /cards", "K1", body)).await;
        refused.assert_problem(422, "invalid_body");
        let has_cause = |member: &str| refused.json()[member].as_str().unwrap().contains(cause);
        assert_eq!(["why", "detail", "shown"].map(has_cause), [true, false, false]);
        assert_eq!(refused.json()["seen"], "invalid_body");
    }
    assert_eq!(server.rows().await, (0, 0));
}

async fn body_within_the_default_json_limit_is_taken<S: Backend>() {
    let server = Server::<S>::start().await;
    let padded = format!("[1]{}", " ".repeat((2 << 20) - 3));
    let first = server.send(&keyed("POST /orders", "K1", &padded)).await;
    first.assert_created();
    server.send(&keyed("POST /orders", "K1", "[1]")).await.assert_replay_of(&first);
    assert_eq!(server.rows().await, (1, 1));
}

#[tokio::test]
async fn copy_of_a_compressed_body_is_bounded_in_actix() {
    use actix_web::{FromRequest, test::TestRequest, web};

    for (header, length, refusal) in [
        ("Content-Encoding", 8 << 20, None),
        ("Content-Encoding", (8 << 20) + 1, Some(StatusCode::PAYLOAD_TOO_LARGE)),
        ("Accept-Encoding", (8 << 20) + 1, None),
    ] {
        let (request, mut payload) = TestRequest::post()
            .app_data(web::PayloadConfig::new(usize::MAX))
            .insert_header((header, "identity"))
            .set_payload(vec![0_u8; length])
            .to_http_parts();
        let body = idem_http::AsSent::<web::Bytes>::from_request(&request, &mut payload).await;
        assert_eq!(body.err().map(|problem| problem.status()), refusal);
    }
}
