//! A business reference and a revision, as a key in the caller's own ledger.
//!
//! The form can never change: under a new one, every saved request could be sent a second time.

use idem_core::{Error, fingerprint};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'#');
const LONGEST_REFERENCE: usize = 4096;
/// How many bytes of a key are left for the reference, beside `#` and the largest revision.
const ROOM: usize = 255 - 11;

/// `reference#revision`. A reference too long for that gives its start, `#` and its hash, and no
/// short one can pass for it, since `#` is escaped.
pub(super) fn of(reference: &str, revision: u32) -> Result<String, Error> {
    let refuse = |reason| Err(Error::InvalidArgument { what: "business reference", reason });
    if reference.is_empty() {
        return refuse("it is empty");
    } else if reference.len() > LONGEST_REFERENCE {
        return refuse("it is longer than 4096 bytes");
    } else if reference.contains(char::is_control) {
        return refuse("it contains a control character");
    } else if reference.trim() != reference {
        return refuse("it starts or ends with white space, which would make it another request");
    }
    let mut name = utf8_percent_encode(reference, ESCAPED).to_string();
    if name.len() > ROOM {
        let hash = format!("#{}", fingerprint(reference)?);
        name.truncate(ROOM - hash.len());
        name += &hash;
    }
    Ok(format!("{name}#{revision}"))
}

/// The key of the next revision.
pub(super) fn after(key: &str) -> Result<String, Error> {
    let next = key.rsplit_once('#').and_then(|(name, revision)| {
        Some(format!("{name}#{}", revision.parse::<u32>().ok()?.checked_add(1)?))
    });
    next.ok_or(Error::InvalidArgument {
        what: "earlier request",
        reason: "it has no next revision",
    })
}
