//! Keeping passwords out of messages, wherever on the command line they were put.

use std::path::Path;

/// Whether `text` could be a URL or a list of connection settings, even a mangled one.
pub fn may_hold_password(text: &str) -> bool {
    text.contains([':', '@', '='])
}

/// Whether `path` could be a connection string. The part of it that exists is certainly a path.
pub fn is_doubtful(path: &Path) -> bool {
    let existing = path.ancestors().find(|ancestor| ancestor.exists());
    let rest = existing.and_then(|existing| path.strip_prefix(existing).ok()).unwrap_or(path);
    may_hold_password(&rest.to_string_lossy())
}
