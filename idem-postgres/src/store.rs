//! The store, and how it borrows connections from the application's pool.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use idem_core::Error;
use tokio::time::{Instant, timeout_at};

use crate::driver::{Driver, Param, Row, Session};
use crate::migrate::{self, BEGIN_READ_COMMITTED};

/// Every statement has an index made for it, which stale statistics must not talk the planner out of.
/// The last setting frees the locks of a client that freezes before its `COMMIT`.
const PREPARE_BATCH: &str = "SELECT idem_ms(idem_now()), set_config('lock_timeout', $1::text, true),
    set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true),
    idem_tighten('idle_in_transaction_session_timeout', $1::bigint + 2000)";

/// The ledger in PostgreSQL, on a pool of type `P`. Name it through `PostgresStore` or `SqlxStore`.
#[derive(Clone)]
pub struct Store<P> {
    pool: P,
    schema_checked: Arc<AtomicBool>,
}

impl<P: Driver> Store<P> {
    /// A store on `pool`. It does not connect yet.
    pub fn new(pool: P) -> Self {
        Self { pool, schema_checked: Arc::default() }
    }

    /// The pool.
    pub fn pool(&self) -> &P {
        &self.pool
    }

    /// Creates the ledger's tables and functions unless they are there. Any number of processes
    /// may call it at once.
    ///
    /// # Errors
    /// [`Error::Schema`] if the ledger belongs to another version of idem, or the database's
    /// failure. It gives up after 30 seconds.
    pub async fn migrate(&self) -> Result<(), Error> {
        migrate::run(&self.pool).await
    }

    /// A connection to a database whose ledger this version can use.
    pub(crate) async fn session(&self, deadline: Instant) -> Result<P::Session, Error> {
        let mut borrowing = pin!(self.pool.session());
        let mut session = match timeout_at(deadline, &mut borrowing).await {
            Ok(session) => session?,
            Err(_) if self.pool.is_exhausted() => return Err(Error::StoreBusy),
            // Opening a connection is not waiting one's turn. The ledger bounds it.
            Err(_) => borrowing.await?,
        };
        if !self.schema_checked.load(Ordering::Relaxed) {
            migrate::check(&mut session).await?;
            self.schema_checked.store(true, Ordering::Relaxed);
        }
        Ok(session)
    }

    /// Runs one statement in a transaction of its own, and gives the database's time too. At
    /// READ COMMITTED it neither fails on a conflict, nor makes the application's transactions fail.
    pub(crate) async fn batch(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
        deadline: Instant,
    ) -> Result<(Vec<Row>, SystemTime), Error> {
        let mut session = self.session(deadline).await?;
        let begun =
            session.begin(BEGIN_READ_COMMITTED, PREPARE_BATCH, &[lock_wait(deadline)]).await?;
        let now = Row::only(begun)?.some(Row::time)?;
        Ok((session.commit(sql, params).await?, now))
    }
}

/// A `lock_timeout`. Zero would mean for ever, and next to zero fails on locks held for an instant.
pub(crate) fn lock_wait(deadline: Instant) -> Param<'static> {
    (deadline - Instant::now()).max(Duration::from_millis(100)).into()
}

impl<P> std::fmt::Debug for Store<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
