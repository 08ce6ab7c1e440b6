//! The extractor and the responses, for axum.

use axum::extract::{FromRequestParts, OriginalUri};
use axum::response::{IntoResponse, Response};
use http::request::Parts;

use crate::{Answer, Idempotency, Problem};

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Problem> {
        // A nested router strips its prefix, which may be what tells two requests apart.
        let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        Self::new(&parts.method, uri, &parts.headers)
    }
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        http::Response::<String>::from(self).into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        http::Response::<String>::from(self).into_response()
    }
}
