//! Many requests under one turn at the write lock.

use idem_core::store::{
    BatchStore, Claim, Claimed, ClaimedInBatch, Enqueued, IdempotencyStore, Receipt, async_trait,
};
use idem_core::{Content, Error};

use crate::columns::{now, select};
use crate::error::{failure, permanent};
use crate::requests::insert;
use crate::store::SqliteStore;
use crate::transaction::Transaction;

#[async_trait]
impl BatchStore for SqliteStore {
    async fn claim_all(
        &self,
        claims: &[Claim<'_>],
    ) -> Result<(Transaction, Vec<ClaimedInBatch>), Error> {
        let first = claims.first().ok_or_else(|| permanent("a batch has no claims"))?;
        let transaction = self.lock(first.id, first.deadlines).await?;
        let mut found = 0;
        let claimed = claims.iter().map(|claim| {
            let reading = select(&transaction, claim.id).map_err(failure)?;
            let contents = reading.record.iter().flat_map(|it| it.result.iter().chain(&it.payload));
            found += contents.map(Vec::len).sum::<usize>();
            if found > claim.room {
                return Err(Error::TooLarge { what: Content::Batch, limit: claim.room });
            }
            Ok(Ok(if reading.record.is_some() {
                Claimed::Found(reading)
            } else {
                Claimed::Won((), reading)
            }))
        });
        let claimed = claimed.collect::<Result<_, Error>>()?;
        Ok((transaction, claimed))
    }

    async fn commit_all(
        &self,
        transaction: Transaction,
        receipts: Vec<(Receipt, Vec<Enqueued>)>,
    ) -> Result<(), Error> {
        let committing = transaction.commit_with(move |transaction| {
            let now = now(transaction)?;
            receipts
                .iter()
                .try_for_each(|(receipt, follow_ups)| insert(transaction, receipt, follow_ups, now))
        });
        committing.await
    }
}
