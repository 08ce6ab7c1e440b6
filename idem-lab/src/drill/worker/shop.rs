//! Orders, checkouts and follow-ups, written as an application would write them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use idem_core::{
    Error, Job, JobError, Ledger, Message, Outcome, Relay, RequestId, Scope, Steps, Tx, Worker,
    new_key,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::link::{self, call};
use super::stores::{FULL, Row, Store};
use crate::drill::flaws::Flaw;
use crate::drill::messages::{
    ACCOUNTS, Attempt, Call, Charge, FromWorker, Kind, Order, Pick, Point, Reply, SetUp, ToWorker,
    Twist,
};

// Short, so that a fault is soon over. A busy machine makes them run out, which is one more fault.
const WAIT: Duration = Duration::from_millis(250);
const HOLD: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(250);
const BACKOFF: Duration = Duration::from_millis(10);
const BRIEF_WINDOW: Duration = Duration::from_millis(200);

const LARGE: usize = 64 * 1024;

#[derive(Serialize, Deserialize)]
struct Placed {
    mark: i64,
    quantity: i64,
    padding: String,
}

struct Shop<S> {
    ledger: Ledger<S>,
    checkout: Job<S, Order, Placed>,
    flaw: Option<Flaw>,
}

pub async fn serve<S: Store>(store: S, set_up: &SetUp) -> anyhow::Result<()> {
    let flaw = set_up.flaw;
    let ledger = Ledger::new(store).with_wait(WAIT).with_hold_limit(HOLD);
    let ledger = ledger.with_retention_for("brief", BRIEF_WINDOW);
    let checkout = Job::new("checkout", move |steps, order| checkout(steps, order, flaw));
    let checkout = checkout.with_lease(LEASE).with_backoff(BACKOFF).with_attempts(u32::MAX);
    if set_up.background {
        let relay = Relay::new(&ledger).topic("warehouse", async |message: Message<Pick>| {
            let Message { id, body, attempt, .. } = message;
            let taken = call(Call::Deliver { id, pick: body, attempt }).await;
            if taken { Ok(()) } else { Err("the warehouse is busy".into()) }
        });
        let relay = relay.with_lease(LEASE).with_backoff(BACKOFF).with_attempts(u32::MAX);
        tokio::spawn(relay.with_poll(POLL).with_concurrency(64).run(pending::<()>()));
        tokio::spawn(Worker::new(&ledger).job(&checkout).with_poll(POLL).run(pending::<()>()));
        tokio::spawn(ledger.clone().sweep_every(2 * POLL, pending::<()>()));
    }
    let (shop, runtime) = (Arc::new(Shop { ledger, checkout, flaw }), Handle::current());
    let handle = move |message| {
        // Here, because tasks may start out of order.
        if let ToWorker::Full(full) = message {
            FULL.store(full, SeqCst);
        }
        runtime.spawn(shop.clone().handle(message));
    };
    tokio::task::spawn_blocking(|| link::listen(handle)).await?
}

impl<S: Store> Shop<S> {
    async fn handle(self: Arc<Self>, message: ToWorker) {
        match message {
            ToWorker::Attempt(attempt) => {
                let reply = self.attempt(attempt).await.unwrap_or_else(failure);
                link::send(&FromWorker::Reply(attempt.number, reply));
            }
            ToWorker::Full(_) => self.ledger.store().apply_limit().await,
            ToWorker::Answer(..) => {}
        }
    }

    async fn attempt(&self, Attempt { number, order, twist }: Attempt) -> anyhow::Result<Reply> {
        let scope = Scope::account((order.request % ACCOUNTS).to_string());
        let id = |operation| RequestId::new(scope, operation, key(order.request));
        let id = match order.kind {
            Kind::Order => id("order")?,
            Kind::Rush => id("rush")?,
            Kind::Brief => id("brief")?,
            _ if twist == Twist::Accept => {
                self.ledger.accept_job(&self.checkout, &id("checkout")?, &order).await?;
                return Ok(Reply::Accepted);
            }
            _ => {
                let outcome = self.ledger.run_job(&self.checkout, &id("checkout")?, &order).await?;
                return Ok(answer(outcome));
            }
        };
        let padding = |wanted| if twist == wanted { "x".repeat(LARGE) } else { String::new() };
        let payload = match self.flaw {
            Some(Flaw::IgnoresPayloads) => None,
            Some(Flaw::RefusesRetries) => Some(Order { request: number, ..order }),
            _ => Some(order),
        };
        let placing = self.ledger.execute(&id, &payload, async |tx| {
            let note = padding(Twist::LargeRow);
            write(tx, Row { order, step: "placed", mark: number, note: &note }).await?;
            if twist == Twist::Report {
                call(Call::Reached(order.request, Point::Handler)).await;
            }
            anyhow::ensure!(twist != Twist::Refuse, "out of stock");
            let padding = padding(Twist::LargeResult);
            Ok(Placed { mark: number, quantity: order.quantity, padding })
        });
        let outcome = placing.await?;
        if twist == Twist::Report && !outcome.replayed {
            call(Call::Reached(order.request, Point::Committed)).await;
        }
        anyhow::ensure!(outcome.replayed || self.flaw != Some(Flaw::DeniesCommits), "rolled back");
        Ok(answer(outcome))
    }
}

/// Padded, so that the proxy can tell it from the other bytes of an exchange.
pub fn key(request: i64) -> String {
    format!("{:012}", request / ACCOUNTS)
}

async fn write<S: Store>(tx: &mut Tx<S>, row: Row<'_>) -> Result<(), Error> {
    let (Order { request, follow_ups, .. }, mark) = (row.order, row.mark);
    S::insert(tx, row).await?;
    (0..follow_ups)
        .try_for_each(|position| tx.enqueue("warehouse", &Pick { request, mark, position }))
}

async fn checkout<S: Store>(
    mut steps: Steps<S>,
    order: Order,
    flaw: Option<Flaw>,
) -> Result<Placed, JobError> {
    let Order { request, quantity, .. } = order;
    // Above every attempt's number, and different on each run of a step.
    let new_mark = || fastrand::i64(1 << 40..);
    let reserving = steps.local("reserve", async move |tx| {
        Ok(write(tx, Row { order, step: "reserved", mark: new_mark(), note: "" }).await?)
    });
    reserving.await?;

    let charging = steps.remote("charge", async move |sending| {
        let key = if flaw == Some(Flaw::ChangesKeys) { new_key() } else { sending.key };
        let replied = call(Call::Charge(Charge { request, key: key.clone(), amount: quantity }));
        if replied.await { Ok(key) } else { Err("the provider's reply was lost".into()) }
    });
    let charge = if order.kind == Kind::RepeatingJob {
        charging.repeatable_for(Duration::from_secs(24 * 60 * 60)).await?
    } else {
        let probe = async |key: String| Ok(call(Call::Probe(key.clone())).await.then_some(key));
        charging.probe(move |doubted| probe(doubted.key)).await?
    };

    let confirming = steps.local("confirm", async move |tx| {
        let mark = new_mark();
        write(tx, Row { order, step: "confirmed", mark, note: &charge }).await?;
        call(Call::Reached(request, Point::Step)).await;
        Ok(Placed { mark, quantity, padding: String::new() })
    });
    confirming.await
}

fn answer(Outcome { value, replayed, .. }: Outcome<Placed>) -> Reply {
    Reply::Answer { mark: value.mark, quantity: value.quantity, replayed }
}

fn failure(error: anyhow::Error) -> Reply {
    let text = format!("{error:#}");
    match error.downcast_ref::<Error>() {
        Some(Error::PayloadMismatch { .. }) => Reply::Mismatch,
        Some(Error::Expired { .. }) => Reply::Expired,
        Some(Error::CommitUnknown { .. }) => Reply::CommitUnknown,
        Some(error) if error.is_retryable() => Reply::NotDone { code: error.code().into(), text },
        Some(_) => Reply::Fatal(text),
        None => Reply::NotDone { code: "refused".into(), text },
    }
}
