//! What every mode works with: one process's ledger, and the business write.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use idem_core::store::IdempotencyStore;
use idem_core::{Job, Ledger, RequestId, Tx};

use super::script::Act;
use crate::{Fixture, Result};

pub(crate) type Transaction<F> = <<F as Fixture>::Store as IdempotencyStore>::Transaction;

/// One process of the application. Every write takes a new number, so the rows show which attempt
/// made them.
pub(crate) struct Process<F: Fixture> {
    pub ledger: Ledger<F::Store>,
    pub fixture: Arc<F>,
    /// The count of writes, which all the processes of a case share.
    pub writes: Arc<AtomicI64>,
    pub(super) in_savepoint: Option<InSavepoint<F>>,
    pub(super) starter: Option<Arc<Starter<F>>>,
}

/// Performs acts in a savepoint. It is a value because only some stores' transactions have savepoints.
pub(super) type InSavepoint<F> = for<'a> fn(
    &'a Process<F>,
    &'a mut Tx<<F as Fixture>::Store>,
    Option<bool>,
    &'a [Act],
) -> BoxFuture<'a, Result<i64>>;

/// Starts or wakes a job. It is a value because only some stores have jobs.
pub(super) struct Starter<F: Fixture> {
    pub job: Job<F::Store, u32, u32>,
    pub start_or_wake: StartOrWake<F, F::Store>,
}

type StartOrWake<F, S> = fn(&Process<F>, &Tx<S>, Option<&RequestId>) -> Result;

impl<F: Fixture> Clone for Process<F> {
    fn clone(&self) -> Self {
        Self {
            ledger: self.ledger.clone(),
            fixture: self.fixture.clone(),
            writes: self.writes.clone(),
            in_savepoint: self.in_savepoint,
            starter: self.starter.clone(),
        }
    }
}

impl<F: Fixture> Process<F> {
    pub fn new(ledger: Ledger<F::Store>, fixture: Arc<F>, writes: Arc<AtomicI64>) -> Self {
        Self { ledger, fixture, writes, in_savepoint: None, starter: None }
    }

    /// The business write. It gives the new order's number.
    pub async fn write(&self, tx: &mut Tx<F::Store>) -> Result<i64> {
        let number = self.next_number();
        self.fixture.insert_order(tx, number).await?;
        Ok(number)
    }

    /// Counts a write, and gives its order's number.
    pub fn next_number(&self) -> i64 {
        self.writes.fetch_add(1, SeqCst) + 1
    }

    /// How many writes were begun, committed or not. It is also the last order's number.
    pub fn writes(&self) -> i64 {
        self.writes.load(SeqCst)
    }

    pub(super) fn starter(&self) -> &Starter<F> {
        self.starter.as_ref().expect("the case calls Shop::starting")
    }
}
