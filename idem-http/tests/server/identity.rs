//! Which requests are the same request.

use idem_test_shop::id;

use crate::backend::Backend;
use crate::client::{ORDER, keyed, order, request};
use crate::server::Server;

crate::on_both! {
    quoted_and_bare_forms_are_one_key,
    missing_malformed_or_repeated_key_is_400,
    method_path_and_query_are_compared,
    fingerprint_of_a_request_never_changes,
    optional_key_is_none_only_when_it_is_absent,
}

async fn quoted_and_bare_forms_are_one_key<S: Backend>() {
    let server = Server::<S>::start().await;
    let long = "k".repeat(255);
    for (bare, other) in [
        ("abc", r#""abc""#),
        ("ABC", " \tABC \t"),
        (r#"a "b" \c"#, r#""a \"b\" \\c""#),
        ("8e03978e-40d5;v=1", r#""8e03978e-40d5;v=1";ignored=2"#),
        (&long, &format!("\"{long}\"")),
    ] {
        let first = server.send(&order(bare)).await;
        first.assert_created();
        server.send(&order(other)).await.assert_replay_of(&first);
        assert!(server.app.ledger.lookup(&id(bare)).await.unwrap().result.is_some());
    }
    assert_eq!(server.rows().await, (5, 5));
}

async fn missing_malformed_or_repeated_key_is_400<S: Backend>() {
    let server = Server::<S>::start().await;
    server.send(&request("POST /orders", "", ORDER)).await.assert_problem(400, "key_missing");
    let (long, twice) = ("k".repeat(256), "K1\r\nIdempotency-Key: K1");
    for key in [
        "",
        "\"\"",
        "\"a",
        "\"a\"b",
        "\"a\", \"a\"",
        r#""\n""#,
        "é",
        "a\tb",
        &long,
        twice,
        "K1, K2",
        "K1,K1",
    ] {
        for line in ["POST /orders", "POST /optional", "POST /jobs"] {
            server.send(&keyed(line, key, ORDER)).await.assert_problem(400, "key_invalid");
        }
    }
    assert_eq!(server.rows().await, (0, 0));
}

async fn optional_key_is_none_only_when_it_is_absent<S: Backend>() {
    let server = Server::<S>::start().await;
    for _ in 0..2 {
        server.send(&request("POST /optional", "", ORDER)).await.assert_created();
    }
    let first = server.send(&keyed("POST /optional", "\"K1\"", ORDER)).await;
    assert_eq!(first.json()["key"], "K1");
    server.send(&keyed("POST /optional", "K1", ORDER)).await.assert_replay_of(&first);
    assert_eq!(server.rows().await, (3, 3));
}

async fn method_path_and_query_are_compared<S: Backend>() {
    let server = Server::<S>::start().await;
    let pairs = [
        ("POST /orders", "PUT /orders", false),
        ("POST /orders/1", "POST /orders/2", false),
        ("POST /eu/orders", "POST /us/orders", false),
        ("POST /eu/orders", "POST /orders", false),
        ("POST /orders", "POST /orders?rush=1", false),
        ("POST /orders?a=1&a=2", "POST /orders?a=2&a=1", false),
        ("POST /orders?a=%FE", "POST /orders?a=%FF", false),
        ("POST /orders?a=1%26b%3D2", "POST /orders?a=1&b=2", false),
        ("POST /orders?a=+", "POST /orders?a=%2B", false),
        ("POST /orders?b=1&a=2&b=3", "POST /orders?a=2&b=1&b=3", true),
        ("POST /orders?a=x+y%2f", "POST /orders?%61=x%20y/", true),
        ("POST /orders", "POST /orders?", true),
        ("POST /eu/orders", "POST http://shop/eu/orders", true),
    ];
    for (key, (line, other, same)) in pairs.iter().enumerate() {
        let first = server.send(&keyed(line, &key.to_string(), ORDER)).await;
        first.assert_created();
        let second = server.send(&keyed(other, &key.to_string(), ORDER)).await;
        assert_eq!(second.is_replay(), *same, "{line} and {other}");
        if !same {
            second.assert_problem(422, "request_key_reused");
        }
    }
    assert_eq!(server.rows().await.0, pairs.len() as i64);
}

/// If this fails, retries of every request stored before the change would be refused.
async fn fingerprint_of_a_request_never_changes<S: Backend>() {
    const TEXT: &str = r#"{"body":{"quantity":5,"sku":"SECRET"},"method":"POST","path":"/eu/orders","query":[["a","x%20y"],["b",""]]}"#;
    /// The scheme's number, and `sha256sum` of the text.
    const STORED: &str = "01cdfe7ad9651465402a77ca0f14f31b96162feea920250fd1a6d04ac47d2b3f5a";

    let server = Server::<S>::with(|ledger| ledger.with_payload_kept("create_order")).await;
    server.send(&keyed("POST /eu/orders?b&a=x+y", "K1", ORDER)).await.assert_created();
    let ledger = &server.app.ledger;
    assert_eq!(ledger.lookup(&id("K1")).await.unwrap().payload.unwrap(), TEXT);
    let rows = format!("idem_requests WHERE fingerprint = {}", S::blob(STORED));
    assert_eq!(server.shop.count(&rows).await, 1);
}
