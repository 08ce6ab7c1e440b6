//! The shop's two relays.

use std::future::pending;
use std::time::Duration;

use idem_core::{DeliveryError, Ledger, Message, Relay};
use serde::Deserialize;

use super::link::call;
use super::stores::Store;
use crate::drill::messages::{ACCOUNTS, Call, JobName, Notice, Pick};

/// The jobs' failure topic.
pub const FAILURES: &str = "failed";

const LEASE: Duration = Duration::from_secs(1);
const BACKOFF: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
struct Failure {
    steps: Vec<String>,
    cancelled: bool,
}

pub fn spawn<S: Store>(ledger: &Ledger<S>, poll: Duration) {
    let relay = || {
        Relay::new(ledger)
            .with_lease(LEASE)
            .with_backoff(BACKOFF)
            .with_attempts(u32::MAX)
            .with_poll(poll)
    };
    let main = relay().topic("warehouse", deliver).topic(FAILURES, announce).with_concurrency(64);
    tokio::spawn(main.run(pending::<()>()));
    // With only one place for deliveries, it leases most of a mailing ahead. A message may wait for half
    // of what the time limit leaves of its lease, so this lease is longer.
    let mail = relay().topic("mail", deliver).with_concurrency(1).with_lease(2 * LEASE);
    tokio::spawn(mail.run(pending::<()>()));
}

async fn deliver(
    Message { id, body: pick, attempt, .. }: Message<Pick>,
) -> Result<(), DeliveryError> {
    match call(Call::Deliver { id, pick, attempt }).await {
        true => Ok(()),
        false if pick.user.is_some() => Err(DeliveryError::permanent("the warehouse is closed")),
        false => Err("the warehouse is busy".into()),
    }
}

async fn announce(
    Message { id, request, body, .. }: Message<Failure>,
) -> Result<(), DeliveryError> {
    let job = match request.operation() {
        "refund" => JobName::Refund(request.key().into()),
        _ => JobName::Checkout(
            request.key().parse::<i64>()? * ACCOUNTS + request.account().parse::<i64>()?,
        ),
    };
    call(Call::Failed(Notice { id, job, steps: body.steps, cancelled: body.cancelled })).await;
    Ok(())
}
