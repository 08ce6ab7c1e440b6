//! Keys that say when they were made.

use std::time::{Duration, SystemTime};

use uuid::fmt::Hyphenated;
use uuid::{Uuid, Variant, Version};

/// A new key: a UUIDv7, which [`forget`](crate::Ledger::forget) can drop without letting it run
/// again. Make it once for each intent, and send the same one with every attempt.
///
/// # Example: make a key for a new request
///
/// ```
/// use idem::{RequestId, Scope, new_key};
///
/// let key = new_key(); // Save it, and send the same one on every retry.
/// let id = RequestId::new(Scope::account("A7"), "create_order", key)?;
/// # Ok::<(), idem::Error>(())
/// ```
pub fn new_key() -> String {
    Uuid::now_v7().to_string()
}

/// The time in a UUIDv7 key. Only the hyphenated form counts. Without hyphens, one in 64 random
/// keys of 32 hexadecimal digits would pass for a UUIDv7.
pub(crate) fn time(key: &str) -> Option<SystemTime> {
    let uuid = key.parse::<Hyphenated>().ok()?.into_uuid();
    if uuid.get_version() != Some(Version::SortRand) || uuid.get_variant() != Variant::RFC4122 {
        return None;
    }
    let (seconds, nanoseconds) = uuid.get_timestamp()?.to_unix();
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, nanoseconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_hyphenated_uuid_v7_has_a_time() {
        let made = Some(SystemTime::UNIX_EPOCH + Duration::from_millis(0x0190_0000_0001));
        assert_eq!(time("01900000-0001-7abc-9def-0123456789ab"), made);
        assert_eq!(time("01900000-0001-7ABC-9DEF-0123456789AB"), made);
        for other in [
            "0190000000017abc9def0123456789ab",
            "01900000-0001-4abc-9def-0123456789ab",
            "01900000-0001-7abc-0def-0123456789ab",
            "K1",
        ] {
            assert_eq!(time(other), None, "{other}");
        }
        assert!(time(&new_key()) > made);
    }
}
