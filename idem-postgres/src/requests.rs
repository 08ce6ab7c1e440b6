//! Claims and receipts, each one call to a function of the schema.

use std::time::Duration;

use idem_core::store::{Claim, Claimed, IdempotencyStore, Reading, Receipt, Record, async_trait};
use idem_core::{Error, RequestId};
use tokio::time::Instant;

use crate::driver::{Driver, Param, Row, Session};
use crate::{Store, Transaction};

const CLAIM: &str = "SELECT * FROM idem_claim($1, $2, $3, $4, $5, $6, $7, $8)";
const RECEIPT: &str = "SELECT idem_receipt($1, $2, $3)";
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
            let wait = milliseconds(deadlines.duplicate - Instant::now());
            let hold = milliseconds(deadlines.hold + HOLD_MARGIN);
            let fingerprint = claim.fingerprint.into();
            let params = [
                account,
                user,
                operation,
                key,
                fingerprint,
                wait,
                lock_wait(deadlines.store),
                hold,
            ];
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
        if let (Some(xid), Some(row)) = (row.text()?, row.text()?) {
            session.lend();
            return Ok(Claimed::Won(Transaction { session, xid, row }));
        }
        let reading = reading(&mut row)?;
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
        let params = [xid.as_str().into(), row.as_str().into(), receipt.result.into()];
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
    let now = row.some(Row::time)?;
    let record = match row.time()? {
        None => None,
        Some(created_at) => {
            Some(Record { created_at, fingerprint: row.bytes()?, result: row.bytes()? })
        }
    };
    Ok(Reading { record, now })
}

fn parts(id: &RequestId) -> [Param<'_>; 4] {
    [id.account(), id.user(), id.operation(), id.key()].map(Param::from)
}

fn milliseconds(duration: Duration) -> Param<'static> {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX).into()
}

/// A `lock_timeout`. Zero would mean for ever, and next to zero fails on locks held for an instant.
fn lock_wait(deadline: Instant) -> Param<'static> {
    milliseconds((deadline - Instant::now()).max(Duration::from_millis(100)))
}
