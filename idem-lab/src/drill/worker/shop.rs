//! Orders, batches and follow-ups, written as an application would write them.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use idem_core::{Error, Job, Ledger, Message, Outcome, Relay, RequestId, Scope, Tx, Worker};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::checkout::checkout;
use super::joined::{Caller, Joining};
use super::link::{self, call};
use super::operator::operate;
use super::stores::{FULL, Row, Store};
use crate::drill::flaws::Flaw;
use crate::drill::messages::{
    ACCOUNTS, Attempt, Call, FromWorker, Kind, Order, Pick, Point, Reply, SetUp, ToWorker, Twist,
    key, now,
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
pub struct Placed {
    pub mark: i64,
    pub quantity: i64,
    pub padding: String,
}

impl Placed {
    pub fn by(Row { mark, order, .. }: &Row<'_>) -> Self {
        Self { mark: *mark, quantity: order.quantity, padding: String::new() }
    }
}

struct Shop<S> {
    ledger: Ledger<S>,
    checkout: Job<S, Order, Placed>,
    flaw: Option<Flaw>,
    database: String,
}

pub async fn serve<S: Store + Caller>(store: S, set_up: &SetUp) -> anyhow::Result<()> {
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
    let shop = Arc::new(Shop { ledger, checkout, flaw, database: set_up.database.clone() });
    let runtime = Handle::current();
    let handle = move |message| {
        // Here, because tasks may start out of order.
        if let ToWorker::Full(full) = message {
            FULL.store(full, SeqCst);
        }
        runtime.spawn(shop.clone().handle(message));
    };
    tokio::task::spawn_blocking(|| link::listen(handle)).await?
}

impl<S: Store + Caller> Shop<S> {
    async fn handle(self: Arc<Self>, message: ToWorker) {
        match message {
            ToWorker::Attempt(attempt) => {
                let reply = self.attempt(attempt).await.unwrap_or_else(failure);
                link::send(&FromWorker::Replies(attempt.number, vec![reply]));
            }
            ToWorker::Batch(attempts) => {
                let to_all = |error| vec![failure(error); attempts.len()];
                let replies = self.batch(&attempts).await.unwrap_or_else(to_all);
                link::send(&FromWorker::Replies(attempts[0].number, replies));
            }
            ToWorker::Full(_) => self.ledger.store().apply_limit().await,
            ToWorker::Answer(..) => {}
        }
    }

    async fn attempt(&self, Attempt { number, order, twist }: Attempt) -> anyhow::Result<Reply> {
        let (id, began, flaw) = (id(order)?, now(), self.flaw);
        let row = Row { order, step: "placed", mark: number, note: "" };
        match twist {
            Twist::Operator(act) => return operate(&self.ledger, &id, act, flaw).await,
            Twist::EndByCommit => return self.escape(&id, row, "COMMIT").await,
            Twist::EndByRollback => return self.escape(&id, row, "ROLLBACK").await,
            Twist::Accept if order.kind.is_job() => {
                self.ledger.accept_job(&self.checkout, &id, &order).await?;
                return Ok(Reply::Accepted);
            }
            _ if order.kind.is_job() => {
                return Ok(answer(self.ledger.run_job(&self.checkout, &id, &order).await?));
            }
            _ if order.kind == Kind::Joined => {
                let joining = Joining { id, row, twist, follow_ups: row.follow_ups(began, flaw) };
                return Ok(S::join(&self.ledger, &self.database, &joining).await);
            }
            _ => {}
        }
        let padding = |wanted| if twist == wanted { "x".repeat(LARGE) } else { String::new() };
        let payload = match self.flaw {
            Some(Flaw::IgnoresPayloads) => None,
            Some(Flaw::RefusesRetries) => Some(Order { request: number, ..order }),
            _ => Some(order),
        };
        let placing = self.ledger.execute(&id, &payload, async |tx| {
            let note = padding(Twist::LargeRow);
            write(tx, Row { note: &note, ..row }, began, flaw).await?;
            if twist == Twist::Report {
                call(Call::Reached(order.request, Point::Handler)).await;
            }
            anyhow::ensure!(twist != Twist::Refuse, "out of stock");
            Ok(Placed { padding: padding(Twist::LargeResult), ..Placed::by(&row) })
        });
        let outcome = placing.await?;
        if twist == Twist::Report && !outcome.replayed {
            call(Call::Reached(order.request, Point::Committed)).await;
        }
        anyhow::ensure!(outcome.replayed || self.flaw != Some(Flaw::DeniesCommits), "rolled back");
        Ok(answer(outcome))
    }

    async fn batch(&self, attempts: &[Attempt]) -> anyhow::Result<Vec<Reply>> {
        let (first, began, flaw) = (attempts[0], now(), self.flaw);
        let requests = attempts.iter().map(|attempt| Ok((id(attempt.order)?, attempt.order)));
        let requests = requests.collect::<Result<Vec<_>, Error>>()?;
        let placing = self.ledger.execute_batch(&requests, async move |tx, fresh| {
            let (note, mut rows) = (format!("{} of {}", fresh.len(), first.number), Vec::new());
            for request in fresh {
                let mark = first.number + request.index as i64;
                let row = Row { order: *request.payload, step: "placed", mark, note: &note };
                for (pick, schedule) in row.follow_ups(began, flaw) {
                    request.enqueue_with("warehouse", &pick, schedule)?;
                }
                rows.push(row);
            }
            S::run_in_batch(tx, &Row::insert(&rows)).await?;
            if first.twist == Twist::Report {
                call(Call::Reached(first.order.request, Point::Handler)).await;
            }
            anyhow::ensure!(first.twist != Twist::Refuse, "out of stock");
            Ok(Vec::from_iter(rows.iter().map(Placed::by)))
        });
        let reply =
            |outcome: Result<_, Error>| outcome.map_or_else(|error| failure(error.into()), answer);
        Ok(placing.await?.into_iter().map(reply).collect())
    }

    /// A careless handler, which ends its transaction and ignores every error.
    async fn escape(&self, id: &RequestId, row: Row<'_>, end: &str) -> anyhow::Result<Reply> {
        let broken = self.flaw == Some(Flaw::LetsWritesEscape);
        let placing = self.ledger.execute(id, &row.order, async |tx| {
            let _ = S::run(tx, if broken { "" } else { end }).await;
            let _ = S::run(tx, &Row::insert(&[row.beside("escaped")])).await;
            anyhow::Ok(Placed::by(&row))
        });
        let reply = placing.await.map_or_else(failure, answer);
        Ok(if broken { Reply::Ended } else { reply })
    }
}

fn id(Order { request, kind, .. }: Order) -> Result<RequestId, Error> {
    let mut key = key(request);
    if kind == Kind::Forgotten {
        // A UUIDv7 of 2022, a millisecond later for each request.
        let made = 0x0180_0000_0000 + request;
        key = format!("{:08x}-{:04x}-7000-8000-{key}", made >> 16, made & 0xffff);
    }
    RequestId::new(Scope::account((request % ACCOUNTS).to_string()), kind.operation(), key)
}

pub async fn write<S: Store>(
    tx: &mut Tx<S>,
    row: Row<'_>,
    began: i64,
    flaw: Option<Flaw>,
) -> Result<(), Error> {
    S::run(tx, &Row::insert(&[row])).await?;
    let mut follow_ups = row.follow_ups(began, flaw).into_iter();
    follow_ups.try_for_each(|(pick, schedule)| tx.enqueue_with("warehouse", &pick, schedule))
}

pub fn answer(Outcome { value, replayed, .. }: Outcome<Placed>) -> Reply {
    Reply::Answer { mark: value.mark, quantity: value.quantity, replayed }
}

pub fn failure(error: anyhow::Error) -> Reply {
    let text = format!("{error:#}");
    match error.downcast_ref::<Error>() {
        Some(Error::PayloadMismatch { .. }) => Reply::Mismatch,
        Some(Error::Expired { .. }) => Reply::Expired,
        Some(Error::Voided { .. }) => Reply::Voided,
        Some(Error::NeedsReconciliation { .. }) => Reply::Held,
        Some(Error::JobFailed { .. }) => Reply::Failed,
        Some(Error::TransactionEnded) => Reply::Ended,
        Some(Error::CommitUnknown { .. }) => Reply::CommitUnknown,
        Some(error) if error.is_retryable() => Reply::NotDone { code: error.code().into(), text },
        Some(_) => Reply::Fatal(text),
        None => Reply::NotDone { code: "refused".into(), text },
    }
}
