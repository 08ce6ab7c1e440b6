//! `execute` and `begin`, whose handlers get the ledger's own transaction.

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use idem_core::store::{IdempotencyStore, Savepoints};
use idem_core::{Begin, Tx};

use super::script::{Act, Handling, Order, perform};
use crate::expect::Answer;
use crate::shop::Shop;
use crate::{Fault, Fixture, Result};

pub(super) fn execute<F: Fixture>(shop: &Shop<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let handler = async |tx: &mut Tx<F::Store>| handle(shop, tx, &order.acts).await;
        order.answer(Box::pin(shop.ledger.execute(&order.id, &order.quantity, handler))).await
    })
}

pub(super) fn begin<F: Fixture>(shop: &Shop<F>, order: Order) -> BoxFuture<'_, Answer> {
    Box::pin(async move {
        let call = async {
            match shop.ledger.begin(&order.id, &order.quantity).await? {
                Begin::Replay(outcome) => Ok(outcome),
                Begin::First(mut attempt) => {
                    let number = handle(shop, &mut attempt, &order.acts).await?;
                    Ok(attempt.commit(&number).await?)
                }
            }
        };
        order.answer(Box::pin(call)).await
    })
}

pub(super) fn handle<'a, F: Fixture>(
    shop: &'a Shop<F>,
    tx: &'a mut Tx<F::Store>,
    acts: &'a [Act],
) -> BoxFuture<'a, Result<i64>> {
    Box::pin(async move { perform(&mut Owned { shop, tx }, acts).await })
}

struct Owned<'a, F: Fixture> {
    shop: &'a Shop<F>,
    tx: &'a mut Tx<F::Store>,
}

#[async_trait]
impl<F: Fixture> Handling for Owned<'_, F> {
    async fn write(&mut self) -> Result<i64> {
        self.shop.write(self.tx).await
    }

    async fn inject(&mut self, fault: Fault) -> Result {
        self.shop.fixture.inject(self.tx, fault).await
    }

    fn set_reference(&self, reference: &str) -> Result {
        Ok(self.tx.set_reference(reference)?)
    }

    async fn savepoint(&mut self, declines: Option<bool>, acts: &[Act]) -> Result<i64> {
        let in_savepoint = self.shop.in_savepoint.expect("the case calls Shop::saving");
        in_savepoint(self.shop, self.tx, declines, acts).await
    }
}

/// [`Handling::savepoint`], which only some stores' transactions have.
pub(crate) type InSavepoint<F> = for<'a> fn(
    &'a Shop<F>,
    &'a mut Tx<<F as Fixture>::Store>,
    Option<bool>,
    &'a [Act],
) -> BoxFuture<'a, Result<i64>>;

impl<F: Fixture<Store: IdempotencyStore<Transaction: Savepoints>>> Shop<F> {
    /// The same process, whose handlers may use savepoints.
    pub fn saving(mut self) -> Self {
        self.in_savepoint = Some(|shop, tx, declines, acts| {
            Box::pin(async move {
                let part = async |tx: &mut Tx<F::Store>| handle(shop, tx, acts).await;
                match declines {
                    Some(declines) => tx.decline_if(|_| declines, part).await,
                    None => tx.savepoint(part).await,
                }
            })
        });
        self
    }
}
