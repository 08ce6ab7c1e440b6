use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::service::{Service, event};

#[tokio::test]
async fn a_redelivered_event_is_applied_once() {
    let service = Service::start().await;
    service.open("acme", "ann", 0).await;

    let events = [event("E1", "ann", 1), event("E2", "ann", 20), event("E1", "ann", 1)];
    let expected = json!({ "applied": ["E1", "E2"], "replayed": ["E1"], "rejected": [] });
    assert_eq!(service.deliver("acme", &events).await, expected);
    assert_eq!(service.count("(SELECT DISTINCT xmin::text FROM idem_requests) commits").await, 1);

    let events = [event("E1", "ann", 9), event("E2", "ann", 20), event("E3", "ann", 300)];
    let rejected = [["E1", "request_key_reused"]];
    let expected = json!({ "applied": ["E3"], "replayed": ["E2"], "rejected": rejected });
    assert_eq!(service.deliver("acme", &events).await, expected);
    assert_eq!(service.balances("acme").await, json!({ "ann": 321 }));
    assert_eq!(service.rows().await, (3, 3));
}

#[tokio::test]
async fn overlapping_deliveries_apply_each_event_once() {
    let service = Service::start().await;
    service.open("acme", "ann", 0).await;
    service.open("acme", "bob", 0).await;
    let events = Vec::from_iter((0..40).map(|n| event(&format!("E{n}"), ["ann", "bob"][n % 2], 1)));

    let deliveries = events.windows(20).step_by(5);
    let reports = join_all(deliveries.map(|events| service.deliver("acme", events))).await;
    let applied = reports.iter().flat_map(|report| report["applied"].as_array().unwrap());
    assert_eq!(applied.count(), 40);
    assert_eq!(service.balances("acme").await, json!({ "ann": 20, "bob": 20 }));
    assert_eq!(service.rows().await, (40, 40));
}

#[tokio::test]
async fn a_poison_event_fails_only_itself_and_may_come_again() {
    let service = Service::start().await;
    service.open("acme", "ann", 0).await;
    let events = [
        event("", "ann", 1),
        event("E1", "ann", 10),
        event("E2", "bob", 7),
        event("E3", "ann", -4),
        event("E4", "ann", -7),
        event("E5", "\0", 1),
        event("E6", "ann", i64::MAX),
        event("E7", "ann", 100),
    ];

    let rejected = [
        ["", "invalid_id"],
        ["E2", "unknown_wallet"],
        ["E4", "insufficient_funds"],
        ["E5", "invalid_value"],
        ["E6", "invalid_value"],
    ];
    let expected = json!({ "applied": ["E1", "E3", "E7"], "replayed": [], "rejected": rejected });
    assert_eq!(service.deliver("acme", &events).await, expected);
    assert_eq!(service.rows().await, (3, 3));

    service.open("acme", "bob", 0).await;
    let expected = json!({ "applied": ["E2"], "replayed": ["E1", "E3"], "rejected": [] });
    assert_eq!(service.deliver("acme", &events[1..4]).await, expected);
    assert_eq!(service.balances("acme").await, json!({ "ann": 106, "bob": 7 }));
}

#[tokio::test]
async fn a_fault_of_the_service_is_not_taken_for_poison() {
    let service = Service::start().await;
    service.open("acme", "ann", 0).await;
    let rename = "ALTER TABLE sqlx_entries RENAME wallet TO purse";
    service.database.connect().await.batch_execute(rename).await.unwrap();

    let events = json!([event("E1", "ann", 1), event("E2", "ann", 1)]);
    assert_eq!(service.send(Method::POST, "/tenants/acme/webhooks", "", events).await.status, 500);
    assert_eq!(service.rows().await, (0, 0));
}
