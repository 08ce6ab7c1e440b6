//! Claims and receipts, each one call to a function of the schema.

use std::time::Duration;

use idem_core::store::{
    Claim, Claimed, Deadlines, IdempotencyStore, Purpose, Reading, Receipt, Record, async_trait,
    milliseconds,
};
use idem_core::{Error, RequestId, State};
use tokio::time::{Instant, timeout};

use crate::driver::{Param, Pool, Row, Session, unexpected};
use crate::error::Failure;
use crate::standby::has_standby;
use crate::store::lock_wait;
use crate::{Store, Transaction, outbox};

const CLAIM: &str = "SELECT idem_claim_request($1, $2, $3, $4, $5, $6, $7, $8)";
const LOCK: &str = "SELECT idem_lock_request($1, $2, $3, $4, $5, $6)";
const RECEIPT: &str = "SELECT idem_receipt($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)";
const PLAIN_RECEIPT: &str = "SELECT idem_receipt_plain($1, $2, $3, $4, $5)";
const READ: &str = "SELECT idem_read_request($1, $2, $3, $4, $5)";

/// The server's timeouts trail the ledger's, which gives the clearer error.
const HOLD_MARGIN: Duration = Duration::from_millis(500);

const ROLLBACK_WAIT: Duration = Duration::from_secs(2);

#[async_trait]
impl<P: Pool> IdempotencyStore for Store<P> {
    type Transaction = Transaction<P>;

    const SINGLE_WRITER: bool = false;

    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Transaction<P>>, Error> {
        let deadlines = claim.deadlines;
        let [account, user, operation, key] = parts(claim.id);
        let keep = Param::Int(claim.keep.map(milliseconds));
        let params = || {
            let wait = (deadlines.duplicate - Instant::now()).into();
            [account, user, operation, key, keep, wait, lock_wait(deadlines.store), hold(deadlines)]
        };
        Ok(match self.open(CLAIM, params, deadlines).await? {
            (Some(transaction), reading) => Claimed::Won { transaction, horizon: reading.horizon },
            (None, Reading { record: None, .. }) => Claimed::InProgress,
            (None, reading) => Claimed::Found(reading),
        })
    }

    async fn commit(&self, transaction: Transaction<P>, receipt: Receipt) -> Result<(), Error> {
        let Transaction { mut session, row, writer, hold, .. } = transaction;
        if session.is_closed() {
            let source = "the connection was lost before the commit was sent".into();
            return Err(Error::CommitRejected { retryable: true, source });
        }
        let [account, user, operation, key] = parts(&receipt.id);
        let (row, writer) = (Param::from(&*row), Param::from(&*writer));
        let (fingerprint, result) =
            (Param::Bytes(receipt.fingerprint.as_deref()), Param::Bytes(receipt.result.as_deref()));
        let new = &receipt.follow_ups;
        let (ids, topics): (Vec<_>, Vec<_>) =
            new.iter().map(|new| (Some(&*new.id), Some(&*new.topic))).unzip();
        let bodies = Vec::from_iter(new.iter().map(|new| Some(&*new.body)));
        let params = [
            account,
            user,
            operation,
            key,
            row,
            writer,
            receipt.state.as_str().into(),
            Param::Text(receipt.reference.as_deref()),
            Param::Int(receipt.keep.map(milliseconds)),
            Param::Int(receipt.due_in.map(milliseconds)),
            fingerprint,
            result,
            Param::Bytes(receipt.payload.as_deref()),
            Param::Bytes(receipt.journal.as_deref()),
            Param::Texts(&ids),
            Param::Texts(&topics),
            Param::Blobs(&bodies),
        ];

        let rows = if is_plain(&receipt) {
            session.commit(PLAIN_RECEIPT, &[account, row, writer, fingerprint, result]).await
        } else {
            session.commit(RECEIPT, &params).await
        };
        let rows = match rows {
            Ok(rows) => rows,
            Err(failure @ Failure::BeforeCommit(_)) => {
                return Err(match timeout(ROLLBACK_WAIT, session.rollback()).await {
                    Ok(Ok(true)) => Error::TransactionEnded,
                    _ => failure.at_commit(),
                });
            }
            Err(failure) => return Err(failure.at_commit()),
        };
        drop(session);
        if let Some(server) = has_standby(&mut Row::only(rows)?)? {
            self.barrier(server, Instant::now() + hold).await?;
        }
        Ok(())
    }

    async fn rollback(&self, mut transaction: Transaction<P>) -> Result<(), Error> {
        if transaction.session.rollback().await? { Err(Error::TransactionEnded) } else { Ok(()) }
    }

    fn is_fenced(transaction: &Transaction<P>) -> bool {
        transaction.fenced || transaction.session.ended_cleanly()
    }

    async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        let [account, user, operation, key] = parts(id);
        let mut session = self.session(deadline).await?;
        let rows =
            session.query(READ, &[account, user, operation, key, lock_wait(deadline)]).await?;
        let mut row = Row::unpacked(rows)?;
        let _not_held = (row.text()?, row.text()?, row.bytes()?);
        let (standby, mut reading) = (has_standby(&mut row)?, reading(&mut row)?);
        if reading.record.is_some() {
            reading.follow_ups = outbox::of_request(&mut session, id).await?;
        }
        drop(session);
        let found = reading.record.is_some() || reading.horizon.is_some();
        if let Some(server) = standby.filter(|_| found && purpose == Purpose::Answer) {
            self.barrier(server, deadline).await?;
        }
        Ok(reading)
    }
}

impl<P: Pool> Store<P> {
    pub(crate) async fn lock_record(
        &self,
        id: &RequestId,
        deadlines: Deadlines,
    ) -> Result<(Transaction<P>, Reading), Error> {
        let [account, user, operation, key] = parts(id);
        let params =
            || [account, user, operation, key, lock_wait(deadlines.store), hold(deadlines)];
        let (transaction, reading) = self.open(LOCK, params, deadlines).await?;
        Ok((transaction.ok_or_else(unexpected)?, reading))
    }

    /// Begins a transaction with a claim or a lock, and keeps it if that was won.
    async fn open<'a, const N: usize>(
        &self,
        sql: &'static str,
        params: impl Fn() -> [Param<'a>; N],
        Deadlines { store: deadline, hold, .. }: Deadlines,
    ) -> Result<(Option<Transaction<P>>, Reading), Error> {
        let mut first_try = true;
        let (mut session, mut row) = loop {
            let mut session = self.session(deadline).await?;
            match session.begin_for_handler(sql, &params()).await {
                // Above READ COMMITTED the winner is newer than our snapshot. No handler has run yet.
                Err(failure)
                    if failure.code() == "40001" && (first_try || Instant::now() < deadline) =>
                {
                    first_try = false
                }
                rows => break (session, Row::unpacked(rows?)?),
            }
        };
        let (held, fenced) =
            (row.text()?.zip(row.text()?), row.bytes()?.is_some_and(|it| it == [1]));
        let transaction = held.map(|(row, writer)| {
            session.lend();
            Transaction { session, row, writer, fenced, hold }
        });
        // Only a claim that found a record reports this, and its connection has just been given back.
        if let Some(server) = has_standby(&mut row)? {
            self.barrier(server, deadline).await?;
        }
        Ok((transaction, reading(&mut row)?))
    }
}

/// Whether the claim has already written all but the fingerprint and the result.
fn is_plain(receipt: &Receipt) -> bool {
    let Receipt { state, reference, payload, journal, follow_ups, .. } = receipt;
    *state == State::Completed
        && reference.is_none()
        && payload.is_none()
        && journal.is_none()
        && follow_ups.is_empty()
}

fn hold(deadlines: Deadlines) -> Param<'static> {
    (deadlines.hold + HOLD_MARGIN).into()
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
            journal: row.bytes()?,
        }),
    };
    Ok(Reading { record, horizon, follow_ups: Vec::new(), now })
}

pub(crate) fn parts(id: &RequestId) -> [Param<'_>; 4] {
    id.parts().map(Param::from)
}
