//! Other systems than Linux have no locks that survive a copy of the database's files.

use std::io;
use std::path::Path;

pub(crate) struct Locks;

impl Locks {
    pub fn take(_: &Path, _: &Path) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn lost_write_lock(&self) -> bool {
        false
    }

    pub fn release(&self) {}
}
