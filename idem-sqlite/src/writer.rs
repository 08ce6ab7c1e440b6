//! The one connection that writes, and the hooks that keep its transaction ours.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::hooks::Wal;
use rusqlite::wal::CheckpointMode;

use crate::connection::pause;

/// SQLite's own threshold for a checkpoint that waits for nobody.
const CHECKPOINT_PAGES: i32 = 1000;
/// Each time the log grows by this much, the checkpoint waits for readers.
const FORCED_CHECKPOINT_PAGES: i32 = 4000;
const CHECKPOINT_WAIT: Duration = Duration::from_millis(200);

/// What the hooks are told, and what they saw, during one transaction.
#[derive(Default)]
pub(crate) struct Watch {
    pub may_commit: bool,
    pub vetoed_commit: bool,
    pub rolled_back: bool,
    pub empty_log: bool,
    pub busy_until: Option<Instant>,
    pub interrupt_at: Option<Instant>,
}

#[derive(Clone, Default)]
pub(crate) struct SharedWatch(Arc<Mutex<Watch>>);

impl SharedWatch {
    pub fn with<T>(&self, visit: impl FnOnce(&mut Watch) -> T) -> T {
        visit(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub(crate) struct Writer {
    pub connection: Connection,
    pub watch: SharedWatch,
    /// Set when a handler ran outside our transaction, where it could have changed pragmas.
    pub spoiled: bool,
}

impl Writer {
    pub fn new(mut connection: Connection) -> rusqlite::Result<Self> {
        let watch = SharedWatch::default();

        let shared = watch.clone();
        connection.commit_hook(Some(move || {
            shared.with(|watch| {
                watch.vetoed_commit |= !watch.may_commit;
                !watch.may_commit
            })
        }))?;

        // The veto alone misses `ROLLBACK; BEGIN`, after which our own COMMIT would go through.
        let shared = watch.clone();
        connection.rollback_hook(Some(move || shared.with(|watch| watch.rolled_back = true)))?;

        let shared = watch.clone();
        connection.busy_handler(Some(move |_| {
            let waiting =
                shared.with(|watch| watch.busy_until).is_some_and(|at| Instant::now() < at);
            if waiting {
                pause();
            }
            waiting
        }))?;

        let shared = watch.clone();
        connection.progress_handler(
            10_000,
            Some(move || {
                shared.with(|watch| watch.interrupt_at).is_some_and(|at| Instant::now() >= at)
            }),
        )?;

        connection.wal_hook(Some(checkpoint_by_size(watch.clone())))?;
        Ok(Self { connection, watch, spoiled: false })
    }

    pub fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }
}

/// Readers that overlap can keep SQLite's automatic checkpoint from ever resetting the log.
fn checkpoint_by_size(watch: SharedWatch) -> impl FnMut(&mut Wal, i32) -> rusqlite::Result<()> {
    let mut forced_at: i32 = 0;
    // A reader kept the log from being emptied. Each commit then tries again, without waiting.
    let mut owed = false;
    move |wal, pages| {
        if pages < forced_at {
            forced_at = 0;
        }
        // The commit has happened, so a failed checkpoint must not be reported as its failure.
        let asked = watch.with(|watch| watch.empty_log);
        if pages - forced_at >= FORCED_CHECKPOINT_PAGES || asked && !owed {
            watch.with(|watch| watch.busy_until = Some(Instant::now() + CHECKPOINT_WAIT));
            let failed = wal.checkpoint_v2(CheckpointMode::TRUNCATE).is_err();
            (forced_at, owed) = if failed { (pages, owed || asked) } else { (0, false) };
        } else if owed {
            owed = wal.checkpoint_v2(CheckpointMode::TRUNCATE).is_err();
        } else if pages >= CHECKPOINT_PAGES {
            let _ = wal.checkpoint();
        }
        Ok(())
    }
}
