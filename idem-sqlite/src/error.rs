//! SQLite's errors as the ledger's.

use idem_core::Error;
use rusqlite::ErrorCode;

pub(crate) fn failure(error: rusqlite::Error) -> Error {
    if error.to_string().contains("no such table: idem_") {
        return crate::migrate::missing();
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
