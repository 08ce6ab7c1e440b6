//! The store: one writer with a fair queue, and readers beside it.

use std::path::Path;
use std::sync::Arc;

use idem_core::store::Reading;
use idem_core::{Error, RequestId};
use rusqlite::{Connection, OpenFlags};
use tokio::time::{Instant, timeout_at};

use crate::columns::{select, select_and};
use crate::connection::Opener;
use crate::error::{failure, permanent};
use crate::files::Files;
use crate::migrate::{check, migrate, switch_to_wal};
use crate::queue::{Queue, Turn};
use crate::readers::Readers;
use crate::transaction::Transaction;
use crate::waiting::{WAIT, blocking};
use crate::writer::Writer;

/// The ledger in a SQLite file. Open one per process and clone it: clones share a queue of
/// writers, served in order.
///
/// # Example: create your own tables beside the ledger
///
/// ```
/// use idem::{Ledger, sqlite::SqliteStore};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// let store = SqliteStore::open(path).await?;
/// let tx = store.transaction().await?;
/// tx.execute_batch("CREATE TABLE IF NOT EXISTS orders (sku TEXT)")?;
/// tx.commit().await?;
///
/// let ledger = Ledger::new(store);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqliteStore {
    // Declared first, so that the writer closes last. Only the last connection removes the
    // write-ahead log, and a read-only one cannot.
    readers: Arc<Readers>,
    queue: Arc<Queue>,
    pub(crate) opener: Arc<Opener>,
    files: Arc<Files>,
}

impl SqliteStore {
    /// Opens the file, creating it and the ledger's tables if need be, and switches it to WAL.
    /// Several processes may do so at once.
    ///
    /// # Errors
    /// [`Error::Store`] if the file cannot be opened, is no database, has several hard links or is
    /// mounted without its folder; [`Error::Schema`] if its ledger belongs to another version of idem;
    /// and [`Error::StoreBusy`] after 5 seconds behind another process.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, |_| Ok(())).await
    }

    /// [`open`](Self::open), calling `set_up` on each new connection, the read-only ones too. Use
    /// it to register functions and collations, or to size the cache.
    ///
    /// A commit checkpoints the log once it has `wal_autocheckpoint` pages: 1,000, unless `set_up`
    /// sets another number. Readers that overlap can stop SQLite from ever resetting the log. So each
    /// time it grows by four times that number, and at least 4,000 pages, a commit waits up to 200 ms
    /// for readers and truncates it. Zero turns both off, but erasing still truncates the log.
    ///
    /// # Errors
    /// As [`open`](Self::open), or the error of `set_up`.
    pub async fn open_with(
        path: impl AsRef<Path>,
        set_up: impl Fn(&Connection) -> rusqlite::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let opener = Opener::new(path.as_ref(), Box::new(set_up))?;
        Self::connect(opener, OpenFlags::SQLITE_OPEN_CREATE, migrate).await
    }

    /// Opens a file that already has a ledger, and creates neither. Like [`open`](Self::open), it
    /// switches the file to WAL, unless the file is read-only.
    ///
    /// # Errors
    /// As [`open`](Self::open), and [`Error::Schema`] if the database has no ledger.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, Error> {
        let opener = Opener::new(path.as_ref(), Box::new(|_| Ok(())))?;
        Self::connect(opener, OpenFlags::empty(), |connection| {
            check(connection)?;
            let read_only = connection.is_readonly("main").map_err(failure)?;
            if read_only { Ok(()) } else { switch_to_wal(connection) }
        })
        .await
    }

    async fn connect(
        opener: Opener,
        flags: OpenFlags,
        prepare: fn(&mut Connection) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        blocking(move || {
            let mut connection = opener.open_first(OpenFlags::SQLITE_OPEN_READ_WRITE | flags)?;
            prepare(&mut connection)?;
            let files = Arc::new(opener.files(&connection)?);
            let writer = Writer::new(connection, files.clone()).map_err(failure)?;
            let queue = Queue::new(writer);
            Ok(Self { readers: Arc::default(), queue, opener: Arc::new(opener), files })
        })
        .await
    }

    /// Starts a transaction for writes that need no key. It takes its turn in the ledger's queue,
    /// where a connection of your own could wait for ever behind a busy ledger.
    ///
    /// # Errors
    /// [`Error::StoreBusy`] if its turn does not come in 5 seconds.
    pub async fn transaction(&self) -> Result<Transaction, Error> {
        self.begin(Instant::now() + WAIT, false).await
    }

    pub(crate) async fn begin(
        &self,
        deadline: Instant,
        may_share: bool,
    ) -> Result<Transaction, Error> {
        let ticket = self.queue.ticket();
        loop {
            let turn = timeout_at(deadline, ticket.turn(may_share));
            let turn = turn.await.map_err(|_| Error::StoreBusy)?;
            let wait = deadline - Instant::now();
            match Transaction::begin(turn, &self.opener, wait, may_share).await? {
                Some(transaction) => return Ok(transaction),
                None if wait.is_zero() => return Err(Error::StoreBusy),
                None => {}
            }
        }
    }

    /// Reads the id's record, and waits for nobody. If there is no record and the writer is idle,
    /// it also takes the write lock and gives the turn. The reading is then still true under that
    /// lock.
    pub(crate) fn first_read(&self, id: &RequestId) -> Result<(Reading, Option<Turn>), Error> {
        // Read on the writer if it is idle, since every commit empties the readers' caches but not
        // the writer's.
        let idle = self.queue.if_idle().filter(|turn| !turn.writer.spoiled);
        let on_writer = idle.and_then(|turn| {
            let writer = &*turn.writer;
            // Lock while the statement still has its snapshot. SQLite refuses if anyone has
            // committed since, so no second read is needed.
            let lock = |reading: &Reading| {
                reading.record.is_none()
                    && writer.is_ready()
                    && writer.begin(std::time::Instant::now()).is_ok()
            };
            let (reading, locked) = select_and(&writer.connection, id, lock).ok()?;
            Some((reading, locked.then_some(turn)))
        });
        let read = |connection: &Connection| Ok((select(connection, id)?, None));
        match on_writer.map_or_else(|| self.readers.with(&self.opener, &self.files, read), Ok) {
            // No answer rests on this reading yet, and the transaction that follows will check the
            // files.
            absent @ Ok((Reading { record: None, .. }, _)) => absent,
            found => self.check_files().and(found),
        }
    }

    /// For reads of a row or two, which cost less than a trip to another thread.
    pub(crate) fn read_inline<T>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let value = self.readers.with(&self.opener, &self.files, read);
        self.check_files().and(value)
    }

    /// Call it after a read, which can be trusted only if the files are still the ones that were
    /// opened.
    fn check_files(&self) -> Result<(), Error> {
        self.files.check().map_err(|error| {
            self.queue.if_idle().inspect(|turn| turn.writer.rescue());
            permanent(error)
        })
    }

    pub(crate) async fn read_off_thread<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let store = self.clone();
        blocking(move || store.read_inline(read)).await
    }

    /// Runs `write` in a transaction of its own.
    pub(crate) async fn write_alone<T: Send + 'static>(
        &self,
        deadline: Instant,
        write: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.begin(deadline, false).await?.write(write).await
    }
}

impl std::fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SqliteStore").finish_non_exhaustive()
    }
}
