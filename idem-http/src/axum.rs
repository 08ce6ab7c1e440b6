//! The extractors and the responses, for axum.

use std::any::{TypeId, type_name};

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{
    FromRequest, FromRequestParts, OptionalFromRequestParts, OriginalUri, Request,
};
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use http::header::CONTENT_TYPE;
use http::request::Parts;

use crate::body::{Compared, Earlier, Syntax};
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
        let rejection = match extract(request, state).await {
            Ok(extracted) => return Ok(extracted),
            Err(rejection) => rejection,
        };
        let status = rejection.status().as_u16();
        let cause = to_bytes(rejection.into_body(), usize::MAX).await.unwrap_or_default();
        Err(as_sent::refusal(status, String::from_utf8_lossy(&cause).into()))
    }
}

async fn extract<S: Send + Sync, X: FromRequest<S> + 'static>(
    request: Request,
    state: &S,
) -> Result<AsSent<X>, Box<Response>> {
    let (parts, body) = request.into_parts();
    let content_type = parts.headers.get(CONTENT_TYPE).cloned();
    let request = Request::from_parts(parts.clone(), body);
    let sent = Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
    let request = Request::from_parts(parts, Body::from(sent.clone()));
    let inner = X::from_request(request, state).await.map_err(IntoResponse::into_response)?;

    let content_type = content_type.as_ref().and_then(|it| it.to_str().ok()).unwrap_or_default();
    let declared = Syntax::declared(content_type);
    // The declared type counts only if the extractor reads the body that way. curl declares every
    // body to be a form, and as a form a file with `a+b` would equal one with `a b`.
    let syntax = match declared {
        Syntax::Json if is_like::<X, Json<()>>() => declared,
        Syntax::Form if is_like::<X, Form<()>>() => declared,
        _ => Syntax::Bytes,
    };
    let was_raw = [TypeId::of::<Bytes>(), TypeId::of::<String>()].contains(&TypeId::of::<X>());
    let before =
        Earlier { syntax: if was_raw { Syntax::Bytes } else { declared }, sent: sent.clone() };
    Ok(AsSent { inner, body: Compared::new(syntax, content_type, &sent, before) })
}

/// Whether `X` is `Model` with any parameter, perhaps in an `Option` or a `Result`. An impl for every
/// extractor can tell only by the name.
fn is_like<X, Model>() -> bool {
    let outermost = |name: &'static str| name.split('<').next();
    let wrappers = [type_name::<Option<()>>(), type_name::<Result<(), ()>>()].map(outermost);
    let mut names = type_name::<X>().split('<');
    names.find(|&name| !wrappers.contains(&Some(name))) == outermost(type_name::<Model>())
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
