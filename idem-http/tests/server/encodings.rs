//! A body is compared by what its handler reads, and by its earlier form only with earlier records.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use idem_core::Scope;
use idem_http::{Idempotency, Problem, Reply};
use serde_json::{Value, json};

use crate::client::{Response, typed};
use crate::server::{FRAMEWORK, Framework};

type Server = crate::server::Server<idem_sqlite::SqliteStore>;

crate::on_frameworks! {
    upload_is_compared_by_its_parts: super::upload_is_compared_by_its_parts,
    json_with_no_canonical_form_is_compared_by_its_bytes: super::json_with_no_canonical_form_is_compared_by_its_bytes,
    json_cannot_pass_for_bytes: super::json_cannot_pass_for_bytes,
    records_of_0_2_0_match_by_their_own_form: super::records_of_0_2_0_match_by_their_own_form,
    number_that_a_job_cannot_store_is_400: super::number_that_a_job_cannot_store_is_400,
}

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const GZIPPED_JSON: &str = "application/json\r\nContent-Encoding: gzip";

/// A `Content-Type`, and a body.
type Sent = (String, Vec<u8>);

fn sent(content_type: &str, body: impl AsRef<[u8]>) -> Sent {
    (content_type.into(), body.as_ref().into())
}

async fn post(server: &Server, path: &str, key: &str, (content_type, body): &Sent) -> Response {
    server.send_bytes(&typed(path, key, content_type, body)).await
}

/// Under one new key, `first` runs, `same` replay it, and `others` are refused.
async fn compare(server: &Server, path: &str, first: Sent, same: &[Sent], others: &[Sent]) {
    let (key, (orders, records)) = (idem_core::new_key(), server.rows().await);
    let answer = post(server, path, &key, &first).await;
    answer.assert_created();
    for retry in same.iter().chain([&first]) {
        post(server, path, &key, retry).await.assert_replay_of(&answer);
    }
    for other in others {
        post(server, path, &key, other).await.assert_problem(422, "request_key_reused");
    }
    assert_eq!(server.rows().await, (orders + 1, records + 1));
}

/// Stores what 0.2.0 did for a body of the form `compared`, and checks that only `own` replays it.
async fn compare_with_0_2_0(server: &Server, path: &str, compared: Value, own: Sent, other: Sent) {
    let (name, (orders, records)) = (idem_core::new_key(), server.rows().await);
    let old = http::Request::post(path).header("Idempotency-Key", &name).body(()).unwrap();
    let key = Idempotency::new(old.method(), old.uri(), old.headers()).unwrap();
    let (ledger, scope) = (&server.app.ledger, Scope::account("A7"));
    let handler = async |_: &mut _| Ok::<_, Problem>(Reply::created(&17)?);
    let _ = key.execute(ledger, scope, "create_order", &compared, handler).await.unwrap();

    let retry = post(server, path, &name, &own).await;
    assert_eq!((retry.status, retry.is_replay(), &*retry.body), (201, true, "17"));
    post(server, path, &name, &other).await.assert_problem(422, "request_key_reused");
    assert_eq!(server.rows().await, (orders, records + 1));
}

fn as_bytes(body: impl AsRef<[u8]>) -> Value {
    json!({ "$idem:bytes": BASE64_STANDARD.encode(body) })
}

/// Each part is its headers and its bytes.
fn multipart(subtype: &str, boundary: &str, parts: &[(&str, &str)]) -> Sent {
    let parts =
        parts.iter().map(|(head, bytes)| format!("--{boundary}\r\n{head}\r\n\r\n{bytes}\r\n"));
    let body = format!("{}--{boundary}--\r\n", String::from_iter(parts));
    sent(&format!("multipart/{subtype}; boundary={boundary}"), body)
}

const NOTE: (&str, &str) = ("Content-Disposition: form-data; name=\"note\"", "March");
const FILE: &str =
    "Content-Disposition: form-data; name=\"file\"; filename=\"a.csv\"\r\nContent-Type: text/csv";

fn upload(boundary: &str, file: &str, bytes: &str) -> Sent {
    multipart("form-data", boundary, &[NOTE, (file, bytes)])
}

async fn upload_is_compared_by_its_parts() {
    let server = Server::start().await;
    let same = [upload("two", FILE, "1,2"), upload("one", &FILE.replace('"', ""), "1,2")];
    let others = [
        upload("one", FILE, "1,3"),
        upload("one", &FILE.replace("\"file\"", "\"scan\""), "1,2"),
        upload("one", &FILE.replace("a.csv", "b.csv"), "1,2"),
        upload("one", &FILE.replace("a.csv\"", "a.csv\"; filename*=UTF-8''b.csv"), "1,2"),
        upload("one", &FILE.replace("\"a.csv\"", "a.csv 2"), "1,2"),
        upload("one", &FILE.replace("text/csv", "text/plain"), "1,2"),
        multipart("form-data", "one", &[(FILE, "1,2"), NOTE]),
        multipart("form-data", "one", &[(FILE, "1,2")]),
        multipart("mixed", "one", &[NOTE, (FILE, "1,2")]),
    ];
    compare(&server, "/files", upload("one", FILE, "1,2"), &same, &others).await;

    let related = |boundary, id| multipart("related", boundary, &[(id, "1,2")]);
    let (same, other) = (related("two", "Content-ID: 1"), related("one", "Content-ID: 2"));
    compare(&server, "/files", related("one", "Content-ID: 1"), &[same], &[other]).await;

    // A file's name in Latin-1, a part with no headers, a body with no end, and bytes outside the parts.
    for (before, after) in [
        ("--b\r\nContent-Disposition: form-data; name=a; filename=\"", "\"\r\n\r\n1\r\n--b--"),
        ("--b\r\n\r\n", "\r\n\r\n1\r\n--b--"),
        ("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n", ""),
        ("", "\r\n--b--"),
        ("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n", ""),
    ] {
        let [first, other] = [0xE4, 0xF6].map(|byte| {
            let body = [before.as_bytes(), &[byte], after.as_bytes()].concat();
            sent("multipart/form-data; boundary=b", body)
        });
        compare(&server, "/files", first, &[], &[other]).await;
    }
}

async fn json_with_no_canonical_form_is_compared_by_its_bytes() {
    let server = Server::start().await;
    let nested = |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
    for memo in [
        r#""thanks \ud83d""#,
        r#"{"a":1,"a":2}"#,
        "1e99999999999999999999",
        &nested(127),
        &nested(400),
    ] {
        let gift = |sku| sent(JSON, format!(r#"{{"sku":"{sku}","memo":{memo}}}"#));
        compare(&server, "/gifts", gift("A"), &[], &[gift("B")]).await;
    }
}

async fn json_cannot_pass_for_bytes() {
    let server = Server::start().await;
    let repeated = r#"{"a":1,"a":2}"#;
    let (bytes, spelled) = (sent(JSON, repeated), sent(JSON, as_bytes(repeated).to_string()));
    let spaced = sent(JSON, format!("{:#}", as_bytes(repeated)));
    let wrapped = sent(JSON, json!({ "$idem:json": as_bytes(repeated) }).to_string());
    compare(&server, "/orders", spelled.clone(), &[spaced], &[bytes.clone(), wrapped]).await;
    compare(&server, "/orders", bytes, &[], &[spelled]).await;
}

async fn records_of_0_2_0_match_by_their_own_form() {
    let server = Server::start().await;
    let (own, other) = (upload("one", FILE, "1,2"), upload("one", FILE, "1,3"));
    compare_with_0_2_0(&server, "/files", as_bytes(&own.1), own, other).await;

    let spelled = |value| json!({ "$idem:form": [["a", value]] });
    let [own, other] = ["1", "2"].map(|value| sent(JSON, spelled(value).to_string()));
    compare_with_0_2_0(&server, "/orders", spelled("1"), own, other).await;
}

async fn number_that_a_job_cannot_store_is_400() {
    let server = Server::start().await;
    for scale in ["NaN", "inf", "-1e999"] {
        let form = sent(FORM, format!("sku=SECRET&scale={scale}"));
        post(&server, "/form-jobs", "K1", &form).await.assert_problem(400, "invalid_payload");
    }
    assert_eq!(server.rows().await, (0, 0));
    assert_eq!(post(&server, "/form-jobs", "K1", &sent(FORM, "sku=A&scale=2")).await.status, 202);
    assert_eq!(server.rows().await, (0, 1));
}

/// gzip's header holds the time.
fn gzip(second: u32, body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::GzBuilder::new().mtime(second).write(Vec::new(), Default::default());
    encoder.write_all(body.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn compressed_body_is_compared_as_actix_decodes_it() {
    let server = FRAMEWORK.scope(Framework::Actix, Server::start()).await;
    for (path, kind, body, other) in [
        ("/gifts", JSON, r#"{"sku":"A"}"#, r#"{"sku":"B"}"#),
        ("/forms", FORM, "sku=A&x=%FE", "sku=A&x=%FF"),
        ("/files", "text/csv", "1+2", "1 2"),
        ("/notes", "text/csv", "1+2", "1 2"),
    ] {
        let header = format!("{kind}\r\nContent-Encoding: gzip");
        let zipped = |second, body| sent(&header, gzip(second, body));
        let (same, others) = ([zipped(2, body), sent(kind, body)], [zipped(1, other)]);
        compare(&server, path, zipped(1, body), &same, &others).await;
        compare(&server, path, sent(kind, body), &same, &others).await;
    }
    // This is past the default limit on `Bytes`, and within that on JSON.
    let large = |second| sent(GZIPPED_JSON, gzip(second, format!("[1]{}", " ".repeat(1 << 20))));
    compare(&server, "/orders", large(1), &[large(2), sent(JSON, "[1]")], &[]).await;

    let [own, other] = ["[1]", "[2]"].map(|body| sent(GZIPPED_JSON, gzip(1, body)));
    compare_with_0_2_0(&server, "/orders", as_bytes(&own.1), own.clone(), other.clone()).await;
    compare_with_0_2_0(&server, "/orders", json!([1]), own, other).await;

    let (rows, bomb) = (server.rows().await, sent(GZIPPED_JSON, gzip(1, " ".repeat(3 << 20))));
    post(&server, "/orders", "K1", &bomb).await.assert_problem(413, "too_large");
    assert_eq!(server.rows().await, rows);
}

#[tokio::test]
async fn own_extractor_in_axum_is_compared_by_its_bytes() {
    let server = FRAMEWORK.scope(Framework::Axum, Server::start()).await;
    compare(&server, "/own", sent(FORM, "total,1+2"), &[], &[sent(FORM, "total,1 2")]).await;
    compare(&server, "/own", sent(JSON, "[1]"), &[], &[sent(JSON, "[ 1 ]")]).await;
    compare(&server, "/own", upload("one", FILE, "1"), &[upload("two", FILE, "1")], &[]).await;
    let (same, other) = ([upload("two", FILE, "1")], [upload("one", FILE, "2")]);
    compare(&server, "/parts", upload("one", FILE, "1"), &same, &other).await;

    let form = json!({ "$idem:form": [["a", "1"]] });
    compare_with_0_2_0(&server, "/own", form, sent(FORM, "a=1"), sent(FORM, "a=2")).await;
    compare_with_0_2_0(&server, "/own", json!([1]), sent(JSON, "[ 1 ]"), sent(JSON, "[2]")).await;
}

#[tokio::test]
async fn json_cannot_pass_for_a_form_where_a_route_takes_either() {
    let server = FRAMEWORK.scope(Framework::Axum, Server::start()).await;
    let (form, spelled) = (sent(FORM, "a=1"), sent(JSON, r#"{"$idem:form":[["a","1"]]}"#));
    let same = [sent(FORM, "a=%31")];
    compare(&server, "/either", form.clone(), &same, std::slice::from_ref(&spelled)).await;
    compare(&server, "/either", spelled, &[], &[form]).await;
    compare(&server, "/either", sent(JSON, "[1]"), &[sent(JSON, "[ 1 ]")], &[]).await;
}
