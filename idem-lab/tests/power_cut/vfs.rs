//! SQLite's own VFS, with its writes, truncations and syncs put on a tape. The files are real.

use std::ffi::{CStr, OsString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use idem_sqlite::rusqlite::ffi::{self, SQLITE_OK, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

use crate::tape::{Change, Event, FILES, Tape};

/// Stands in for a real sync, so that on any disk there is time to tell someone too early.
const SYNC_TIME: Duration = Duration::from_millis(1);

static REAL: AtomicPtr<sqlite3_vfs> = AtomicPtr::new(std::ptr::null_mut());
/// By the folder's last name, since SQLite rewrites the rest of a path.
static TAPES: Mutex<Vec<(OsString, Arc<Tape>)>> = Mutex::new(Vec::new());

/// An open file's `pMethods` points to one of these.
#[repr(C)]
struct Tap {
    methods: sqlite3_io_methods,
    real: *const sqlite3_io_methods,
    recorded: Option<(Arc<Tape>, usize)>,
}

/// Records the [`FILES`] in `folder`, on every connection that opens them from now on.
pub fn record(folder: &Path) -> Arc<Tape> {
    static REGISTER: Once = Once::new();
    // SAFETY: the default VFS is static, and its copy is never freed.
    REGISTER.call_once(|| unsafe {
        let real = ffi::sqlite3_vfs_find(std::ptr::null());
        REAL.store(real, SeqCst);
        let vfs = sqlite3_vfs { zName: c"tape".as_ptr(), xOpen: Some(open), ..*real };
        assert_eq!(ffi::sqlite3_vfs_register(Box::into_raw(Box::new(vfs)), 1), SQLITE_OK);
    });
    let tape = Arc::<Tape>::default();
    TAPES.lock().unwrap().push((folder.file_name().unwrap().into(), tape.clone()));
    tape
}

fn tape_of(path: &Path) -> Option<(Arc<Tape>, usize)> {
    let file = FILES.iter().position(|name| path.ends_with(name))?;
    let (folder, tapes) = (path.parent()?, TAPES.lock().unwrap());
    tapes.iter().find(|(name, _)| folder.ends_with(name)).map(|(_, tape)| (tape.clone(), file))
}

unsafe extern "C" fn open(
    _: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    // SAFETY: these are SQLite's own arguments, and a file that has opened has methods.
    unsafe {
        let vfs = REAL.load(SeqCst);
        let code = (*vfs).xOpen.unwrap()(vfs, name, file, flags, out_flags);
        if code == SQLITE_OK && !name.is_null() {
            let real = (*file).pMethods;
            let methods = sqlite3_io_methods {
                xWrite: Some(write),
                xTruncate: Some(truncate),
                xSync: Some(sync),
                xClose: Some(close),
                ..*real
            };
            let recorded = tape_of(Path::new(&*CStr::from_ptr(name).to_string_lossy()));
            (*file).pMethods = Box::into_raw(Box::new(Tap { methods, real, recorded })).cast();
        }
        code
    }
}

impl Tap {
    /// # Safety
    /// `file` came from [`open`], and has not been closed.
    unsafe fn of<'a>(file: *mut sqlite3_file) -> &'a Self {
        // SAFETY: `open` put a `Tap` there, and only `close` frees it.
        unsafe { &*(*file).pMethods.cast() }
    }

    fn note(&self, code: c_int, change: impl FnOnce() -> Change) -> c_int {
        if let (SQLITE_OK, Some((tape, file))) = (code, &self.recorded) {
            tape.push(Event::Change { file: *file, change: change() });
        }
        code
    }
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    data: *const c_void,
    length: c_int,
    at: i64,
) -> c_int {
    // SAFETY: SQLite passes an open file, and `length` readable bytes.
    unsafe {
        let (tap, bytes) =
            (Tap::of(file), std::slice::from_raw_parts(data.cast(), length as usize));
        let code = (*tap.real).xWrite.unwrap()(file, data, length, at);
        tap.note(code, || Change::Write { at: at as usize, bytes: bytes.to_vec() })
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, length: i64) -> c_int {
    // SAFETY: SQLite passes an open file.
    unsafe {
        let tap = Tap::of(file);
        let code = (*tap.real).xTruncate.unwrap()(file, length);
        tap.note(code, || Change::Truncate { length: length as usize })
    }
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, _: c_int) -> c_int {
    // SAFETY: SQLite passes an open file.
    if let Some((tape, file)) = &unsafe { Tap::of(file) }.recorded {
        let began = tape.position();
        std::thread::sleep(SYNC_TIME);
        tape.push(Event::Sync { file: *file, began });
    }
    SQLITE_OK
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: SQLite closes a file once, and its `Tap` is the box that `open` made.
    unsafe {
        let tap = Box::from_raw((*file).pMethods.cast::<Tap>().cast_mut());
        (*file).pMethods = tap.real;
        (*tap.real).xClose.unwrap()(file)
    }
}
