//! A request as one part of the caller's transaction, under a savepoint.
//!
//! The claim writes its record as held. That takes the write lock before anything is read, and
//! if half of the request is somehow committed, its key does not run again.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Waker};

use idem_core::store::{
    Claim, Claimed, Enqueued, JoinStore, Receipt, async_trait, milliseconds, timestamp,
};
use idem_core::{Error, RequestId};
use rusqlite::ErrorCode;
use rusqlite::types::Value;

use crate::columns::{Columns, now, select};
use crate::error::{failure, rejected};
use crate::store::SqliteStore;
use crate::words::SqlError;

/// Fails inside a transaction, and does nothing outside one. A `BEGIN` would stay open if the request
/// were dropped just then, and the connection's later writes would never commit.
const PROBE: &str = "PRAGMA temp.synchronous = OFF";
const CLAIM: &str =
    "INSERT INTO idem_requests (account, user_id, operation, key, state, created_at)
    VALUES (?1, ?2, ?3, ?4, 'held', ?5) ON CONFLICT DO NOTHING RETURNING rowid";
const RECEIPT: &str = "UPDATE idem_requests
    SET (state, reference, expires_at, fingerprint, result, payload) = ('completed', ?5, created_at + ?6, ?7, ?8, ?9)
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND state = 'held' AND fingerprint IS NULL
    RETURNING created_at";

/// Runs the ledger's SQL on your driver's transaction, which lets `execute_in` join it.
///
/// To implement it for a type that is not yours, make `Via` any type that is.
pub trait Sql<Via = ()>: Send {
    /// Runs one statement to its end, and gives the columns of its first row, or none. A statement
    /// with no parameters is not worth caching.
    ///
    /// The statement has to run, in its turn, once the future has been polled, even if it is then
    /// dropped. That is how a request that was dropped is undone.
    fn run(
        &mut self,
        sql: &str,
        parameters: Vec<Value>,
    ) -> impl Future<Output = Result<Vec<Value>, SqlError>> + Send;
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        match error.kind() {
            // A transaction that has read gets no write lock while another has it, or has had it since.
            Some(ErrorCode::DatabaseBusy) => Self::RetryTransaction { source: error.into() },
            _ => failure(error),
        }
    }
}

/// The name of a savepoint. No two are alike, so undoing one that never began undoes nothing.
pub struct Part(String);

#[async_trait]
impl<C: Sql<Via>, Via: 'static> JoinStore<C, Via> for SqliteStore {
    type Part = Part;

    fn part(&self, _: usize) -> Part {
        static PARTS: AtomicU64 = AtomicU64::new(0);
        Part(format!("idem_part_{}", PARTS.fetch_add(1, Ordering::Relaxed)))
    }

    async fn claim_in(
        &self,
        transaction: &mut C,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        // A replay then takes no write lock, which a transaction cannot give back.
        let committed = self.read_inline(|connection| select(connection, claim.id))?;
        if committed.record.is_some() {
            return Ok(Claimed::Found(committed));
        }
        let Err(refusal) = transaction.run(PROBE, Vec::new()).await else {
            return Err(Error::InvalidArgument {
                what: "transaction",
                reason: "the connection is in no transaction",
            });
        };
        // Plain SQLITE_ERROR. A busy file, say, fails the probe outside a transaction too.
        if refusal.kind() != Some(ErrorCode::Unknown) {
            return Err(refusal.into());
        }
        transaction.run("PRAGMA secure_delete = ON", Vec::new()).await?;
        transaction.run(&format!("SAVEPOINT {}", part.0), Vec::new()).await?;
        let claiming = async {
            let now = Value::from(timestamp(committed.now));
            let won = !transaction.run(CLAIM, with_id(claim.id, [now.clone()])).await?.is_empty();
            let read = include_str!("../sql/read.sql").replace("idem_now()", "?5");
            let row = transaction.run(&read, with_id(claim.id, [now])).await?;
            let mut reading = Columns::of_values(&row).reading().map_err(failure)?;
            if !won {
                return Ok(Claimed::Found(reading));
            }
            reading.record = None;
            transaction.run(&format!("SAVEPOINT {}_handler", part.0), Vec::new()).await?;
            Ok(Claimed::Won((), reading))
        };
        let claimed: Result<_, Error> = claiming.await;
        if !matches!(claimed, Ok(Claimed::Won(..))) {
            let undone = self.undo_in(transaction, part).await;
            return claimed.and_then(|claimed| undone.map(|()| claimed));
        }
        claimed
    }

    async fn finish_in(
        &self,
        transaction: &mut C,
        part: &Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        // After a handler's COMMIT, the receipt and each follow-up would commit by themselves.
        let same = transaction.run(&format!("RELEASE {}_handler", part.0), Vec::new()).await;
        same.map_err(|_| Error::TransactionEnded)?;
        let Receipt { id, reference, keep, fingerprint, result, payload, .. } = receipt;
        let contents = [
            reference.into(),
            keep.map(milliseconds).into(),
            fingerprint.into(),
            result.into(),
            payload.into(),
        ];
        if transaction.run(RECEIPT, with_id(&id, contents)).await.map_err(rejected)?.is_empty() {
            return Err(Error::TransactionEnded);
        }
        if !follow_ups.is_empty() {
            let now = self.read_inline(now)?;
            let mut taken = false;
            for new in follow_ups {
                let waits = new.is_in_requests_line() && std::mem::replace(&mut taken, true);
                let values = [
                    new.id.into(),
                    new.topic.into(),
                    new.body.into(),
                    now.into(),
                    new.line.into(),
                    new.delay.map(milliseconds).into(),
                    waits.into(),
                ];
                transaction
                    .run(include_str!("../sql/enqueue.sql"), with_id(&id, values))
                    .await
                    .map_err(rejected)?;
            }
        }
        transaction
            .run(&format!("RELEASE {}", part.0), Vec::new())
            .await
            .map(drop)
            .map_err(rejected)
    }

    async fn undo_in(&self, transaction: &mut C, Part(name): &Part) -> Result<(), Error> {
        let undone = transaction.run(&format!("ROLLBACK TO {name}"), Vec::new()).await;
        undone.map_err(|_| Error::TransactionEnded)?;
        Ok(transaction.run(&format!("RELEASE {name}"), Vec::new()).await.map(drop)?)
    }

    fn abandon_in(&self, transaction: &mut C, Part(name): &Part) {
        let undo = format!("ROLLBACK TO {name}");
        let undoing = std::pin::pin!(transaction.run(&undo, Vec::new()));
        let _ = undoing.poll(&mut Context::from_waker(Waker::noop()));
    }
}

fn with_id(id: &RequestId, rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    id.parts().into_iter().map(|part| Value::Text(part.into())).chain(rest).collect()
}
