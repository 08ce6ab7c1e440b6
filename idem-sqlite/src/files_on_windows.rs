//! Windows lets nobody delete or rename a file that SQLite has open, and its locks belong to the
//! handle that took them, so there is nothing to watch.

use std::io;
use std::path::Path;

use rusqlite::Connection;

pub(crate) struct Files;

impl Files {
    pub fn check_sole_name(_: &Path) -> io::Result<()> {
        Ok(())
    }

    pub fn new(_: &Path, _: &Connection) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn check(&self) -> io::Result<()> {
        Ok(())
    }

    pub fn may_checkpoint(&self) -> bool {
        true
    }

    pub fn try_turn(&self) -> io::Result<bool> {
        Ok(true)
    }

    pub fn end_turn(&self) {}

    pub fn lost_write_lock(&self) -> bool {
        false
    }

    pub fn release(&self) {}
}
