//! The little that the store needs from a driver. All SQL but the transaction's own stays outside.

#[cfg(feature = "tokio-postgres")]
mod deadpool;
#[cfg(feature = "tokio-postgres")]
mod direct;
mod row;
#[cfg(feature = "sqlx")]
mod sqlx;

use std::ops::Deref;
use std::time::Duration;

use idem_core::store::{async_trait, milliseconds};
use idem_core::{Error, RequestId};
use tokio::time::Instant;

use crate::error::Failure;
pub(crate) use row::{Row, unexpected};

/// How long an abandoned connection has to answer its `ROLLBACK` before it is closed instead.
const CLEAN_UP: Duration = Duration::from_secs(1);

/// Begins a transaction that has no handler. At this isolation level a statement of the ledger's
/// neither fails on a conflict, nor makes the application's transactions fail, and a migration sees
/// a rival's. `READ WRITE` overrules a role that is read-only by default, and a standby refuses it.
pub(crate) const BEGIN_UPKEEP: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE";

/// Begins a handler's transaction where the session's settings may reach other clients. Any ending
/// but the ledger's own then ends the session; `functions/tripwire.sql` says how. The savepoint keeps a
/// failed statement from being such an ending, and tells this transaction from a later one.
const BEGIN_ARMED: &str = "BEGIN READ WRITE; SELECT idem_arm(); COMMIT AND CHAIN; SELECT idem_mask(); SAVEPOINT idem_request";
const FIND_MARK: &str = "ROLLBACK TO idem_request";

/// Parameters and columns are all built-in types, which a driver never has to look up.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Ints(&'a [Option<i64>]),
    Texts(&'a [Option<&'a str>]),
    Blobs(&'a [Option<&'a [u8]>]),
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

pub(crate) fn parts(id: &RequestId) -> [Param<'_>; 4] {
    id.parts().map(Param::from)
}

/// The id's account, as a list of one.
pub(crate) fn account_of(id: &RequestId) -> [Option<&str>; 1] {
    [Some(id.parts()[0])]
}

/// A text parameter as a value of the column `account`, which on Citus may be a bigint or a uuid.
macro_rules! account {
    ($parameter:literal) => {
        concat!("idem_account(", $parameter, ", (NULL::idem_requests).account)")
    };
}
pub(crate) use account;

/// The accounts, users, operations and keys of these ids.
pub(crate) fn id_columns<'a>(
    ids: impl Iterator<Item = Option<&'a RequestId>> + Clone,
) -> [Vec<Option<&'a str>>; 4] {
    std::array::from_fn(|part| ids.clone().map(|id| id.map(|id| id.parts()[part])).collect())
}

/// A statement and its parameters.
pub type Call<'a> = (&'static str, &'a [Param<'a>]);

pub type Rows = Result<Vec<Row>, Failure>;

/// A pool that a store can be made on.
pub trait Pool: Clone + Send + Sync + 'static {
    type Driver: Driver;

    fn driver(self) -> Self::Driver;
}

/// A pool, with what its stores remember of it.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    type Session: Session;

    /// Fails with [`Failure::PoolBusy`] if every connection is still in use at the deadline. Opening
    /// one is not waiting one's turn, and the ledger bounds that.
    async fn session(&self, deadline: Option<Instant>) -> Result<Self::Session, Failure>;
}

/// A pooled connection. Dropping it, at any await, must hand the next borrower neither an open
/// transaction, a running statement nor a changed setting. One that has proved to be to a standby
/// leaves the pool.
#[async_trait]
pub trait Session: Deref + Send + Sized + 'static {
    /// Opens a transaction with `begin`, and runs its first statement.
    async fn begin(&mut self, begin: &'static str, sql: &'static str, params: &[Param<'_>])
    -> Rows;

    /// Opens a transaction that a handler may get, and runs its first statement.
    async fn begin_for_handler(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows;

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows;

    /// Runs statements that have no parameters.
    async fn script(&mut self, sql: &'static str) -> Result<(), Failure>;

    /// Runs the transaction's last statement, and commits. After [`Failure::BeforeCommit`] it may
    /// still be open.
    async fn commit(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows;

    /// Runs a whole transaction of two statements, begun by [`BEGIN_UPKEEP`].
    async fn run(
        &mut self,
        first: Call<'_>,
        last: Call<'_>,
    ) -> Result<(Vec<Row>, Vec<Row>), Failure> {
        Ok((self.begin(BEGIN_UPKEEP, first.0, first.1).await?, self.commit(last.0, last.1).await?))
    }

    /// Rolls back a handler's transaction, and says whether the handler had already ended it.
    async fn rollback(&mut self) -> Result<bool, Failure>;

    /// Whether the connection is known to be lost.
    fn is_closed(&self) -> bool {
        false
    }

    /// Lends the connection to a handler, whose statements the session cannot keep track of.
    fn lend(&mut self);
}

/// An error of a driver or its pool.
pub trait HandlerError {
    fn scrubbed(self) -> Error;
}

/// The failure of one of your own statements, or of your pool, as the ledger would report it:
/// retryable if its cause may pass, as a serialisation failure or a lost connection does, and with
/// a [`ServerError`](crate::ServerError) in place of a message that could quote your rows.
///
/// It takes a `tokio_postgres::Error`, a `deadpool_postgres::PoolError` or an `sqlx::Error`, and with
/// their features SeaORM's `DbErr` and diesel's `Error`.
pub fn store_error(error: impl HandlerError) -> Error {
    error.scrubbed()
}
