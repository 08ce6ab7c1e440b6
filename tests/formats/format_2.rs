//! What format 2 added, under an account of its own: the rows to make, and what they must still do.

use std::time::Duration;

use anyhow::{Result, bail};
use axum::body::{Body, Bytes};
use axum::extract::FromRequest;
use axum::http::{Request, Response};
use axum::{Form, Router, routing::post};
use idem::http::caller::{Caller, Status, Supplier};
use idem::http::{AsSent, Idempotency, Reply, StatusCode};
use idem::store::{JobStore, OutboxStore, time};
use idem::{Error, Job, JobError, Ledger, Lookup, Message, Relay, RequestId, Resolution};
use idem::{Schedule, Scope, State, Steps};
use idem_test_shop::until_lookup;
use serde::Serialize;
use tokio::net::TcpListener;

use crate::shop::{DAY, WRITTEN_AT, order};

const HALF_AN_HOUR: Duration = Duration::from_secs(30 * 60);

fn id(operation: &str, key: &str) -> RequestId {
    RequestId::new(Scope::account("B2"), operation, key).unwrap()
}

pub async fn fill<S: JobStore + OutboxStore>(ledger: &Ledger<S>) -> Result<()> {
    let in_line = || Schedule::now().in_line("order/17");
    for (key, body, schedule) in [
        ("K2", "placed", in_line()),
        ("K1", "paid", in_line()),
        ("K3", "review", Schedule::after(HALF_AN_HOUR)),
        ("K4", "reminder", Schedule::after(DAY)),
    ] {
        enqueue(ledger, key, body, schedule).await?;
    }

    for key in ["waiting", "cancelled"] {
        let waits = ledger.run_job(&refund(17, false), &id("refund", key), &order(5)).await;
        assert!(matches!(waits, Err(Error::JobInterrupted { .. })));
    }
    ledger.cancel_job(&id("refund", "cancelled"), "on call", "wrong payee").await?;

    uploads(ledger, 17).await?;
    let caller = caller(ledger, StatusCode::BAD_GATEWAY, "X-Request-Id").await?;
    for key in ["same", "moved"] {
        assert_eq!(caller.send(&id("buy", key), &order(5)).await?, Status::AwaitingConfirmation);
    }
    Ok(())
}

pub async fn replay<S: JobStore + OutboxStore>(ledger: &Ledger<S>) -> Result<()> {
    follow_ups(ledger).await?;
    jobs(ledger).await?;
    calls(ledger).await?;
    for reply in uploads(ledger, 99).await? {
        assert_eq!((reply.status().as_u16(), &reply.body()[..]), (201, &[17, 0, 255][..]));
        assert_eq!(reply.headers()["content-type"], "image/png");
        assert_eq!(reply.headers()["etag"], "\"17\"");
        assert_eq!(reply.headers()["idempotent-replayed"], "true");
    }
    Ok(())
}

async fn enqueue<S: OutboxStore>(
    ledger: &Ledger<S>,
    key: &str,
    body: &str,
    schedule: Schedule,
) -> Result<()> {
    let id = id("announce", key);
    ledger.execute(&id, &(), async |tx| tx.enqueue_with("events", body, schedule)).await?;
    Ok(())
}

async fn follow_ups<S: JobStore + OutboxStore>(ledger: &Ledger<S>) -> Result<()> {
    enqueue(ledger, "K0", "shipped", Schedule::now().in_line("order/17")).await?;
    let (sender, received) = std::sync::mpsc::channel();
    let settled = |it: &Lookup| it.follow_ups[0].state.is_settled();
    Relay::new(ledger)
        .topic("events", move |message: Message<String>| {
            std::future::ready(sender.send(message.body).map_err(Into::into))
        })
        .run(async {
            until_lookup(ledger, &id("announce", "K0"), settled).await;
            until_lookup(ledger, &id("announce", "K3"), settled).await;
        })
        .await;
    let (delayed, line): (Vec<_>, Vec<_>) = received.try_iter().partition(|it| it == "review");
    assert_eq!(line, ["placed", "paid", "shipped"]);
    assert_eq!(delayed.len(), 1);

    let later = ledger.lookup(&id("announce", "K4")).await?.follow_ups.remove(0);
    assert_eq!((later.delay, later.due_at), (Some(DAY), Some(time(WRITTEN_AT) + DAY)));
    Ok(())
}

/// A job whose first step gives `number`, and whose second polls a provider.
fn refund<S: JobStore>(number: u32, ready: bool) -> Job<S, crate::shop::Order, u32> {
    Job::new("refund", move |mut steps: Steps<S>, _| async move {
        let booked = steps.local("book", async |_| Ok(number)).await?;
        let poll = async move |_| ready.then_some(()).ok_or(JobError::not_yet(HALF_AN_HOUR));
        steps.remote("poll", poll).await.map(|()| booked)
    })
}

async fn jobs<S: JobStore>(ledger: &Ledger<S>) -> Result<()> {
    let retry = async |key| ledger.run_job(&refund(99, true), &id("refund", key), &order(5)).await;
    let waiting = ledger.lookup(&id("refund", "waiting")).await?.job.unwrap();
    assert_eq!(waiting.due_at, Some(time(WRITTEN_AT) + HALF_AN_HOUR));
    assert_eq!(retry("waiting").await?.value, 17);

    let Err(Error::JobFailed { reason, .. }) = retry("cancelled").await else { bail!("it ran") };
    assert_eq!(reason, "cancelled by on call: wrong payee");
    let cancelled = ledger.lookup(&id("refund", "cancelled")).await?.job.unwrap();
    assert_eq!((cancelled.cancelled, cancelled.steps), (true, vec!["book".into()]));
    Ok(())
}

/// A caller whose supplier always answers with `status`.
async fn caller<S: JobStore>(
    ledger: &Ledger<S>,
    status: StatusCode,
    key_header: &str,
) -> Result<Caller<S>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let supplier = Supplier::new(format!("http://{}/", listener.local_addr()?), DAY);
    let app = Router::new().route("/", post(async move || status));
    tokio::spawn(axum::serve(listener, app).into_future());
    let supplier = supplier.with_key_header(key_header);
    Ok(Caller::new(ledger, "buy", supplier, reqwest::Client::builder())?)
}

async fn calls<S: JobStore>(ledger: &Ledger<S>) -> Result<()> {
    let same = caller(ledger, StatusCode::CREATED, "X-Request-Id").await?;
    let changed = same.send(&id("buy", "same"), &order(6)).await;
    assert!(matches!(changed, Err(Error::PayloadMismatch { .. })));
    assert!(matches!(same.send(&id("buy", "same"), &order(5)).await?, Status::Confirmed(_)));

    let (moved, id) = (caller(ledger, StatusCode::CREATED, "X-Other").await?, id("buy", "moved"));
    assert_eq!(moved.send(&id, &order(5)).await?, Status::NeedsReconciliation);
    ledger.resolve(&ledger.lookup(&id).await?, Resolution::Fail, "on call", "no order").await?;
    assert_eq!(ledger.lookup(&id).await?.state, State::Failed);
    Ok(())
}

/// A form, and then bytes, each compared as it was sent. The handlers would make file `number`.
async fn uploads<S: JobStore>(ledger: &Ledger<S>, number: u8) -> Result<[Response<Vec<u8>>; 2]> {
    let form = ("form", "application/x-www-form-urlencoded", &b"sku=%C3%96l+5&gift=yes"[..]);
    let bytes = ("bytes", "application/octet-stream", &b"\0\xff5"[..]);
    Ok([
        upload::<_, Form<Vec<(String, String)>>>(ledger, form, number).await?,
        upload::<_, Bytes>(ledger, bytes, number).await?,
    ])
}

async fn upload<S: JobStore, X>(
    ledger: &Ledger<S>,
    (key, media_type, body): (&str, &str, &'static [u8]),
    number: u8,
) -> Result<Response<Vec<u8>>>
where
    AsSent<X>: FromRequest<()> + Serialize,
{
    let request = Request::post("/files").header("Idempotency-Key", key);
    let request = request.header("Content-Type", media_type).body(Body::from(body))?;
    let key = Idempotency::new(request.method(), request.uri(), request.headers())?;
    let Ok(sent) = AsSent::<X>::from_request(request, &()).await else { bail!("a bad body") };
    let answer = key.execute(ledger, Scope::account("B2"), "upload", &sent, async |_| {
        Reply::bytes(StatusCode::CREATED, "image/png", [number, 0, 255])?
            .with_header("ETag", format!("\"{number}\""))
    });
    Ok(answer.await?.into_bytes())
}
