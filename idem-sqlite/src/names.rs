//! The names of a database's files, on any system.

use std::path::{Path, PathBuf};

/// The name of one of SQLite's files beside `database`.
pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
