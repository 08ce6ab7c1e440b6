//! Locks that survive a copy of the database's files.
//!
//! A process loses all its POSIX locks on a file when it closes any descriptor of that file. The
//! next process to open the database then believes that it is alone: it truncates the `-shm` that we
//! have mapped, and on closing deletes the `-wal` that we are writing to. Linux's open file
//! description locks conflict with SQLite's, but last as long as their own descriptor.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidInput, Unsupported};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, flock, off_t};

/// A first byte and a length. SQLite's file format fixes which bytes it locks.
type Bytes = (off_t, off_t);

const DATABASE_IS_OPEN: Bytes = (0x4000_0002, 510);
const SHM_IS_OPEN: Bytes = (128, 1);
const SHM_WRITER: Bytes = (120, 1);
const ALL: Bytes = (0, 0);

/// Descriptors of stores that have closed. Closing one would take the locks from the process's other
/// connections, so it waits here, for the next store or until nobody has its file locked.
static SPARE: Mutex<Vec<File>> = Mutex::new(Vec::new());

pub(crate) struct Locks {
    database: Descriptor,
    shm: Descriptor,
}

impl Locks {
    pub fn take(database: &Path, shm: &Path) -> io::Result<Self> {
        let this = Self { database: Descriptor::open(database)?, shm: Descriptor::open(shm)? };
        this.database.share(DATABASE_IS_OPEN)?;
        this.shm.share(SHM_IS_OPEN)?;
        Ok(this)
    }

    /// Whether SQLite's write lock is known to be free, or another process's. A file system may not
    /// answer, or may name no process, as LiteFS does.
    pub fn lost_write_lock(&self) -> bool {
        let mut lock = request(F_WRLCK, SHM_WRITER);
        self.shm.0.iter().any(|file| fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
            && (c_int::from(lock.l_type) == F_UNLCK
                || lock.l_pid > 0 && lock.l_pid.unsigned_abs() != std::process::id())
    }

    pub fn release(&self) {
        let _ = self.database.set(F_UNLCK, ALL);
        let _ = self.shm.set(F_UNLCK, ALL);
    }
}

/// `None` only while it is dropped.
struct Descriptor(Option<File>);

impl Descriptor {
    fn open(path: &Path) -> io::Result<Self> {
        let wanted = path.metadata()?;
        let is_wanted = |file: &mut File| {
            file.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
        };
        let reused = spare().extract_if(.., is_wanted).next();
        let file = reused.map_or_else(|| File::options().read(true).write(true).open(path), Ok)?;
        Ok(Self(Some(file)))
    }

    /// Takes a shared lock, if the system has locks of this kind.
    fn share(&self, bytes: Bytes) -> io::Result<()> {
        match self.set(F_RDLCK, bytes) {
            Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(()),
            locked => locked,
        }
    }

    fn set(&self, kind: c_int, bytes: Bytes) -> io::Result<()> {
        self.0.iter().try_for_each(|file| set(file, kind, bytes))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = self.set(F_UNLCK, ALL);
        let mut spare = spare();
        spare.extend(self.0.take());
        // Close each spare descriptor whose whole file can be locked. Nobody else has a lock on
        // that file, so closing it takes none away.
        spare.retain(|file| set(file, F_WRLCK, ALL).is_err());
    }
}

fn spare() -> MutexGuard<'static, Vec<File>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn set(file: &File, kind: c_int, bytes: Bytes) -> io::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(&request(kind, bytes)))?;
    Ok(())
}

fn request(kind: c_int, (l_start, l_len): Bytes) -> flock {
    flock { l_type: kind as _, l_whence: SEEK_SET as _, l_start, l_len, l_pid: 0 }
}
