//! What of an HTTP request is compared with its retries.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

/// The payload of a request that came over HTTP: the handler's own, with the method, path and query.
/// A job that is [accepted](crate::Idempotency::accept) over HTTP takes this as its payload.
// Fingerprints are made from this form, so it can never change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request<P> {
    method: String,
    path: String,
    query: Vec<(String, String)>,
    /// The handler's payload.
    pub body: P,
}

impl Request<()> {
    pub(crate) fn new(method: &str, path: &str, query: &str) -> Self {
        let query = sorted_pairs(query.as_bytes());
        Self { method: method.into(), path: path.into(), query, body: () }
    }

    pub(crate) fn with<P>(&self, body: P) -> Request<P> {
        let Self { method, path, query, .. } = self.clone();
        Request { method, path, query, body }
    }
}

/// A query or a form, sorted by name. The values of a repeated name keep their order.
pub(crate) fn sorted_pairs(encoded: &[u8]) -> Vec<(String, String)> {
    let pairs = encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty());
    let mut pairs = Vec::from_iter(pairs.map(|pair| {
        let mut halves = pair.splitn(2, |&byte| byte == b'=').map(normal);
        (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
    }));
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    pairs
}

/// Gives a name or a value one standard percent-encoding. It goes through bytes, since decoding to
/// text would make `%FE` and `%FF` the same.
fn normal(encoded: &[u8]) -> String {
    let spaced = Vec::from_iter(encoded.iter().map(|&it| if it == b'+' { b' ' } else { it }));
    percent_encode(&Vec::from_iter(percent_decode(&spaced)), NON_ALPHANUMERIC).to_string()
}

impl<P> std::fmt::Debug for Request<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("method", &self.method).finish_non_exhaustive()
    }
}
