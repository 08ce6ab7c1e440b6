//! A copy of the database, made through SQLite.

use std::io;
use std::path::Path;

use idem_core::Error;

use crate::error::permanent;
use crate::names::beside;
use crate::store::SqliteStore;
use crate::waiting::blocking;

impl SqliteStore {
    /// Copies the whole database, your tables too, to a new file at `path`. The copy is of one
    /// moment, and has every commit from before the call. Requests go on meanwhile.
    ///
    /// The file appears only once it is complete and on disk, and only its owner may read it.
    ///
    /// # Errors
    /// [`Error::Store`] if `path` exists, has another database's log beside it, or cannot be written.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = std::path::absolute(path).map_err(permanent)?;
        let store = self.clone();
        blocking(move || store.copy_to(&path)).await
    }

    fn copy_to(&self, path: &Path) -> Result<(), Error> {
        let refuse = |cause: String| permanent(format!("cannot back up to {path:?}: {cause}"));
        let failed = |error: io::Error| refuse(error.to_string());
        // SQLite would apply a log that it found beside the copy.
        let names = ["", "-wal", "-journal"].map(|suffix| beside(path, suffix));
        if let Some(taken) = names.iter().find(|name| name.symlink_metadata().is_ok()) {
            return Err(refuse(format!("{taken:?} exists")));
        }
        let folder = path.parent().unwrap_or(path);
        let draft = tempfile::Builder::new().prefix(".idem-backup-").tempfile_in(folder);
        let draft = draft.map_err(failed)?;
        let name = draft.path().to_str().ok_or_else(|| refuse("it is not UTF-8".into()))?;
        self.read_inline(|connection| connection.execute("VACUUM INTO ?1", [name]))?;
        draft.as_file().sync_all().map_err(failed)?;
        // Close the file before it gets its name. Closing it later would drop the POSIX locks of
        // any connection in this process that had opened the copy.
        draft.into_temp_path().persist_noclobber(path).map_err(|error| failed(error.error))?;
        #[cfg(unix)]
        std::fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
        Ok(())
    }
}
