//! tokio-postgres on a deadpool pool, pipelined.
//!
//! `batch_execute` and `query_typed` each go on the wire when first polled, and name no statement,
//! so they keep their order and work through a pooler in transaction mode.

use std::error::Error as _;
use std::io;
use std::ops::Deref;

use deadpool_postgres::{ClientWrapper, Object, Pool, PoolError, TimeoutType};
use futures_util::FutureExt;
use futures_util::future::join;
use idem_core::Error;
use idem_core::store::async_trait;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type, WrongType};

use super::{CLEAN_UP, Driver, HandlerError, Param, Row, Rows, Session, Value};
use crate::error::{Failure, ServerError};

#[async_trait]
impl Driver for Pool {
    type Session = Pooled;

    async fn session(&self) -> Result<Pooled, Failure> {
        Ok(Pooled { client: Discard(Some(self.get().await?)), open: false, settled: true })
    }

    fn is_exhausted(&self) -> bool {
        let status = self.status();
        status.size >= status.max_size && status.available == 0
    }
}

/// deadpool never rolls back, so this does.
pub struct Pooled {
    client: Discard,
    /// A transaction may be open.
    open: bool,
    /// No statement can still be running.
    settled: bool,
}

/// Closes the connection on drop, unless it was handed back.
struct Discard(Option<Object>);

impl Discard {
    fn hand_back(&mut self) {
        self.0 = None;
    }
}

impl Drop for Discard {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}

impl Deref for Pooled {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        self.client.0.as_ref().expect("the client is taken only on drop")
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        if self.settled {
            if self.open {
                // One poll queues it ahead of whatever the next borrower sends.
                let _ = self.batch_execute("ROLLBACK").now_or_never();
            }
            return self.client.hand_back();
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let mut client = Discard(self.client.0.take());
        runtime.spawn(async move {
            let Some(connection) = &client.0 else { return };
            if let Ok(Ok(())) =
                tokio::time::timeout(CLEAN_UP, connection.batch_execute("ROLLBACK")).await
            {
                client.hand_back();
            }
        });
    }
}

impl Pooled {
    async fn rows(&self, sql: &str, params: &[Param<'_>]) -> Rows {
        let typed: Vec<(&(dyn ToSql + Sync), Type)> = params
            .iter()
            .map(|param| match param {
                Param::Int(value) => (value as _, Type::INT8),
                Param::Text(value) => (value as _, Type::TEXT),
                Param::Bytes(value) => (value as _, Type::BYTEA),
                Param::Ints(values) => (values as _, Type::INT8_ARRAY),
                Param::Texts(values) => (values as _, Type::TEXT_ARRAY),
                Param::Blobs(values) => (values as _, Type::BYTEA_ARRAY),
            })
            .collect();
        let rows = self.query_typed(sql, &typed).await?;
        Ok(rows.iter().map(decode).collect::<Result<_, _>>()?)
    }

    async fn end(mut self, sql: &str, params: &[Param<'_>], end: &str) -> Rows {
        self.settled = false;
        let (rows, ended) = join(self.rows(sql, params), self.batch_execute(end)).await;
        if ended.is_ok() {
            (self.open, self.settled) = (false, true);
        }
        // COMMIT reports success on an aborted transaction, so the statement's verdict comes first.
        let rows = rows?;
        ended?;
        Ok(rows)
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
        (self.open, self.settled) = (true, false);
        let (begun, rows) = join(self.batch_execute(begin), self.rows(sql, params)).await;
        begun?;
        self.settled = rows.is_ok();
        rows
    }

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        let settled = std::mem::replace(&mut self.settled, false);
        let rows = self.rows(sql, params).await?;
        self.settled = settled;
        Ok(rows)
    }

    async fn batch(&mut self, sql: &'static str) -> Result<(), Failure> {
        let settled = std::mem::replace(&mut self.settled, false);
        self.batch_execute(sql).await?;
        self.settled = settled;
        Ok(())
    }

    async fn commit(self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        self.end(sql, params, "COMMIT").await
    }

    async fn rollback(self, sql: &'static str) -> Rows {
        self.end(sql, &[], "ROLLBACK").await
    }

    fn is_closed(&self) -> bool {
        tokio_postgres::Client::is_closed(self)
    }

    fn lend(&mut self) {
        self.settled = false;
    }
}

fn decode(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let values = row.columns().iter().enumerate().map(|(index, column)| match *column.type_() {
        Type::INT8 => row.try_get(index).map(Value::Int),
        Type::BYTEA => row.try_get(index).map(Value::Bytes),
        Type::BYTEA_ARRAY => row.try_get(index).map(Value::Array),
        _ => row.try_get(index).map(Value::Text),
    });
    values.collect::<Result<_, _>>().map(Row::new)
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(said) => Self::Server(ServerError::new(
                said.code().code(),
                said.message(),
                said.constraint(),
                said.parsed_severity() != Some(Severity::Error),
            )),
            None => Self::connection(error),
        }
    }
}

impl From<PoolError> for Failure {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            PoolError::Timeout(TimeoutType::Wait) => Self::PoolBusy,
            PoolError::Closed | PoolError::NoRuntimeSpecified => Self::PoolUnusable(error.into()),
            _ => Self::connection(error),
        }
    }
}

impl HandlerError for tokio_postgres::Error {
    fn scrubbed(self) -> Error {
        if self.as_db_error().is_some() || is_lost(&self) {
            return Failure::from(self).in_handler();
        }
        // Any other cause comes from a type's own conversion, and may quote the value.
        let cause = self.source().filter(|cause| cause.is::<WrongType>());
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        Error::Store { retryable: false, source: format!("{self}{cause}").into() }
    }
}

impl HandlerError for PoolError {
    fn scrubbed(self) -> Error {
        match self {
            Self::Backend(error) => error.scrubbed(),
            error => Failure::from(error).in_handler(),
        }
    }
}

/// The driver also reports what it cannot encode or parse as an I/O error.
fn is_lost(error: &tokio_postgres::Error) -> bool {
    let kind = error.source().and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
    error.is_closed()
        || !matches!(kind, None | Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData))
}
