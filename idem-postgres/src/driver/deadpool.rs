//! tokio-postgres on a deadpool pool, pipelined.
//!
//! `batch_execute`, `query` and `query_typed` each go on the wire when first polled, so they keep
//! their order. A statement is named only on a direct connection: behind a pooler in transaction
//! mode, the name could be another client's.

use std::collections::HashMap;
use std::error::Error as _;
use std::io;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use deadpool_postgres::{ClientWrapper, Object, Pool, PoolError, StatementCache, TimeoutType};
use futures_util::FutureExt;
use futures_util::future::{join, join4};
use idem_core::Error;
use idem_core::store::async_trait;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Statement;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type, WrongType};

use super::row::{Row, Value};
use super::{
    BEGIN_ARMED, BEGIN_UPKEEP, CLEAN_UP, Call, Driver, FIND_MARK, HandlerError, Param, Rows,
    Session, direct,
};
use crate::error::{Failure, ServerError};

/// The statements around one kind of transaction.
struct Frame {
    /// A statement whose error shows that the handler has ended the transaction. In one that has
    /// merely failed, it succeeds or gives another error.
    check: &'static str,
    commit: &'static str,
    rollback: &'static str,
}

const PLAIN: Frame = Frame { check: "", commit: "COMMIT", rollback: "ROLLBACK" };

const ARMED: Frame = Frame {
    check: FIND_MARK,
    commit: "RELEASE idem_request; SELECT idem_disarm(); COMMIT",
    rollback: "ROLLBACK; SELECT idem_disarm()",
};

/// Begins a handler's transaction on a direct connection. The session is made read-only, so that
/// nothing can be written after a handler's `ROLLBACK`. That costs less than the tripwire and
/// survives an error at `COMMIT`.
///
/// The setting commits first, so that it outlives a handler's `ROLLBACK`. The chained transaction
/// is as writable as the first was.
const BEGIN_DIRECT: &str = "BEGIN; SET default_transaction_read_only = on; COMMIT AND CHAIN";
const DIRECT: Frame = Frame {
    check: "MOVE 0 IN idem_guard",
    commit: "RESET default_transaction_read_only; COMMIT",
    rollback: "ROLLBACK; RESET default_transaction_read_only",
};

/// Finds out whether a connection is direct. The first column is the server's process id. The
/// second says whether the client set the encoding at login: the driver does, and a pooler that
/// makes its own connections does not. The last is false where the session is already read-only, or
/// `RESET` would make it so.
const PROBE: &str =
    "SELECT pg_backend_pid(), bool_or(name = 'client_encoding' AND source = 'client'),
        bool_or(name <> 'client_encoding' AND setting = 'off' AND reset_val = 'off')
    FROM pg_settings WHERE name IN ('client_encoding', 'default_transaction_read_only')";

pub struct Deadpool {
    pool: Pool,
    /// Whether each connection is direct. A connection is known by the address of its statement
    /// cache, which is dropped with it.
    direct: Mutex<HashMap<usize, (Weak<StatementCache>, bool)>>,
    signs: Arc<Signs>,
}

/// What one connection has shown of the whole pool.
#[derive(Default)]
struct Signs {
    /// The application deallocates statements, as a pool that recycles with `DISCARD ALL` does.
    loses_names: AtomicBool,
    /// The pool goes through a pooler. This is kept for the whole pool, since a connection that the
    /// pooler has just opened for this client looks direct.
    is_pooled: AtomicBool,
}

impl super::Pool for Pool {
    type Driver = Deadpool;

    fn driver(self) -> Deadpool {
        Deadpool { pool: self, direct: Mutex::default(), signs: Arc::default() }
    }
}

#[async_trait]
impl Driver for Deadpool {
    type Session = Pooled;

    async fn session(&self, deadline: Option<Instant>) -> Result<Pooled, Failure> {
        let mut getting = pin!(self.pool.get());
        let in_time = match deadline {
            Some(deadline) => timeout_at(deadline, &mut getting).await.ok(),
            None => None,
        };
        let client = match in_time {
            Some(client) => client?,
            None if deadline.is_some() && self.is_exhausted() => return Err(Failure::PoolBusy),
            None => getting.await?,
        };
        let client = Discard(Some(client));
        let signs = self.signs.clone();
        let mut session =
            Pooled { client, signs, direct: false, frame: None, state: State::Running };
        session.direct = self.is_direct(&session).await?;
        session.state = State::Settled;
        Ok(session)
    }
}

impl Deadpool {
    fn is_exhausted(&self) -> bool {
        let status = self.pool.status();
        status.size >= status.max_size && status.available == 0
    }

    async fn is_direct(&self, client: &ClientWrapper) -> Result<bool, Failure> {
        if self.signs.is_pooled.load(Relaxed) {
            return Ok(false);
        }
        let known = || self.direct.lock().unwrap_or_else(PoisonError::into_inner);
        let address = Arc::as_ptr(&client.statement_cache).addr();
        if let Some(&(_, direct)) = known().get(&address) {
            return Ok(direct);
        }
        let row = client.query_typed_one(PROBE, &[]).await?;
        if direct::process_id(client).await != Some(row.try_get(0)?) || !row.try_get(1)? {
            self.signs.is_pooled.store(true, Relaxed);
            return Ok(false);
        }
        let direct = row.try_get(2)?;
        let mut known = known();
        known.retain(|_, (cache, _)| cache.strong_count() > 0);
        known.insert(address, (Arc::downgrade(&client.statement_cache), direct));
        Ok(direct)
    }
}

/// A borrowed connection. It rolls back on drop, which deadpool does not do.
pub struct Pooled {
    client: Discard,
    /// It has one server process to itself, so no other client meets its settings.
    direct: bool,
    signs: Arc<Signs>,
    /// Set while a transaction may be open.
    frame: Option<&'static Frame>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Settled,
    /// A statement may still be running.
    Running,
    /// It is not worth handing back.
    Spoiled,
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
        let rollback = self.frame.unwrap_or(&PLAIN).rollback;
        match self.state {
            State::Spoiled => {}
            State::Settled if self.frame.is_none() => self.client.hand_back(),
            // One poll queues the rollback ahead of whatever the next borrower sends. That is safe
            // only on a direct connection. A pooler may give the server to another client once the
            // rollback is answered, although our next transaction is already on its way there.
            State::Settled if self.direct => {
                let _ = self.batch_execute(rollback).now_or_never();
                self.client.hand_back();
            }
            State::Settled | State::Running => {
                let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
                let mut client = Discard(self.client.0.take());
                runtime.spawn(async move {
                    let Some(connection) = &client.0 else { return };
                    if let Ok(Ok(())) = timeout(CLEAN_UP, connection.batch_execute(rollback)).await
                    {
                        client.hand_back();
                    }
                });
            }
        }
    }
}

impl Pooled {
    /// Preparing takes a round trip, so it has to come before anything is pipelined with the statement.
    async fn name(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<Statement>, Failure> {
        if self.signs.loses_names.load(Relaxed) {
            return Ok(None);
        }
        let types = Vec::from_iter(params.iter().map(|param| typed(param).1));
        match self.prepare_typed_cached(sql, &types).await {
            // Another client has named a statement on this server process.
            Err(error) if error.code() == Some(&SqlState::DUPLICATE_PSTATEMENT) => {
                self.signs.is_pooled.store(true, Relaxed);
                Err(Failure::connection(error))
            }
            named => Ok(Some(named?)),
        }
    }

    async fn rows(&self, sql: &str, named: Option<Statement>, params: &[Param<'_>]) -> Rows {
        let params = params.iter().map(typed);
        let rows = match named {
            Some(named) => {
                let values = Vec::from_iter(params.map(|(value, _)| value));
                tokio_postgres::Client::query(self, &named, &values).await
            }
            None => self.query_typed(sql, &Vec::from_iter(params)).await,
        };
        let rows = rows.inspect_err(|error| {
            if error.code() == Some(&SqlState::INVALID_SQL_STATEMENT_NAME) {
                self.signs.loses_names.store(true, Relaxed);
            }
        })?;
        Ok(rows.iter().map(decode).collect::<Result<_, _>>()?)
    }

    async fn open(
        &mut self,
        (begin, frame): (&str, &'static Frame),
        sql: &str,
        named: Option<Statement>,
        params: &[Param<'_>],
    ) -> Rows {
        (self.frame, self.state) = (Some(frame), State::Running);
        let (begun, rows) = join(self.batch_execute(begin), self.rows(sql, named, params)).await;
        let rows = begun.map_err(|error| Failure::from(error).at_begin()).and(rows);
        self.answered(State::Settled, rows)
    }

    fn answered<T>(&mut self, state: State, result: Result<T, Failure>) -> Result<T, Failure> {
        match &result {
            Ok(_) => self.state = state,
            Err(failure) if failure.is_read_only() => self.state = State::Spoiled,
            Err(_) => {}
        }
        result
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
        self.open((begin, &PLAIN), sql, None, params).await
    }

    async fn begin_for_handler(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        self.state = State::Running;
        let named = if self.direct { self.name(sql, params).await } else { Ok(None) };
        self.direct &= !self.signs.is_pooled.load(Relaxed);
        if !self.direct {
            return self.open((BEGIN_ARMED, &ARMED), sql, None, params).await;
        }
        let named = named?;
        match self.open((BEGIN_DIRECT, &DIRECT), sql, named, params).await {
            Err(failure) if failure.code() == SqlState::INVALID_SQL_STATEMENT_NAME.code() => {
                self.batch_execute(DIRECT.rollback).await?;
                self.open((BEGIN_DIRECT, &DIRECT), sql, None, params).await
            }
            rows => rows,
        }
    }

    async fn query(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        let state = std::mem::replace(&mut self.state, State::Running);
        let rows = self.rows(sql, None, params).await;
        self.answered(state, rows)
    }

    async fn script(&mut self, sql: &'static str) -> Result<(), Failure> {
        let state = std::mem::replace(&mut self.state, State::Running);
        let done = self.batch_execute(sql).await.map_err(Failure::from);
        self.answered(state, done)
    }

    async fn commit(&mut self, sql: &'static str, params: &[Param<'_>]) -> Rows {
        self.state = State::Running;
        let commit = self.frame.unwrap_or(&PLAIN).commit;
        let named = match commit == DIRECT.commit {
            true => self
                .name(sql, params)
                .await
                .map_err(|failure| Failure::BeforeCommit(failure.into()))?,
            false => None,
        };
        let (rows, ended) = join(self.rows(sql, named, params), self.batch_execute(commit)).await;
        // COMMIT reports success on an aborted transaction, so the statement's verdict comes first.
        let rows = rows.map_err(Failure::ahead_of_commit)?;
        ended?;
        (self.frame, self.state) = (None, State::Settled);
        Ok(rows)
    }

    async fn run(
        &mut self,
        first: Call<'_>,
        last: Call<'_>,
    ) -> Result<(Vec<Row>, Vec<Row>), Failure> {
        (self.frame, self.state) = (Some(&PLAIN), State::Running);
        let (begun, first, last, ended) = join4(
            self.batch_execute(BEGIN_UPKEEP),
            self.rows(first.0, None, first.1),
            self.rows(last.0, None, last.1),
            self.batch_execute(PLAIN.commit),
        )
        .await;
        let first = begun.map_err(|error| Failure::from(error).at_begin()).and(first);
        let first = self.answered(State::Running, first)?;
        let last = last.map_err(Failure::ahead_of_commit)?;
        ended?;
        (self.frame, self.state) = (None, State::Settled);
        Ok((first, last))
    }

    async fn rollback(&mut self) -> Result<bool, Failure> {
        self.state = State::Spoiled;
        let Frame { check, rollback, .. } = self.frame.unwrap_or(&PLAIN);
        let (check, rollback) = (self.batch_execute(check), self.batch_execute(rollback));
        // Through a pooler the check is answered before ROLLBACK is sent. Otherwise a lost reply to
        // ROLLBACK would look as if the handler had ended the transaction.
        let (checked, undone) = match self.direct {
            true => join(check, rollback.map(Some)).await,
            false => (check.await, timeout(CLEAN_UP / 2, rollback).await.ok()),
        };
        if let Some(Ok(())) = undone {
            (self.frame, self.state) = (None, State::Settled);
        }
        if checked.is_err_and(|error| Failure::from(error).is_out_of_transaction()) {
            return Ok(true);
        }
        Ok(undone.transpose().map(|_| false)?)
    }

    fn is_closed(&self) -> bool {
        tokio_postgres::Client::is_closed(self)
    }

    fn lend(&mut self) {
        self.state = State::Running;
    }
}

fn typed<'a>(param: &'a Param<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match param {
        Param::Int(value) => (value, Type::INT8),
        Param::Text(value) => (value, Type::TEXT),
        Param::Bytes(value) => (value, Type::BYTEA),
        Param::Ints(values) => (values, Type::INT8_ARRAY),
        Param::Texts(values) => (values, Type::TEXT_ARRAY),
        Param::Blobs(values) => (values, Type::BYTEA_ARRAY),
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
            Some(said) => Self::Server(
                ServerError::new(
                    said.code().code(),
                    said.message(),
                    said.constraint(),
                    said.parsed_severity() != Some(Severity::Error),
                )
                .within(said.where_()),
            ),
            None => Self::connection(error),
        }
    }
}

impl From<PoolError> for Failure {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => Self::from(error).at_login(),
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
        Failure::from(self).in_handler()
    }
}

/// Whether the connection was lost. Not every I/O error means that, since the driver also uses one
/// for what it cannot encode or parse.
fn is_lost(error: &tokio_postgres::Error) -> bool {
    let kind = error.source().and_then(|cause| cause.downcast_ref()).map(io::Error::kind);
    error.is_closed()
        || !matches!(kind, None | Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData))
}
