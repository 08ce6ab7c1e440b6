//! A request inside the caller's own transaction.
//!
//! It stays out of the line of duplicates, since what it reads may be its transaction's own
//! uncommitted record.

use std::ops::{Deref, DerefMut};

use scopeguard::ScopeGuard;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::handler::Handler;
use super::nesting::Owner;
use super::notes::Notes;
use super::open_claim::Stopped;
use super::settings::bounded;
use super::telemetry::Observer;
use super::{Acquired, Ledger, Outcome, decision, nesting};
use crate::encoding;
use crate::fingerprint::Taken;
use crate::model::{Content, Error, RequestId, Schedule, State};
use crate::store::{Claim, Claimed, IdempotencyStore, JoinStore, Purpose, Receipt};

/// The caller's transaction, as the handler of [`Ledger::execute_in`] sees it. It derefs to that
/// transaction, also mutably.
pub struct Joined<'t, C> {
    transaction: &'t mut C,
    notes: Notes,
}

impl<C> Joined<'_, C> {
    /// As [`Tx::set_reference`](crate::Tx::set_reference).
    ///
    /// # Errors
    /// As that.
    pub fn set_reference(&self, reference: impl Into<String>) -> Result<(), Error> {
        self.notes.set_reference(reference.into())
    }

    /// As [`Tx::enqueue`](crate::Tx::enqueue).
    ///
    /// # Errors
    /// As that.
    pub fn enqueue(&self, topic: &str, body: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.enqueue_with(topic, body, Schedule::now())
    }

    /// As [`Tx::enqueue_with`](crate::Tx::enqueue_with).
    ///
    /// # Errors
    /// As that.
    pub fn enqueue_with(
        &self,
        topic: &str,
        body: &(impl Serialize + ?Sized),
        schedule: Schedule,
    ) -> Result<(), Error> {
        self.notes.enqueue(topic, body, schedule)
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
    /// PostgreSQL may fail and end the session.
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
    #[expect(clippy::manual_async_fn, reason = "only a stated `Send` holds under `tokio::spawn`")]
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
            // Called as a `FnOnce`, whose future is the one that is known to be `Send`.
            let handler = async move |tx: &mut Joined<'_, C>| handler(tx).await;
            match self.join(transaction, id, payload, handler, &mut observer).instrument(span).await
            {
                Ok(outcome) => {
                    observer.end(if outcome.replayed { "replayed" } else { "created" });
                    Ok(outcome)
                }
                Err(stopped) => Err(stopped.report(observer)),
            }
        }
    }

    /// After your commit of an [`execute_in`](Self::execute_in), or one whose verdict was lost, says
    /// whether the request is stored. It also wakes this process's relays, and waits for a
    /// synchronous standby. It borrows a connection from the store's own pool.
    ///
    /// `false` is certain: it first waits, as a duplicate would, for a commit that is still under way.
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
        if !reading.extras.follow_ups.is_empty() {
            self.signals().follow_ups.send_replace(());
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
        let (payload, kept) = self.fingerprint(id, payload, Taken::AsValue)?;
        if nesting::would_join_itself(self.address(), id, S::SINGLE_WRITER) {
            return Err(Error::Nested { id: id.clone() }.into());
        }
        let (store, settings) = (self.store(), &self.settings);
        let deadlines = settings.deadlines(Instant::now() + settings.wait);
        let claim = Claim::new(id, settings.window(id.operation()), deadlines);
        let part = (transaction, store.part(nesting::depth()));
        let mut guard = scopeguard::guard(part, |(tx, part)| store.abandon_in(tx, &part));
        let (transaction, part) = &mut *guard;

        let won = match bounded(deadlines.store, store.claim_in(transaction, part, &claim)).await? {
            Claimed::Won((), reading) => reading,
            Claimed::Found(reading) => {
                ScopeGuard::into_inner(guard);
                return Ok(decision::replayed(id, &payload, &reading)?);
            }
        };
        let carrying_out = async {
            if decision::is_forgotten(id, won.extras.horizon) {
                return Err(decision::expired(id, None).into());
            }
            observer.claimed();
            let mut joined =
                Joined { transaction: &mut **transaction, notes: Notes::new(settings.size) };
            let handling = nesting::inside(
                self.address(),
                [id.clone()].into(),
                Owner::Caller,
                handler(&mut joined),
            );
            let late = |_| Error::HeldTooLong { limit: settings.hold };
            let value =
                timeout(settings.hold, handling).await.map_err(late)?.map_err(Stopped::Handler)?;
            let (bytes, value) = encoding::round_trip(&value, Content::Result, settings.size)?;
            let added = joined.notes.take();
            let receipt = Receipt {
                reference: added.reference,
                ..self.receipt(id, payload.fingerprint, kept, bytes)
            };
            #[cfg(feature = "testing")]
            self.faults().before_commit(std::slice::from_ref(id))?;
            let finishing = store.finish_in(transaction, part, receipt, added.follow_ups);
            bounded(Instant::now() + settings.hold, finishing).await?;
            Ok(Outcome { value, replayed: false })
        };
        let outcome = carrying_out.await;
        if outcome.is_err() {
            match bounded(Instant::now(), store.undo_in(transaction, part)).await {
                Ok(()) => {}
                Err(Error::TransactionEnded) => return Err(Error::TransactionEnded.into()),
                Err(_) => return outcome,
            }
        }
        ScopeGuard::into_inner(guard);
        outcome
    }
}
