//! The response to a protected request.

use http::header::LOCATION;
use http::{HeaderValue, Response, StatusCode};
use idem_core::{Error, Lookup};
use serde_json::json;

use crate::header::REPLAYED;
use crate::response::{json, timestamp};
use crate::{Problem, Reply};

/// The response to a protected request: a [`Reply`], its replay, or one of the ledger's errors as a
/// [`Problem`]. Outside axum, turn it into an `http::Response<String>`.
#[must_use]
pub struct Answer(Response<String>);

impl Answer {
    pub(crate) fn reply(reply: Reply, replayed: bool) -> Self {
        let Reply { status, location, body } = reply;
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let location = location.and_then(|url| HeaderValue::from_str(&url).ok());
        let mut response = json(status, body);
        let headers = response.headers_mut();
        headers.extend(location.map(|url| (LOCATION, url)));
        headers.extend(replayed.then_some((REPLAYED, HeaderValue::from_static("true"))));
        Self(response)
    }

    /// The response for a route that looks up a key: 200 with the request's state, reference, times,
    /// reply and follow-ups. It leaves out the payload and what only operators should see.
    pub fn lookup(lookup: Result<Lookup, Error>) -> Self {
        let document = lookup.and_then(|lookup| {
            let follow_ups = lookup
                .follow_ups
                .iter()
                .map(|it| json!({ "topic": it.topic, "state": it.state.as_str() }));
            Ok(json!({
                "state": lookup.state.as_str(),
                "reference": lookup.reference,
                "created_at": lookup.created_at.map(timestamp),
                "expires_at": lookup.expires_at.map(timestamp),
                "reply": lookup.value::<Reply>()?,
                "follow_ups": Vec::from_iter(follow_ups),
            }))
        });
        document
            .map_or_else(Self::from, |document| Self(json(StatusCode::OK, document.to_string())))
    }
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Self(Problem::from(error).into())
    }
}

impl From<Answer> for Response<String> {
    fn from(answer: Answer) -> Self {
        answer.0
    }
}
