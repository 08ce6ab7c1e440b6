//! A job answers with its reply, or with 202 until it has one.

use std::time::Duration;

use idem_core::{Scope, Worker};
use idem_http::Idempotency;
use idem_test_servers::until;
use serde_json::json;

use crate::backend::Backend;
use crate::client::{ORDER, Response, keyed, request};
use crate::server::{Script, Server};

crate::on_both! {
    job_is_202_with_its_lookup_and_then_its_reply,
    held_job_is_409_and_failed_job_is_422_without_their_reasons,
    retry_of_a_job_replays_after_a_deploy_adds_a_field,
    charge_answers_in_the_same_call_and_only_a_retry_is_a_replay,
    slow_charge_is_202_and_outlives_that_and_a_hang_up,
}

async fn look_up<S: Backend>(server: &Server<S>, accepted: &Response) -> Response {
    server.send(&request(&format!("GET {}", accepted.header("location").unwrap()), "", "")).await
}

async fn until_it_stops<S: Backend>(server: &Server<S>, accepted: &Response) {
    let stopped = async || look_up(server, accepted).await.json()["state"] != "running";
    until("the job has stopped running", stopped).await;
}

/// Runs a worker until the job's lookup no longer says that it is running, and gives that lookup.
async fn work<S: Backend>(server: &Server<S>, accepted: &Response) -> Response {
    let worker = Worker::new(&server.app.ledger).job(&server.app.job);
    worker.run(until_it_stops(server, accepted)).await;
    look_up(server, accepted).await
}

async fn job_is_202_with_its_lookup_and_then_its_reply<S: Backend>() {
    let server = Server::<S>::start().await;
    let key = "a b&c=+#";
    let submit = keyed("POST /jobs", key, ORDER);
    let accepted = server.send(&submit).await;
    let location = "/requests?key=a%20b%26c%3D%2B%23";
    assert_eq!((accepted.status, accepted.header("location")), (202, Some(location)));
    assert_eq!(accepted.json(), json!({ "state": "running", "lookup": location }));
    server.send(&submit).await.assert_replay_of(&accepted);
    server.send(&keyed("POST /jobs", key, "{}")).await.assert_problem(422, "request_key_reused");
    assert_eq!(look_up(&server, &accepted).await.json()["state"], "running");
    assert_eq!(server.rows().await, (0, 1));

    let found = work(&server, &accepted).await.json();
    let done = server.send(&submit).await;
    assert_eq!((done.status, done.header("location")), (201, Some("/orders/1")));
    assert_eq!(done.json(), json!({ "sku": "SECRET", "quantity": 5 }));
    assert_eq!(
        (&found["state"], &found["reply"]["body"]),
        (&json!("completed"), &json!(done.body))
    );
    assert_eq!(server.rows().await, (1, 1));
}

async fn retry_of_a_job_replays_after_a_deploy_adds_a_field<S: Backend>() {
    let server = Server::<S>::start().await;
    let app = &server.app;
    let old = http::Request::post("/gift-jobs").header("Idempotency-Key", "K1").body(()).unwrap();
    let key = Idempotency::new(old.method(), old.uri(), old.headers()).unwrap();
    let before = json!({ "sku": "A" });
    let first = key.accept(&app.ledger, Scope::account("A7"), &app.job, before, "/requests").await;
    assert_eq!(first.status(), 202);

    let submit = |key, body| keyed("POST /gift-jobs", key, body);
    let retry = server.send(&submit("K1", r#"{"sku":"A"}"#)).await;
    assert_eq!((retry.status, retry.is_replay()), (202, true));
    let other = submit("K1", r#"{"sku":"A","unknown":1}"#);
    server.send(&other).await.assert_problem(422, "request_key_reused");

    let new = submit("K2", r#"{"sku":"B","unknown":1}"#);
    let accepted = server.send(&new).await;
    assert_eq!((accepted.status, accepted.is_replay()), (202, false));
    let worker = Worker::new(&app.ledger).job(&app.gift_job);
    worker.run(until_it_stops(&server, &accepted)).await;
    let done = server.send(&new).await;
    assert_eq!((done.status, done.json()), (201, json!({ "sku": "B", "note": null })));
    assert_eq!(server.rows().await, (0, 2));
}

async fn held_job_is_409_and_failed_job_is_422_without_their_reasons<S: Backend>() {
    let server = Server::<S>::start().await;
    for (end, state, status, code) in
        [("hold", "held", 409, "needs_reconciliation"), ("fail", "failed", 422, "job_failed")]
    {
        let submit = keyed("POST /jobs", end, &json!({ "end": end }).to_string());
        let found = work(&server, &server.send(&submit).await).await;
        assert_eq!(found.json()["state"], state, "{found:?}");
        assert!(!found.body.contains("SECRET"), "{found:?}");
        server.send(&submit).await.assert_problem(status, code);
    }
    assert_eq!(server.rows().await, (0, 2));
}

async fn charge_answers_in_the_same_call_and_only_a_retry_is_a_replay<S: Backend>() {
    let server = Server::<S>::start().await;
    for (sku, status) in [("good", 201), ("declined", 402), ("pauses", 201)] {
        if sku == "pauses" {
            server.script(Script::Run(""));
        }
        let charge = keyed("POST /charges", sku, &json!({ "sku": sku }).to_string());
        let first = server.send(&charge).await;
        assert_eq!((first.status, first.is_replay()), (status, false));
        server.send(&charge).await.assert_replay_of(&first);
        let other = server.send(&keyed("POST /charges", sku, "{}")).await;
        other.assert_problem(422, "request_key_reused");
    }
    assert_eq!(server.rows().await, (3, 3));
}

async fn slow_charge_is_202_and_outlives_that_and_a_hang_up<S: Backend>() {
    let server = Server::<S>::with(|ledger| ledger.with_wait(Duration::from_millis(500))).await;
    let (slow, abandoned) =
        (keyed("POST /charges", "K1", ORDER), keyed("POST /charges", "K2", ORDER));
    let (pending, release) = server.pause_in_handler(&slow).await;
    let (gone, release_abandoned) = server.pause_in_handler(&abandoned).await;
    gone.hang_up().await;
    let accepted = pending.response().await;
    assert_eq!((accepted.status, accepted.is_replay()), (202, false));
    server.send(&slow).await.assert_replay_of(&accepted);

    // No worker runs, and no lease lapses.
    for (charge, release) in [(slow, release), (abandoned, release_abandoned)] {
        release.send(()).expect("the run was dropped");
        until("the charge has ended", async || server.send(&charge).await.status != 202).await;
        let done = server.send(&charge).await;
        assert_eq!((done.status, done.is_replay()), (201, true));
    }
    assert_eq!(server.rows().await, (2, 2));
}
