//! Creating and checking the ledger's tables.

use std::time::Instant;

use idem_core::Error;
use rusqlite::{Connection, TransactionBehavior};

use crate::connection::{WAIT, pause};
use crate::error::{failure, permanent};

/// The SQL that creates the ledger's tables, for an application that runs its own migrations.
pub const SCHEMA: &str = include_str!("../sql/0001_ledger.sql");

const VERSION: i64 = 1;

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), Error> {
    // Before any write, so that a file that is refused stays as it was.
    let installed = is_installed(connection)?;
    switch_to_wal(connection)?;
    if installed {
        return Ok(());
    }
    let transaction =
        connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    if !is_installed(&transaction)? {
        transaction.execute_batch(SCHEMA).map_err(failure)?;
    }
    transaction.commit().map_err(failure)
}

pub(crate) fn check(connection: &mut Connection) -> Result<(), Error> {
    if is_installed(connection)? { Ok(()) } else { Err(missing()) }
}

fn is_installed(connection: &Connection) -> Result<bool, Error> {
    let exists = "SELECT count(*) FROM sqlite_schema WHERE name = 'idem_schema'";
    if !connection.query_row(exists, [], |row| row.get::<_, bool>(0)).map_err(failure)? {
        return Ok(false);
    }
    let version: i64 = connection
        .query_row("SELECT coalesce(max(version), 0) FROM idem_schema", [], |row| row.get(0))
        .map_err(failure)?;
    if version != VERSION {
        let problem = format!(
            "the ledger's tables have format {version}, and this version of idem reads format {VERSION}; upgrade idem"
        );
        return Err(Error::Schema { problem });
    }
    Ok(true)
}

pub(crate) fn missing() -> Error {
    let problem = "the database has no ledger tables; SqliteStore::open creates them, and so does `idem migrate`";
    Error::Schema { problem: problem.into() }
}

pub(crate) fn switch_to_wal(connection: &Connection) -> Result<(), Error> {
    let deadline = Instant::now() + WAIT;
    loop {
        let mode =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0));
        match mode.map_err(failure) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                return Err(permanent(
                    "this file system does not support SQLite's write-ahead log",
                ));
            }
            // Processes that switch at the same moment get SQLITE_BUSY without any wait.
            Err(Error::StoreBusy) if Instant::now() < deadline => pause(),
            Err(error) => return Err(error),
        }
    }
}
