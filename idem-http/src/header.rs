//! The headers of the protocol.

use http::{HeaderMap, HeaderName, StatusCode};
use idem_core::{RequestId, Scope};

use crate::Problem;

pub(crate) const KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub(crate) const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

/// The key, from the IETF draft's `"abc"` or from a bare `abc`.
pub(crate) fn key(headers: &HeaderMap) -> Result<String, Problem> {
    let mut values = headers.get_all(KEY).iter();
    let Some(value) = values.next() else {
        let detail = "Send an Idempotency-Key header: a new value for each request, and the same one on each of its retries.";
        return Err(Problem::new(StatusCode::BAD_REQUEST, "key_missing", detail));
    };
    if values.next().is_some() {
        return Err(Problem::invalid_key("it was sent more than once"));
    }
    let value = value
        .to_str()
        .map_err(|_| Problem::invalid_key("it holds a character outside printable ASCII"))?
        .trim_ascii();
    let key = if value.starts_with('"') {
        let item = sfv::Parser::new(value).parse::<sfv::Item>().ok();
        let key = item.as_ref().and_then(|item| item.bare_item.as_string());
        key.ok_or_else(|| {
            Problem::invalid_key("it starts with a quote, and is not one quoted string")
        })?
        .as_str()
        .to_owned()
    } else if is_folded(value) {
        return Err(Problem::invalid_key(
            "it was sent more than once, or has a comma and needs quotes",
        ));
    } else {
        value.to_owned()
    };
    // The rules for a key are the ledger's.
    RequestId::new(Scope::account("any"), "any", &key)?;
    Ok(key)
}

/// A proxy joins a repeated header with commas, which would make a retry look like a new key.
fn is_folded(bare: &str) -> bool {
    let repeats = |(first, rest): (&str, &str)| rest.split(',').all(|part| part == first);
    bare.contains(", ") || bare.split_once(',').is_some_and(repeats)
}
