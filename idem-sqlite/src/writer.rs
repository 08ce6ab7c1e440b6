//! The one connection that writes, and the hooks that keep its transaction ours.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use idem_core::Error;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization, TransactionOperation, Wal};
use rusqlite::wal::CheckpointMode;

use crate::error::{failed_commit, failure, permanent, unknown};
use crate::files::Files;
use crate::group::{Group, schema_allows_sharing};
use crate::waiting::pause;

/// Each time the log grows by this much, or by four times `wal_autocheckpoint` if that is more, the
/// checkpoint waits for readers.
const FORCED_CHECKPOINT_PAGES: i32 = 4000;
const CHECKPOINT_WAIT: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_millis(5);

/// The pragmas that take an argument, and leave nothing on the connection after the transaction.
const NOT_SETTINGS: [&str; 16] = [
    "application_id",
    "defer_foreign_keys",
    "foreign_key_check",
    "foreign_key_list",
    "incremental_vacuum",
    "index_info",
    "index_list",
    "index_xinfo",
    "integrity_check",
    "optimize",
    "quick_check",
    "table_info",
    "table_list",
    "table_xinfo",
    "user_version",
    "wal_checkpoint",
];

/// What the hooks are told, and what they saw, during one transaction.
#[derive(Default)]
pub(crate) struct Watch {
    /// The store itself is running a statement.
    ours: bool,
    /// The transaction contains other requests' writes.
    pub shared: bool,
    /// A statement changed the schema, ran a pragma or did something else that outlasts a savepoint.
    pub unusual: bool,
    /// A pragma may have changed a setting of the connection, which no rollback restores.
    pub changed_setting: bool,
    /// The statement cache may have a `COMMIT` or `ROLLBACK`, which the authorizer would not see
    /// again.
    prepared_end: bool,
    may_commit: bool,
    pub vetoed_commit: bool,
    pub rolled_back: bool,
    pub empty_log: bool,
    busy_until: Option<Instant>,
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
    /// Set when a handler changed a setting, or ran outside our transaction. The connection is then replaced.
    pub spoiled: bool,
    pub group: Option<Group>,
    locked_at: Cell<Instant>,
    /// Until then the write lock is left to other connections.
    rests_until: Instant,
    /// The schema's version when it was last read, and whether it allows sharing.
    schema: Option<(i64, bool)>,
    files_astray: Cell<bool>,
    /// A reader kept the log from being emptied. Each commit then tries again, without waiting.
    owed: Arc<AtomicBool>,
    // Declared after the connection, so that these descriptors close after SQLite's. Closing one
    // earlier would drop SQLite's locks.
    pub files: Arc<Files>,
}

impl Writer {
    pub fn new(mut connection: Connection, files: Arc<Files>) -> rusqlite::Result<Self> {
        let owed = Arc::default();
        let watch = set_hooks(&mut connection, &files, &owed)?;
        Ok(Self {
            connection,
            watch,
            spoiled: false,
            group: None,
            locked_at: Instant::now().into(),
            rests_until: Instant::now(),
            schema: None,
            files_astray: false.into(),
            owed,
            files,
        })
    }

    pub fn replace(&mut self, mut connection: Connection) -> rusqlite::Result<()> {
        self.watch = set_hooks(&mut connection, &self.files, &self.owed)?;
        (self.connection, self.spoiled, self.schema) = (connection, false, None);
        Ok(())
    }

    pub fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.ours(|connection| connection.prepare_cached(sql)?.execute([]).map(drop))
    }

    fn ours<T>(&self, work: impl FnOnce(&Connection) -> T) -> T {
        self.watch.with(|watch| watch.ours = true);
        let done = work(&self.connection);
        self.watch.with(|watch| watch.ours = false);
        done
    }

    pub fn allows_sharing(&mut self) -> rusqlite::Result<bool> {
        let schema = self.ours(|connection| {
            let mut version = connection.prepare_cached("PRAGMA schema_version")?;
            match (version.query_row([], |row| row.get(0))?, self.schema) {
                (version, Some((known, allows))) if version == known => Ok((version, allows)),
                (version, _) => schema_allows_sharing(connection).map(|allows| (version, allows)),
            }
        })?;
        Ok(self.schema.insert(schema).1)
    }

    /// For how much longer the write lock is left to other connections.
    pub fn rest(&self) -> Duration {
        self.rests_until.saturating_duration_since(Instant::now())
    }

    /// Whether it may begin at once.
    pub fn is_ready(&self) -> bool {
        !self.spoiled && self.rest().is_zero()
    }

    /// Takes the turn among stores, and then SQLite's write lock. It blocks the thread while
    /// another has either, and keeps neither meanwhile, so a process that is stopped here keeps
    /// nobody out.
    pub fn begin(&self, deadline: Instant) -> Result<(), Error> {
        loop {
            let has_turn = self.files.try_turn().map_err(permanent)?;
            if has_turn {
                self.check_files().map_err(permanent)?;
                match self.try_lock(None) {
                    Err(Error::StoreBusy) => self.files.end_turn(),
                    done => return done,
                }
            }
            if Instant::now() >= deadline {
                return Err(Error::StoreBusy);
            } else if has_turn {
                // Another program has the lock. Wait until it is free, and then let go of it and
                // start again, since the turn has to be taken before the lock.
                self.try_lock(Some(deadline))?;
                self.run("ROLLBACK /* idem */").map_err(failure)?;
                self.watch.with(|watch| watch.rolled_back = false);
            } else {
                pause();
            }
        }
    }

    fn try_lock(&self, busy_until: Option<Instant>) -> Result<(), Error> {
        self.watch.with(|watch| watch.busy_until = busy_until);
        let begun = self.run("BEGIN IMMEDIATE");
        self.watch.with(|watch| *watch = Watch::default());
        self.locked_at.set(Instant::now());
        begun.map_err(failure)
    }

    fn check_files(&self) -> std::io::Result<()> {
        self.files.check().inspect_err(|_| self.files_astray.set(true))
    }

    /// Commits, and blocks the thread until that is on disk.
    pub fn commit(&mut self) -> Result<(), Error> {
        self.check_files()
            .map_err(|error| Error::CommitRejected { retryable: false, source: error.into() })?;
        if self.files.lost_write_lock() {
            let cause = "this process lost SQLite's write lock by opening and closing the -shm file, as a copy of it does; use SqliteStore::backup";
            return Err(Error::CommitRejected { retryable: true, source: cause.into() });
        }
        self.watch.with(|watch| watch.may_commit = true);
        self.run("COMMIT /* idem */").map_err(failed_commit)?;
        self.check_files().map_err(unknown)
    }

    /// Gives what the hooks saw in this turn, and makes sure that none of it affects the next turn.
    pub fn review(&mut self) -> Watch {
        let seen = self.watch.with(std::mem::take);
        self.spoiled |= seen.rolled_back || seen.changed_setting;
        self.schema.take_if(|_| seen.unusual);
        if seen.prepared_end {
            self.connection.flush_prepared_statement_cache();
        }
        seen
    }

    /// Rolls back whatever is not committed, and lets other processes write.
    pub fn end(&mut self, is_busy: bool) {
        self.spoiled |=
            !self.connection.is_autocommit() && self.run("ROLLBACK /* idem */").is_err();
        self.watch.with(|watch| *watch = Watch::default());
        if self.files_astray.take() {
            self.rescue();
        }
        self.files.end_turn();
        // Another connection finds the write lock only by trying it, so a busy store leaves it free for
        // a share of the time. Meanwhile those who were just answered can queue for the next group.
        if is_busy {
            self.rests_until =
                Instant::now() + (self.locked_at.get().elapsed() / 8).min(LONGEST_REST);
        }
    }

    /// Copies the log into the database, after one of the files was moved or deleted. Earlier
    /// commits may then be in a log that only this connection can still read.
    pub fn rescue(&self) {
        if self.files.may_checkpoint() {
            let _ = self.connection.wal_checkpoint_v2(Some("main"), CheckpointMode::TRUNCATE);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.files.check().is_err() {
            self.rescue();
            // SQLite would delete the log by its name, which may now be another's.
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
        self.files.release();
    }
}

fn set_hooks(
    connection: &mut Connection,
    files: &Arc<Files>,
    owed: &Arc<AtomicBool>,
) -> rusqlite::Result<SharedWatch> {
    let watch = SharedWatch::default();

    let shared = watch.clone();
    connection.commit_hook(Some(move || {
        shared.with(|watch| {
            watch.vetoed_commit |= !watch.may_commit;
            !watch.may_commit
        })
    }))?;

    // The veto alone misses `ROLLBACK; BEGIN`, after which our own COMMIT would go through.
    let (shared, files) = (watch.clone(), files.clone());
    connection.rollback_hook(Some(move || {
        shared.with(|watch| watch.rolled_back = true);
        files.end_turn();
    }))?;

    let shared = watch.clone();
    connection
        .authorizer(Some(move |context: AuthContext<'_>| authorize(&shared, context.action)))?;

    let shared = watch.clone();
    connection.busy_handler(Some(move |_| {
        let waiting = shared.with(|watch| watch.busy_until).is_some_and(|at| Instant::now() < at);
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

    // The hook takes the place of SQLite's own, which made the automatic checkpoints. So read their
    // threshold first, and make them here.
    let threshold = connection.pragma_query_value(None, "wal_autocheckpoint", |row| row.get(0))?;
    connection.wal_hook(Some(checkpoint_by_size(watch.clone(), threshold, owed.clone())))?;
    Ok(watch)
}

/// Notes what a handler's statements do. In a shared transaction it also denies `COMMIT` and
/// `ROLLBACK`. The commit hook's veto would come too late, since it rolls back the whole group.
fn authorize(watch: &SharedWatch, action: AuthAction<'_>) -> Authorization {
    use AuthAction::*;
    if let Read { .. } | Select | Insert { .. } | Update { .. } | Delete { .. } = action {
        return Authorization::Allow;
    }
    watch.with(|watch| {
        let denied = match action {
            _ if watch.ours => false,
            Function { .. } | Recursive => false,
            Transaction { operation: TransactionOperation::Begin } => false,
            Transaction { .. } => {
                watch.prepared_end |= !watch.shared;
                watch.shared
            }
            // Denied even to the first request of a group, which shares nothing yet. A savepoint
            // that it made under this name would be mistaken for the store's.
            Savepoint { savepoint_name, .. } => savepoint_name.eq_ignore_ascii_case("idem_member"),
            Pragma { pragma_name, pragma_value: Some(_) } => {
                watch.changed_setting |=
                    !NOT_SETTINGS.iter().any(|name| name.eq_ignore_ascii_case(pragma_name));
                watch.unusual = true;
                false
            }
            _ => {
                watch.unusual = true;
                false
            }
        };
        watch.vetoed_commit |= denied;
        if denied { Authorization::Deny } else { Authorization::Allow }
    })
}

/// The hook that checkpoints after a commit. Readers that overlap can keep an ordinary checkpoint
/// from ever resetting the log, so once the log is large this one waits for them.
fn checkpoint_by_size(
    watch: SharedWatch,
    threshold: i32,
    owed: Arc<AtomicBool>,
) -> impl FnMut(&mut Wal, i32) -> rusqlite::Result<()> {
    let threshold = if threshold > 0 { threshold } else { i32::MAX };
    let forced = threshold.saturating_mul(4).max(FORCED_CHECKPOINT_PAGES);
    let mut forced_at: i32 = 0;
    move |wal, pages| {
        if pages < forced_at {
            forced_at = 0;
        }
        // The commit has happened, so a failed checkpoint must not be reported as its failure.
        let asked = watch.with(|watch| watch.empty_log);
        if pages - forced_at >= forced || asked && !owed.load(Relaxed) {
            watch.with(|watch| watch.busy_until = Some(Instant::now() + CHECKPOINT_WAIT));
            let failed = wal.checkpoint_v2(CheckpointMode::TRUNCATE).is_err();
            forced_at = if failed { pages } else { 0 };
            owed.store(failed && (asked || owed.load(Relaxed)), Relaxed);
        } else if owed.load(Relaxed) {
            owed.store(wal.checkpoint_v2(CheckpointMode::TRUNCATE).is_err(), Relaxed);
        } else if pages >= threshold {
            let _ = wal.checkpoint();
        }
        Ok(())
    }
}
