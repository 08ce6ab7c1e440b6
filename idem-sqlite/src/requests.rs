//! Claims and receipts. The write lock is the claim, so the row is written once, with its result.

use std::time::{Duration, SystemTime};

use idem_core::store::{Claim, Claimed, IdempotencyStore, Reading, Receipt, Record, async_trait};
use idem_core::{Error, RequestId};
use rusqlite::{Connection, params};
use tokio::time::Instant;

use crate::error::failure;
use crate::{SqliteStore, Transaction};

#[async_trait]
impl IdempotencyStore for SqliteStore {
    type Transaction = Transaction;

    const SINGLE_WRITER: bool = true;

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Transaction>, Error> {
        let reading = self.read(claim.id, claim.deadlines.store).await?;
        if reading.record.is_some() {
            return Ok(Claimed::Found(reading));
        }
        let transaction = match self.begin(claim.deadlines.store).await {
            // Another process may have finished this request before it went on to others.
            Err(Error::StoreBusy) => {
                let reading = self.read(claim.id, claim.deadlines.store).await?;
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
        Ok(Claimed::Won(transaction))
    }

    async fn commit(&self, transaction: Transaction, receipt: &Receipt<'_>) -> Result<(), Error> {
        transaction.commit_with(|connection| insert(connection, receipt)).await
    }

    async fn rollback(&self, transaction: Transaction) -> Result<(), Error> {
        // The handler saw the veto as "constraint failed", which would send its author astray.
        if transaction.tried_to_commit() { Err(Error::TransactionEnded) } else { Ok(()) }
    }

    async fn read(&self, id: &RequestId, _deadline: Instant) -> Result<Reading, Error> {
        self.read_inline(|connection| select(connection, id))
    }
}

fn select(connection: &Connection, id: &RequestId) -> rusqlite::Result<Reading> {
    let mut select = connection.prepare_cached(include_str!("../sql/read.sql"))?;
    select.query_row([id.account(), id.user(), id.operation(), id.key()], |row| {
        let record = match row.get::<_, Option<i64>>(1)? {
            None => None,
            Some(created_at) => Some(Record {
                created_at: time(created_at),
                fingerprint: row.get(2)?,
                result: row.get(3)?,
            }),
        };
        Ok(Reading { record, now: time(row.get(0)?) })
    })
}

fn insert(connection: &Connection, receipt: &Receipt<'_>) -> rusqlite::Result<()> {
    let id = receipt.id;
    let mut insert = connection.prepare_cached(include_str!("../sql/receipt.sql"))?;
    insert
        .insert(params![
            id.account(),
            id.user(),
            id.operation(),
            id.key(),
            receipt.fingerprint,
            receipt.result
        ])
        .map(drop)
}

fn time(milliseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}
