//! Batches for the backend in memory.

use std::mem::take;

use idem_core::Error;
use idem_core::store::{
    BatchStore, Claim, Claimed, ClaimedInBatch, Enqueued, IdempotencyStore, Receipt, async_trait,
};
use tokio::task::yield_now;

use crate::flaws::Flaw;
use crate::memory::Store;

#[async_trait]
impl BatchStore for Store {
    async fn claim_all(
        &self,
        claims: &[Claim<'_>],
    ) -> Result<(Self::Transaction, Vec<ClaimedInBatch>), Error> {
        assert!(claims.is_sorted_by(|a, b| a.id < b.id), "the ledger promises one order of locks");
        let (database, mut deadlines) = (&self.0, claims[0].deadlines);
        deadlines.duplicate = deadlines.store;
        let busy = |_| Error::StoreBusy;
        let mut tx = self.lock(claims[0].id, deadlines).await.map_err(busy)?;
        if !database.has(Flaw::BatchLocksOnlyItsFirst) {
            for claim in &claims[1..] {
                tx.others.push(*self.lock(claim.id, deadlines).await.map_err(busy)?);
            }
        }
        let mut answers = Vec::from_iter(claims.iter().map(|claim| {
            let mut reading = database.reading(&database.tables(), claim.id);
            reading.extras.horizon.take_if(|_| database.has(Flaw::BatchOmitsHorizon));
            let found = reading.record.is_some();
            Ok(if found { Claimed::Found(reading) } else { Claimed::Won((), reading) })
        }));
        if database.has(Flaw::BatchAnswersReversed) {
            answers.reverse();
        }
        Ok((tx, answers))
    }

    async fn commit_all(
        &self,
        mut tx: Self::Transaction,
        mut receipts: Vec<(Receipt, Vec<Enqueued>)>,
    ) -> Result<(), Error> {
        if self.0.has(Flaw::BatchPoolsFollowUps) {
            receipts[0].1 = receipts.iter_mut().flat_map(|(_, own)| take(own)).collect();
        }
        while self.0.has(Flaw::BatchCommitsOneByOne)
            && let Some(request) = receipts.pop()
        {
            self.0.store(take(&mut tx.writes), vec![request]);
            yield_now().await;
        }
        yield_now().await;
        tx.check()?;
        self.0.store(take(&mut tx.writes), receipts);
        tx.verdict().await
    }
}
