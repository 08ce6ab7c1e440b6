//! Claims and receipts. The write lock is the claim, so the row is written once, with its result.

use idem_core::store::{
    Claim, Claimed, Deadlines, Enqueued, IdempotencyStore, Purpose, Reading, Receipt, async_trait,
    milliseconds,
};
use idem_core::{Error, RequestId};
use rusqlite::{params, params_from_iter};
use tokio::time::Instant;

use crate::columns::{now, select};
use crate::error::failure;
use crate::store::SqliteStore;
use crate::transaction::Transaction;
use crate::{actions, jobs, outbox};

#[async_trait]
impl IdempotencyStore for SqliteStore {
    type Transaction = Transaction;

    const SINGLE_WRITER: bool = true;

    async fn lock(&self, _: &RequestId, deadlines: Deadlines) -> Result<Transaction, Error> {
        self.take_lock(deadlines, false).await
    }

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Transaction>, Error> {
        match self.first_read(claim.id)? {
            (reading, Some(turn)) => {
                let transaction = Transaction::begun(turn, claim.may_share)?;
                return Ok(Claimed::Won(transaction.lend(claim.deadlines.hold), reading));
            }
            (reading, None) if reading.record.is_some() => return Ok(Claimed::Found(reading)),
            (_, None) => {}
        }
        let transaction = match self.take_lock(claim.deadlines, claim.may_share).await {
            // Another process may have finished this request before it went on to others.
            Err(Error::StoreBusy) => {
                let reading = self.read_inline(|connection| select(connection, claim.id))?;
                return reading
                    .record
                    .is_some()
                    .then_some(Claimed::Found(reading))
                    .ok_or(Error::StoreBusy);
            }
            begun => begun?,
        };
        let reading = select(&transaction, claim.id).map_err(failure)?;
        if reading.record.is_some() {
            // The record may be an uncommitted write of another request in this group. So wait for
            // the group's commit before answering from it.
            let left = transaction.leave().await;
            let doubt = |error: Error| Error::Store { retryable: true, source: error.into() };
            return left.map(|()| Claimed::Found(reading)).map_err(doubt);
        }
        Ok(Claimed::Won(transaction, reading))
    }

    async fn commit(&self, transaction: Transaction, receipt: Receipt) -> Result<(), Error> {
        transaction
            .commit_with(move |transaction| {
                insert(transaction, &receipt, &transaction.follow_ups, now(transaction)?)
            })
            .await
    }

    async fn rollback(&self, transaction: Transaction) -> Result<(), Error> {
        // The handler saw its vetoed `COMMIT` fail as "constraint failed". That error would mislead
        // its author, so report the real cause.
        if transaction.tried_to_commit() {
            Err(Error::TransactionEnded)
        } else {
            transaction.leave().await
        }
    }

    async fn read(&self, id: &RequestId, _: Purpose, _: Instant) -> Result<Reading, Error> {
        self.read_inline(|connection| {
            let _snapshot = connection.unchecked_transaction()?;
            let mut reading = select(connection, id)?;
            reading.extras.follow_ups = outbox::of_request(connection, id)?;
            jobs::add_checkpoints(connection, id, &mut reading).map(|()| reading)
        })
    }
}

impl SqliteStore {
    pub(crate) async fn take_lock(
        &self,
        deadlines: Deadlines,
        may_share: bool,
    ) -> Result<Transaction, Error> {
        Ok(self.begin(deadlines.store, may_share).await?.lend(deadlines.hold))
    }
}

pub(crate) fn insert(
    transaction: &Transaction,
    receipt: &Receipt,
    follow_ups: &[Enqueued],
    now: i64,
) -> rusqlite::Result<()> {
    let [account, user, operation, key] = receipt.id.parts();
    let job = transaction.job.as_ref();
    transaction.prepare_cached(include_str!("../sql/receipt.sql"))?.insert(params![
        account,
        user,
        operation,
        key,
        receipt.state.as_str(),
        receipt.reference,
        now,
        receipt.keep.map(milliseconds),
        job.and_then(|job| job.due_in).map(milliseconds),
        receipt.fingerprint,
        receipt.result,
        receipt.payload,
        job.map(|job| &job.journal),
        job.map(|job| job.version),
    ])?;
    receipt.action.iter().try_for_each(|action| actions::insert(transaction, action, Some(1)))?;
    for job in &receipt.jobs {
        let values = params_from_iter(jobs::values(job.clone(), now));
        transaction.prepare_cached(jobs::START)?.execute(values)?;
    }
    job.map_or(Ok(()), |job| jobs::store_checkpoints(transaction, receipt, job))?;
    outbox::enqueue(transaction, &receipt.id, follow_ups, now)
}
