//! How ids, times and stored JSON are serialised, the same way in every lookup and list.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::RequestId;

/// The id's four parts, for a field with `#[serde(flatten)]`. The user is null if the scope is a
/// whole account.
pub(crate) fn id<S: Serializer>(id: &RequestId, to: S) -> Result<S::Ok, S::Error> {
    let mut members = to.serialize_map(Some(4))?;
    members.serialize_entry("account", id.account())?;
    members.serialize_entry("user", &Some(id.user()).filter(|user| !user.is_empty()))?;
    members.serialize_entry("operation", id.operation())?;
    members.serialize_entry("key", id.key())?;
    members.end()
}

pub(crate) fn optional_id<S: Serializer>(
    found: &Option<RequestId>,
    to: S,
) -> Result<S::Ok, S::Error> {
    match found {
        Some(found) => id(found, to),
        None => to.serialize_none(),
    }
}

/// RFC 3339, in UTC.
pub(crate) fn time<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    let mut text = String::new();
    // humantime panics before 1970 and fails after 9999, and a row edited by hand can be either.
    let fits = *time >= SystemTime::UNIX_EPOCH
        && write!(text, "{}", humantime::format_rfc3339_millis(*time)).is_ok();
    to.serialize_str(if fits { &text } else { "out of range" })
}

pub(crate) fn optional_time<S: Serializer>(
    at: &Option<SystemTime>,
    to: S,
) -> Result<S::Ok, S::Error> {
    match at {
        Some(at) => time(at, to),
        None => to.serialize_none(),
    }
}

pub(crate) fn seconds<S: Serializer>(duration: &Duration, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_f64(duration.as_secs_f64())
}

pub(crate) fn optional_seconds<S: Serializer>(
    duration: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(to)
}

/// Stored JSON on one line, with its numbers untouched. A damaged row is shown as a string.
pub(crate) fn json<S: Serializer>(stored: &Option<String>, to: S) -> Result<S::Ok, S::Error> {
    let parsed =
        stored.as_deref().and_then(|stored| serde_json::from_str::<&RawValue>(stored).ok());
    // Valid JSON has raw line breaks and tabs only between its tokens, so dropping them is safe.
    match parsed.map(|json| RawValue::from_string(json.get().replace(['\n', '\r', '\t'], ""))) {
        Some(Ok(json)) => json.serialize(to),
        _ => stored.serialize(to),
    }
}
