//! A handler as a list of acts, which every mode can carry out.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use idem_core::RequestId;
use tokio::sync::Notify;

use crate::expect::{Answer, Cut};
use crate::polling::{When, drop_after};
use crate::{Fault, Result};

/// The payload of an order, unless the case is about another one.
pub(crate) const QUANTITY: u32 = 5;

/// The topics of the follow-ups that an order enqueues, in the modes that imply an outbox.
pub(super) const TOPICS: &[&str] = &["pick", "ship"];

/// The message of the handler's own error.
pub(crate) const DECLINED: &str = "declined";

/// One thing that a handler does. Its result is the number of its first order.
#[derive(Clone)]
pub(crate) enum Act {
    /// Inserts the next order.
    Write,
    Reference(String),
    /// Starts the job that the case gave to `Shop::starting`.
    StartJob,
    WakeJob(RequestId),
    Inject(Fault),
    /// Returns the error [`DECLINED`].
    Fail,
    Panic,
    Yield,
    /// Stops at the gate until it is opened.
    Pause(Arc<Gate>),
    /// Goes on after these, even if they fail.
    Careless(Vec<Act>),
    /// Goes on after these, which must fail with [`DECLINED`].
    Failing(Vec<Act>),
    /// Drops these when they reach the gate, and goes on.
    DroppedAt(Arc<Gate>, Vec<Act>),
    Savepoint(Vec<Act>),
    /// `decline_if`, with this verdict on the value.
    DeclineIf(bool, Vec<Act>),
}

/// Where a case and a handler meet.
#[derive(Default)]
pub(crate) struct Gate {
    pub reached: Notify,
    pub opened: Notify,
}

/// A mode's transaction, as a handler uses it.
#[async_trait]
pub(super) trait Handling: Send {
    /// Gives the new order's number.
    async fn write(&mut self) -> Result<i64>;

    async fn inject(&mut self, fault: Fault) -> Result;

    fn set_reference(&self, reference: &str) -> Result;

    /// Wakes this job, or with none starts one.
    fn start_or_wake(&self, job: Option<&RequestId>) -> Result;

    /// Performs `acts` in a savepoint, or in `decline_if` if there is a verdict.
    async fn savepoint(&mut self, declines: Option<bool>, acts: &[Act]) -> Result<i64>;
}

/// The body of [`Handling::start_or_wake`], for any of the types that a handler gets.
macro_rules! start_or_wake {
    ($process:expr, $tx:expr, $job:expr) => {
        Ok(match $job {
            Some(job) => $tx.wake_job(job)?,
            None => drop($tx.start_job(&$process.starter().job, &crate::modes::QUANTITY)?),
        })
    };
}
pub(super) use start_or_wake;

/// The payload of [`Act::Panic`], which tells it from a failed assertion.
struct Bug;

/// Gives the number of the first order, or 0 if there is none.
pub(super) fn perform<'a>(tx: &'a mut dyn Handling, acts: &'a [Act]) -> BoxFuture<'a, Result<i64>> {
    Box::pin(async move {
        let mut numbers = Vec::new();
        for act in acts {
            match act {
                Act::Write => numbers.push(tx.write().await?),
                Act::Reference(reference) => tx.set_reference(reference)?,
                Act::StartJob => tx.start_or_wake(None)?,
                Act::WakeJob(job) => tx.start_or_wake(Some(job))?,
                Act::Inject(fault) => tx.inject(*fault).await.expect("the fixture's fault"),
                Act::Fail => return Err(DECLINED.into()),
                // Unlike `panic!`, this prints nothing.
                Act::Panic => resume_unwind(Box::new(Bug)),
                Act::Yield => tokio::task::yield_now().await,
                Act::Pause(gate) => {
                    gate.reached.notify_one();
                    gate.opened.notified().await;
                }
                Act::Careless(acts) => drop(perform(tx, acts).await),
                Act::Failing(acts) => {
                    let error = perform(tx, acts).await.expect_err("the handler's error");
                    assert_eq!(error.to_string(), DECLINED, "the handler's error was replaced");
                }
                Act::DroppedAt(gate, acts) => tokio::select! {
                    ended = perform(tx, acts) => panic!("got {ended:?} before the gate"),
                    () = gate.reached.notified() => {}
                },
                Act::Savepoint(acts) => numbers.push(tx.savepoint(None, acts).await?),
                Act::DeclineIf(is, acts) => numbers.push(tx.savepoint(Some(*is), acts).await?),
            }
        }
        Ok(numbers.first().copied().unwrap_or(0))
    })
}

/// A request, its handler, and how long its caller stays.
#[derive(Clone)]
pub(crate) struct Order {
    pub id: RequestId,
    pub quantity: u32,
    pub acts: Vec<Act>,
    /// The call to the ledger is dropped after this many polls.
    pub dropped: Option<(usize, When)>,
}

impl Order {
    /// The usual payload, with this handler.
    pub fn new(id: &RequestId, acts: impl Into<Vec<Act>>) -> Self {
        Self { id: id.clone(), quantity: QUANTITY, acts: acts.into(), dropped: None }
    }

    /// Awaits the call to the ledger. If it is dropped or its handler panics, that is the answer.
    pub(super) async fn answer(&self, call: BoxFuture<'_, Answer>) -> Answer {
        let (polls, when) = self.dropped.unwrap_or((usize::MAX, When::OnceWoken));
        match AssertUnwindSafe(drop_after(polls, when, call)).catch_unwind().await {
            Ok(answer) => answer.unwrap_or_else(|| Err(Cut::Dropped.into())),
            Err(panic) if panic.is::<Bug>() => Err(Cut::Panicked.into()),
            Err(panic) => resume_unwind(panic),
        }
    }
}
