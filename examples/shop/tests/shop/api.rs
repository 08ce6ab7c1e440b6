//! The shop's routes.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::database::Database;
use crate::process::{ORDER, Shop, send};

crate::on_both! {
    forty_requests_across_two_shops_give_one_order_and_one_body,
    retry_gets_the_original_answer_after_a_cancellation,
    accounts_see_only_their_own_orders_and_keys,
    invalid_order_is_422_and_leaves_the_key_free,
    every_other_error_is_a_problem_document,
    results_past_their_window_are_swept_and_answer_410,
}

async fn forty_requests_across_two_shops_give_one_order_and_one_body(database: Database) {
    // They start together, on an empty database.
    let shops = join_all([(); 2].map(|()| Shop::start(&database, &[]))).await;
    let answers = join_all((0..40).map(|n| shops[n % 2].order("A7", "K1", ORDER))).await;
    for answer in &answers {
        assert_eq!((answer.status, &answer.body), (201, &answers[0].body));
        assert_eq!(answer.headers["location"], answers[0].headers["location"]);
    }
    assert_eq!(answers.iter().filter(|answer| answer.is_replay()).count(), 39);
    assert_eq!((database.count("orders").await, database.count("idem_follow_ups").await), (1, 1));
}

async fn retry_gets_the_original_answer_after_a_cancellation(database: Database) {
    let shop = Shop::start(&database, &[]).await;
    let first = shop.order("A7", "K1", ORDER).await;
    let placed = json!({ "order_id": 1, "sku": "FILTER-5", "quantity": 5, "status": "placed" });
    assert_eq!((first.status, first.json()), (201, placed));
    assert_eq!(first.headers["location"], "/orders/1");
    for (method, path) in
        [("POST", "/orders/1/cancel"), ("POST", "/orders/1/cancel"), ("GET", "/orders/1")]
    {
        assert_eq!(
            shop.ask("A7", method.parse().unwrap(), path).await.json()["status"],
            "cancelled"
        );
    }
    let retry = shop.order("A7", "K1", r#"{ "quantity": 5.0, "sku": "FILTER-5" }"#).await;
    assert_eq!((retry.status, retry.is_replay(), &retry.body), (201, true, &first.body));
    let changed = shop.order("A7", "K1", r#"{"sku":"FILTER-5","quantity":6}"#).await;
    changed.assert_problem(422, "request_key_reused");
    assert_eq!(database.count("orders").await, 1);
}

async fn accounts_see_only_their_own_orders_and_keys(database: Database) {
    let shop = Shop::start(&database, &[]).await;
    let first = shop.order("A7", "K 1&", ORDER).await;
    let lookup = "/order-requests?key=K+1%26";
    let found = shop.ask("A7", Method::GET, lookup).await.json();
    assert_eq!(
        (&found["reference"], &found["reply"]["body"]),
        (&json!("order/1"), &json!(first.body))
    );
    assert_eq!(found["follow_ups"], json!([{ "topic": "warehouse", "state": "pending" }]));

    assert_eq!(shop.ask("B'2", Method::GET, lookup).await.json()["state"], "not_recorded");
    shop.ask("B'2", Method::GET, "/orders/1").await.assert_problem(404, "not_found");
    shop.ask("B'2", Method::POST, "/orders/1/cancel").await.assert_problem(404, "not_found");
    assert_eq!(shop.order("B'2", "K 1&", ORDER).await.json()["order_id"], 2);
    assert_eq!(database.count("orders WHERE status = 'placed'").await, 2);
}

async fn invalid_order_is_422_and_leaves_the_key_free(database: Database) {
    let shop = Shop::start(&database, &[]).await;
    let quantities =
        ["0", "-0.0", "-1", "2.5", "1000001", "1e30", "99999999999999999999", "\"5\"", "null"];
    let quantities =
        quantities.map(|quantity| format!(r#"{{"sku":"FILTER-5","quantity":{quantity}}}"#));
    let skus = [json!(""), json!(" "), json!("FILTER\0"), json!("F".repeat(65)), json!(5)];
    let skus = skus.map(|sku| json!({ "sku": sku, "quantity": 5 }).to_string());
    let shapes = [
        r#"{"sku":"FILTER-5"}"#,
        r#"{"sku":"FILTER-5","quantity":5,"FILTER":1}"#,
        r#"{"sku":"FILTER-5","quantity":5,"quantity":6}"#,
        "null",
    ];
    for body in quantities.iter().chain(&skus).map(String::as_str).chain(shapes) {
        shop.order("A7", "K1", body).await.assert_problem(422, "invalid_order");
    }
    assert_eq!(database.count("idem_requests").await, 0);
    let odd = json!({ "sku": "é'); DROP TABLE orders; --", "quantity": 1_000_000 });
    let created = shop.order("A7", "K1", &odd.to_string()).await;
    assert_eq!((created.status, &created.json()["sku"]), (201, &odd["sku"]));
}

async fn every_other_error_is_a_problem_document(database: Database) {
    let shop = Shop::start(&database, &[]).await;
    let post = || shop.anonymous(Method::POST, "/orders");
    let refused = send(post()).await;
    refused.assert_problem(401, "unauthorized");
    assert_eq!(refused.headers["www-authenticate"], "Bearer");
    for value in ["Bearer A7", "Bearer demo-", "Basic demo-A7", "Bearer demo-A\t7"] {
        send(post().header("Authorization", value)).await.assert_problem(401, "unauthorized");
    }
    let post = || post().header("Authorization", "bearer demo-A7");
    send(post()).await.assert_problem(400, "key_missing");
    send(post().header("Idempotency-Key", "K1").body(ORDER))
        .await
        .assert_problem(415, "unsupported_media_type");
    for body in ["", r#"{"sku":"FILTER-5""#, "FILTER"] {
        shop.order("A7", "K1", body).await.assert_problem(400, "malformed_body");
    }
    shop.order("A7", "K1", &" ".repeat(64 * 1024 + 1)).await.assert_problem(413, "too_large");
    for (path, status, code) in [
        ("/", 404, "not_found"),
        ("/orders/1", 404, "not_found"),
        ("/orders/%FF", 404, "not_found"),
        ("/orders/99999999999999999999", 404, "not_found"),
        ("/orders", 405, "method_not_allowed"),
        ("/order-requests", 400, "key_missing"),
        ("/order-requests?key=%00", 400, "key_invalid"),
    ] {
        shop.ask("A7", Method::GET, path).await.assert_problem(status, code);
    }
    database.run("DROP TABLE orders").await;
    shop.order("A7", "K1", ORDER).await.assert_problem(500, "store_failure");
    shop.ask("A7", Method::GET, "/orders/1").await.assert_problem(500, "store_failure");
    assert_eq!(database.count("idem_requests").await, 0);
}

async fn results_past_their_window_are_swept_and_answer_410(database: Database) {
    let shop = Shop::start(&database, &["--keep-results", "1ms"]).await;
    assert_eq!(shop.order("A7", "K1", ORDER).await.status, 201);
    database.wait_for(1, "idem_requests WHERE result IS NULL").await;
    let late = shop.order("A7", "K1", ORDER).await;
    late.assert_problem(410, "expired");
    assert_eq!(late.json()["reference"], "order/1");
    assert_eq!(database.count("orders").await, 1);
}
