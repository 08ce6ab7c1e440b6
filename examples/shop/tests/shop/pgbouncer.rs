//! The shop behind PgBouncer in transaction mode.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use idem_test_servers::Pooler;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;

use crate::database::Database;
use crate::process::{ORDER, command, send};

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn orders_replays_and_follow_ups_work_on_shared_server_connections() {
    tokio::time::timeout(Duration::from_secs(120), trade()).await.unwrap();
}

async fn trade() {
    let database = Database::postgres().await;
    let pooler = Pooler::start(&database.argument());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let warehouse = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || ())).into_future());

    let mut command = command();
    command.args(["--database", pooler.url(), "--listen", "127.0.0.1:0"]);
    command.args(["--warehouse", &warehouse]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().expect("the shop did not start");
    let url = format!("{}/orders", line.strip_prefix("listening on ").unwrap());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();

    let answers = join_all((0..40).map(async |n| {
        let post = client.post(&url).bearer_auth("demo-A7").body(ORDER);
        let post = post.header("Content-Type", "application/json");
        let created = send(post.header("Idempotency-Key", format!("K{}", n % 10))).await;
        assert_eq!(created.status, 201, "{created:?}");
        let address = format!("{url}/{}", created.json()["order_id"]);
        assert_eq!(send(client.get(address).bearer_auth("demo-A7")).await.json()["quantity"], 5);
        created
    }))
    .await;
    assert_eq!(answers.iter().filter(|answer| answer.is_replay()).count(), 30);
    assert!((10..40).all(|n| answers[n].body == answers[n % 10].body));
    assert_eq!((database.count("orders").await, database.count("idem_requests").await), (10, 10));
    database.wait_for(10, "idem_follow_ups WHERE state = 'delivered'").await;
}
