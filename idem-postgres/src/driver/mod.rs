//! The little that the store needs from a driver. All SQL and all logic stay outside.

#[cfg(feature = "tokio-postgres")]
mod deadpool;
mod row;
#[cfg(feature = "sqlx")]
mod sqlx;

use std::ops::Deref;
use std::time::Duration;

use idem_core::Error;
use idem_core::store::{async_trait, milliseconds};

use crate::error::Failure;
pub(crate) use row::{Row, Value, unexpected};

/// How long an abandoned connection has to answer its `ROLLBACK` before it is closed instead.
const CLEAN_UP: Duration = Duration::from_secs(1);

/// Parameters and columns are all built-in types, which a driver never has to look up.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Ints(&'a [Option<i64>]),
    Texts(&'a [Option<&'a str>]),
    Blobs(&'a [&'a [u8]]),
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl From<Duration> for Param<'_> {
    fn from(duration: Duration) -> Self {
        milliseconds(duration).into()
    }
}

pub type Rows = Result<Vec<Row>, Failure>;

#[async_trait]
pub trait Driver: Clone + Send + Sync + 'static {
    type Session: Session;

    async fn session(&self) -> Result<Self::Session, Failure>;

    /// Whether every connection that the pool may open is open and in use.
    fn is_exhausted(&self) -> bool;
}

/// A pooled connection. Dropping it, at any await, must hand the next borrower neither an open
/// transaction nor a running statement.
#[async_trait]
pub trait Session: Deref + Send + Sized + 'static {
    /// Opens a transaction with `begin`, and runs its first statement.
    async fn begin(&mut self, begin: &'static str, sql: &'static str, params: &[Param<'_>])
    -> Rows;

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows;

    /// Runs statements that have no parameters.
    async fn batch(&mut self, sql: &'static str) -> Result<(), Failure>;

    /// Runs the transaction's last statement, and commits unless that failed.
    async fn commit(self, sql: &'static str, params: &[Param<'_>]) -> Rows;

    /// Runs the transaction's last statement, and rolls back.
    async fn rollback(self, sql: &'static str) -> Rows;

    /// Whether the connection is known to be lost.
    fn is_closed(&self) -> bool {
        false
    }

    /// Lends the connection to a handler, whose statements the session cannot keep track of.
    fn lend(&mut self) {}
}

/// An error of a driver or its pool.
pub trait HandlerError {
    fn scrubbed(self) -> Error;
}

/// The failure of one of your own statements, or of your pool, as the ledger would report it:
/// retryable if its cause may pass, as a serialisation failure or a lost connection does, and with
/// a [`ServerError`](crate::ServerError) in place of a message that could quote your rows.
///
/// It takes a `tokio_postgres::Error`, a `deadpool_postgres::PoolError` or an `sqlx::Error`.
pub fn store_error(error: impl HandlerError) -> Error {
    error.scrubbed()
}
