//! A turn on the writing connection, which is a transaction, or a savepoint in one that requests share.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::Error;
use idem_core::store::{Enqueued, JobUpdate, Savepoints, async_trait};
use rusqlite::{Connection, OpenFlags};
use tokio::sync::OwnedMutexGuard;

use crate::committer;
use crate::connection::{Opener, blocking, pause};
use crate::error::{failure, permanent, rejected, unknown};
use crate::group::{Group, RELEASE, SAVE, State, UNDO, Verdict, lost};
use crate::queue::Turn;
use crate::writer::Watch;

/// A thread that sleeps for less than this oversleeps by about as much again.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);

/// An open write transaction. It derefs to the connection, and rolls back if dropped before
/// [`commit`](Self::commit). Every other writer waits for it, so keep it short.
pub struct Transaction {
    turn: Turn,
    place: Place,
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
    /// Its writes are committed, undone or left to a group.
    Out,
}

impl Transaction {
    pub(crate) async fn begin(
        turn: Turn,
        opener: &Arc<Opener>,
        wait: Duration,
        may_share: bool,
    ) -> Result<Self, Error> {
        let place = if turn.writer.group.is_some() { Place::Member } else { Place::Alone };
        let mut this = Self { turn, place, follow_ups: Vec::new(), job: None };
        if place == Place::Alone {
            this = this.lock(opener, wait).await?;
            // A lone client pays for no savepoint.
            let shares = may_share && this.turn.others_wait();
            if !(shares && this.turn.writer.allows_sharing().map_err(failure)?) {
                return Ok(this);
            }
            this.place = Place::First;
        }
        this.turn.writer.run(SAVE).map_err(failure)?;
        this.turn.writer.watch.with(|watch| watch.shared = place == Place::Member);
        Ok(this)
    }

    async fn lock(mut self, opener: &Arc<Opener>, wait: Duration) -> Result<Self, Error> {
        let rests_until = self.turn.writer.rests_until;
        let rest = move || rests_until.saturating_duration_since(Instant::now());
        // Without a rival process this does not block, and it saves a trip to another thread.
        if !self.turn.writer.spoiled && rest() < SHORTEST_SLEEP {
            while !rest().is_zero() {
                tokio::task::yield_now().await;
            }
            match self.try_begin(None) {
                Err(Error::StoreBusy) => {}
                done => return done.map(|()| self),
            }
        }
        let (opener, deadline) = (opener.clone(), Instant::now() + wait);
        blocking(move || {
            std::thread::sleep(rest());
            if self.turn.writer.spoiled {
                let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
                let connection = opener.reopen(&self.turn.writer.files, flags)?;
                self.turn.writer.replace(connection).map_err(failure)?;
            }
            self.try_begin(Some(deadline)).map(|()| self)
        })
        .await
    }

    fn try_begin(&mut self, busy_until: Option<Instant>) -> Result<(), Error> {
        while !self.turn.writer.files.try_turn().map_err(permanent)? {
            if busy_until.is_none_or(|at| Instant::now() >= at) {
                return Err(Error::StoreBusy);
            }
            pause();
        }
        self.turn.writer.check_files().map_err(permanent)?;
        self.turn.writer.watch.with(|watch| watch.busy_until = busy_until);
        let begun = self.turn.writer.run("BEGIN IMMEDIATE");
        self.turn.writer.watch.with(|watch| *watch = Watch::default());
        self.turn.writer.locked_at = Instant::now();
        begun.map_err(failure)
    }

    /// Interrupts any statement that is still running after `limit`.
    pub(crate) fn limit(&self, limit: Duration) {
        self.turn.writer.watch.with(|watch| watch.interrupt_at = Some(Instant::now() + limit));
    }

    /// Until the log is emptied, it and the file hold the old versions of the pages.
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
        self,
        last: impl FnOnce(&Self) -> rusqlite::Result<()>,
    ) -> Result<(), Error> {
        let (ended, unusual) = self.turn.writer.watch.with(|watch| {
            watch.interrupt_at = None;
            (watch.rolled_back || watch.vetoed_commit, watch.unusual)
        });
        let written =
            if ended { Err(Error::TransactionEnded) } else { last(&self).map_err(rejected) };
        if let Err(error) = written {
            return self.leave().await.and(Err(error));
        }
        if self.place != Place::Alone {
            return self.join_group(unusual)?.await.map_err(unknown)?;
        }
        // The turn goes along, so that a dropped future cannot free the connection mid-commit.
        tokio::task::spawn_blocking(move || self.commit_here()).await.map_err(unknown)?
    }

    /// Leaves its writes to the group, and the writer to the next in line.
    fn join_group(mut self, suspect: bool) -> Result<Verdict, Error> {
        if !suspect {
            self.turn.writer.run(RELEASE).map_err(rejected)?;
        }
        self.place = Place::Out;
        let is_last = self.turn.writer.review().unusual || !self.turn.others_wait();
        let writer = OwnedMutexGuard::mutex(&self.turn.writer).clone();
        let group = self.turn.writer.group.get_or_insert_with(|| committer::start(writer));
        if is_last {
            group.close();
        }
        Ok(group.join(suspect))
    }

    /// Blocks the thread.
    pub(crate) fn commit_here(mut self) -> Result<(), Error> {
        self.turn.writer.commit()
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
            Place::Member => {
                let undone = !seen.rolled_back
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
