//! Claims and receipts, each one call to a function of the schema.

use std::time::Duration;

use idem_core::store::{
    Claim, Claimed, IdempotencyStore, Reading, Receipt, Record, async_trait, milliseconds,
};
use idem_core::{Error, RequestId};
use tokio::time::Instant;

use crate::driver::{Driver, Param, Row, Session};
use crate::store::lock_wait;
use crate::{Store, Transaction};

const CLAIM: &str = "SELECT * FROM idem_claim($1, $2, $3, $4, $5, $6, $7, $8)";
const RECEIPT: &str = "SELECT idem_receipt($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)";
const READ: &str = "SELECT * FROM idem_read($1, $2, $3, $4, $5)";

/// The server's timeouts trail the ledger's, which gives the clearer error.
const HOLD_MARGIN: Duration = Duration::from_millis(500);

#[async_trait]
impl<P: Driver> IdempotencyStore for Store<P> {
    type Transaction = Transaction<P>;

    const SINGLE_WRITER: bool = false;

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Transaction<P>>, Error> {
        let deadlines = claim.deadlines;
        let [account, user, operation, key] = parts(claim.id);
        let mut first_try = true;
        let (mut session, mut row) = loop {
            let mut session = self.session(deadlines.store).await?;
            let wait = (deadlines.duplicate - Instant::now()).into();
            let hold = (deadlines.hold + HOLD_MARGIN).into();
            let keep = Param::Int(claim.keep.map(milliseconds));
            let params =
                [account, user, operation, key, keep, wait, lock_wait(deadlines.store), hold];
            match session.begin("BEGIN", CLAIM, &params).await {
                // Above READ COMMITTED the winner is newer than our snapshot. No handler has run yet.
                Err(failure)
                    if failure.code() == "40001"
                        && (first_try || Instant::now() < deadlines.store) =>
                {
                    first_try = false;
                }
                rows => break (session, Row::only(rows?)?),
            }
        };
        let (won, reading) = (row.text()?.zip(row.text()?), reading(&mut row)?);
        if let Some((xid, row)) = won {
            session.lend();
            let transaction = Transaction { session, xid, row };
            return Ok(Claimed::Won { transaction, horizon: reading.horizon });
        }
        Ok(if reading.record.is_some() { Claimed::Found(reading) } else { Claimed::InProgress })
    }

    async fn commit(
        &self,
        transaction: Transaction<P>,
        receipt: &Receipt<'_>,
    ) -> Result<(), Error> {
        let Transaction { session, xid, row } = transaction;
        if session.is_closed() {
            let source = "the connection was lost before the commit was sent".into();
            return Err(Error::CommitRejected { retryable: true, source });
        }
        let [account, user, operation, key] = parts(receipt.id);
        let params = [
            account,
            user,
            operation,
            key,
            xid.as_str().into(),
            row.as_str().into(),
            receipt.state.as_str().into(),
            Param::Text(receipt.reference),
            Param::Int(receipt.keep.map(milliseconds)),
            Param::Bytes(receipt.fingerprint),
            Param::Bytes(receipt.result),
            Param::Bytes(receipt.payload),
        ];
        session.commit(RECEIPT, &params).await.map(drop).map_err(|failure| failure.at_commit())
    }

    async fn rollback(&self, transaction: Transaction<P>) -> Result<(), Error> {
        let rows =
            transaction.session.rollback("SELECT pg_current_xact_id_if_assigned()::text").await?;
        if Row::only(rows)?.text()? == Some(transaction.xid) {
            Ok(())
        } else {
            Err(Error::TransactionEnded)
        }
    }

    async fn read(&self, id: &RequestId, deadline: Instant) -> Result<Reading, Error> {
        let [account, user, operation, key] = parts(id);
        let mut session = self.session(deadline).await?;
        let rows =
            session.query(READ, &[account, user, operation, key, lock_wait(deadline)]).await?;
        reading(&mut Row::only(rows)?)
    }
}

fn reading(row: &mut Row) -> Result<Reading, Error> {
    let (now, horizon) = (row.some(Row::time)?, row.time()?);
    let record = match row.header()? {
        None => None,
        Some(header) => Some(Record {
            header,
            fingerprint: row.bytes()?,
            result: row.bytes()?,
            payload: row.bytes()?,
        }),
    };
    Ok(Reading { record, horizon, now })
}

pub(crate) fn parts(id: &RequestId) -> [Param<'_>; 4] {
    id.parts().map(Param::from)
}
