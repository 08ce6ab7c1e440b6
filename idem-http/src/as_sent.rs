//! A body as its client sent it, which is the payload whatever type it is read into.

use std::ops::{Deref, DerefMut};

use http::StatusCode;
use serde::{Serialize, Serializer};

use crate::Problem;
use crate::body::Compared;

/// Wraps a body's extractor, and is the payload to pass to [`execute`](crate::Idempotency::execute).
/// Retries are then compared by what the client sent, so a change to your type cannot refuse them.
///
/// | around | a retry may differ in |
/// |---|---|
/// | `Json<T>` | white space, the order of members, escapes and the spelling of numbers |
/// | `Form<T>` | percent-encoding and the order of names, but not of a repeated name's values |
/// | `Bytes`, `String`, or in axum any other extractor | nothing, except a multipart body's boundary |
///
/// What is compared is the body that the extractor reads, so after any decompression. JSON that has no
/// [canonical form](idem_core::canonical_json), or over 120 levels, is compared by its bytes.
///
/// `multipart/form-data` is compared by each part's name, file name, type and bytes, in order. Other
/// multipart types are compared by each part's headers and bytes. One that is malformed, or has a
/// part with no header, is compared as a whole.
///
/// A body that the inner extractor refuses gets a [`Problem`] that does not quote it, and whose
/// [`cause`](Problem::cause) says why. [`Idempotency`](crate::Idempotency) has an example.
#[derive(Clone)]
pub struct AsSent<X> {
    pub(crate) inner: X,
    pub(crate) body: Compared,
}

impl<X> AsSent<X> {
    /// The extractor that it wraps.
    pub fn into_inner(self) -> X {
        self.inner
    }
}

/// Takes the place of an extractor's own refusal, whose text may quote the body.
pub(crate) fn refusal(status: u16, cause: String) -> Problem {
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
    let mut problem = Problem::new(status, code, detail);
    problem.cause = Some(cause.into());
    problem
}

impl<X> Deref for AsSent<X> {
    type Target = X;

    fn deref(&self) -> &X {
        &self.inner
    }
}

/// For an extractor that is used up as it is read, such as axum's `Multipart`. Retries are still
/// compared by what was sent.
impl<X> DerefMut for AsSent<X> {
    fn deref_mut(&mut self) -> &mut X {
        &mut self.inner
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
