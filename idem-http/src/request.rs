//! What of an HTTP request is compared with its retries.

use http::{Method, Uri};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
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
    pub(crate) fn new(method: &Method, uri: &Uri) -> Self {
        let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let mut query = Vec::from_iter(pairs.map(|(name, value)| (normal(name), normal(value))));
        query.sort_by(|a, b| a.0.cmp(&b.0));
        Self { method: method.to_string(), path: uri.path().into(), query, body: () }
    }

    pub(crate) fn with<P>(&self, body: P) -> Request<P> {
        let Self { method, path, query, .. } = self.clone();
        Request { method, path, query, body }
    }
}

/// Through bytes, since decoding to text would make `%FE` and `%FF` the same.
fn normal(text: &str) -> String {
    let bytes = Vec::from_iter(percent_decode_str(&text.replace('+', " ")));
    percent_encode(&bytes, NON_ALPHANUMERIC).to_string()
}
