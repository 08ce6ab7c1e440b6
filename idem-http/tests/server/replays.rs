//! What a retry is told.

use std::time::Duration;

use http::StatusCode;
use idem_http::{Problem, Reply};
use idem_test_shop::id;
use serde_json::json;

use crate::backend::Backend;
use crate::client::{keyed, order, request};
use crate::server::{Script, Server};

crate::on_both! {
    replay_is_identical_but_for_its_mark,
    any_reply_replays_as_it_was_first_sent,
    handlers_error_leaves_the_key_free,
    other_payload_is_422_and_the_first_order_stands,
    attempt_in_progress_is_409_and_then_replays,
    expired_and_voided_keys_are_410,
    payload_past_the_limit_is_413_and_leaves_the_key_free,
}

async fn replay_is_identical_but_for_its_mark<S: Backend>() {
    let server = Server::<S>::start().await;
    let body = r#"{"z":"é\u0000\ud83d\ude00","a":[0.1,1e300,18446744073709551615]}"#;
    let first = server.send(&keyed("POST /orders", "K1", body)).await;
    first.assert_created();
    let location = format!("/orders/{}", first.json()["number"].as_str().unwrap());
    assert_eq!(first.header("location"), Some(&*location));
    assert_eq!(first.header("content-type"), Some("application/json"));

    let respelled = r#"{ "a": [0.10, 1E300, 18446744073709551615], "z": "\u00e9\u0000😀" }"#;
    for body in [body, respelled] {
        server.send(&keyed("POST /orders", "K1", body)).await.assert_replay_of(&first);
    }
    let found = server.send(&request("GET /requests?key=K1", "", "")).await.json();
    assert_eq!((&found["state"], &found["reference"]), (&json!("completed"), &json!("order/1")));
    assert_eq!(found["reply"], json!({ "status": 201, "location": location, "body": first.body }));
    assert_eq!(server.rows().await, (1, 1));
}

async fn any_reply_replays_as_it_was_first_sent<S: Backend>() {
    let server = Server::<S>::start().await;
    for (status, body) in [(200, "\"x\""), (204, ""), (205, ""), (402, "\"x\"")] {
        let reply = Reply::new(StatusCode::from_u16(status).unwrap(), "x").unwrap();
        server.script(Script::Return(Ok(reply.with_location("/é \r\nSet-Cookie: a"))));
        let first = server.send(&order(&status.to_string())).await;
        assert_eq!((first.status, &*first.body), (status, body));
        assert_eq!(first.header("location"), Some("/%C3%A9%20%0D%0ASet-Cookie:%20a"));
        server.send(&order(&status.to_string())).await.assert_replay_of(&first);
    }
    assert_eq!(server.rows().await, (4, 4));
}

async fn handlers_error_leaves_the_key_free<S: Backend>() {
    let server = Server::<S>::start().await;
    server.script(Script::Return(Err(Problem::new(
        StatusCode::CONFLICT,
        "sold_out",
        "None left.",
    ))));
    server.send(&order("K1")).await.assert_problem(409, "sold_out");
    assert_eq!(server.rows().await, (0, 0));
    server.send(&order("K1")).await.assert_created();
}

async fn other_payload_is_422_and_the_first_order_stands<S: Backend>() {
    let server = Server::<S>::start().await;
    let first = server.send(&order("K1")).await;
    let changed = keyed("POST /orders", "K1", r#"{"sku":"SECRET","quantity":6}"#);
    server.send(&changed).await.assert_problem(422, "request_key_reused");
    server.send(&order("K1")).await.assert_replay_of(&first);
    assert_eq!(server.rows().await, (1, 1));
}

async fn attempt_in_progress_is_409_and_then_replays<S: Backend>() {
    let server = Server::<S>::with(|ledger| ledger.with_wait(Duration::ZERO)).await;
    let (first, release) = server.pause_in_handler(&order("K1")).await;
    server.send(&order("K1")).await.assert_try_again(409, "in_progress");
    drop(release);
    let first = first.response().await;
    server.send(&order("K1")).await.assert_replay_of(&first);
    assert_eq!(server.rows().await, (1, 1));
}

async fn expired_and_voided_keys_are_410<S: Backend>() {
    let server = Server::<S>::start().await;
    server.send(&order("K1")).await.assert_created();
    server.shop.sql("UPDATE idem_requests SET expires_at = created_at").await;
    let expired = server.send(&order("K1")).await;
    expired.assert_problem(410, "expired");
    assert_eq!(expired.json()["reference"], "order/1");
    humantime::parse_rfc3339(expired.json()["expired_at"].as_str().unwrap()).unwrap();
    assert_eq!(server.app.ledger.sweep().await.unwrap(), 1);
    assert_eq!(server.send(&order("K1")).await, expired);

    server.app.ledger.void(&id("K2")).await.unwrap();
    server.send(&order("K2")).await.assert_problem(410, "voided");
    assert_eq!(server.rows().await, (1, 2));
}

async fn payload_past_the_limit_is_413_and_leaves_the_key_free<S: Backend>() {
    let server = Server::<S>::with(|ledger| ledger.with_size_limit(1000)).await;
    let large = json!("SECRET".repeat(200)).to_string();
    server.send(&keyed("POST /orders", "K1", &large)).await.assert_problem(413, "too_large");
    assert_eq!(server.rows().await, (0, 0));
    server.send(&order("K1")).await.assert_created();
}
