//! Claims and receipts. The write lock is the claim, so the row is written once, with its result.

use idem_core::store::{
    Claim, Claimed, IdempotencyStore, Purpose, Reading, Receipt, Record, async_trait, milliseconds,
};
use idem_core::{Error, RequestId};
use rusqlite::{Connection, params};
use tokio::time::Instant;

use crate::columns::{Columns, now};
use crate::error::failure;
use crate::{SqliteStore, Transaction, outbox};

#[async_trait]
impl IdempotencyStore for SqliteStore {
    type Transaction = Transaction;

    const SINGLE_WRITER: bool = true;

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Transaction>, Error> {
        let read = || self.read_inline(|connection| select(connection, claim.id));
        let reading = self
            .read_on_idle_writer(|connection| select(connection, claim.id))
            .map_or_else(read, Ok)?;
        if reading.record.is_some() {
            return Ok(Claimed::Found(reading));
        }
        let transaction = match self.begin(claim.deadlines.store).await {
            // Another process may have finished this request before it went on to others.
            Err(Error::StoreBusy) => {
                let reading = read()?;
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
            return Ok(Claimed::Found(reading));
        }
        transaction.limit(claim.deadlines.hold);
        Ok(Claimed::Won { transaction, horizon: reading.horizon })
    }

    async fn commit(&self, transaction: Transaction, receipt: Receipt) -> Result<(), Error> {
        transaction.commit_with(|connection| insert(connection, &receipt)).await
    }

    async fn rollback(&self, transaction: Transaction) -> Result<(), Error> {
        // The handler saw the veto as "constraint failed", which would send its author astray.
        if transaction.tried_to_commit() { Err(Error::TransactionEnded) } else { Ok(()) }
    }

    async fn read(&self, id: &RequestId, _: Purpose, _: Instant) -> Result<Reading, Error> {
        self.read_inline(|connection| {
            let reading = select(connection, id)?;
            Ok(Reading { follow_ups: outbox::of_request(connection, id)?, ..reading })
        })
    }
}

pub(crate) fn select(connection: &Connection, id: &RequestId) -> rusqlite::Result<Reading> {
    let mut select = connection.prepare_cached(include_str!("../sql/read.sql"))?;
    select.query_row(id.parts(), |row| {
        let mut row = Columns::of(row);
        let (now, horizon) = (row.time()?, row.optional_time()?);
        let record = if row.is_null()? {
            None
        } else {
            Some(Record {
                header: row.header()?,
                fingerprint: row.get()?,
                result: row.get()?,
                payload: row.get()?,
                journal: row.get()?,
            })
        };
        Ok(Reading { record, horizon, follow_ups: Vec::new(), now })
    })
}

fn insert(connection: &Connection, receipt: &Receipt) -> rusqlite::Result<()> {
    let [account, user, operation, key] = receipt.id.parts();
    let now = now(connection)?;
    connection.prepare_cached(include_str!("../sql/receipt.sql"))?.insert(params![
        account,
        user,
        operation,
        key,
        receipt.state.as_str(),
        receipt.reference,
        now,
        receipt.keep.map(milliseconds),
        receipt.due_in.map(milliseconds),
        receipt.fingerprint,
        receipt.result,
        receipt.payload,
        receipt.journal,
    ])?;
    outbox::enqueue(connection, receipt, now)
}
