//! SQLite's errors as the ledger's.

use idem_core::Error;
use rusqlite::{ErrorCode, ffi};

/// The failure of one of your own statements, as the ledger would report it: retryable if its cause
/// may pass, as a busy or full database does, and without the statement's text or values.
pub fn store_error(error: rusqlite::Error) -> Error {
    use rusqlite::Error as Driver;
    let cause = match &error {
        Driver::SqliteFailure(code, _)
            if code.extended_code == ffi::SQLITE_CONSTRAINT_COMMITHOOK =>
        {
            return Error::TransactionEnded;
        }
        Driver::SqliteFailure(code, _) if code.extended_code == ffi::SQLITE_CONSTRAINT_TRIGGER => {
            "a trigger refused the statement".into()
        }
        // A message that shows a value, such as a bad JSON path, puts it in quotes.
        Driver::SqliteFailure(_, Some(text)) => {
            text.split(['\'', '"']).next().unwrap_or_default().trim_end_matches([' ', ':']).into()
        }
        Driver::SqlInputError { msg, .. } => msg.clone(),
        Driver::FromSqlConversionFailure(column, ..)
        | Driver::IntegralValueOutOfRange(column, _) => {
            format!("column {column} does not fit the type that it was read as")
        }
        Driver::ToSqlConversionFailure(_) => "a parameter could not be converted".into(),
        other => other.to_string(),
    };
    match failure(error) {
        Error::Store { retryable, .. } => Error::Store { retryable, source: cause.into() },
        other => other,
    }
}

pub(crate) fn failure(error: rusqlite::Error) -> Error {
    if error.to_string().contains("no such table: idem_") {
        return missing();
    }
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::StoreBusy,
        _ => Error::Store { retryable: passes(&error), source: error.into() },
    }
}

/// For a failure that certainly stored nothing.
pub(crate) fn rejected(error: rusqlite::Error) -> Error {
    Error::CommitRejected { retryable: passes(&error), source: error.into() }
}

pub(crate) fn failed_commit(error: rusqlite::Error) -> Error {
    use ErrorCode::{ConstraintViolation, DatabaseBusy, DiskFull};
    match error.sqlite_error_code() {
        Some(ConstraintViolation | DatabaseBusy | DiskFull) => rejected(error),
        // After a failed sync, say, the commit may be in the log all the same.
        _ => Error::CommitUnknown { source: error.into() },
    }
}

fn passes(error: &rusqlite::Error) -> bool {
    use ErrorCode::{
        DatabaseBusy, DiskFull, FileLockingProtocolFailed, OperationInterrupted, OutOfMemory,
        SystemIoFailure,
    };
    matches!(
        error.sqlite_error_code(),
        Some(
            DatabaseBusy
                | DiskFull
                | FileLockingProtocolFailed
                | OperationInterrupted
                | OutOfMemory
                | SystemIoFailure
        )
    )
}

pub(crate) fn permanent(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Store { retryable: false, source: source.into() }
}

pub(crate) fn missing() -> Error {
    let problem = "the database has no ledger tables; SqliteStore::open creates them, and so does `idem migrate`";
    Error::Schema { problem: problem.into() }
}
