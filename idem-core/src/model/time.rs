//! Times as stores keep them.

use std::time::{Duration, SystemTime};

/// A duration as stores keep it.
pub fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A time as stores keep it: milliseconds since 1970.
pub fn timestamp(time: SystemTime) -> i64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// The time of a [`timestamp`].
pub fn time(timestamp: i64) -> SystemTime {
    let since_1970 = Duration::from_millis(timestamp.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since_1970).unwrap_or(SystemTime::UNIX_EPOCH)
}
