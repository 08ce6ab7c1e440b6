//! `Debug` shows no payload, result, body or credential.

use std::fmt::Debug;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, Method};
use idem::http::{Idempotency, Reply};
use idem::sqlite::SqliteStore;
use idem::store::{Enqueued, Leased, Receipt};
use idem::{Error, Job, Message, Relay, Resolution, Scope, State, Steps};
use tokio::sync::Notify;

use crate::{Shop, new_id};

/// As text, and as a list of bytes.
#[track_caller]
fn assert_hidden(value: &impl Debug) {
    let shown = format!("{value:?}");
    assert!(!shown.contains("secret") && !shown.contains("115, 101, 99, 114"), "{shown}");
}

#[tokio::test]
async fn a_request_shows_no_content() -> anyhow::Result<()> {
    let (shop, id) = (Shop::new().await, new_id());
    let outcome = shop.ledger.execute(&id, "secret", async |tx| {
        tx.enqueue("mail", "secret")?;
        assert_hidden(tx);
        Ok::<_, Error>("secret".to_owned())
    });
    assert_eq!(format!("{:?}", outcome.await?), "Outcome { replayed: false, .. }");
    assert_hidden(&shop.ledger.begin::<_, String>(&id, "secret").await?);
    assert_hidden(&shop.ledger.begin::<_, String>(&new_id(), "secret").await?);
    let mut found = shop.ledger.lookup(&id).await?;
    assert_hidden(&found);

    let mut receipt = Receipt::new(&id, State::Completed);
    (receipt.payload, receipt.result) = (Some("secret".into()), Some("secret".into()));
    assert_hidden(&receipt);
    assert_hidden(&Enqueued::new("1".into(), "mail".into(), "secret".into()));
    assert_hidden(&Leased::new(found.follow_ups.remove(0), 1, "secret".into()));
    assert_hidden(&Resolution::Happened("secret".into()));
    Ok(())
}

#[tokio::test]
async fn background_work_shows_no_content() -> anyhow::Result<()> {
    let shop = Shop::new().await;
    let job = Job::new("create_order", async |mut steps: Steps<SqliteStore>, payload: String| {
        steps
            .local("mail", async |tx| Ok(tx.enqueue("mail", &payload).map(|_| payload.clone())?))
            .await?;
        Ok(format!("{steps:?}"))
    });
    assert_hidden(&shop.ledger.run_job(&job, &new_id(), &"secret".to_owned()).await?.value);

    let (shown, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let delivered = Arc::new(Notify::new());
    let notify = delivered.clone();
    let relay = Relay::new(&shop.ledger).topic("mail", move |message: Message<String>| {
        let _ = shown.send(format!("{message:?}"));
        notify.notify_one();
        async { Ok(()) }
    });
    relay.run(delivered.notified()).await;
    assert_hidden(&seen.try_recv()?);
    Ok(())
}

#[tokio::test]
async fn http_shows_no_body_query_or_credential() -> anyhow::Result<()> {
    let shop = Shop::new().await;
    let headers = HeaderMap::from_iter([
        ("idempotency-key".parse()?, HeaderValue::from_static("K1")),
        ("authorization".parse()?, HeaderValue::from_static("secret")),
    ]);
    let key = Idempotency::new(&Method::POST, &"/orders?token=secret".parse()?, &headers).unwrap();
    assert_hidden(&key);
    let answer = key.execute(&shop.ledger, Scope::account("A7"), "order", "secret", async |_| {
        Reply::created(&"secret").inspect(assert_hidden)
    });
    assert_hidden(&answer.await?);
    #[cfg(feature = "reqwest")]
    assert_hidden(&idem::http::caller::Supplier::new(
        "http://127.0.0.1/?token=secret",
        Default::default(),
    ));
    Ok(())
}
