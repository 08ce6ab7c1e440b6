//! What a handler answers, and what every retry is given.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use idem_core::{Content, Error, canonical_json_within};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::response;

const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

/// With the response's own, this stays under the 100 that many clients read.
const MOST_HEADERS: usize = 64;

/// A status, a body and the headers that you add. It is the request's stored result, so replays
/// are the same byte for byte. No cookie can be replayed.
///
/// # Example: answer with a new order, or with a file
///
/// ```
/// use idem::http::{Reply, StatusCode};
/// use serde_json::json;
///
/// let created = Reply::created(&json!({ "order": 1042 }))?.with_location("/orders/1042");
/// let file = Reply::bytes(StatusCode::OK, "text/csv", "order,sku\n1042,FILTER-5\n")?
///     .with_header("Content-Disposition", "attachment; filename=orders.csv")?;
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    status: u16,
    location: Option<String>,
    body: String,
    /// `None` for JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    media_type: Option<String>,
    /// Whether `body` is in base64.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    base64: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    headers: Vec<(String, String)>,
}

fn refuse(reason: &'static str) -> Error {
    Error::Unstorable { what: Content::Result, reason }
}

fn has_no_body(status: StatusCode) -> bool {
    matches!(status.as_u16(), 204 | 205 | 304)
}

fn header_value(value: &str) -> Result<String, Error> {
    if value.contains(|c: char| c.is_control() && c != '\t' || "\u{2028}\u{2029}".contains(c)) {
        return Err(refuse("a header's value contains a line break or another control character"));
    }
    Ok(value.trim_ascii().into())
}

/// Why a reply may not have the header, whose name is in lower case.
fn forbidden(name: &str) -> Option<&'static str> {
    Some(match name {
        "set-cookie" | "set-cookie2" => "it sets a cookie, which every retry would be given",
        "connection"
        | "keep-alive"
        | "proxy-authenticate"
        | "proxy-authentication-info"
        | "proxy-authorization"
        | "proxy-connection"
        | "te"
        | "trailer"
        | "transfer-encoding"
        | "upgrade" => "it has a hop-by-hop header, which belongs to one connection",
        "content-type" => "it has a Content-Type header; give the type to Reply::bytes",
        "cache-control" | "content-length" | "date" | "idempotent-replayed" => {
            "it has Cache-Control, Content-Length, Date or Idempotent-Replayed, which are set as it is sent"
        }
        _ => return None,
    })
}

impl Reply {
    /// A JSON reply with any final status. Make a refusal, such as 402, inside
    /// [`Tx::decline_if`](idem_core::Tx::decline_if), or it commits what the handler has written.
    ///
    /// # Errors
    /// [`Error::Unstorable`] if JSON cannot express `body`.
    pub fn new(status: StatusCode, body: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let empty = Self::empty(status)?;
        // serde_json would write NaN as null. The size is for the ledger that stores it to judge.
        if let Err(Error::InvalidPayload { reason }) = canonical_json_within(body, usize::MAX) {
            return Err(refuse(reason));
        }
        let body =
            serde_json::to_string(body).map_err(|_| refuse("it does not serialise as JSON"))?;
        Ok(if has_no_body(status) { empty } else { Self { body, ..empty } })
    }

    /// A reply with a body of any media type, such as `text/csv`. One that is not text is stored
    /// in base64, and so counts a third more towards the ledger's size limit.
    ///
    /// # Errors
    /// [`Error::Unstorable`] if `media_type` is not one, or the status is not a final one.
    pub fn bytes(
        status: StatusCode,
        media_type: impl AsRef<str>,
        body: impl AsRef<[u8]>,
    ) -> Result<Self, Error> {
        let (empty, media_type) = (Self::empty(status)?, header_value(media_type.as_ref())?);
        if !media_type.parse::<mime::Mime>().is_ok_and(|it| !it.subtype().as_str().is_empty()) {
            return Err(refuse("its media type is not of the form text/csv"));
        }
        if has_no_body(status) {
            return Ok(empty);
        }
        // JSON takes six bytes for each such control character, so a body that has one is stored in
        // base64.
        let is_escaped = |c: char| c < ' ' && !"\t\n\r".contains(c);
        let text = str::from_utf8(body.as_ref()).ok().filter(|text| !text.contains(is_escaped));
        let stored = text.map_or_else(|| BASE64_STANDARD.encode(body.as_ref()), String::from);
        Ok(Self { body: stored, media_type: Some(media_type), base64: text.is_none(), ..empty })
    }

    fn empty(status: StatusCode) -> Result<Self, Error> {
        if status.is_informational() {
            return Err(refuse("its status is not a final one"));
        }
        let (status, body, headers) = (status.as_u16(), String::new(), Vec::new());
        Ok(Self { status, location: None, body, media_type: None, base64: false, headers })
    }

    /// 200 OK.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn ok(body: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        Self::new(StatusCode::OK, body)
    }

    /// 201 Created.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn created(body: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        Self::new(StatusCode::CREATED, body)
    }

    /// Adds a `Location`, percent-encoding what a URL cannot contain.
    #[must_use]
    pub fn with_location(self, url: impl AsRef<str>) -> Self {
        Self { location: Some(utf8_percent_encode(url.as_ref(), NOT_IN_URLS).to_string()), ..self }
    }

    /// Adds a header, which is stored and replayed. A name may be repeated.
    ///
    /// # Errors
    /// [`Error::Unstorable`] for `Set-Cookie`; a hop-by-hop header; `Cache-Control`,
    /// `Content-Length`, `Content-Type`, `Date` or `Idempotent-Replayed`; a malformed name; a value
    /// with a line break or another control character; or more than 64 headers.
    pub fn with_header(
        mut self,
        name: impl AsRef<str>,
        value: impl AsRef<str>,
    ) -> Result<Self, Error> {
        let name = HeaderName::try_from(name.as_ref()).map_err(|_| {
            refuse("a header's name is empty or contains a character that none may")
        })?;
        let value = header_value(value.as_ref())?;
        if let Some(reason) = forbidden(name.as_str()) {
            return Err(refuse(reason));
        }
        if name == LOCATION {
            return Ok(self.with_location(value));
        }
        if self.headers.len() >= MOST_HEADERS {
            return Err(refuse("it has more than 64 headers"));
        }
        self.headers.push((name.to_string(), value));
        Ok(self)
    }

    /// Its status, or 500 if what was stored is damaged.
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    /// The bytes that are sent, or none if what was stored is damaged.
    pub fn body(&self) -> Vec<u8> {
        if self.base64 {
            BASE64_STANDARD.decode(&self.body).unwrap_or_default()
        } else {
            self.body.clone().into_bytes()
        }
    }

    /// Whether the status is 400 or above, for [`Tx::decline_if`](idem_core::Tx::decline_if).
    pub fn is_refusal(&self) -> bool {
        self.status >= 400
    }

    /// `None` if what was stored is damaged.
    pub(crate) fn into_response(self) -> Option<Response<Vec<u8>>> {
        let status = StatusCode::from_u16(self.status).ok()?;
        let (mut parts, body) = response::json(status, self.body).into_parts();
        if let Some(media_type) = self.media_type {
            parts
                .headers
                .insert(CONTENT_TYPE, HeaderValue::from_bytes(media_type.as_bytes()).ok()?);
        }
        let location = self.location.map(|url| (LOCATION.to_string(), url));
        for (name, value) in location.into_iter().chain(self.headers) {
            let name = HeaderName::try_from(name).ok()?;
            parts.headers.try_append(name, HeaderValue::from_bytes(value.as_bytes()).ok()?).ok()?;
        }
        let body = if self.base64 { BASE64_STANDARD.decode(body).ok()? } else { body.into_bytes() };
        Some(Response::from_parts(parts, body))
    }
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}
