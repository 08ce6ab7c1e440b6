//! Claims and receipts, each one call to a function of the schema.

use std::pin::pin;
use std::time::Duration;

use idem_core::store::{
    Claim, Claimed, Deadlines, Detail, IdempotencyStore, Purpose, Reading, Receipt, async_trait,
    milliseconds,
};
use idem_core::{Error, RequestId, State};
use tokio::time::{Instant, sleep, timeout};

use crate::driver::{Driver, Param, Pool, Row, Rows, Session, account_of, parts, unexpected};
use crate::error::Failure;
use crate::report::Report;
use crate::standby::has_standby;
use crate::store::{Store, lock_wait};
use crate::transaction::Transaction;
use crate::{actions, outbox, started};

const CLAIM: &str = "SELECT idem_claim_key($1, $2, $3, $4, $5, $6, $7, $8)";
const LOCK: &str = "SELECT idem_lock_key($1, $2, $3, $4, $5, $6, $7)";
const RECEIPT: &str = "SELECT idem_receipt('idem_guard', $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24)";
const PLAIN_RECEIPT: &str = "SELECT idem_receipt_plain($1, $2, $3, $4, $5)";
const READ: &str = "SELECT idem_read_key($1, $2, $3, $4, $5)";

/// The server's timeouts are this much longer than the hold limit, so that the ledger's own fires
/// first. Its error is the clearer one.
const HOLD_LIMIT_MARGIN: Duration = Duration::from_millis(500);

const ROLLBACK_WAIT: Duration = Duration::from_secs(1);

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
            [
                account,
                user,
                operation,
                key,
                keep,
                wait,
                lock_wait(deadlines.store),
                hold_limit(deadlines),
            ]
        };
        let failed = |failure: Failure| failure.at_claim(claim.id);
        Ok(match self.open(claim.id, CLAIM, params, deadlines, failed).await? {
            Claimed::Won(transaction, reading) => {
                Claimed::Won(Transaction { claimed: true, ..transaction }, reading)
            }
            found => found,
        })
    }

    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Transaction<P>, Error> {
        let lock = |wait| {
            self.lock_until(id, Detail::Journal, deadlines, wait, |failure| failure.at_claim(id))
        };
        // PostgreSQL has one timeout for all locks. So wait until the duplicate's deadline first.
        // If what was in the way was not this request's row, wait again until the store's.
        let (transaction, _) = match lock(deadlines.duplicate).await {
            Err(Error::StoreBusy) if Instant::now() < deadlines.store => {
                lock(deadlines.store).await
            }
            locked => locked,
        }?;
        Ok(transaction)
    }

    async fn commit(&self, transaction: Transaction<P>, mut receipt: Receipt) -> Result<(), Error> {
        let started = started::elements(std::mem::take(&mut receipt.jobs));
        let Transaction { mut session, row, claimed, hold_limit, follow_ups, job, .. } =
            transaction;
        if let Some(action) = &receipt.action {
            actions::insert(&mut session, action, Some(1)).await?;
        }
        let (job, accounts) = (job.as_ref(), account_of(&receipt.id));
        let ([account, user, operation, key], [row, writer]) =
            (parts(&receipt.id), row.each_ref().map(|part| Param::from(&**part)));
        let [fingerprint, result, payload] =
            [&receipt.fingerprint, &receipt.result, &receipt.payload]
                .map(|bytes| Param::Bytes(bytes.as_deref()));
        if claimed
            && receipt.state == State::Completed
            && receipt.reference.is_none()
            && receipt.payload.is_none()
            && job.is_none()
            && follow_ups.is_empty()
            && started.is_empty()
        {
            return self
                .finish(
                    session,
                    PLAIN_RECEIPT,
                    &[account, row, writer, fingerprint, result],
                    &accounts,
                    hold_limit,
                )
                .await;
        }
        let new = outbox::Columns::of(&follow_ups);
        let [ids, topics, bodies, lines, delays, waits] = new.params();
        let checkpoints = job.iter().flat_map(|job| &job.checkpoints);
        let (positions, checkpoints): (Vec<_>, Vec<_>) = checkpoints
            .map(|(position, bytes)| (Some(i64::from(*position)), Some(&**bytes)))
            .unzip();
        let started = Vec::from_iter(started.iter().map(|element| Some(&**element)));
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
            Param::Int(job.and_then(|job| job.due_in).map(milliseconds)),
            fingerprint,
            result,
            payload,
            Param::Bytes(job.map(|job| &*job.journal)),
            ids,
            topics,
            bodies,
            lines,
            delays,
            waits,
            Param::Ints(&positions),
            Param::Blobs(&checkpoints),
            Param::Int(job.map(|job| job.version.into())),
            Param::Blobs(&started),
        ];
        self.finish(session, RECEIPT, &params, &accounts, hold_limit).await
    }

    async fn rollback(&self, transaction: Transaction<P>) -> Result<(), Error> {
        let Transaction { mut session, exposed, .. } = transaction;
        let mut rolling_back = pin!(session.rollback());
        let ended = match (timeout(ROLLBACK_WAIT, &mut rolling_back).await, exposed) {
            (Ok(ended), _) => ended?,
            (Err(_), None) => false,
            // A statement is still running, so ask on another connection whether it runs in the
            // ledger's transaction or after its end.
            (Err(_), Some(owner)) => {
                let asking = async {
                    if !self.has_outlived(&owner).await? {
                        return Ok(false);
                    }
                    // It may be the ledger's own rollback that has just ended it. Give that time to
                    // answer, and ask again.
                    sleep(ROLLBACK_WAIT).await;
                    self.has_outlived(&owner).await
                };
                tokio::select! {
                    ended = rolling_back => ended?,
                    outlived = asking => outlived?,
                }
            }
        };
        if ended { Err(Error::TransactionEnded) } else { Ok(()) }
    }

    fn is_fenced(transaction: &Transaction<P>) -> bool {
        transaction.exposed.is_none()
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
        drop(session);
        let mut row = Row::only(rows)?.unpack()?;
        let follow_ups = (0..row.count()?).map(|_| outbox::with_history(&mut row));
        let mut follow_ups = follow_ups.collect::<Result<Vec<_>, _>>()?;
        let Report { standby, mut reading, .. } = Report::read(row)?;
        outbox::end_lapsed_leases(&mut follow_ups, reading.now);
        reading.extras.follow_ups = follow_ups;
        let found = reading.record.is_some() || reading.extras.horizon.is_some();
        if let Some(server) = standby.filter(|_| found && purpose == Purpose::Answer) {
            self.barrier(server, &account_of(id), deadline).await?;
        }
        Ok(reading)
    }
}

impl<P: Pool> Store<P> {
    pub(crate) async fn lock_record(
        &self,
        id: &RequestId,
        detail: Detail,
        deadlines: Deadlines,
    ) -> Result<(Transaction<P>, Reading), Error> {
        self.lock_until(id, detail, deadlines, deadlines.store, Error::from).await
    }

    async fn lock_until(
        &self,
        id: &RequestId,
        detail: Detail,
        deadlines: Deadlines,
        wait: Instant,
        failed: impl FnOnce(Failure) -> Error,
    ) -> Result<(Transaction<P>, Reading), Error> {
        let [account, user, operation, key] = parts(id);
        let checkpoints = i64::from(detail == Detail::Checkpoints).into();
        let params =
            || [account, user, operation, key, lock_wait(wait), hold_limit(deadlines), checkpoints];
        match self.open(id, LOCK, params, deadlines, failed).await? {
            Claimed::Won(transaction, reading) => Ok((transaction, reading)),
            Claimed::Found(_) => Err(unexpected()),
        }
    }

    /// Whether the session is still there and its transaction is not. The server ends both when
    /// the network stalls, through no fault of the handler's.
    async fn has_outlived(&self, owner: &str) -> Result<bool, Error> {
        let sql = "SELECT 1::bigint FROM pg_stat_get_activity(split_part($1, ' ', 2)::int)
            WHERE pg_xact_status(split_part($1, ' ', 1)::xid8) IS DISTINCT FROM 'in progress'";
        let deadline = Instant::now() + 3 * ROLLBACK_WAIT;
        Ok(!self.session(deadline).await?.query(sql, &[owner.into()]).await?.is_empty())
    }

    /// Begins a transaction with a statement that claims or locks.
    pub(crate) async fn begin<'a, const N: usize>(
        &self,
        sql: &'static str,
        params: impl Fn() -> [Param<'a>; N],
        deadline: Instant,
    ) -> Result<(<P::Driver as Driver>::Session, Rows), Error> {
        let mut first_try = true;
        loop {
            let mut session = self.session(deadline).await?;
            match session.begin_for_handler(sql, &params()).await {
                // Above READ COMMITTED, the claim fails if another attempt has committed since our
                // snapshot. No handler has run yet, so begin again with a new one.
                Err(failure)
                    if failure.code() == "40001" && (first_try || Instant::now() < deadline) =>
                {
                    first_try = false
                }
                rows => return Ok((session, rows)),
            }
        }
    }

    /// Runs a statement that writes receipts, commits, and waits for any standby.
    pub(crate) async fn finish(
        &self,
        mut session: impl Session,
        sql: &'static str,
        params: &[Param<'_>],
        accounts: &[Option<&str>],
        hold_limit: Duration,
    ) -> Result<(), Error> {
        if session.is_closed() {
            let source =
                "the connection was lost before the commit was sent, or the handler sent ROLLBACK"
                    .into();
            return Err(Error::CommitRejected { retryable: true, source });
        }
        let rows = match session.commit(sql, params).await {
            Ok(rows) => rows,
            Err(failure @ Failure::BeforeCommit(_)) => {
                return Err(match timeout(hold_limit, session.rollback()).await {
                    Ok(Ok(true)) => Error::TransactionEnded,
                    _ => failure.at_commit(),
                });
            }
            Err(failure) => return Err(failure.at_commit()),
        };
        drop(session);
        if let Some(server) = has_standby(&mut Row::only(rows)?)? {
            self.barrier(server, accounts, Instant::now() + hold_limit).await?;
        }
        Ok(())
    }

    /// Claims or locks one request, and keeps the transaction if that was won.
    async fn open<'a, const N: usize>(
        &self,
        id: &RequestId,
        sql: &'static str,
        params: impl Fn() -> [Param<'a>; N],
        Deadlines { store: deadline, hold: hold_limit, .. }: Deadlines,
        failed: impl FnOnce(Failure) -> Error,
    ) -> Result<Claimed<Transaction<P>>, Error> {
        let (session, rows) = self.begin(sql, params, deadline).await?;
        let mut report = Report::read(Row::only(rows.map_err(failed)?)?.unpack()?)?;
        let (exposed, standby) = (report.exposed.take(), report.standby);
        match report.claimed(id)? {
            Claimed::Won(row, reading) => {
                let transaction =
                    Transaction { row, exposed, ..Transaction::new(session, hold_limit) };
                Ok(Claimed::Won(transaction, reading))
            }
            Claimed::Found(reading) => {
                drop(session);
                if let Some(server) = standby {
                    self.barrier(server, &account_of(id), deadline).await?;
                }
                Ok(Claimed::Found(reading))
            }
        }
    }
}

pub(crate) fn hold_limit(deadlines: Deadlines) -> Param<'static> {
    (deadlines.hold + HOLD_LIMIT_MARGIN).into()
}
