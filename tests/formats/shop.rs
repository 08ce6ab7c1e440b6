//! The application that wrote the dumps, and that reads them an hour later.

use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::{HeaderMap, HeaderValue, Method, Response};
use idem::http::{Idempotency, Reply};
use idem::store::JobStore;
use idem::{Call, Error, Job, JobError, Ledger, RequestId, Scope, Steps};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// 2026-01-01 at midnight UTC, in milliseconds.
pub const WRITTEN_AT: i64 = 1_767_225_600_000;
pub const READ_AT: i64 = WRITTEN_AT + 60 * 60 * 1000;
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A UUIDv7 from 2020.
pub const FORGOTTEN: &str = "016f5e66-e800-7000-8000-000000000001";

#[derive(Serialize, Deserialize)]
pub struct Order {
    sku: String,
    quantity: u64,
}

pub fn order(quantity: u64) -> Order {
    Order { sku: "Ölfilter \"5\"".into(), quantity }
}

pub fn id(operation: &str, key: &str) -> RequestId {
    RequestId::new(Scope::user("A7", "u12"), operation, key).unwrap()
}

#[derive(Clone, Copy)]
pub enum Provider {
    Charges,
    Declines,
    Confuses,
    Hangs,
}

pub type Checkout<S> = Job<S, Order, String>;

/// A job whose first step gives `number`, and the calls that its second makes.
pub fn checkout<S: JobStore>(
    number: u32,
    provider: Provider,
) -> (Checkout<S>, UnboundedReceiver<Call>) {
    let (sender, calls) = unbounded_channel();
    let job = Job::new("checkout", move |mut steps: Steps<S>, order: Order| {
        let sender = sender.clone();
        let charge = async move |call| {
            sender.send(call).ok();
            match provider {
                Provider::Charges => Ok(format!("ch_{number}")),
                Provider::Declines => Err(JobError::fail("declined")),
                Provider::Confuses => Err(JobError::hold("an unknown answer")),
                Provider::Hangs => std::future::pending().await,
            }
        };
        async move {
            let reserved = steps.local("reserve", async |_| Ok(number)).await?;
            let charge = steps.remote("charge", charge).repeatable_for(DAY).await?;
            Ok(format!("{} as {reserved}, paid by {charge}", order.quantity))
        }
    });
    (job, calls)
}

/// An HTTP request whose handler would make order `number`.
pub async fn post<S: JobStore>(ledger: &Ledger<S>, number: u32) -> Result<Response<String>> {
    let headers =
        HeaderMap::from_iter([("idempotency-key".parse()?, HeaderValue::from_static("http"))]);
    let uri = "/orders?gift=yes&note=a+b".parse()?;
    let Ok(key) = Idempotency::new(&Method::POST, &uri, &headers) else { bail!("a bad key") };
    let payload = order(5);
    let answer = key.execute(ledger, Scope::account("A7"), "post_order", &payload, async |_| {
        Ok::<_, Error>(Reply::created(&[number])?.with_location(format!("/orders/{number}")))
    });
    Ok(answer.await?.into())
}
