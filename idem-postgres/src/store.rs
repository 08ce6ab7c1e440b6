//! The store, and how it borrows connections from the application's pool.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use idem_core::Error;
use tokio::time::{Instant, timeout_at};

use crate::driver::Driver;
use crate::migrate;

/// The ledger in PostgreSQL, on a pool of type `P`. Name it through
/// [`PostgresStore`](crate::PostgresStore).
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
}

impl<P> std::fmt::Debug for Store<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
