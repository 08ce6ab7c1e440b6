//! The extractors and the responses, for actix-web, whose `http` types are another version's.

use std::cell::RefCell;
use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::body::BoxBody;
use actix_web::dev::Payload;
use actix_web::error::{JsonPayloadError, PayloadError, UrlencodedError};
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue};
use actix_web::test::TestRequest;
use actix_web::web::{Bytes, Form, Json, PayloadConfig};
use actix_web::{FromRequest, HttpRequest, HttpResponse, Responder, ResponseError};
use futures_util::{TryStreamExt, future::LocalBoxFuture};
use serde::de::DeserializeOwned;

use crate::body::{Compared, Earlier, Syntax};
use crate::{Answer, AsSent, Idempotency, Problem, Request, as_sent, header};

/// Only a missing key fails here. actix-web's `Option` turns any failure into `None`, which would
/// run a request with a malformed key unprotected, so that key is refused where it is used.
impl FromRequest for Idempotency {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let values = request.headers().get_all(header::KEY.as_str()).map(|it| it.to_str().ok());
        let target =
            Request::new(request.method().as_str(), request.path(), request.query_string());
        ready(header::key(values).map(|key| Self { key, request: target }))
    }
}

type Extracting<X> = LocalBoxFuture<'static, Result<AsSent<X>, Problem>>;

/// The limit on a compressed body as it is sent. The extractor's own limit counts only the unpacked
/// bytes, and an endless body could unpack to nothing.
const MOST_COMPRESSED: usize = 8 << 20;

/// Copies the body as `X` reads it, so that `X`'s own limit is the one that applies.
fn extract<X: FromRequest + 'static>(
    request: &HttpRequest,
    payload: &mut Payload,
    syntax: Syntax,
) -> Extracting<X> {
    let content_type = request.headers().get(CONTENT_TYPE).cloned();
    let encoding = request.headers().get(CONTENT_ENCODING).cloned();
    let body = Rc::new(RefCell::new(Vec::new()));
    let copy = body.clone();
    let is_compressed = encoding.is_some();
    let chunks = payload.take().and_then(move |chunk| {
        let mut copy = copy.borrow_mut();
        if is_compressed && copy.len() + chunk.len() > MOST_COMPRESSED {
            return ready(Err(PayloadError::Overflow));
        }
        copy.extend_from_slice(&chunk);
        ready(Ok(chunk))
    });
    let mut payload: Payload = Payload::Stream { payload: Box::pin(chunks) };
    let inner = X::from_request(request, &mut payload);
    Box::pin(async move {
        let inner = inner.await.map_err(|error| refusal(&error.into()))?;
        let sent = Bytes::from(body.take());
        let decoded = match encoding {
            Some(encoding) => decode(encoding, sent.clone()).await.map_err(|it| refusal(&it))?,
            None => sent.clone(),
        };
        let content_type =
            content_type.as_ref().and_then(|it| it.to_str().ok()).unwrap_or_default();
        let earlier = if syntax == Syntax::Bytes { syntax } else { Syntax::declared(content_type) };
        let before = Earlier { syntax: earlier, sent };
        Ok(AsSent { inner, body: Compared::new(syntax, content_type, &decoded, before) })
    })
}

/// Unpacks a compressed body. It has no limit, so call it only for a body that an extractor has
/// already unpacked within its own.
///
/// It goes through an extractor to be sure of the same decoders, which depend on the application's
/// features. `TestRequest` is the only way to make that extractor a request with another limit.
async fn decode(encoding: HeaderValue, sent: Bytes) -> actix_web::Result<Bytes> {
    let (request, mut payload) = TestRequest::default()
        .app_data(PayloadConfig::new(usize::MAX))
        .insert_header((CONTENT_ENCODING, encoding))
        .set_payload(sent)
        .to_http_parts();
    Bytes::from_request(&request, &mut payload).await
}

fn refusal(error: &actix_web::Error) -> Problem {
    // actix-web answers 400 for a body of the wrong shape, as for a malformed one. idem answers
    // 422.
    let is_wrong_shape = matches!(error.as_error(), Some(UrlencodedError::Parse(_)))
        || matches!(error.as_error(), Some(JsonPayloadError::Deserialize(it)) if it.is_data());
    let status = error.as_response_error().status_code().as_u16();
    as_sent::refusal(if is_wrong_shape { 422 } else { status }, error.to_string())
}

/// Only for extractors that read the body to its end.
macro_rules! as_sent {
    ($($inner:ty $(where $parsed:ident)?, reads $syntax:ident;)*) => {$(
        impl<$($parsed: DeserializeOwned + 'static)?> FromRequest for AsSent<$inner> {
            type Error = Problem;
            type Future = Extracting<$inner>;

            fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
                extract(request, payload, Syntax::$syntax)
            }
        }
    )*};
}

as_sent! {
    Json<T> where T, reads Json;
    Form<T> where T, reads Form;
    Bytes, reads Bytes;
    String, reads Bytes;
}

fn status(status: http::StatusCode) -> StatusCode {
    StatusCode::from_u16(status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl From<Answer> for HttpResponse {
    fn from(answer: Answer) -> Self {
        let (parts, body) = answer.into_bytes().into_parts();
        let mut response = Self::build(status(parts.status));
        for (name, value) in &parts.headers {
            response.append_header((name.as_str(), value.as_bytes()));
        }
        response.body(body)
    }
}

impl Responder for Answer {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.into()
    }
}

impl Responder for Problem {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        Answer::from(self).into()
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        status(self.status())
    }

    fn error_response(&self) -> HttpResponse {
        Answer::from(self.clone()).into()
    }
}
