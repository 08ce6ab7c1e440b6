//! A request under a savepoint in the caller's own transaction.
//!
//! It stays out of the queue of duplicates. What it reads may be its transaction's own uncommitted
//! record, which must not be passed to other attempts.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use scopeguard::ScopeGuard;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use tracing::Instrument;

use super::drive::{Stopped, Undone};
use super::handler::Handler;
use super::hold::Tries;
use super::nesting::Owner;
use super::notes::Notes;
use super::request::{Request, seal};
use super::settings::bounded;
use super::telemetry::Observer;
use super::{Acquired, Ledger, Outcome, additions, decision, nesting};
use crate::fingerprint::Taken;
use crate::model::{Error, RequestId, State};
use crate::store::{Claim, Claimed, IdempotencyStore, JoinStore, Purpose, Savepoints};

/// The caller's transaction, as the handler of [`Ledger::execute_in`] sees it. It derefs to that
/// transaction, also mutably.
pub struct Joined<'t, C> {
    transaction: &'t mut C,
    notes: Notes,
    savepoints: fn(&mut C) -> Box<dyn Savepoints + '_>,
}

impl<C> Joined<'_, C> {
    additions::set_reference!();
    additions::enqueue!();

    pub(crate) fn outbox(&self) -> &Notes {
        &self.notes
    }
}

impl<C: Send> Joined<'_, C> {
    /// Runs `part` so that its `Err` undoes only its own writes and follow-ups, as
    /// [`Tx::savepoint`](crate::Tx::savepoint) does.
    ///
    /// # Errors
    /// The error of `part`, or the database's.
    pub fn savepoint<T: Send, E, F>(&mut self, part: F) -> impl Future<Output = Result<T, E>> + Send
    where
        E: From<Error> + Send,
        F: AsyncFnOnce(&mut Joined<'_, C>) -> Result<T, E> + Send,
        F: for<'a, 't> Handler<&'a mut Joined<'t, C>, Result<T, E>, Future: Send>,
    {
        self.decline_if(|_| false, part)
    }

    /// Runs `part`, and undoes its writes, follow-ups and reference if its value `is_refusal`, as
    /// [`Tx::decline_if`](crate::Tx::decline_if) does.
    ///
    /// # Errors
    /// As [`savepoint`](Self::savepoint).
    #[expect(clippy::manual_async_fn, reason = "only a stated `Send` works under `tokio::spawn`")]
    pub fn decline_if<T: Send, E, F>(
        &mut self,
        is_refusal: impl FnOnce(&T) -> bool + Send,
        part: F,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        E: From<Error> + Send,
        F: AsyncFnOnce(&mut Joined<'_, C>) -> Result<T, E> + Send,
        F: for<'a, 't> Handler<&'a mut Joined<'t, C>, Result<T, E>, Future: Send>,
    {
        async move { additions::decline_if!(self, is_refusal, part) }
    }

    fn savepoints(&mut self) -> Box<dyn Savepoints + '_> {
        (self.savepoints)(self.transaction)
    }
}

impl<C> Deref for Joined<'_, C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.transaction
    }
}

impl<C> DerefMut for Joined<'_, C> {
    fn deref_mut(&mut self) -> &mut C {
        self.transaction
    }
}

impl<S: IdempotencyStore> Ledger<S> {
    /// [`execute`](Self::execute) inside a transaction of your own, which you then commit.
    ///
    /// Every outcome, even a replay, is provisional until that commit, so answer nobody before it.
    /// What you write outside `handler` happens on every attempt.
    ///
    /// If the handler returns `Err`, its writes are undone and the rest of the transaction stands.
    /// If it panics or is dropped, a commit stores all of the request or none of it, and on
    /// PostgreSQL may fail and end the session. If the transaction ends under the handler, its later
    /// writes commit by themselves, so the key is held for an operator and your commit fails.
    ///
    /// Use the transaction for nothing else while this runs. SeaORM's shared reference lets you, but
    /// such a write lands in the request's savepoint, and is undone if the handler fails.
    ///
    /// A second call beside the first is `InvalidArgument`, and so is a call on a connection that is in no
    /// transaction. If the same key comes twice in one transaction, the second call replays the first.
    ///
    /// A first attempt keeps its lock until you commit, so run many requests with `execute_batch`. A replay keeps
    /// no lock. If the handler's writes cannot be undone for certain, as when a statement is still running or the
    /// connection is lost, the error is `RetryTransaction`.
    ///
    /// # Errors
    /// The handler's error, or one that [`execute`](Self::execute) could give. After
    /// [`Error::RetryTransaction`], roll back and start the whole transaction again.
    ///
    /// # Example: create an order in a transaction of your own
    ///
    /// sqlx, tokio-postgres, SeaORM and diesel-async each have a feature, and need no adapter. Any other
    /// driver needs one like this.
    ///
    /// ```
    /// use idem::sqlite::rusqlite::{Connection, OptionalExtension, params_from_iter, types::Value};
    /// use idem::sqlite::{Sql, SqlError};
    ///
    /// struct Adapter;
    ///
    /// impl Sql<Adapter> for Connection {
    ///     async fn run(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<Value>, SqlError> {
    ///         let row = self.query_row(sql, params_from_iter(values), |row| {
    ///             (0..row.as_ref().column_count()).map(|column| row.get(column)).collect()
    ///         });
    ///         row.optional().map(Option::unwrap_or_default).map_err(|error| {
    ///             SqlError::new(error.sqlite_error().map(|it| it.extended_code), error.to_string())
    ///         })
    ///     }
    /// }
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// # let ledger = idem::Ledger::new(idem::sqlite::SqliteStore::open(&path).await?);
    /// # let mut connection = Connection::open(&path)?;
    /// # connection.execute_batch("CREATE TABLE orders (sku TEXT)")?;
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// for attempt in 1..=3 {
    ///     connection.execute_batch("BEGIN")?;
    ///     let outcome = ledger.execute_in(&mut connection, &id, "FILTER-5", async |tx| {
    ///         tx.execute("INSERT INTO orders (sku) VALUES (?1)", ["FILTER-5"])?;
    ///         anyhow::Ok(tx.last_insert_rowid())
    ///     }).await?;
    ///     connection.execute_batch("COMMIT")?;
    ///
    ///     assert_eq!(outcome.value, 1);
    ///     assert_eq!(outcome.replayed, attempt > 1);
    /// }
    /// # Ok(()) }
    /// ```
    #[expect(clippy::manual_async_fn, reason = "only a stated `Send` works under `tokio::spawn`")]
    pub fn execute_in<C, Via, P, T, E, F>(
        &self,
        transaction: &mut C,
        id: &RequestId,
        payload: &P,
        handler: F,
    ) -> impl Future<Output = Result<Outcome<T>, E>> + Send
    where
        S: JoinStore<C, Via>,
        C: Send,
        P: Serialize + Sync + ?Sized,
        T: Serialize + DeserializeOwned + Send,
        E: From<Error> + Send,
        F: AsyncFnOnce(&mut Joined<'_, C>) -> Result<T, E> + Send,
        F: for<'a, 't> Handler<&'a mut Joined<'t, C>, Result<T, E>, Future: Send>,
    {
        async move {
            let mut observer = Observer::start(id);
            let span = observer.span.clone();
            // The handler is called as a `FnOnce`, since the bounds say `Send` only of that call's
            // future.
            let handler = async move |tx: &mut Joined<'_, C>| handler(tx).await;
            match self.join(transaction, id, payload, handler, &mut observer).instrument(span).await
            {
                // Whether it commits is up to the caller, so it is not counted as created.
                Ok(outcome) => Ok(observer.report("joined", Ok(outcome))?),
                Err(stopped) => {
                    observer.stop(&stopped);
                    Err(stopped.into_error())
                }
            }
        }
    }

    /// After your commit of an [`execute_in`](Self::execute_in) has succeeded, wakes this process's
    /// relays and workers, and waits for a synchronous standby. It borrows a connection from the store's own pool.
    ///
    /// It says whether some attempt has stored the request. `false` is certain: it first waits, as a
    /// duplicate would, for a commit that is still under way. `true` does not say which attempt it
    /// was. So if your commit's verdict is lost, throw your answer away and run the transaction
    /// again: `execute_in` then replays what was stored, or carries the request out.
    ///
    /// # Errors
    /// Any error means that it is not known. [`Error::InProgress`] or [`Error::StoreBusy`] if a
    /// transaction that may have the request is still open, [`Error::CommitUnknown`] if the standby
    /// does not confirm it, [`Error::NeedsReconciliation`] if it is held, [`Error::Expired`] if its
    /// key may have been forgotten, or the database's failure.
    pub async fn confirm(&self, id: &RequestId) -> Result<bool, Error> {
        let read = || self.read(id, Purpose::Answer, self.settings.patience());
        let mut reading = read().await?;
        if reading.record.is_none() {
            match self.acquire(id, None, false).await? {
                Acquired::Won(open) => return open.roll_back().await.map(|()| false),
                Acquired::Lost(_) => reading = read().await?,
            }
        }
        let topics = reading.extras.follow_ups.iter().map(|follow_up| &follow_up.topic);
        self.signals().follow_ups.wake(super::relays::topics_of(topics));
        // The record does not say whether the request started a job, so wake the workers if any
        // `execute_in` has.
        if self.shared.joined_starts_jobs.load(Relaxed) {
            self.signals().jobs.send_replace(());
        }
        match reading.record.map(|record| record.header.state) {
            Some(State::Held) => Err(Error::NeedsReconciliation { id: id.clone() }),
            Some(state) => Ok(matches!(state, State::Completed | State::Expired)),
            None => Err(Error::InProgress { id: id.clone() }),
        }
    }

    async fn join<C, Via, P, T, E>(
        &self,
        transaction: &mut C,
        id: &RequestId,
        payload: &P,
        handler: impl AsyncFnOnce(&mut Joined<'_, C>) -> Result<T, E>,
        observer: &mut Observer,
    ) -> Result<Outcome<T>, Stopped<E>>
    where
        S: JoinStore<C, Via>,
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
    {
        let mut request = Request::new(self, id, payload, Taken::AsValue)?;
        nesting::check_join(self, id)?;
        let (store, settings) = (self.store(), &*self.settings);
        // Declared before the guard, and so dropped after it. If this call is dropped, the guard
        // sends the statement that holds the key before any retry in this process goes on.
        let exposure;
        let part = (transaction, store.part(nesting::depth(), request.held()));
        let mut guard = scopeguard::guard(part, |(tx, part)| store.abandon_in(tx, &part));
        let (transaction, part) = &mut *guard;

        let deadline = Instant::now() + settings.wait;
        let won = loop {
            let deadlines = settings.deadlines(deadline);
            let nested = nesting::check_write(self, None).is_err();
            let claim =
                Claim { nested, ..Claim::new(id, settings.window(id.operation()), deadlines) };
            let claiming = async { Ok(store.claim_in(transaction, part, &claim).await) };
            let reading =
                match bounded(deadlines.store, claiming).await.map_err(must_roll_back)?? {
                    Claimed::Won((), reading) => reading,
                    Claimed::Found(reading) => {
                        ScopeGuard::into_inner(guard);
                        return Ok(request.replay(&reading)?);
                    }
                };
            let Some(rival) = self.exposed().rival([id]) else { break reading };
            self.undo(&mut **transaction, part, id, settings.patience()).await?;
            if S::SINGLE_WRITER {
                // The rival needs the write lock to hold its key, and only the end of the caller's
                // whole transaction frees that lock.
                return Err(must_roll_back(Error::InProgress { id: id.clone() }).into());
            }
            rival.outlast(deadline).await?;
        };

        let (ids, until) = (Arc::<[_]>::from([id.clone()]), Instant::now() + settings.hold_limit);
        exposure = self.exposed().enter(ids.clone(), until);
        let carrying_out = async {
            decision::check_horizon(id, &won)?;
            observer.claimed();
            let (notes, savepoints) = (Notes::new(self, id), S::savepoints);
            let mut joined = Joined { transaction: &mut **transaction, notes, savepoints };
            let result =
                self.handle(ids.clone(), Owner::Caller, until, handler(&mut joined)).await?;
            let mut receipt = request.unsealed();
            let outcome = seal(&mut receipt, &result, settings)?;
            joined.notes.check(self, &ids)?;
            let follow_ups = joined.notes.take(&mut receipt);
            self.shared.joined_starts_jobs.fetch_or(!receipt.jobs.is_empty(), Relaxed);
            let finishing = store.finish_in(transaction, part, receipt, follow_ups);
            bounded(Instant::now() + settings.hold_limit, finishing).await?;
            Ok(outcome)
        };
        let mut outcome = carrying_out.await;
        if outcome.is_err() {
            exposure.keep_until_dropped();
            // Past the hold limit, a statement of the handler's may still be running, for any
            // length of time. The undo would queue behind it, so it gets only the grace period.
            let deadline =
                self.check_hold_limit(until).map_or(Instant::now(), |()| settings.patience());
            match self.undo(&mut **transaction, part, id, deadline).await {
                Err(unknown @ Error::RetryTransaction { .. }) => return Err(unknown.into()),
                Err(escaped) => outcome = Err(escaped.into()),
                Ok(()) => {}
            }
        }
        ScopeGuard::into_inner(guard);
        outcome
    }

    /// Undoes a part whose claim was won. If this fails, report its error, and not the one that
    /// caused the undo.
    async fn undo<C, Via>(
        &self,
        transaction: &mut C,
        part: &mut S::Part,
        id: &RequestId,
        deadline: Instant,
    ) -> Result<(), Error>
    where
        S: JoinStore<C, Via>,
    {
        match bounded(deadline, self.store().undo_in(transaction, part)).await.into() {
            Undone::Clean => Ok(()),
            Undone::Unknown(cause) => Err(must_roll_back(cause)),
            Undone::Escaped => {
                let mut tries = Tries::new(self, id);
                loop {
                    let holding = self.store().hold_in(transaction, part);
                    let held = bounded(self.settings.patience(), holding).await;
                    if let Some(error) = tries.end(held).await {
                        return Err(error);
                    }
                }
            }
        }
    }
}

/// Wraps `cause` as `RetryTransaction`, for a transaction that the caller has to roll back. After
/// any other error the caller may think it safe to commit.
fn must_roll_back(cause: Error) -> Error {
    match cause {
        Error::RetryTransaction { .. } => cause,
        _ => Error::RetryTransaction { source: cause.into() },
    }
}
