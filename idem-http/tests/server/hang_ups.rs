//! A client that goes away leaves one order or none.

use std::cell::Cell;

use idem_sqlite::SqliteStore;
use idem_test_servers::{Fault, until};

use crate::backend::Backend;
use crate::client::{ORDER, PATIENCE, Response, order, request};
use crate::failures::behind_a_proxy;
use crate::server::{FRAMEWORK, Framework, Server};

crate::on_both! {
    hanging_up_part_way_through_the_request_stores_nothing,
    hanging_up_during_the_handler_rolls_it_back,
    hanging_up_at_any_later_moment_leaves_one_order_for_the_retry,
}

crate::on_frameworks! {
    hanging_up_during_the_commit_leaves_the_order_to_replay: super::hanging_up_during_the_commit_leaves_the_order_to_replay,
}

/// Sends until the answer is one that a client would stop at.
async fn retry<S: Backend>(server: &Server<S>, key: &str) -> Response {
    let last = Cell::new(None);
    until("the answer is final", || async {
        let response = server.send(&order(key)).await;
        let is_final = response.header("retry-after").is_none();
        last.set(Some(response));
        is_final
    })
    .await;
    last.into_inner().unwrap()
}

async fn hanging_up_part_way_through_the_request_stores_nothing<S: Backend>() {
    let server = Server::<S>::start().await;
    let request = order("K1");
    for sent in 0..request.len() {
        drop(server.begin(&request[..sent]).await);
    }
    server.send(&request).await.assert_created();
    assert_eq!(server.rows().await, (1, 1));
}

async fn hanging_up_during_the_handler_rolls_it_back<S: Backend>() {
    let server = Server::<S>::start().await;
    let (pending, mut release) = server.pause_in_handler(&order("K1")).await;
    drop(pending);
    tokio::time::timeout(PATIENCE, release.closed()).await.unwrap();
    assert_eq!(server.rows().await, (0, 0));
    retry(&server, "K1").await.assert_created();
    assert_eq!(server.rows().await, (1, 1));
}

async fn hanging_up_at_any_later_moment_leaves_one_order_for_the_retry<S: Backend>() {
    let server = Server::<S>::start().await;
    let started = std::time::Instant::now();
    server.send(&order("K0")).await.assert_created();
    let usual = started.elapsed();

    // The pause only spreads the moments out. Every moment has the same right answer.
    for round in 1..=40 {
        let key = format!("K{round}");
        let pending = server.begin(&order(&key)).await;
        std::thread::sleep(usual * (round - 1) / 30);
        drop(pending);
        let (second, third) = (retry(&server, &key).await, retry(&server, &key).await);
        assert_eq!((second.status, &second.body), (201, &third.body));
        assert!(third.is_replay());
    }
    assert_eq!(server.rows().await, (41, 41));
}

async fn hanging_up_during_the_commit_leaves_the_order_to_replay() {
    let (server, proxy) = behind_a_proxy().await;
    proxy.arm(b"COMMIT\0", Fault::StallAfter);
    let pending = server.begin(&order("K1")).await;
    until("it has committed", async || server.rows().await == (1, 1)).await;
    assert_eq!(proxy.fired(), 1);
    drop(pending);
    let retry = retry(&server, "K1").await;
    assert_eq!((retry.status, retry.is_replay()), (201, true));
    assert_eq!(server.rows().await, (1, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn run_to_completion_finishes_only_a_request_with_a_key() {
    let server = FRAMEWORK.scope(Framework::AxumToCompletion, Server::<SqliteStore>::start()).await;
    let (pending, release) = server.pause_in_handler(&order("K1")).await;
    pending.hang_up().await;
    release.send(()).unwrap();
    assert!(retry(&server, "K1").await.is_replay());

    let (pending, mut release) =
        server.pause_in_handler(&request("POST /optional", "", ORDER)).await;
    pending.hang_up().await;
    tokio::time::timeout(PATIENCE, release.closed()).await.unwrap();
    assert_eq!(server.rows().await, (1, 1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn actix_by_default_finishes_a_request_whose_client_hung_up() {
    let server =
        FRAMEWORK.scope(Framework::ActixToCompletion, Server::<SqliteStore>::start()).await;
    let (pending, release) = server.pause_in_handler(&order("K1")).await;
    drop(pending);
    // Its one worker sees the hang-up before it answers this.
    server.send(&request("POST /orders", "", ORDER)).await.assert_problem(400, "key_missing");
    release.send(()).unwrap();
    assert!(retry(&server, "K1").await.is_replay());
    assert_eq!(server.rows().await, (1, 1));
}
