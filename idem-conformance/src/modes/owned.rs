//! `execute` and `begin`, whose handlers get the ledger's own transaction.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use idem_core::store::{IdempotencyStore, JobStore, Savepoints};
use idem_core::{Begin, Job, RequestId, Tx};

use super::process::{Process, Starter};
use super::script::{Act, Handling, Order, perform, start_or_wake};
use crate::expect::Answer;
use crate::{Fault, Fixture, Result};

pub(super) fn execute<F: Fixture>(process: &Process<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let handler = async |tx: &mut Tx<F::Store>| handle(process, tx, &order.acts).await;
        order.answer(Box::pin(process.ledger.execute(&order.id, &order.quantity, handler))).await
    })
}

pub(super) fn begin<F: Fixture>(process: &Process<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let call = async {
            match process.ledger.begin(&order.id, &order.quantity).await? {
                Begin::Replay(outcome) => Ok(outcome),
                Begin::First(mut attempt) => {
                    let number = handle(process, &mut attempt, &order.acts).await?;
                    Ok(attempt.commit(&number).await?)
                }
            }
        };
        order.answer(Box::pin(call)).await
    })
}

pub(super) fn handle<'a, F: Fixture>(
    process: &'a Process<F>,
    tx: &'a mut Tx<F::Store>,
    acts: &'a [Act],
) -> BoxFuture<'a, Result<i64>> {
    Box::pin(async move { perform(&mut Owned { process, tx }, acts).await })
}

struct Owned<'a, F: Fixture> {
    process: &'a Process<F>,
    tx: &'a mut Tx<F::Store>,
}

#[async_trait]
impl<F: Fixture> Handling for Owned<'_, F> {
    async fn write(&mut self) -> Result<i64> {
        self.process.write(self.tx).await
    }

    async fn inject(&mut self, fault: Fault) -> Result {
        self.process.fixture.inject(self.tx, fault).await
    }

    fn set_reference(&self, reference: &str) -> Result {
        Ok(self.tx.set_reference(reference)?)
    }

    fn start_or_wake(&self, job: Option<&RequestId>) -> Result {
        (self.process.starter().start_or_wake)(self.process, self.tx, job)
    }

    async fn savepoint(&mut self, declines: Option<bool>, acts: &[Act]) -> Result<i64> {
        let in_savepoint = self.process.in_savepoint.expect("the case calls Shop::saving");
        in_savepoint(self.process, self.tx, declines, acts).await
    }
}

impl<F: Fixture<Store: IdempotencyStore<Transaction: Savepoints>>> Process<F> {
    /// Lets handlers use savepoints.
    pub fn allow_savepoints(&mut self) {
        self.in_savepoint = Some(|process, tx, declines, acts| {
            Box::pin(async move {
                let part = async |tx: &mut Tx<F::Store>| handle(process, tx, acts).await;
                match declines {
                    Some(declines) => tx.decline_if(|_| declines, part).await,
                    None => tx.savepoint(part).await,
                }
            })
        });
    }
}

impl<F: Fixture<Store: JobStore>> Process<F> {
    /// Lets handlers start this job, and wake any.
    pub fn allow_starting(&mut self, job: &Job<F::Store, u32, u32>) {
        let start_or_wake = |process: &Self, tx: &Tx<F::Store>, job: Option<&RequestId>| {
            start_or_wake!(process, tx, job)
        };
        self.starter = Some(Starter { job: job.clone(), start_or_wake }.into());
    }
}
