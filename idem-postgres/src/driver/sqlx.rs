//! sqlx on its own pool, one statement at a time.
//!
//! sqlx counts a connection's open transactions, and a handler's `begin()` is a savepoint only
//! while that count is 1. Its `Transaction` would keep the count, but never gives up its connection,
//! not even a stalled one. So the count is kept through the manager that `Transaction` itself calls.

use std::ops::{Deref, DerefMut};

use idem_core::Error;
use idem_core::store::async_trait;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgDatabaseError, PgRow, PgSeverity, PgTransactionManager as Manager};
use sqlx::{Column, Executor, PgConnection, PgPool, Postgres, Row as _, SqlSafeStr, Type};
use sqlx_core::transaction::TransactionManager;

use tokio::runtime::Handle;

use super::{CLEAN_UP, Driver, HandlerError, Param, Row, Rows, Session, Value};
use crate::error::{Failure, ServerError};
use crate::migrate::BEGIN_READ_COMMITTED;

#[async_trait]
impl Driver for PgPool {
    type Session = Pooled;

    async fn session(&self) -> Result<Pooled, Failure> {
        Ok(Pooled {
            connection: Discard(Some(self.acquire().await?), Handle::current()),
            open: false,
        })
    }

    fn is_exhausted(&self) -> bool {
        self.size() >= self.options().get_max_connections() && self.num_idle() == 0
    }
}

/// The pool pings a returned connection with no time limit, so it gets only those that have just
/// ended their transaction.
pub struct Pooled {
    connection: Discard,
    /// A transaction may be open, or a statement running.
    open: bool,
}

/// Closes the connection on drop, unless it was handed back.
struct Discard(Option<PoolConnection<Postgres>>, Handle);

impl Discard {
    /// With a count left over, the next borrower's `COMMIT` would not be sent.
    fn hand_back(&mut self) {
        self.0.take_if(|connection| Manager::get_transaction_depth(connection) == 0);
    }
}

impl Drop for Discard {
    fn drop(&mut self) {
        // A pool with a minimum size spawns a task here, which panics outside a runtime.
        let _runtime = self.1.enter();
        drop(self.0.take().map(PoolConnection::detach));
    }
}

impl Deref for Pooled {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        self.connection.0.as_ref().expect("the connection is taken only on drop")
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut PgConnection {
        self.connection.0.as_mut().expect("the connection is taken only on drop")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // Outside a runtime, the pool would panic at a returned connection.
        let Ok(runtime) = Handle::try_current() else { return };
        if !self.open {
            return self.connection.hand_back();
        }
        let mut abandoned = Discard(self.connection.0.take(), runtime.clone());
        runtime.spawn(async move {
            let Some(connection) = &mut abandoned.0 else { return };
            if let Ok(Ok(())) = tokio::time::timeout(CLEAN_UP, roll_back(connection)).await {
                abandoned.hand_back();
            }
        });
    }
}

/// At any other count, the manager would send nothing, or undo only a savepoint.
async fn roll_back(connection: &mut PgConnection) -> sqlx::Result<()> {
    match Manager::get_transaction_depth(connection) {
        1 => Manager::rollback(connection).await,
        _ => connection.execute("ROLLBACK").await.map(drop),
    }
}

impl Pooled {
    async fn rows(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        let query = params.iter().fold(sqlx::query(sql), |query, param| match *param {
            Param::Int(value) => query.bind(value),
            Param::Text(value) => query.bind(value),
            Param::Bytes(value) => query.bind(value),
            Param::Ints(values) => query.bind(values),
            Param::Texts(values) => query.bind(values),
            Param::Blobs(values) => query.bind(values),
        });
        let rows = query.fetch_all(&mut **self).await?;
        Ok(rows.iter().map(decode).collect::<Result<_, _>>()?)
    }

    async fn undo(&mut self) -> Result<(), Failure> {
        roll_back(self).await?;
        self.open = false;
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
        self.open = true;
        Manager::begin(self, Some(begin.into_sql_str())).await?;
        self.rows(sql, params).await
    }

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        if self.open {
            return self.rows(sql, params).await;
        }
        // sqlx prepares in one round trip and executes in the next. Outside a transaction, a pooler
        // may send the two to different servers.
        let rows = self.begin(BEGIN_READ_COMMITTED, sql, params).await?;
        self.undo().await?;
        Ok(rows)
    }

    async fn batch(&mut self, sql: &'static str) -> Result<(), Failure> {
        self.execute(sql).await?;
        Ok(())
    }

    async fn commit(mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        let failure = match self.rows(sql, params).await {
            Ok(rows) if Manager::get_transaction_depth(&self) == 1 => {
                Manager::commit(&mut self).await?;
                self.open = false;
                return Ok(rows);
            }
            // The manager would only release a savepoint, and report success.
            Ok(_) => Failure::NestedTransaction,
            Err(failure) => failure,
        };
        // Awaited, so that the key is free for the retry. If it fails, the drop tries again.
        let _ = tokio::time::timeout(CLEAN_UP, self.undo()).await;
        Err(Failure::BeforeCommit(Box::new(failure)))
    }

    async fn rollback(mut self, sql: &'static str) -> Rows {
        let rows = self.rows(sql, &[]).await;
        let undone = self.undo().await;
        rows.and_then(|rows| undone.map(|()| rows))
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
            (Some::<&PgDatabaseError>(said), _) => Self::Server(ServerError::new(
                said.code(),
                said.message(),
                said.constraint(),
                said.severity() != PgSeverity::Error,
            )),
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
