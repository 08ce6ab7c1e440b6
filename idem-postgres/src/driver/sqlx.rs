//! sqlx on its own pool, one statement at a time.
//!
//! sqlx counts a connection's open transactions, and a handler's `begin()` is a savepoint only
//! while that count is 1. Its `Transaction` would keep the count, but never gives up its connection,
//! not even a stalled one. So the count is kept through the manager that `Transaction` itself calls.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use idem_core::Error;
use idem_core::store::async_trait;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgRow, PgSeverity, PgTransactionManager as Manager};
use sqlx::{
    AssertSqlSafe, Column, Connection, Executor, PgConnection, PgPool, Postgres, Row as _,
    SqlSafeStr, Type,
};
use sqlx_core::transaction::TransactionManager;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

use super::row::{Row, Value};
use super::{
    BEGIN_ARMED, BEGIN_UPKEEP, CLEAN_UP, Driver, FIND_MARK, HandlerError, Param, Rows, Session,
};
use crate::error::{Failure, ServerError};

/// The least time to wait for the pool. It pings a connection that has just been given back, and
/// seems exhausted meanwhile.
const HANDOVER: Duration = Duration::from_millis(250);

/// Rolls back and disarms the tripwire in one message, since sqlx's bare `ROLLBACK` would set it
/// off. It leaves an empty transaction open, which sqlx then ends to bring its count to zero.
const DISARM: &str = "ROLLBACK; BEGIN; SELECT idem_disarm(); COMMIT AND CHAIN";

/// The pool closes a connection whose `acquire` is dropped midway, and under overload that is every
/// one that reaches the head of its queue. So callers wait, and give up, in front of the pool.
pub struct Sqlx {
    pool: PgPool,
    turns: Arc<Semaphore>,
}

impl super::Pool for PgPool {
    type Driver = Sqlx;

    fn driver(self) -> Sqlx {
        let turns = Semaphore::new(self.options().get_max_connections() as usize);
        Sqlx { pool: self, turns: turns.into() }
    }
}

#[async_trait]
impl Driver for Sqlx {
    type Session = Pooled;

    async fn session(&self, deadline: Option<Instant>) -> Result<Pooled, Failure> {
        let waiting = self.turns.clone().acquire_owned();
        let turn = match deadline {
            Some(deadline) => timeout_at(deadline, waiting).await.map_err(|_| Failure::PoolBusy)?,
            None => waiting.await,
        };
        let turn = turn.map_err(|error| Failure::PoolUnusable(error.into()))?;
        let acquiring = self.pool.acquire();
        let mut acquiring = tokio::spawn(async move { (acquiring.await, turn) });
        // The application's own queries take connections too, and need no turn.
        let in_time = match deadline.map(|deadline| deadline.max(Instant::now() + HANDOVER)) {
            Some(deadline) => timeout_at(deadline, &mut acquiring).await.ok(),
            None => None,
        };
        let acquired = match in_time {
            Some(acquired) => acquired,
            None if deadline.is_some() && self.is_exhausted() => return Err(Failure::PoolBusy),
            None => acquiring.await,
        };
        let (connection, turn) = acquired.map_err(Failure::connection)?;
        let connection = Some(connection.map_err(|error| Failure::from(error).at_login())?);
        let loan = Loan { connection, runtime: Handle::current(), turn: Some(turn) };
        Ok(Pooled { loan, state: State::Idle })
    }
}

impl Sqlx {
    fn is_exhausted(&self) -> bool {
        self.pool.size() >= self.pool.options().get_max_connections() && self.pool.num_idle() == 0
    }
}

/// A borrowed connection. It goes back to the pool only if it has just ended its transaction, since
/// the pool pings it with no time limit.
pub struct Pooled {
    loan: Loan,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    /// A transaction may be open, or a statement running.
    Open,
    /// As `Open`, with the tripwire armed for a handler.
    Armed,
    /// The handler has the connection.
    Lent,
    /// sqlx rolled back the handler's transaction, and the session has been told to end.
    Ended,
    /// It is not worth handing back.
    Spoiled,
}

/// Closes the connection on drop, unless it was handed back.
struct Loan {
    connection: Option<PoolConnection<Postgres>>,
    runtime: Handle,
    turn: Option<OwnedSemaphorePermit>,
}

impl Loan {
    fn get(&mut self) -> &mut PgConnection {
        self.connection.as_mut().expect("the connection is taken only on drop")
    }

    /// Hands it back only if sqlx counts no open transaction. Otherwise the next borrower's
    /// `COMMIT` would not be sent.
    fn hand_back(&mut self) {
        self.connection.take_if(|connection| Manager::get_transaction_depth(connection) == 0);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A pool with a minimum size spawns a task here, which panics outside a runtime.
        let _runtime = self.runtime.enter();
        drop(self.connection.take().map(PoolConnection::detach));
    }
}

impl Deref for Pooled {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.loan.connection.as_ref().expect("the connection is taken only on drop")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut PgConnection {
        // A `begin` that fails or is dropped rolls back the transaction around it too. One poll
        // queues the guard's refusal, so that the handler's next statement cannot commit by itself.
        if self.state == State::Lent && self.depth() == 0 {
            self.state = State::Ended;
            let refuse = "SELECT idem_refuse_commit()".into_sql_str();
            let _ = Manager::begin(self.loan.get(), Some(refuse)).now_or_never();
        }
        self.loan.get()
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // Outside a runtime, the pool would panic at a returned connection.
        let Ok(runtime) = Handle::try_current() else { return };
        match self.state {
            State::Ended | State::Spoiled => {}
            State::Idle => self.loan.hand_back(),
            state @ (State::Open | State::Armed | State::Lent) => {
                let (connection, turn) = (self.loan.connection.take(), self.loan.turn.take());
                let mut abandoned = Loan { connection, runtime: runtime.clone(), turn };
                runtime.spawn(async move {
                    if let Ok(Ok(())) = timeout(CLEAN_UP, roll_back(abandoned.get(), state)).await {
                        abandoned.hand_back();
                    }
                });
            }
        }
    }
}

async fn roll_back(connection: &mut PgConnection, state: State) -> sqlx::Result<()> {
    if state == State::Open {
        return Manager::rollback(connection).await;
    }
    match Manager::get_transaction_depth(connection) {
        1 => connection.execute(DISARM).await.map(|_| Manager::start_rollback(connection)),
        // The manager would send nothing, or undo only a savepoint. The connection is not kept.
        _ => connection.execute("ROLLBACK; SELECT idem_disarm()").await.map(drop),
    }
}

impl Pooled {
    fn depth(&self) -> usize {
        Manager::get_transaction_depth(self)
    }

    async fn rows(&mut self, sql: impl SqlSafeStr, params: &[Param<'_>]) -> Rows {
        let query = params.iter().fold(sqlx::query(sql), |query, param| match *param {
            Param::Int(value) => query.bind(value),
            Param::Text(value) => query.bind(value),
            Param::Bytes(value) => query.bind(value),
            Param::Ints(values) => query.bind(values),
            Param::Texts(values) => query.bind(values),
            Param::Blobs(values) => query.bind(values),
        });
        let rows = query.fetch_all(self.loan.get()).await.map_err(Failure::from);
        Ok(self.answered(rows)?.iter().map(decode).collect::<Result<_, _>>()?)
    }

    fn answered<T>(&mut self, result: Result<T, Failure>) -> Result<T, Failure> {
        if result.as_ref().is_err_and(Failure::is_read_only) {
            self.state = State::Spoiled;
        }
        result
    }

    async fn open(&mut self, begin: &'static str, state: State) -> Result<(), Failure> {
        self.state = state;
        let begun = Manager::begin(self.loan.get(), Some(begin.into_sql_str())).await;
        self.answered(begun.map_err(|error| Failure::from(error).at_begin()))
    }

    async fn undo(&mut self, state: State) -> Result<(), Failure> {
        roll_back(self.loan.get(), state).await?;
        self.state = State::Idle;
        Ok(())
    }
}

#[async_trait]
impl Session for Pooled {
    async fn begin(
        &mut self,
        begin: &'static str,
        sql: &'static str,
        params: &[Param<'_>],
    ) -> Rows {
        self.open(begin, State::Open).await?;
        self.rows(sql, params).await
    }

    /// sqlx does not show the process id that it was given, so no connection is known to be direct.
    async fn begin_for_handler(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        self.open(BEGIN_ARMED, State::Armed).await?;
        self.rows(sql, params).await
    }

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        if self.state != State::Idle {
            return self.rows(sql, params).await;
        }
        // sqlx prepares in one round trip and executes in the next. Outside a transaction, a pooler
        // may send the two to different servers.
        let rows = self.begin(BEGIN_UPKEEP, sql, params).await?;
        self.undo(State::Open).await?;
        Ok(rows)
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), Failure> {
        self.execute(sql).await?;
        Ok(())
    }

    async fn commit(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        // At any other count, the manager would send nothing or only release a savepoint, and
        // report success.
        let rows = match (self.depth(), self.state) {
            (1, State::Open) => self.rows(sql, params).await,
            (1, _) => self.rows(AssertSqlSafe(format!("{sql} FROM idem_disarm()")), params).await,
            (0, _) => {
                self.state = State::Ended;
                Err(Failure::NestedTransaction)
            }
            _ => Err(Failure::NestedTransaction),
        };
        let rows = rows.map_err(|failure| Failure::BeforeCommit(Box::new(failure)))?;
        Manager::commit(self.loan.get()).await?;
        self.state = State::Idle;
        Ok(rows)
    }

    async fn rollback(&mut self) -> Result<bool, Failure> {
        let state = std::mem::replace(&mut self.state, State::Spoiled);
        if state == State::Ended || self.depth() == 0 {
            // sqlx has rolled back by itself, as it does when a request is dropped inside a nested
            // `begin`. It only queues that `ROLLBACK`. While that is still unsent, no write can
            // have followed it.
            return Ok(state == State::Ended || !self.should_flush());
        }
        // What the handler left unread must not be taken for the answer to the check.
        while let Err(sqlx::Error::Database(_)) = self.loan.get().ping().await {}
        let checked = self.loan.get().execute(FIND_MARK).await;
        let ended = checked.is_err_and(|error| Failure::from(error).is_out_of_transaction());
        // Whether the handler ended the transaction is known by now, so a rollback that stalls must
        // not turn that into an error.
        let undone = timeout(CLEAN_UP / 2, self.undo(state)).await.unwrap_or(Ok(()));
        if ended { Ok(true) } else { undone.map(|()| false) }
    }

    fn lend(&mut self) {
        self.state = State::Lent;
    }
}

fn decode(row: &PgRow) -> sqlx::Result<Row> {
    let values = row.columns().iter().map(|column| match (column.ordinal(), column.type_info()) {
        (index, kind) if <i64 as Type<Postgres>>::compatible(kind) => {
            row.try_get(index).map(Value::Int)
        }
        (index, kind) if <[u8] as Type<Postgres>>::compatible(kind) => {
            row.try_get(index).map(Value::Bytes)
        }
        (index, kind) if <Vec<Vec<u8>> as Type<Postgres>>::compatible(kind) => {
            row.try_get(index).map(Value::Array)
        }
        (index, _) => row.try_get(index).map(Value::Text),
    });
    values.collect::<Result<_, _>>().map(Row::new)
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let said = error.as_database_error().and_then(|said| said.try_downcast_ref());
        match (said, &error) {
            (Some::<&PgDatabaseError>(said), _) => Self::Server(
                ServerError::new(
                    said.code(),
                    said.message(),
                    said.constraint(),
                    said.severity() != PgSeverity::Error,
                )
                .within(said.r#where()),
            ),
            (_, sqlx::Error::PoolTimedOut) => Self::PoolBusy,
            (_, sqlx::Error::PoolClosed | sqlx::Error::Configuration(_)) => {
                Self::PoolUnusable(error.into())
            }
            _ => Self::connection(error),
        }
    }
}

impl HandlerError for sqlx::Error {
    fn scrubbed(self) -> Error {
        let message = match self {
            Self::Database(said) if said.try_downcast_ref::<PgDatabaseError>().is_none() => {
                "this is another database's error; pass it to that backend's store_error".into()
            }
            Self::Database(_) | Self::Io(_) | Self::Tls(_) | Self::PoolTimedOut => {
                return Failure::from(self).in_handler();
            }
            // Their causes come from a type's own conversion, and may quote the value.
            Self::ColumnDecode { index, .. } => {
                format!("column {index} does not fit its Rust type")
            }
            Self::Decode(_) => "a value does not fit its Rust type".into(),
            Self::Encode(_) => "a parameter could not be encoded".into(),
            other => other.to_string(),
        };
        Error::Store { retryable: false, source: message.into() }
    }
}
