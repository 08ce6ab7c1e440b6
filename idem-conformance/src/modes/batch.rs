//! `execute_batch`, with one request.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use idem_core::{Fresh, RequestId};

use super::process::{Process, Transaction};
use super::script::{Act, Handling, Order, TOPICS, perform, start_or_wake};
use crate::expect::Answer;
use crate::{BatchFixture, Fault, Result};

pub(super) fn send<F: BatchFixture>(process: &Process<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let (requests, acts) = ([(order.id.clone(), order.quantity)], &order.acts);
        let batch = process.ledger.execute_batch(&requests, async move |tx, fresh| -> Result<_> {
            let request = &fresh[0];
            for topic in TOPICS {
                request.enqueue(topic, request.id.key())?;
            }
            Ok(vec![perform(&mut InBatch { process, tx, request }, acts).await?])
        });
        order.answer(Box::pin(async { Ok(batch.await?.remove(0)?) })).await
    })
}

struct InBatch<'a, F: BatchFixture> {
    process: &'a Process<F>,
    tx: &'a mut Transaction<F>,
    request: &'a Fresh<'a, u32>,
}

#[async_trait]
impl<F: BatchFixture> Handling for InBatch<'_, F> {
    async fn write(&mut self) -> Result<i64> {
        let number = self.process.next_number();
        F::insert_in_batch(self.tx, number).await.map(|()| number)
    }

    async fn inject(&mut self, fault: Fault) -> Result {
        self.process.fixture.inject_in_batch(self.tx, fault).await
    }

    fn set_reference(&self, reference: &str) -> Result {
        Ok(self.request.set_reference(reference)?)
    }

    fn start_or_wake(&self, job: Option<&RequestId>) -> Result {
        start_or_wake!(self.process, self.request, job)
    }

    async fn savepoint(&mut self, _: Option<bool>, _: &[Act]) -> Result<i64> {
        unreachable!("a batch's handler has no savepoints")
    }
}
