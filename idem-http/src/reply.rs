//! What a handler answers, and what every retry is given.

use http::StatusCode;
use idem_core::{Content, Error, canonical_json_within};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');

/// A status, a JSON body and perhaps a `Location`. It is the request's stored result, so replays
/// are the same byte for byte. Nothing else is stored: no cookie can be replayed.
///
/// # Example: answer with a new order, or with a refusal that replays
///
/// ```
/// use http::StatusCode;
/// use idem::http::Reply;
/// use serde_json::json;
///
/// let created = Reply::created(&json!({ "order": 1042 }))?.with_location("/orders/1042");
/// let declined = Reply::new(StatusCode::PAYMENT_REQUIRED, &json!({ "reason": "declined" }))?;
/// # Ok::<(), idem::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub(crate) status: u16,
    pub(crate) location: Option<String>,
    pub(crate) body: String,
}

impl Reply {
    /// A reply with any final status. With a refusal such as 402, the refusal is what replays.
    ///
    /// # Errors
    /// [`Error::Unstorable`] if JSON cannot hold `body`.
    pub fn new(status: StatusCode, body: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let refuse = |reason| Error::Unstorable { what: Content::Result, reason };
        if status.is_informational() {
            return Err(refuse("its status is not a final one"));
        }
        // serde_json would write NaN as null. The size is for the ledger that stores it to judge.
        if let Err(Error::InvalidPayload { reason }) = canonical_json_within(body, usize::MAX) {
            return Err(refuse(reason));
        }
        let body =
            serde_json::to_string(body).map_err(|_| refuse("it does not serialise as JSON"))?;
        let body = if matches!(status.as_u16(), 204 | 205 | 304) { String::new() } else { body };
        Ok(Self { status: status.as_u16(), location: None, body })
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

    /// Adds a `Location`, percent-encoding what a URL cannot hold.
    #[must_use]
    pub fn with_location(self, url: impl AsRef<str>) -> Self {
        Self { location: Some(utf8_percent_encode(url.as_ref(), NOT_IN_URLS).to_string()), ..self }
    }
}

impl std::fmt::Debug for Reply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}
