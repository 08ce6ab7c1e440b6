//! Telling the console's own forms from those of another site.

use http::Uri;
use http::header::{HOST, ORIGIN, REFERER};
use http::request::Parts;

/// Whether a POST came from the console's own origin. Another port is another origin.
pub(crate) fn is_same(request: &Parts) -> bool {
    let headers = &request.headers;
    // No page can set this header, and it stays right behind a proxy that rewrites `Host`.
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin";
    }
    // A browser names the origin of every POST, so a POST with neither header is not from a page.
    let Some(source) = headers.get(ORIGIN).or(headers.get(REFERER)) else { return true };
    let source = Uri::try_from(source.as_bytes()).ok().filter(|uri| uri.scheme().is_some());
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    let host = host.or(request.uri.authority().map(|host| host.as_str()));
    let source = source.as_ref().and_then(Uri::authority);
    source.zip(host).is_some_and(|(source, host)| source.as_str().eq_ignore_ascii_case(host))
}
