//! The ways to run a request. A case is written once, and gets its mode as a value.

mod batch;
mod job_step;
mod joined;
mod owned;
mod process;
mod script;

use futures_util::future::BoxFuture;
use idem_core::store::JobStore;

pub(crate) use self::process::{Process, Transaction};
pub(crate) use self::script::{Act, DECLINED, Gate, Order, QUANTITY};
use crate::expect::Answer;
use crate::{BatchFixture, Fixture, JoinFixture};

/// Which call of the ledger's a [`Mode`] makes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Call {
    Execute,
    Begin,
    ExecuteIn,
    ExecuteBatch,
    JobStep,
}

/// How a case's orders reach the ledger.
pub struct Mode<F: Fixture> {
    pub(crate) call: Call,
    pub(crate) send: for<'a> fn(&'a Process<F>, Order) -> BoxFuture<'a, Answer>,
}

impl<F: Fixture> Clone for Mode<F> {
    fn clone(&self) -> Self {
        Self { call: self.call, send: self.send }
    }
}

impl<F: Fixture> std::fmt::Debug for Mode<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.call.fmt(f)
    }
}

impl<F: Fixture> Mode<F> {
    /// Through `execute`.
    pub fn execute() -> Self {
        Self { call: Call::Execute, send: owned::execute }
    }

    /// Through `begin`. An attempt that fails is dropped.
    pub fn begin() -> Self {
        Self { call: Call::Begin, send: owned::begin }
    }

    /// Through `execute_in`, in a new transaction that is committed whatever the answer.
    pub fn execute_in() -> Self
    where
        F: JoinFixture,
    {
        Self { call: Call::ExecuteIn, send: joined::send }
    }

    /// As a batch of one.
    pub fn execute_batch() -> Self
    where
        F: BatchFixture,
    {
        Self { call: Call::ExecuteBatch, send: batch::send }
    }

    /// As a job with one local step.
    pub fn job_step() -> Self
    where
        F::Store: JobStore,
    {
        Self { call: Call::JobStep, send: job_step::send }
    }

    /// The topics of an order's follow-ups. Only some modes imply that the store has an outbox.
    pub(crate) fn topics(&self) -> &'static [&'static str] {
        match self.call {
            Call::ExecuteIn | Call::ExecuteBatch => script::TOPICS,
            Call::Execute | Call::Begin | Call::JobStep => &[],
        }
    }
}
