use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::service::Service;

#[tokio::test]
async fn ten_requests_with_one_key_give_one_order_and_one_answer() {
    let service = Service::start().await;
    let order = |key, sku: &str, quantity: i32| {
        service.send(Method::POST, "/orders", key, json!({ "sku": sku, "quantity": quantity }))
    };

    let answers = join_all((0..10).map(|_| order("K1", "FILTER-5", 5))).await;
    for answer in &answers {
        assert_eq!((answer.status, &answer.body), (201, &json!({ "order_id": 1 })));
    }
    assert_eq!(answers.iter().filter(|answer| !answer.replayed).count(), 1);

    order("K1", "FILTER-5", 6).await.assert_refused("request_key_reused");
    order("K2", "FILTER-5", 0).await.assert_refused("invalid_order");
    order("K2", "\0", 1).await.assert_refused("invalid_order");
    assert_eq!((service.count("sqlx_orders").await, service.count("idem_requests").await), (1, 1));
}
