//! The headers of the protocol.

use http::{HeaderName, StatusCode};
use idem_core::{Error, RequestId, Scope};

use crate::Problem;

pub(crate) const KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub(crate) const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// A key, or why what was sent is not one.
pub(crate) type Key = Result<String, &'static str>;

/// The key in the header's values, each of which is `None` if it is not text. It fails only if
/// there is no header.
pub(crate) fn key<'a>(mut values: impl Iterator<Item = Option<&'a str>>) -> Result<Key, Problem> {
    let Some(value) = values.next() else {
        let detail = "Send an Idempotency-Key header: a new value for each request, and the same one on each of its retries.";
        return Err(Problem::new(StatusCode::BAD_REQUEST, "key_missing", detail));
    };
    if values.next().is_some() {
        return Ok(Err("it was sent more than once"));
    }
    Ok(value.ok_or("it contains a character outside printable ASCII").and_then(parse))
}

/// The IETF draft's `"abc"`, or a bare `abc`.
fn parse(value: &str) -> Key {
    let value = value.trim_ascii();
    let key = if value.starts_with('"') {
        let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
        let key = item.as_ref().and_then(|item| item.bare_item.as_string());
        key.ok_or("it starts with a quote, and is not one quoted string")?.as_str().to_owned()
    } else if is_folded(value) {
        return Err("it was sent more than once, or has a comma and needs quotes");
    } else {
        value.to_owned()
    };
    // The rules for a key are the ledger's.
    match RequestId::new(Scope::account("any"), "any", &key) {
        Err(Error::InvalidId { reason, .. }) => Err(reason),
        _ => Ok(key),
    }
}

/// A proxy joins a repeated header with commas, which would make a retry look like a new key.
fn is_folded(bare: &str) -> bool {
    let repeats = |(first, rest): (&str, &str)| rest.split(',').all(|part| part == first);
    bare.contains(", ") || bare.split_once(',').is_some_and(repeats)
}
