//! The database's files. SQLite goes on writing to a file that has lost its name, and nobody who
//! opens the database later sees those commits.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::Connection;
use rusqlite::wal::CheckpointMode;

use crate::locks::Locks;
use crate::names::beside;
use crate::waiting::{WAIT, pause};

pub(crate) struct Files {
    /// The path as it was given, and also its real path if it goes through a symbolic link.
    database: Vec<Name>,
    /// `None` if the database is read-only.
    log: Option<Log>,
}

struct Log {
    wal: Name,
    shm: Name,
    /// SQLite takes no lock on the `-wal`, so this descriptor can be closed at any time.
    file: File,
    locks: Locks,
}

impl Files {
    /// SQLite looks for the log beside the name that it is given. Under a second name it misses the
    /// commits in the first one's log, and starts a rival log.
    pub fn check_sole_name(path: &Path) -> io::Result<()> {
        let Some(found) = path.metadata().ok().filter(|found| found.is_file()) else {
            return Ok(());
        };
        if found.nlink() > 1 {
            return Err(io::Error::other(
                "the file has several hard links, and each would have a write-ahead log of its own; keep only the name that the service uses",
            ));
        }
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
            if let Ok(found) = statx(CWD, path, AtFlags::empty(), StatxFlags::INO)
                && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
            {
                return Err(io::Error::other(
                    "the file is mounted alone, apart from its write-ahead log; mount its folder",
                ));
            }
        }
        Ok(())
    }

    /// `connection` has read from the database at `path`, so its log exists.
    pub fn new(path: &Path, connection: &Connection) -> io::Result<Self> {
        let real = path.canonicalize()?;
        let mut database = vec![Name::new(path.into())?, Name::new(real.clone())?];
        database.dedup();
        if connection.is_readonly("main").map_err(io::Error::other)? {
            return Ok(Self { database, log: None });
        }
        let (wal, shm) = (Name::new(beside(&real, "-wal"))?, Name::new(beside(&real, "-shm"))?);
        let log =
            Log { file: File::open(&wal.path)?, locks: Locks::take(&real, &shm.path)?, wal, shm };
        log.empty_if_blank(connection).map_err(io::Error::other)?;
        Ok(Self { database, log: Some(log) })
    }

    /// Fails unless a process that opened the database now would find what this one has.
    pub fn check(&self) -> io::Result<()> {
        self.database.iter().try_for_each(Name::check)?;
        let Some(log) = &self.log else { return Ok(()) };
        log.wal.check()?;
        log.shm.check()?;
        log.check_header()
    }

    /// Whether a checkpoint would copy our own commits, and overwrite nobody else's.
    pub fn may_checkpoint(&self) -> bool {
        self.log.as_ref().is_some_and(|log| {
            log.shm.successor().is_none()
                && log.wal.successor().is_none_or(|length| length == 0)
                && log.check_header().is_ok()
        })
    }

    /// Keeps other stores from writing, until [`end_turn`](Self::end_turn). SQLite's write lock
    /// does too, but a process loses that whenever it closes a descriptor of the `-shm`.
    pub fn try_turn(&self) -> io::Result<bool> {
        match self.log.as_ref().map_or(Ok(()), |log| log.file.try_lock()) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) if error.kind() == ErrorKind::Unsupported => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn end_turn(&self) {
        if let Some(log) = &self.log {
            let _ = log.file.unlock();
        }
    }

    /// Whether this process has lost SQLite's write lock. If so, a program other than idem may have
    /// written in the middle of our transaction.
    pub fn lost_write_lock(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.locks.lost_write_lock())
    }

    /// Lets the last connection that closes remove the log.
    pub fn release(&self) {
        if let Some(log) = &self.log {
            log.locks.release();
        }
    }
}

impl Log {
    /// Truncates a log whose header is zeros, as a power cut can leave it. SQLite takes that for an
    /// empty log, but `check_header` would refuse it. If SQLite counts frames in the log, it is
    /// left alone: it was truncated under another process, and a checkpoint would copy the hole
    /// into the database.
    fn empty_if_blank(&self, connection: &Connection) -> rusqlite::Result<()> {
        let checkpoint = |mode| connection.wal_checkpoint_v2(Some("main"), mode);
        let deadline = Instant::now() + WAIT;
        while self.check_header().is_err() && checkpoint(CheckpointMode::NOOP)?.0 == 0 {
            match checkpoint(CheckpointMode::TRUNCATE) {
                // Processes that do so at the same moment get SQLITE_BUSY without any wait.
                Err(_) if Instant::now() < deadline => pause(),
                done => return done.map(drop),
            }
        }
        Ok(())
    }

    /// Fails if the log starts with zeros. If someone truncates an open log, as `> shop.db-wal`
    /// does, SQLite goes on writing at its old offset. After a crash it would then ignore the whole
    /// log.
    fn check_header(&self) -> io::Result<()> {
        let mut magic = [1; 4];
        match self.file.read_at(&mut magic, 0)? {
            4 if magic == [0; 4] => Err(astray(&self.wal.path, "truncated")),
            _ => Ok(()),
        }
    }
}

/// A path, and the file that it named. That file is open, so no other can get its inode number.
#[derive(PartialEq)]
struct Name {
    path: PathBuf,
    file: (u64, u64),
}

impl Name {
    fn new(path: PathBuf) -> io::Result<Self> {
        let found = path.metadata()?;
        Ok(Self { path, file: (found.dev(), found.ino()) })
    }

    fn check(&self) -> io::Result<()> {
        // Once a file's times have been asked for, Linux records its next write to the nanosecond,
        // and the next sync has to write the inode too. So ask for the inode number alone.
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
            if let Ok(found) = statx(CWD, &self.path, AtFlags::empty(), StatxFlags::INO)
                && (makedev(found.stx_dev_major, found.stx_dev_minor), found.stx_ino) == self.file
            {
                return Ok(());
            }
        }
        match self.path.metadata() {
            Ok(found) if (found.dev(), found.ino()) == self.file => Ok(()),
            Ok(_) => Err(astray(&self.path, "replaced")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(astray(&self.path, "deleted or moved"))
            }
            Err(error) => Err(io::Error::other(format!("cannot find {:?}: {error}", self.path))),
        }
    }

    /// The length of another file that has taken the name.
    fn successor(&self) -> Option<u64> {
        let found = self.path.metadata().ok()?;
        ((found.dev(), found.ino()) != self.file).then_some(found.len())
    }
}

fn astray(path: &Path, how: &str) -> io::Error {
    io::Error::other(format!(
        "{path:?} was {how} while the store had it open; stop every process that uses the database, check its files, and start again"
    ))
}
