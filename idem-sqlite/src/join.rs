//! A request as one part of the caller's transaction, under a savepoint.
//!
//! The claim writes its record as held. That takes the write lock before anything is read, and
//! if half of the request is somehow committed, its key does not run again.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Waker};

use idem_core::store::{
    Claim, Claimed, Enqueued, JoinStore, Receipt, Savepoints, async_trait, milliseconds, timestamp,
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
    "INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, fingerprint)
    VALUES (?1, ?2, ?3, ?4, 'held', ?5, ?6) ON CONFLICT DO NOTHING RETURNING rowid";
const IS_HELD: &str = "SELECT 1 FROM idem_requests
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND state = 'held'";
const RECEIPT: &str = "UPDATE idem_requests
    SET (state, reference, expires_at, result, payload) = ('completed', ?5, created_at + ?6, ?7, ?8)
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND state = 'held'
    RETURNING created_at";
/// A transaction that can be rolled back and, by a deferred key that it breaks, not committed.
const REOPEN: [&str; 3] = [
    "BEGIN",
    "CREATE TEMP TABLE idem_ended (id INTEGER PRIMARY KEY, lost REFERENCES idem_ended DEFERRABLE INITIALLY DEFERRED)",
    "INSERT INTO idem_ended VALUES (1, 2)",
];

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

impl SqlError {
    /// Whether it is SQLITE_ERROR, as for a statement that does not fit the transaction's state.
    fn is_plain(&self) -> bool {
        self.kind() == Some(ErrorCode::Unknown)
    }

    /// For a statement that names a savepoint of the ledger's.
    fn at_savepoint(self) -> Error {
        if self.is_plain() { Error::TransactionEnded } else { self.into() }
    }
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

#[derive(Debug)]
pub struct Part {
    /// Of its savepoint. No two are alike, so undoing one that never began undoes nothing.
    name: String,
    held: Receipt,
    /// When its claim was won, until that is undone or held.
    claimed_at: Option<i64>,
}

impl Part {
    fn claim(&self, now: i64) -> Vec<Value> {
        with_id(&self.held.id, [now.into(), self.held.fingerprint.clone().into()])
    }
}

#[async_trait]
impl<C: Sql<Via>, Via: 'static> JoinStore<C, Via> for SqliteStore {
    type Part = Part;

    fn part(&self, _: usize, held: Receipt) -> Part {
        static PARTS: AtomicU64 = AtomicU64::new(0);
        let name = format!("idem_part_{}", PARTS.fetch_add(1, Ordering::Relaxed));
        Part { name, held, claimed_at: None }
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
        // A busy file, say, fails the probe outside a transaction too.
        if !refusal.is_plain() {
            return Err(refusal.into());
        }
        transaction.run("PRAGMA secure_delete = ON", Vec::new()).await?;
        transaction.run(&format!("SAVEPOINT {}", part.name), Vec::new()).await?;
        let claiming = async {
            let now = timestamp(committed.now);
            let won = !transaction.run(CLAIM, part.claim(now)).await?.is_empty();
            let read = include_str!("../sql/read.sql").replace("idem_now()", "?5");
            let row = transaction.run(&read, with_id(claim.id, [now.into()])).await?;
            let mut reading = Columns::of_values(&row).reading().map_err(failure)?;
            if !won {
                return Ok(Claimed::Found(reading));
            }
            reading.record = None;
            transaction.run(&format!("SAVEPOINT {}_handler", part.name), Vec::new()).await?;
            part.claimed_at = Some(now);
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
        let same = transaction.run(&format!("RELEASE {}_handler", part.name), Vec::new()).await;
        same.map_err(SqlError::at_savepoint)?;
        let Receipt { id, reference, keep, result, payload, .. } = receipt;
        let contents =
            [reference.into(), keep.map(milliseconds).into(), result.into(), payload.into()];
        if transaction.run(RECEIPT, with_id(&id, contents)).await.map_err(rejected)?.is_empty() {
            return Err(Error::TransactionEnded);
        }
        if !follow_ups.is_empty() {
            let now = self.read_inline(now)?;
            for new in follow_ups {
                let values = [
                    new.id.into(),
                    new.topic.into(),
                    new.body.into(),
                    now.into(),
                    new.line.into(),
                    new.delay.map(milliseconds).into(),
                    new.waits.into(),
                ];
                transaction
                    .run(include_str!("../sql/enqueue.sql"), with_id(&id, values))
                    .await
                    .map_err(rejected)?;
            }
        }
        transaction
            .run(&format!("RELEASE {}", part.name), Vec::new())
            .await
            .map(drop)
            .map_err(rejected)
    }

    async fn undo_in(&self, transaction: &mut C, part: &mut Part) -> Result<(), Error> {
        let undone = transaction.run(&format!("ROLLBACK TO {}", part.name), Vec::new()).await;
        undone.map_err(SqlError::at_savepoint)?;
        part.claimed_at = None;
        Ok(transaction.run(&format!("RELEASE {}", part.name), Vec::new()).await.map(drop)?)
    }

    async fn hold_in(&self, transaction: &mut C, part: &mut Part) -> Result<bool, Error> {
        let now = self.read_inline(now)?;
        // It fails if no transaction is open.
        let _ = transaction.run("ROLLBACK", Vec::new()).await;
        let held = match transaction.run(CLAIM, part.claim(now)).await {
            Ok(row) if row.is_empty() => transaction.run(IS_HELD, with_id(&part.held.id, [])).await,
            inserted => inserted,
        };
        part.claimed_at = None;
        // Where keys are not enforced, the caller's commit fails only if no transaction is open.
        let enforced = transaction.run("PRAGMA foreign_keys", Vec::new()).await;
        if enforced.is_ok_and(|row| row == [Value::Integer(1)]) {
            for statement in REOPEN {
                let _ = transaction.run(statement, Vec::new()).await;
            }
        }
        Ok(!held?.is_empty())
    }

    fn abandon_in(&self, transaction: &mut C, part: &Part) {
        // In a transaction that is whole, this finds the claim's own row, or is undone with it.
        let hold = part.claimed_at.map(|now| (CLAIM.into(), part.claim(now)));
        let undo = (format!("ROLLBACK TO {}", part.name), Vec::new());
        for (sql, values) in hold.into_iter().chain([undo]) {
            let running = std::pin::pin!(transaction.run(&sql, values));
            let _ = running.poll(&mut Context::from_waker(Waker::noop()));
        }
    }

    fn savepoints(transaction: &mut C) -> Box<dyn Savepoints + '_> {
        Box::new(InPart(transaction, PhantomData))
    }
}

struct InPart<'t, C, Via>(&'t mut C, PhantomData<fn(Via)>);

impl<C: Sql<Via>, Via> InPart<'_, C, Via> {
    async fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.0.run(sql, Vec::new()).await.map(drop).map_err(SqlError::at_savepoint)
    }
}

#[async_trait]
impl<C: Sql<Via>, Via> Savepoints for InPart<'_, C, Via> {
    async fn save(&mut self) -> Result<(), Error> {
        self.run("SAVEPOINT idem_savepoint").await
    }

    async fn release(&mut self) -> Result<(), Error> {
        self.run("RELEASE idem_savepoint").await
    }

    async fn undo(&mut self) -> Result<(), Error> {
        self.run("ROLLBACK TO idem_savepoint").await?;
        self.release().await
    }
}

fn with_id(id: &RequestId, rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    id.parts().into_iter().map(|part| Value::Text(part.into())).chain(rest).collect()
}
