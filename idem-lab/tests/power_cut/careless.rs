//! A store that syncs only at checkpoints, for the test to catch.

use std::ffi::{CStr, c_char, c_int, c_void};

use idem_sqlite::rusqlite::{self, Connection, ffi};

/// The store sets `synchronous` after this hook, so that pragma has to be ignored.
pub fn set_up(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch("PRAGMA synchronous = NORMAL")?;
    // SAFETY: the connection is open, and the callback has no state.
    unsafe { ffi::sqlite3_set_authorizer(connection.handle(), Some(ignore), std::ptr::null_mut()) };
    Ok(())
}

unsafe extern "C" fn ignore(
    _: *mut c_void,
    action: c_int,
    name: *const c_char,
    _: *const c_char,
    _: *const c_char,
    _: *const c_char,
) -> c_int {
    // SAFETY: a pragma always has a name.
    let ignored = action == ffi::SQLITE_PRAGMA && unsafe { CStr::from_ptr(name) } == c"synchronous";
    if ignored { ffi::SQLITE_IGNORE } else { ffi::SQLITE_OK }
}
