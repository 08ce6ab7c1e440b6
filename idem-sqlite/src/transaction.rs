//! A turn on the writing connection, from `BEGIN IMMEDIATE` to its end.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::Error;
use idem_core::store::{Enqueued, JobUpdate, Savepoints, async_trait};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::OwnedMutexGuard;

use crate::connection::{Opener, blocking, pause};
use crate::error::{failed_commit, failure, permanent, rejected};
use crate::writer::{Watch, Writer};

/// An open write transaction. It derefs to the connection, and rolls back if dropped before
/// [`commit`](Self::commit). Every other writer waits for it, so keep it short.
pub struct Transaction {
    writer: OwnedMutexGuard<Writer>,
    files_astray: bool,
    pub(crate) follow_ups: Vec<Enqueued>,
    pub(crate) job: Option<JobUpdate>,
}

impl Transaction {
    pub(crate) async fn begin(
        writer: OwnedMutexGuard<Writer>,
        opener: &Arc<Opener>,
        wait: Duration,
    ) -> Result<Self, Error> {
        let mut this = Self { writer, files_astray: false, follow_ups: Vec::new(), job: None };
        // Without a rival process this does not block, and it saves a trip to another thread.
        if !this.writer.spoiled {
            match this.try_begin(None) {
                Err(Error::StoreBusy) => {}
                done => return done.map(|()| this),
            }
        }
        let (opener, deadline) = (opener.clone(), Instant::now() + wait);
        blocking(move || {
            if this.writer.spoiled {
                let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
                let connection = opener.reopen(&this.writer.files, flags)?;
                this.writer.replace(connection).map_err(failure)?;
            }
            this.try_begin(Some(deadline)).map(|()| this)
        })
        .await
    }

    fn try_begin(&mut self, busy_until: Option<Instant>) -> Result<(), Error> {
        while !self.writer.files.try_turn().map_err(permanent)? {
            if busy_until.is_none_or(|at| Instant::now() >= at) {
                return Err(Error::StoreBusy);
            }
            pause();
        }
        self.check_files().map_err(permanent)?;
        self.writer.watch.with(|watch| watch.busy_until = busy_until);
        let begun = self.writer.run("BEGIN IMMEDIATE");
        self.writer.watch.with(|watch| *watch = Watch::default());
        begun.map_err(failure)
    }

    fn check_files(&mut self) -> std::io::Result<()> {
        self.writer.files.check().inspect_err(|_| self.files_astray = true)
    }

    /// Interrupts any statement that is still running after `limit`.
    pub(crate) fn limit(&self, limit: Duration) {
        self.writer.watch.with(|watch| watch.interrupt_at = Some(Instant::now() + limit));
    }

    /// Until the log is emptied, it and the file hold the old versions of the pages.
    pub(crate) fn empty_log_on_commit(&self) {
        self.writer.watch.with(|watch| watch.empty_log = true);
    }

    pub(crate) fn tried_to_commit(&self) -> bool {
        self.writer.watch.with(|watch| watch.vetoed_commit)
    }

    /// Commits, and syncs the log to disk.
    ///
    /// # Errors
    /// [`Error::CommitRejected`] or [`Error::CommitUnknown`], or [`Error::TransactionEnded`] if a
    /// statement had already ended the transaction.
    pub async fn commit(self) -> Result<(), Error> {
        self.commit_with(|_| Ok(())).await
    }

    /// `last` makes the ledger's own writes, once it is known that the transaction is still ours.
    pub(crate) async fn commit_with(
        self,
        last: impl FnOnce(&Self) -> rusqlite::Result<()>,
    ) -> Result<(), Error> {
        let rolled_back = self.writer.watch.with(|watch| {
            watch.interrupt_at = None;
            watch.rolled_back
        });
        if rolled_back {
            return Err(Error::TransactionEnded);
        }
        last(&self).map_err(rejected)?;
        // The guard goes along, so that a dropped future cannot free the connection mid-commit.
        let committing = tokio::task::spawn_blocking(move || self.commit_here());
        committing.await.map_err(|error| Error::CommitUnknown { source: error.into() })?
    }

    /// Blocks the thread.
    pub(crate) fn commit_here(mut self) -> Result<(), Error> {
        self.check_files()
            .map_err(|error| Error::CommitRejected { retryable: false, source: error.into() })?;
        if self.writer.files.lost_write_lock() {
            let cause = "this process lost SQLite's write lock by opening and closing the -shm file, as a copy of it does; use SqliteStore::backup";
            return Err(Error::CommitRejected { retryable: true, source: cause.into() });
        }
        self.writer.watch.with(|watch| watch.may_commit = true);
        self.writer.run("COMMIT").map_err(failed_commit)?;
        self.check_files().map_err(|error| Error::CommitUnknown { source: error.into() })
    }

    fn step(&self, sql: &str) -> Result<(), Error> {
        if self.writer.watch.with(|watch| watch.rolled_back) {
            return Err(Error::TransactionEnded);
        }
        self.execute_batch(sql).map_err(failure)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let seen = self.writer.watch.with(std::mem::take);
        let stuck = !self.is_autocommit() && self.writer.run("ROLLBACK").is_err();
        self.writer.watch.with(|watch| *watch = Watch::default());
        self.writer.spoiled |= seen.rolled_back || stuck;
        if self.files_astray {
            self.writer.rescue();
        }
        self.writer.files.end_turn();
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.writer.connection
    }
}

#[async_trait]
impl Savepoints for Transaction {
    async fn save(&mut self) -> Result<(), Error> {
        self.step("SAVEPOINT idem_savepoint")
    }

    async fn release(&mut self) -> Result<(), Error> {
        self.step("RELEASE idem_savepoint")
    }

    async fn undo(&mut self) -> Result<(), Error> {
        self.step("ROLLBACK TO idem_savepoint; RELEASE idem_savepoint")
    }
}
