use futures_util::future::join_all;
use idem_test_servers::{Fault, Proxy, TestDatabase};
use serde_json::json;

use crate::service::{Service, event};

const WAITING: &str =
    "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

#[tokio::test]
async fn twenty_contending_transfers_all_end_in_201() {
    let service = Service::start().await;
    service.open("acme", "ann", 1000).await;
    service.open("acme", "bob", 1000).await;
    let keys = Vec::from_iter((1..=20).map(|cents| (format!("K{cents}"), cents)));
    let send_all = || {
        join_all(keys.iter().map(|(key, cents)| {
            let wallets = if cents % 2 == 0 { ["ann", "bob"] } else { ["bob", "ann"] };
            service.transfer("acme", key, wallets, *cents)
        }))
    };

    // Whoever waits for this write has an older snapshot, and so must start again.
    let rival = service.database.connect().await;
    rival.batch_execute("BEGIN; UPDATE sqlx_wallets SET cents = cents").await.unwrap();
    let release = async {
        while service.count(WAITING).await < 2 {}
        rival.batch_execute("COMMIT").await.unwrap();
    };
    let answers = tokio::select! {
        answers = send_all() => answers,
        never = async { release.await; std::future::pending().await } => never,
    };

    for (first, again) in answers.iter().zip(send_all().await) {
        assert_eq!((first.status, first.replayed), (201, false), "{first:?}");
        assert_eq!((again.status, again.replayed, &again.body), (201, true, &first.body));
    }
    assert_eq!(service.balances("acme").await, json!({ "ann": 990, "bob": 1010 }));
    assert_eq!(service.rows().await, (2 + 40, 2 + 20));
}

#[tokio::test]
async fn ten_transfers_with_one_key_move_the_money_once() {
    let service = Service::start().await;
    service.open("acme", "ann", 100).await;
    service.open("acme", "bob", 0).await;

    let answers =
        join_all((0..10).map(|_| service.transfer("acme", "K1", ["ann", "bob"], 30))).await;
    for answer in &answers {
        assert_eq!((answer.status, &answer.body), (201, &answers[0].body));
    }
    assert_eq!(answers.iter().filter(|answer| !answer.replayed).count(), 1);

    service.transfer("acme", "K1", ["ann", "bob"], 31).await.assert_refused("request_key_reused");
    assert_eq!(service.balances("acme").await, json!({ "ann": 70, "bob": 30 }));
    assert_eq!(service.rows().await, (3, 2));
}

#[tokio::test]
async fn a_refused_transfer_stores_nothing_and_leaves_its_key_free() {
    let service = Service::start().await;
    service.open("acme", "ann", 100).await;
    service.open("acme", "bob", 0).await;
    let transfer = |to, cents| service.transfer("acme", "K1", ["ann", to], cents);

    transfer("bob", 101).await.assert_refused("insufficient_funds");
    transfer("nobody", 1).await.assert_refused("unknown_wallet");
    for (to, cents) in [("bob", 0), ("bob", -1), ("\0", 1)] {
        assert_eq!(transfer(to, cents).await.status, 422);
    }
    assert_eq!(service.transfer("%00", "K1", ["ann", "bob"], 1).await.status, 400);
    assert_eq!(service.rows().await, (1, 1));

    service.deliver("acme", &[event("E1", "ann", 1)]).await;
    assert_eq!(transfer("bob", 101).await.status, 201);
    assert_eq!(service.balances("acme").await, json!({ "ann": 0, "bob": 101 }));
}

#[tokio::test]
async fn a_transfer_whose_commit_is_lost_answers_with_what_is_stored() {
    let database = TestDatabase::new().await;
    let proxy = Proxy::start(database.url()).await;
    let service = Service::start_on(database, proxy.url()).await;
    service.open("acme", "ann", 100).await;
    service.open("acme", "bob", 0).await;

    for (key, fault, replayed) in [("K1", Fault::CutBefore, false), ("K2", Fault::CutAfter, true)] {
        proxy.arm(b"COMMIT\0", fault);
        let answer = service.transfer("acme", key, ["ann", "bob"], 30).await;
        assert_eq!((answer.status, answer.replayed), (201, replayed), "{answer:?}");
        let entry = format!("sqlx_entries WHERE id = {}", answer.body["entry_id"]);
        assert_eq!(service.count(&entry).await, 1);
    }
    assert_eq!(proxy.fired(), 2);
    assert_eq!(service.balances("acme").await, json!({ "ann": 40, "bob": 60 }));
}
