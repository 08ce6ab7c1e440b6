//! The extractors and the responses, for axum.

use std::any::TypeId;

use axum::body::{Body, Bytes};
use axum::extract::{
    FromRequest, FromRequestParts, OptionalFromRequestParts, OriginalUri, Request,
};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::request::Parts;

use crate::{Answer, AsSent, Idempotency, Problem, as_sent, header};

fn idempotency(parts: &Parts) -> Result<Idempotency, Problem> {
    // A nested router strips its prefix, which may be what tells two requests apart.
    let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
    Idempotency::new(&parts.method, uri, &parts.headers)
}

impl<S: Sync> FromRequestParts<S> for Idempotency {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Self, Problem> {
        idempotency(parts)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Idempotency {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _state: &S) -> Result<Option<Self>, Problem> {
        parts.headers.contains_key(header::KEY).then(|| idempotency(parts)).transpose()
    }
}

impl<S: Send + Sync, X: FromRequest<S> + 'static> FromRequest<S> for AsSent<X> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        // curl calls every body a form, and a file's `a+b` is not its `a b`.
        let is_raw = [TypeId::of::<Bytes>(), TypeId::of::<String>()].contains(&TypeId::of::<X>());
        let (parts, body) = request.into_parts();
        let content_type = parts.headers.get(CONTENT_TYPE).filter(|_| !is_raw).cloned();

        let request = Request::from_parts(parts.clone(), body);
        let bytes = Bytes::from_request(request, state).await.map_err(refusal)?;
        let request = Request::from_parts(parts, Body::from(bytes.clone()));
        let inner = X::from_request(request, state).await.map_err(refusal)?;
        Ok(Self::new(inner, content_type.as_ref().and_then(|it| it.to_str().ok()), &bytes))
    }
}

fn refusal(rejection: impl IntoResponse) -> Problem {
    as_sent::refusal(rejection.into_response().status().as_u16())
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        self.into_bytes().map(Body::from)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        Answer::from(self).into_response()
    }
}
