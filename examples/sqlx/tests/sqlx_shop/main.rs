//! The example's real binary, on a real socket and a real server.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use idem_test_servers::TestDatabase;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

const ORDER: &str = r#"{"sku":"FILTER-5","quantity":5}"#;

#[tokio::test]
async fn ten_requests_with_one_key_give_one_order_and_one_answer() {
    let database = TestDatabase::new().await;
    let mut command = Command::new(env!("CARGO_BIN_EXE_example-sqlx"));
    command.env("DATABASE_URL", database.url()).env("PORT", "0");
    let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().expect("the example did not start");
    let url = format!("{}/orders", line.strip_prefix("listening on ").unwrap());

    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60));
    let client = client.build().unwrap();
    let order = async |key: &str, body: &'static str| {
        let post = client.post(&url).header("Content-Type", "application/json");
        let response = post.header("Idempotency-Key", key).body(body).send().await.unwrap();
        let replayed = response.headers().contains_key("idempotent-replayed");
        (response.status().as_u16(), response.text().await.unwrap(), replayed)
    };

    let answers = join_all((0..10).map(|_| order("K1", ORDER))).await;
    for (status, body, _) in &answers {
        assert_eq!((*status, body.as_str()), (201, r#"{"order_id":1}"#));
    }
    assert_eq!(answers.iter().filter(|(.., replayed)| !replayed).count(), 1);

    for (key, body, code) in [
        ("K1", r#"{"sku":"FILTER-5","quantity":6}"#, "request_key_reused"),
        ("K2", r#"{"sku":"FILTER-5","quantity":0}"#, "invalid_order"),
        ("K2", r#"{"sku":"\u0000","quantity":1}"#, "invalid_order"),
    ] {
        let (status, problem, _) = order(key, body).await;
        assert!(status == 422 && problem.contains(code), "{status} {problem}");
    }
    let counts = "SELECT (SELECT count(*) FROM sqlx_orders), count(*) FROM idem_requests";
    let counts = database.connect().await.query_one(counts, &[]).await.unwrap();
    assert_eq!((counts.get(0), counts.get(1)), (1_i64, 1_i64));
}
