//! The store, and how it borrows connections from the application's pool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use idem_core::Error;
use idem_core::store::timestamp;
use tokio::time::Instant;

use crate::driver::{BEGIN_UPKEEP, Driver, Param, Pool, Row, Session};
use crate::guesses::Guesses;
use crate::migrate::{self, Place};

const UPKEEP: &str = "SELECT idem_begin_upkeep($1)";

/// The ledger in PostgreSQL, on a pool of type `P`. Name it through `PostgresStore` or `SqlxStore`.
pub struct Store<P: Pool> {
    pool: P,
    driver: Arc<P::Driver>,
    schema_checked: Arc<AtomicBool>,
    pub(crate) guesses: Arc<Guesses>,
}

impl<P: Pool> Store<P> {
    /// A store on `pool`. It does not connect yet.
    pub fn new(pool: P) -> Self {
        Self {
            driver: Arc::new(pool.clone().driver()),
            pool,
            schema_checked: Arc::default(),
            guesses: Arc::default(),
        }
    }

    /// The pool.
    pub fn pool(&self) -> &P {
        &self.pool
    }

    /// Brings the ledger on the search path up to date, in one transaction. If the database has no
    /// ledger, it creates one in the path's first schema. Any number of processes may call it at once.
    ///
    /// It puts back a function that has been dropped, except `idem_schema_version`, by which it finds the
    /// ledger. If the ledger is not on the path, it fails and names the ledger's schema, since a second
    /// ledger would know none of its keys.
    ///
    /// Where the role `anon` or `authenticated` exists, every migration leaves the functions only to the roles
    /// that have a privilege on `idem_requests`. The owner's call also does so if it finds that one of the
    /// two can call them.
    ///
    /// # Errors
    /// [`Error::Schema`] if the ledger is not on the path or belongs to a later version of idem, or
    /// the database's failure. It gives up after 30 seconds, or 10 minutes if there is work to do.
    pub async fn migrate(&self) -> Result<(), Error> {
        migrate::run(&*self.driver, Place::OnPath).await
    }

    /// [`migrate`](Self::migrate) for a ledger of its own in the first schema of the search path,
    /// such as one tenant's. It shares no keys with the ledgers of other schemas.
    /// `idem migrate --separate` does the same.
    ///
    /// # Errors
    /// As [`migrate`](Self::migrate).
    pub async fn migrate_separate(&self) -> Result<(), Error> {
        migrate::run(&*self.driver, Place::FirstSchema).await
    }

    /// A connection to a database whose ledger this version can use.
    pub(crate) async fn session(
        &self,
        deadline: Instant,
    ) -> Result<<P::Driver as Driver>::Session, Error> {
        let mut session = self.driver.session(Some(deadline)).await?;
        if !self.schema_checked.load(Ordering::Relaxed) {
            migrate::check(&mut session).await?;
            self.schema_checked.store(true, Ordering::Relaxed);
        }
        Ok(session)
    }

    /// Runs one statement in a transaction of its own, and gives the database's time too. On
    /// tokio-postgres that takes one round trip.
    pub(crate) async fn upkeep(
        &self,
        sql: &'static str,
        params: &[Param<'_>],
        deadline: Instant,
    ) -> Result<(Vec<Row>, SystemTime), Error> {
        let mut session = self.session(deadline).await?;
        let (begun, rows) = session.run((UPKEEP, &[lock_wait(deadline)]), (sql, params)).await?;
        Ok((rows, Row::only(begun)?.some(Row::time)?))
    }

    /// [`upkeep`](Self::upkeep) for a statement that takes the time as a parameter, since on Citus
    /// each worker would otherwise read its own clock. It takes a round trip more.
    pub(crate) async fn upkeep_at<'a>(
        &self,
        sql: &'static str,
        params: impl FnOnce(Param<'a>) -> Vec<Param<'a>>,
        deadline: Instant,
    ) -> Result<(Vec<Row>, SystemTime), Error> {
        let mut session = self.session(deadline).await?;
        let begun = session.begin(BEGIN_UPKEEP, UPKEEP, &[lock_wait(deadline)]).await?;
        let now = Row::only(begun)?.some(Row::time)?;
        Ok((session.commit(sql, &params(timestamp(now).into())).await?, now))
    }
}

/// A `lock_timeout` of zero means for ever, and one near zero fails on locks that are taken only
/// for an instant.
pub(crate) const SHORTEST_LOCK_WAIT: Duration = Duration::from_millis(100);

/// The time until `deadline`, as a `lock_timeout`.
pub(crate) fn lock_wait(deadline: Instant) -> Param<'static> {
    (deadline - Instant::now()).max(SHORTEST_LOCK_WAIT).into()
}

impl<P: Pool> Clone for Store<P> {
    fn clone(&self) -> Self {
        let (driver, schema_checked) = (self.driver.clone(), self.schema_checked.clone());
        Self { pool: self.pool.clone(), driver, schema_checked, guesses: self.guesses.clone() }
    }
}

impl<P: Pool> std::fmt::Debug for Store<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
