//! A request as one part of the caller's transaction, under a savepoint.
//!
//! The claim writes its record as held. That takes the write lock before anything is read, and
//! if half of the request is somehow committed, its key does not run again.

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use idem_core::store::{
    Claim, Claimed, Enqueued, JoinStore, Receipt, Savepoints, async_trait, milliseconds, timestamp,
};
use idem_core::{Error, RequestId};
use rusqlite::ErrorCode;
use rusqlite::types::Value;

use crate::columns::{Columns, now, select};
use crate::error::{failure, rejected};
use crate::jobs;
use crate::store::SqliteStore;
use crate::words::SqlError;

/// Finds out whether the connection is in a transaction: it fails inside one, and does nothing
/// outside. A `BEGIN` would tell too, but would stay open if the request were dropped just then,
/// and the connection's later writes would never commit.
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
/// Opens a transaction in place of one that has ended. The caller can roll it back, but cannot
/// commit it, since it breaks a deferred foreign key.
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

    /// How many nested transactions the driver counts as open. Only a driver that can lose count needs
    /// this and the next method, as sqlx does when a nested `begin` is dropped.
    fn depth(&self) -> usize {
        0
    }

    /// If the count has fallen below `depth`, restores it with no transaction open, and gives `true`.
    /// Otherwise the driver's commit would send nothing, and report success.
    fn restore_depth(&mut self, _depth: usize) -> impl Future<Output = bool> + Send {
        async { false }
    }
}

impl SqlError {
    /// Whether it is SQLITE_ERROR, as for a statement that does not fit the transaction's state.
    fn is_plain(&self) -> bool {
        self.kind() == Some(ErrorCode::Unknown)
    }

    /// For a statement that names a savepoint of the ledger's. If that is missing, the transaction
    /// has ended.
    fn at_savepoint(self) -> Error {
        if self.is_plain() { Error::TransactionEnded } else { self.into() }
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        match error.kind() {
            // Once a transaction has read, SQLite refuses it the write lock if another has that
            // lock or has committed since. Only a new transaction can get past that.
            Some(ErrorCode::DatabaseBusy) => Self::RetryTransaction { source: error.into() },
            _ => failure(error),
        }
    }
}

#[derive(Debug)]
pub struct Part {
    /// The name of its savepoint. No two are alike, so undoing one that never began undoes nothing.
    name: String,
    held: Receipt,
    /// The driver's count of open transactions when its claim was won.
    depth: usize,
    /// When its claim was won.
    claimed_at: i64,
    stage: Stage,
}

/// How far a part has come, which says what to send if it is dropped.
#[derive(Clone, Copy, Debug)]
enum Stage {
    Unclaimed,
    Claimed,
    /// The transaction had ended, and the key is not yet held.
    Escaped,
}

impl Part {
    fn claim(&self) -> Vec<Value> {
        with_id(&self.held.id, [self.claimed_at.into(), self.held.fingerprint.clone().into()])
    }
}

#[async_trait]
impl<C: Sql<Via>, Via: 'static> JoinStore<C, Via> for SqliteStore {
    type Part = Part;

    fn part(&self, _: usize, held: Receipt) -> Part {
        static PARTS: AtomicU64 = AtomicU64::new(0);
        let name = format!("idem_part_{}", PARTS.fetch_add(1, Ordering::Relaxed));
        Part { name, held, depth: 0, claimed_at: 0, stage: Stage::Unclaimed }
    }

    async fn claim_in(
        &self,
        transaction: &mut C,
        part: &mut Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error> {
        // Read on the store's own connection first. A replay then takes no write lock, which the
        // caller's transaction would keep until it ends.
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
        // Only a plain error shows that a transaction is open. Another, such as a busy file, can
        // fail the probe outside one too.
        if !refusal.is_plain() {
            return Err(refusal.into());
        }
        transaction.run("PRAGMA secure_delete = ON", Vec::new()).await?;
        transaction.run(&format!("SAVEPOINT {}", part.name), Vec::new()).await?;
        let claiming = async {
            let now = timestamp(committed.now);
            part.claimed_at = now;
            let won = match transaction.run(CLAIM, part.claim()).await {
                // The write lock is the outer handler's, so this is another transaction.
                Err(error) if claim.nested && error.kind() == Some(ErrorCode::DatabaseBusy) => {
                    return Err(Error::Nested { id: claim.id.clone() });
                }
                inserted => !inserted?.is_empty(),
            };
            let read = include_str!("../sql/read.sql").replace("idem_now()", "?5");
            let row = transaction.run(&read, with_id(claim.id, [now.into()])).await?;
            let mut reading = Columns::of_values(&row).reading().map_err(failure)?;
            if !won {
                return Ok(Claimed::Found(reading));
            }
            reading.record = None;
            transaction.run(&format!("SAVEPOINT {}_handler", part.name), Vec::new()).await?;
            (part.stage, part.depth) = (Stage::Claimed, transaction.depth());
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
        part: &mut Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error> {
        // This fails if the handler has ended the transaction. The receipt and each follow-up would
        // then commit by themselves.
        let same = transaction.run(&format!("RELEASE {}_handler", part.name), Vec::new()).await;
        same.map_err(SqlError::at_savepoint)?;
        let Receipt { id, reference, keep, result, payload, jobs, .. } = receipt;
        let contents =
            [reference.into(), keep.map(milliseconds).into(), result.into(), payload.into()];
        if transaction.run(RECEIPT, with_id(&id, contents)).await.map_err(rejected)?.is_empty() {
            return Err(Error::TransactionEnded);
        }
        if !(follow_ups.is_empty() && jobs.is_empty()) {
            let now = self.read_inline(now)?;
            for job in jobs {
                transaction.run(jobs::START, jobs::values(job, now)).await.map_err(rejected)?;
            }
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
        part.stage = Stage::Unclaimed;
        Ok(transaction.run(&format!("RELEASE {}", part.name), Vec::new()).await.map(drop)?)
    }

    async fn hold_in(&self, transaction: &mut C, part: &mut Part) -> Result<bool, Error> {
        part.stage = Stage::Escaped;
        transaction.restore_depth(part.depth).await;
        // It fails if no transaction is open.
        let _ = transaction.run("ROLLBACK", Vec::new()).await;
        let held = match transaction.run(CLAIM, part.claim()).await {
            Ok(row) if row.is_empty() => transaction.run(IS_HELD, with_id(&part.held.id, [])).await,
            inserted => inserted,
        };
        // `REOPEN` needs foreign keys to be enforced. Without them no transaction is left open,
        // which also makes the caller's commit fail.
        let enforced = transaction.run("PRAGMA foreign_keys", Vec::new()).await;
        if enforced.is_ok_and(|row| row == [Value::Integer(1)]) {
            for statement in REOPEN {
                let _ = transaction.run(statement, Vec::new()).await;
            }
        }
        Ok(!held?.is_empty())
    }

    fn abandon_in(&self, transaction: &mut C, part: &Part) {
        let hold = (CLAIM.into(), part.claim());
        let undo = (format!("ROLLBACK TO {}", part.name), Vec::new());
        let statements = match part.stage {
            Stage::Unclaimed => vec![undo],
            // The driver rolled back as the handler was dropped, so no write can have followed.
            Stage::Claimed if block_on(transaction.restore_depth(part.depth)) == Some(true) => {
                return;
            }
            // If the transaction has ended, the first statement holds the key. If not, it finds the
            // claim's own row and does nothing, and the second undoes the part.
            Stage::Claimed => vec![hold, undo],
            Stage::Escaped => vec![("ROLLBACK".into(), Vec::new()), hold],
        };
        for (sql, values) in statements {
            let running = pin!(transaction.run(&sql, values));
            let _ = running.poll(&mut Context::from_waker(Waker::noop()));
        }
    }

    fn savepoints(transaction: &mut C) -> Box<dyn Savepoints + '_> {
        Box::new(InPart(transaction, PhantomData))
    }
}

/// Waits, for at most a second, for a driver that works on a thread of its own. The part has the write
/// lock, so only a slow statement of the handler's takes that long.
fn block_on<T>(work: impl Future<Output = T>) -> Option<T> {
    let (mut work, until) = (pin!(work), Instant::now() + Duration::from_secs(1));
    while Instant::now() < until {
        match work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(done) => return Some(done),
            Poll::Pending => std::thread::sleep(Duration::from_micros(50)),
        }
    }
    None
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
