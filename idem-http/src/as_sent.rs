//! A body as its client sent it, which is the payload whatever type it is read into.

use std::ops::Deref;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::{Problem, request};

/// Wraps a body's extractor, and is the payload to pass to [`execute`](crate::Idempotency::execute).
/// Retries are then compared by what the client sent, so a change to your type cannot refuse them.
///
/// | around | a retry may differ in |
/// |---|---|
/// | `Json<T>` | white space, the order of members, escapes and the spelling of numbers |
/// | `Form<T>` | percent-encoding and the order of names, but not of a repeated name's values |
/// | `Bytes`, `String` | nothing |
///
/// A body that the inner extractor refuses gets a [`Problem`] that does not quote it.
/// [`Idempotency`](crate::Idempotency) has an example.
#[derive(Clone)]
pub struct AsSent<X> {
    inner: X,
    body: Body,
}

// Fingerprints are made from this form, so it can never change. JSON has no tag, which gives it
// the fingerprint of a typed payload that is the same document.
#[derive(Clone, Serialize)]
enum Body {
    #[serde(rename = "$idem:form")]
    Form(Vec<(String, String)>),
    #[serde(rename = "$idem:bytes")]
    Bytes(String),
    #[serde(untagged)]
    Json(Box<RawValue>),
}

impl<X> AsSent<X> {
    /// `content_type` is `None` for an extractor that hands the handler every byte.
    pub(crate) fn new(inner: X, content_type: Option<&str>, body: &[u8]) -> Self {
        let parsed = content_type.and_then(|text| text.parse::<mime::Mime>().ok()).and_then(|it| {
            if it.subtype() == mime::JSON || it.suffix() == Some(mime::JSON) {
                serde_json::from_slice(body).ok().map(Body::Json)
            } else {
                let is_form = it.subtype() == mime::WWW_FORM_URLENCODED;
                is_form.then(|| Body::Form(request::sorted_pairs(body)))
            }
        });
        Self { inner, body: parsed.unwrap_or_else(|| Body::Bytes(BASE64_STANDARD.encode(body))) }
    }

    /// The extractor that it wraps.
    pub fn into_inner(self) -> X {
        self.inner
    }
}

/// Takes the place of an extractor's own refusal, whose text may quote the body.
pub(crate) fn refusal(status: u16) -> Problem {
    let (status, code, detail) = match status {
        413 => (StatusCode::PAYLOAD_TOO_LARGE, "too_large", "The body is too large for this path."),
        415 => (
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_media_type",
            "The Content-Type is missing, or is not one that this path takes.",
        ),
        422 => (
            StatusCode::UNPROCESSABLE_ENTITY,
            "invalid_body",
            "A field of the body is missing, unknown, repeated or of the wrong type.",
        ),
        500.. => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "body_unreadable",
            "The service could not read the body, and this attempt changed nothing.",
        ),
        _ => (
            StatusCode::BAD_REQUEST,
            "malformed_body",
            "The body is cut short, or is not well formed for its Content-Type.",
        ),
    };
    Problem::new(status, code, detail)
}

impl<X> Deref for AsSent<X> {
    type Target = X;

    fn deref(&self) -> &X {
        &self.inner
    }
}

impl<X> Serialize for AsSent<X> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body.serialize(serializer)
    }
}

impl<X> std::fmt::Debug for AsSent<X> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AsSent").finish_non_exhaustive()
    }
}
