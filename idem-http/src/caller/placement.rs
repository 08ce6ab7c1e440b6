//! Where a request carries its key.

use std::collections::HashMap;

use http::HeaderName;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{SetupError, Supplier};
use crate::header::KEY;

/// A key in one of these would replace something else, or be dropped on the way.
const TAKEN: [&str; 14] = [
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn header(name: &str) -> Result<HeaderName, SetupError> {
    match HeaderName::try_from(name) {
        Ok(name) if TAKEN.contains(&name.as_str()) => {
            Err(SetupError::Key("HTTP has another use for that header"))
        }
        Ok(name) => Ok(name),
        Err(_) => Err(SetupError::Key(
            "a header's name is letters, digits and hyphens, with no space or colon",
        )),
    }
}

/// Where the key goes, or `None` for the default. Stored requests are compared with this text, so
/// it must never change.
pub(super) fn describe(supplier: &Supplier) -> Option<String> {
    let header = supplier.key_header.to_ascii_lowercase();
    let quotes = if supplier.quoted_key { " in quotes" } else { "" };
    let field = supplier.key_field.as_deref();
    let field = field.map(|name| format!(" and the field {}", Value::from(name)));
    let form = if supplier.is_form { " of a form" } else { "" };
    let more = format!("{quotes}{}{form}", field.unwrap_or_default());
    (KEY != header.as_str() || !more.is_empty()).then(|| format!("the header {header}{more}"))
}

/// Whether `body` has other fields, or why it cannot be given `field`.
pub(super) fn check(body: &str, field: &str) -> Result<bool, &'static str> {
    let fields: HashMap<String, IgnoredAny> = serde_json::from_str(body)
        .map_err(|_| "it is not a JSON object, so it has no place for the key")?;
    if fields.contains_key(field) {
        return Err("it already has the key's field; leave that out, and the caller adds it");
    }
    Ok(!fields.is_empty())
}

/// `body` with the key as its first field. Its own bytes are kept, and so every digit.
pub(super) fn in_body(body: String, field: &str, key: &str) -> Result<String, &'static str> {
    match check(&body, field) {
        Ok(has_others) => {
            let (field, key) = (Value::from(field), Value::from(key));
            let comma = if has_others { "," } else { "" };
            Ok(body.replacen('{', &format!("{{{field}:{key}{comma}"), 1))
        }
        // The body was saved with a key of its own, before the field was declared. The supplier may
        // know the request by that key, so it stays.
        Err(_) if has_own_key(&body, field) => Ok(body),
        Err(why) => Err(why),
    }
}

fn has_own_key(body: &str, field: &str) -> bool {
    let body: Value = serde_json::from_str(body).unwrap_or_default();
    body[field].as_str().is_some_and(|key| !key.is_empty())
}
