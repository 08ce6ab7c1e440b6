//! `execute_in`, under a caller that commits whatever the answer.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use idem_core::{Error, Joined, RequestId};
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::script::{Act, Handling, Order, TOPICS, perform, start_or_wake};
use crate::expect::{Answer, Expect};
use crate::polling::{MILLISECOND, patience};
use crate::{Fault, JoinFixture, Result};

pub(super) fn send<F: JoinFixture>(process: &Process<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let (mut connection, give_up) = (process.connect().await, patience());
        loop {
            let mut tx = F::begin(&mut connection).await.expect("JoinFixture::begin");
            let mut handled = false;
            let answer = join(process, &mut tx, &order, &mut handled).await;
            if answer.kind() != "retry_transaction" {
                return match (answer, F::commit(tx).await) {
                    (Ok(_), Err(source)) => {
                        Err(Error::CommitRejected { retryable: true, source }.into())
                    }
                    (answer, _) => answer,
                };
            }
            drop(F::rollback(tx).await);
            if handled || Instant::now() >= give_up {
                return answer;
            }
            // The snapshot was too old, or another transaction has the write lock. The ledger cannot
            // wait for that inside this transaction, so the caller begins a new one, as an application would.
            sleep(10 * MILLISECOND).await;
        }
    })
}

impl<F: JoinFixture> Process<F> {
    pub async fn connect(&self) -> F::Connection {
        self.fixture.connect().await.expect("JoinFixture::connect")
    }

    /// Sends the order in a transaction that the case itself ends.
    pub async fn send_in(&self, tx: &mut F::Transaction<'_>, order: Order) -> Answer {
        join(self, tx, &order, &mut false).await
    }
}

fn join<'a, 'c: 'a, F: JoinFixture>(
    process: &'a Process<F>,
    tx: &'a mut F::Transaction<'c>,
    order: &'a Order,
    handled: &'a mut bool,
) -> BoxFuture<'a, Answer> {
    let Order { id, quantity, acts, .. } = order;
    let call = process.ledger.execute_in::<_, (), _, _, _, _>(tx, id, quantity, async move |tx| {
        *handled = true;
        for topic in TOPICS {
            tx.enqueue(topic, id.key())?;
        }
        perform(&mut InCallers { process, tx }, acts).await
    });
    Box::pin(order.answer(Box::pin(call)))
}

struct InCallers<'a, 't, 'c, F: JoinFixture> {
    process: &'a Process<F>,
    tx: &'a mut Joined<'t, F::Transaction<'c>>,
}

#[async_trait]
impl<'c, F: JoinFixture> Handling for InCallers<'_, '_, 'c, F> {
    async fn write(&mut self) -> Result<i64> {
        let number = self.process.next_number();
        F::insert_joined(self.tx, number).await.map(|()| number)
    }

    async fn inject(&mut self, fault: Fault) -> Result {
        self.process.fixture.inject_joined(self.tx, fault).await
    }

    fn set_reference(&self, reference: &str) -> Result {
        Ok(self.tx.set_reference(reference)?)
    }

    fn start_or_wake(&self, job: Option<&RequestId>) -> Result {
        start_or_wake!(self.process, self.tx, job)
    }

    async fn savepoint(&mut self, declines: Option<bool>, acts: &[Act]) -> Result<i64> {
        let process = self.process;
        let part = async move |tx: &mut Joined<'_, F::Transaction<'c>>| {
            perform(&mut InCallers { process, tx }, acts).await
        };
        match declines {
            Some(declines) => self.tx.decline_if(move |_| declines, part).await,
            None => self.tx.savepoint(part).await,
        }
    }
}
