//! Creating, upgrading and checking the ledger's tables.

use std::time::{Duration, Instant};

use idem_core::Error;
use rusqlite::{Connection, TransactionBehavior};

use crate::error::{failure, missing, permanent};
use crate::waiting::{WAIT, pause};

/// The SQL that creates the ledger's tables, for an application that runs its own migrations.
pub const SCHEMA: &str = include_str!("../sql/tables.sql");

const FORMAT: i64 = 3;

/// The SQL that brings a ledger of this format up to date, to run in one transaction. It is empty
/// for the present format, and `None` for one that this version of idem does not know.
pub fn upgrade_from(format: i64) -> Option<&'static str> {
    match format {
        1 => Some(concat!(
            include_str!("../sql/upgrade/from_1.sql"),
            include_str!("../sql/upgrade/from_2.sql")
        )),
        2 => Some(include_str!("../sql/upgrade/from_2.sql")),
        FORMAT => Some(""),
        _ => None,
    }
}

/// Another process may be upgrading, which reads the tables to index them.
const UPGRADE_WAIT: Duration = Duration::from_secs(10 * 60);

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), Error> {
    // Before any write, so that a file that is refused stays as it was.
    let owed = owed_sql(connection)?;
    switch_to_wal(connection)?;
    if owed.is_empty() {
        return Ok(());
    }
    if owed != SCHEMA {
        connection.busy_timeout(UPGRADE_WAIT).map_err(failure)?;
    }
    let transaction =
        connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    transaction.execute_batch(owed_sql(&transaction)?).map_err(failure)?;
    transaction.commit().map_err(failure)
}

pub(crate) fn check(connection: &mut Connection) -> Result<(), Error> {
    match owed_sql(connection)? {
        "" => Ok(()),
        SCHEMA => Err(missing()),
        _ => Err(Error::Schema {
            problem: "the ledger was made by an earlier version of idem; SqliteStore::open upgrades it, and so does `idem migrate`".into(),
        }),
    }
}

/// What would bring the file's ledger up to date.
fn owed_sql(connection: &Connection) -> Result<&'static str, Error> {
    let exists = "SELECT count(*) FROM sqlite_schema WHERE name = 'idem_schema'";
    if !connection.query_row(exists, [], |row| row.get::<_, bool>(0)).map_err(failure)? {
        return Ok(SCHEMA);
    }
    let format: i64 = connection
        .query_row("SELECT coalesce(max(version), 0) FROM idem_schema", [], |row| row.get(0))
        .map_err(failure)?;
    upgrade_from(format).ok_or_else(|| Error::Schema {
        problem: format!(
            "the ledger's tables have format {format}, and this version of idem reads format {FORMAT}; upgrade idem"
        ),
    })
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
