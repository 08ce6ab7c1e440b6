//! Keeping passwords out of messages, wherever on a command line they were put.

use std::path::Path;

/// Whether a command-line argument could be a URL or a list of connection settings, even a mangled
/// one. Do not quote such an argument in a message, or take it for the name of a new file.
///
/// It could if it has a `:`, `@` or `=`, other than in a leading part that exists as a path.
pub fn may_contain_password(argument: impl AsRef<Path>) -> bool {
    let path = argument.as_ref();
    let existing = path.ancestors().find(|ancestor| ancestor.exists());
    let rest = existing.and_then(|existing| path.strip_prefix(existing).ok()).unwrap_or(path);
    rest.to_string_lossy().contains([':', '@', '='])
}
