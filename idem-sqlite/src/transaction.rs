//! A turn on the writing connection, which is a transaction, or a savepoint in one that requests share.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::Error;
use idem_core::store::{Enqueued, JobUpdate, Savepoints, async_trait};
use rusqlite::{Connection, OpenFlags};

use crate::committer;
use crate::connection::Opener;
use crate::error::{failure, rejected, unknown};
use crate::group::{Group, RELEASE, SAVE, State, UNDO, Verdict, lost};
use crate::offer::offered;
use crate::queue::Turn;
use crate::waiting::blocking;

/// Statements are interrupted this long after the hold limit. The ledger's own timer starts a
/// moment later, and before it fires an interrupt would be reported as the handler's error.
const HOLD_LIMIT_MARGIN: Duration = Duration::from_millis(500);

/// An open write transaction. It derefs to the connection, and rolls back if dropped before
/// [`commit`](Self::commit). Every other writer waits for it, so keep it short.
pub struct Transaction {
    turn: Turn,
    place: Place,
    /// It is a request's, so a pragma that it runs must not reach the next one.
    lent: bool,
    pub(crate) follow_ups: Vec<Enqueued>,
    pub(crate) job: Option<JobUpdate>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// In a transaction of its own.
    Alone,
    /// Under a savepoint in a transaction of its own, which becomes a group when it finishes.
    First,
    /// Under a savepoint in a group's transaction.
    Member,
    /// In a group's transaction, with its savepoint released. Only the whole group can be undone.
    Merged,
    /// Its writes are committed, undone or left to a group.
    Out,
}

impl Transaction {
    /// `None` if the future was not polled in time to take the lock, and has to queue again.
    pub(crate) async fn begin(
        turn: Turn,
        opener: &Arc<Opener>,
        wait: Duration,
        may_share: bool,
    ) -> Result<Option<Self>, Error> {
        if turn.writer.group.is_some() {
            return Self::new(turn, Place::Member).placed(may_share).map(Some);
        }
        let locked = Self::new(turn, Place::Alone).lock(opener, wait).await?;
        locked.map(|this| this.placed(may_share)).transpose()
    }

    /// For a turn that has the write lock already.
    pub(crate) fn begun(turn: Turn, may_share: bool) -> Result<Self, Error> {
        Self::new(turn, Place::Alone).placed(may_share)
    }

    fn new(turn: Turn, place: Place) -> Self {
        Self { turn, place, lent: false, follow_ups: Vec::new(), job: None }
    }

    /// Opens its savepoint, if it will share the commit.
    fn placed(mut self, may_share: bool) -> Result<Self, Error> {
        if self.place == Place::Alone {
            // If nobody else is waiting there is nobody to share with, so skip the savepoint.
            let shares = may_share && self.turn.others_wait();
            if !(shares && self.turn.writer.allows_sharing().map_err(failure)?) {
                return Ok(self);
            }
            self.place = Place::First;
        }
        self.turn.writer.run(SAVE).map_err(failure)?;
        self.turn.writer.watch.with(|watch| watch.shared = self.place == Place::Member);
        Ok(self)
    }

    async fn lock(mut self, opener: &Arc<Opener>, wait: Duration) -> Result<Option<Self>, Error> {
        // Without a rival process this does not block, and it saves a trip to another thread.
        if self.turn.writer.is_ready() {
            match self.turn.writer.begin(Instant::now()) {
                Err(Error::StoreBusy) => {}
                done => return done.map(|()| Some(self)),
            }
        }
        let (opener, deadline) = (opener.clone(), Instant::now() + wait);
        offered(move || {
            let writer = &mut self.turn.writer;
            std::thread::sleep(writer.rest());
            if writer.spoiled {
                let connection = opener.reopen(&writer.files, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
                writer.replace(connection).map_err(failure)?;
            }
            writer.begin(deadline).map(|()| self)
        })
        .await
    }

    /// Makes it a request's. Any statement that is still running after `hold_limit` is interrupted.
    pub(crate) fn lend(mut self, hold_limit: Duration) -> Self {
        self.lent = true;
        let limit = Instant::now() + hold_limit + HOLD_LIMIT_MARGIN;
        self.turn.writer.watch.with(|watch| watch.interrupt_at = Some(limit));
        self
    }

    /// For a write that deletes contents. Until the log is emptied, it and the file keep the old
    /// versions of the pages.
    pub(crate) fn empty_log_on_commit(&self) {
        self.turn.writer.watch.with(|watch| watch.empty_log = true);
    }

    pub(crate) fn tried_to_commit(&self) -> bool {
        self.turn.writer.watch.with(|watch| watch.vetoed_commit)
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
        mut self,
        last: impl FnOnce(&Self) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let (ended, unusual) = self.turn.writer.watch.with(|watch| {
            watch.interrupt_at = None;
            (watch.rolled_back || watch.vetoed_commit, watch.unusual)
        });
        if ended {
            return self.leave().await.and(Err(Error::TransactionEnded));
        }
        if self.place == Place::Alone {
            // The turn moves to the blocking task, so that a dropped future cannot free the
            // connection mid-commit.
            let commit = move || last(&self).map_err(rejected).and_then(|()| self.commit_here());
            return tokio::task::spawn_blocking(commit).await.map_err(unknown)?;
        }
        // Release the savepoint before writing the receipt. Under it, the receipt's pages would
        // push the savepoint's journal past 64 kB, and SQLite would use a temporary file for the
        // rest of the group. An unusual member keeps its savepoint, so that it can still be undone
        // alone.
        let released = if unusual { Ok(()) } else { self.merge() };
        match released.and_then(|()| last(&self)) {
            Ok(()) => self.join_group(unusual).await.map_err(unknown)?,
            Err(error) => self.leave().await.and(Err(rejected(error))),
        }
    }

    /// Runs the ledger's own `write` off the async thread, and commits. In a group it stays under its
    /// savepoint, so that its failure costs the requests nothing.
    pub(crate) async fn write<T: Send + 'static>(
        mut self,
        write: impl FnOnce(&Self) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (value, verdict) = blocking(move || {
            let value = write(&self).map_err(failure)?;
            if self.place == Place::Alone {
                return self.commit_here().map(|()| (value, None));
            }
            self.merge().map_err(failure)?;
            Ok((value, Some(self.join_group(false))))
        })
        .await?;
        if let Some(verdict) = verdict {
            verdict.await.map_err(unknown)??;
        }
        Ok(value)
    }

    fn merge(&mut self) -> rusqlite::Result<()> {
        self.turn.writer.run(RELEASE)?;
        if self.place == Place::Member {
            self.place = Place::Merged;
        }
        Ok(())
    }

    /// Leaves its writes to the group, and the writer to the next in the queue.
    fn join_group(mut self, suspect: bool) -> Verdict {
        self.place = Place::Out;
        let seen = self.turn.writer.review();
        let is_last = seen.unusual || !self.turn.others_wait();
        let queue = self.turn.queue().clone();
        let group = self.turn.writer.group.get_or_insert_with(|| committer::start(queue));
        group.empty_log |= seen.empty_log;
        if is_last {
            group.close();
        }
        group.join(suspect)
    }

    /// Commits on this thread, which it blocks.
    pub(crate) fn commit_here(mut self) -> Result<(), Error> {
        self.turn.writer.commit()?;
        self.turn.writer.watch.with(|watch| watch.changed_setting &= self.lent);
        Ok(())
    }

    /// Rolls back, and returns once everything that it could have read is on disk.
    pub(crate) async fn leave(mut self) -> Result<(), Error> {
        self.step_out();
        let Some(verdict) = self.turn.writer.group.as_mut().map(Group::verdict) else {
            return Ok(());
        };
        drop(self);
        verdict.await.ok().and_then(Result::ok).ok_or_else(lost)
    }

    /// Undoes whatever it has not committed or left to a group.
    fn step_out(&mut self) {
        let others_wait = self.turn.others_wait();
        let writer = &mut *self.turn.writer;
        let seen = writer.review();
        match std::mem::replace(&mut self.place, Place::Out) {
            Place::Alone | Place::First => writer.end(others_wait),
            place @ (Place::Member | Place::Merged) => {
                let undone = place == Place::Member
                    && !seen.rolled_back
                    && writer.run(UNDO).and_then(|()| writer.run(RELEASE)).is_ok();
                match &mut writer.group {
                    Some(group) if !undone => group.state = State::Lost,
                    Some(group) if seen.unusual || !others_wait => group.close(),
                    _ => {}
                }
            }
            Place::Out => {}
        }
    }

    fn step(&self, sql: &str) -> Result<(), Error> {
        if self.turn.writer.watch.with(|watch| watch.rolled_back) {
            return Err(Error::TransactionEnded);
        }
        self.execute_batch(sql).map_err(failure)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.step_out();
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.turn.writer.connection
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

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
