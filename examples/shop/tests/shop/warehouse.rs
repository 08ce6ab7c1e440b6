//! Follow-ups reach the warehouse.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing::any};
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::database::Database;
use crate::process::{ORDER, Shop, command};

crate::on_both! {
    follow_ups_arrive_after_a_kill_under_the_same_keys,
    follow_ups_wait_for_a_warehouse_and_take_no_proxy_or_redirect,
}

/// A warehouse's address, and the order id and key of each POST to `/ok` or `/silent`.
async fn warehouse() -> (String, mpsc::UnboundedReceiver<(i64, String)>) {
    let (arrive, arrivals) = mpsc::unbounded_channel();
    let record = move |answer: bool| {
        let arrive = arrive.clone();
        axum::routing::post(async move |headers: HeaderMap, Json(body): Json<Value>| {
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            _ = arrive.send((body["order_id"].as_i64().unwrap(), key));
            if !answer {
                std::future::pending().await
            }
        })
    };
    let router = Router::new()
        .route("/ok", record(true))
        .route("/silent", record(false))
        .route("/moved", any(async || (StatusCode::TEMPORARY_REDIRECT, [("location", "/ok")])));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    (url, arrivals)
}

async fn five(arrivals: &mut mpsc::UnboundedReceiver<(i64, String)>) -> BTreeMap<i64, String> {
    let mut keys = BTreeMap::new();
    while keys.len() < 5 {
        keys.extend(arrivals.recv().await);
    }
    keys
}

async fn follow_ups_arrive_after_a_kill_under_the_same_keys(database: Database) {
    let (url, mut arrivals) = warehouse().await;
    let mut shop = Shop::start(&database, &["--warehouse", &format!("{url}/silent")]).await;
    for key in ["K1", "K2", "K3", "K4", "K5"] {
        assert_eq!(shop.order("A7", key, ORDER).await.status, 201);
    }
    let in_flight = five(&mut arrivals).await;
    shop.process.kill().await.unwrap();
    assert_eq!(database.count("idem_follow_ups WHERE state = 'pending'").await, 5);

    database.run("UPDATE idem_follow_ups SET due_from = created_at").await;
    let _shop = Shop::start(&database, &["--warehouse", &format!("{url}/ok")]).await;
    assert_eq!(five(&mut arrivals).await, in_flight);
    database.wait_for(5, "idem_follow_ups WHERE state = 'delivered'").await;
    for key in in_flight.values() {
        assert_eq!(database.count(&format!("idem_follow_ups WHERE id = '{key}'")).await, 1);
    }
}

async fn follow_ups_wait_for_a_warehouse_and_take_no_proxy_or_redirect(database: Database) {
    let ((url, mut arrivals), (proxy, mut proxied)) = (warehouse().await, warehouse().await);
    let alone = Shop::start(&database, &[]).await;
    assert_eq!(alone.order("A7", "K1", ORDER).await.status, 201);

    let mut shop = Shop::start(&database, &["--warehouse", &format!("{url}/moved")]).await;
    database.wait_for(1, "idem_follow_ups WHERE error IS NOT NULL OR state <> 'pending'").await;
    shop.process.kill().await.unwrap();
    assert_eq!(database.count("idem_follow_ups WHERE error LIKE '%307%'").await, 1);
    assert!(arrivals.is_empty());

    database.run("UPDATE idem_follow_ups SET due_from = created_at").await;
    let mut command = command();
    command.args(["--warehouse", &format!("{url}/ok")]).env_clear().env("http_proxy", proxy);
    let _shop = Shop::run(&mut command, &database).await;
    database.wait_for(1, "idem_follow_ups WHERE state = 'delivered'").await;
    assert!(arrivals.try_recv().is_ok() && proxied.try_recv().is_err());
}
