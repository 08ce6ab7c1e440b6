//! Opening the file, the same way for every connection.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use idem_core::Error;
use idem_core::store::timestamp;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use crate::error::{failure, permanent};
use crate::files::Files;
use crate::waiting::WAIT;

type SetUp = dyn Fn(&Connection) -> rusqlite::Result<()> + Send + Sync;

pub(crate) struct Opener {
    path: PathBuf,
    set_up: Box<SetUp>,
    /// How many milliseconds a test has moved the clock.
    pub ahead: std::sync::Arc<std::sync::atomic::AtomicI64>,
}

impl Opener {
    pub fn new(path: &Path, set_up: Box<SetUp>) -> Result<Self, Error> {
        if path == Path::new(":memory:") {
            return Err(permanent(
                "the ledger needs a file, not :memory:; in tests, use a temporary one",
            ));
        }
        // Later connections must find the same file after a change of directory, and SQLite would
        // read a relative path that starts with "file:" as a URI.
        let path = std::path::absolute(path).map_err(permanent)?;
        if let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) {
            return Err(permanent(format!("cannot open {path:?}: there is no folder {folder:?}")));
        }
        Ok(Self { path, set_up, ahead: Default::default() })
    }

    /// The store's first connection.
    pub fn open_first(&self, flags: OpenFlags) -> Result<Connection, Error> {
        Files::check_sole_name(&self.path).map_err(|error| self.refusal(error))?;
        self.open(flags)
    }

    fn open(&self, flags: OpenFlags) -> Result<Connection, Error> {
        let open = || {
            let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let connection = Connection::open_with_flags(&self.path, flags)?;
            connection.busy_timeout(WAIT)?;
            connection.set_prepared_statement_cache_capacity(64);
            let ahead = self.ahead.clone();
            connection.create_scalar_function(
                "idem_now",
                0,
                FunctionFlags::SQLITE_UTF8,
                move |_| {
                    let now = timestamp(SystemTime::now());
                    let now = now.saturating_add(ahead.load(std::sync::atomic::Ordering::SeqCst));
                    Ok(now)
                },
            )?;
            // Without it, an erased result stays readable in the file's free pages.
            connection.execute_batch("PRAGMA secure_delete = ON")?;
            // This comes early, so that a hook can give an encryption key before anything is read.
            (self.set_up)(&connection)?;
            connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")?;
            // On macOS a plain sync stops at the drive's cache.
            connection.execute_batch("PRAGMA fullfsync = ON")?;
            Ok(connection)
        };
        // The error cannot quote a request yet, so SQLite's message is kept whole, as is that of
        // the hook's own error.
        open().map_err(|error: rusqlite::Error| {
            let source = format!("cannot open {:?}: {error}", self.path).into();
            match failure(error) {
                Error::Store { retryable, .. } => Error::Store { retryable, source },
                other => other,
            }
        })
    }

    /// The files that `connection` has open.
    pub fn files(&self, connection: &Connection) -> Result<Files, Error> {
        // After a switch to WAL, it is the next read that creates the log.
        connection.execute_batch("PRAGMA schema_version").map_err(failure)?;
        Files::new(&self.path, connection).map_err(|error| self.refusal(error))
    }

    fn refusal(&self, cause: std::io::Error) -> Error {
        permanent(format!("cannot open {:?}: {cause}", self.path))
    }

    /// Opens a further connection. It fails unless the path still names the files that the store
    /// first opened.
    pub fn reopen(&self, files: &Files, flags: OpenFlags) -> Result<Connection, Error> {
        // Opening another database would attach it to our log, or start a second log for ours.
        files.check().map_err(permanent)?;
        let connection = self.open(flags)?;
        files.check().map(|()| connection).map_err(permanent)
    }
}
