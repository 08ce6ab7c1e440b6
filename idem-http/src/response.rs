//! What every response shares: its headers, and how it writes times.

use std::time::SystemTime;

use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};

/// A JSON response with `no-store`. A cache does not know the key, and would give one request's 410
/// to the next.
pub(crate) fn json(status: StatusCode, body: String) -> Response<String> {
    let kind =
        (!body.is_empty()).then_some((CONTENT_TYPE, HeaderValue::from_static("application/json")));
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().extend(kind);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// RFC 3339, which has no form for a time before 1970 or after 9999.
pub(crate) fn timestamp(time: SystemTime) -> String {
    let last = idem_core::store::time(253_402_300_799_999);
    humantime::format_rfc3339_millis(time.clamp(SystemTime::UNIX_EPOCH, last)).to_string()
}
