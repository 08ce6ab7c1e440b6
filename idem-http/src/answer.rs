//! The response to a protected request.

use http::{HeaderValue, Response, StatusCode};
use idem_core::{Error, Lookup};
use serde_json::json;

use crate::header::REPLAYED;
use crate::problem::UNREADABLE;
use crate::response::{json, timestamp};
use crate::{Problem, Reply};

/// The response to a protected request: a [`Reply`], its replay, or one of the ledger's errors as a
/// [`Problem`]. Outside axum and actix-web, send [`into_bytes`](Self::into_bytes), or turn it into
/// an `http::Response<String>` if every reply is text.
///
/// It has `Cache-Control: no-store`, and a replay has `Idempotent-Replayed: true`.
#[must_use]
pub struct Answer(Response<Vec<u8>>);

impl Answer {
    pub(crate) fn reply(reply: Reply, replayed: bool) -> Self {
        let Some(mut response) = reply.into_response() else {
            return unreadable("its stored status, headers or body are damaged").into();
        };
        let mark = replayed.then_some((REPLAYED, HeaderValue::from_static("true")));
        response.headers_mut().extend(mark);
        Self(response)
    }

    /// The response for a route that looks up a key: 200 with the request's state, reference, times,
    /// reply and follow-ups. It leaves out the payload and what only operators should see.
    ///
    /// | member | is |
    /// |---|---|
    /// | `state` | `not_recorded`, `running`, `held`, `completed`, `failed`, `expired` or `voided` |
    /// | `reference` | what the request made, such as `order/1` |
    /// | `created_at`, `expires_at` | when it was recorded, and when its answer stops replaying |
    /// | `reply` | the original `status`, `location` and `body` (as a string), while it replays; where they apply, `media_type`, `headers`, and `base64: true` for a body so encoded |
    /// | `follow_ups` | the `topic` and `state` of work that comes after, such as telling a warehouse |
    ///
    /// The status is 200 for every state, and what does not apply is `null`. The client gives the key itself,
    /// without the quotes that its header may have had.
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
        document.map_or_else(Self::from, |document| {
            Self(json(StatusCode::OK, document.to_string()).map(String::into_bytes))
        })
    }

    /// The response's status.
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    /// The response, whatever its body contains.
    pub fn into_bytes(self) -> Response<Vec<u8>> {
        self.0
    }
}

fn unreadable(reason: &str) -> Problem {
    let code = "unreadable_result";
    tracing::error!(code, error = reason, "a reply could not be sent");
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, code, UNREADABLE)
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl From<Problem> for Answer {
    fn from(problem: Problem) -> Self {
        Self(Response::<String>::from(problem).map(String::into_bytes))
    }
}

/// A body that is not UTF-8 is never altered to fit: the response is then a 500.
impl From<Answer> for Response<String> {
    fn from(answer: Answer) -> Self {
        let (parts, body) = answer.0.into_parts();
        match String::from_utf8(body) {
            Ok(text) => Self::from_parts(parts, text),
            Err(_) => unreadable("its body is not UTF-8; send it with Answer::into_bytes").into(),
        }
    }
}

impl std::fmt::Debug for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Answer").field("status", &self.0.status()).finish_non_exhaustive()
    }
}
