//! What a supplier's answer says about the request.
//!
//! Errors here become the job's stored note, so they quote nothing of a reply but its reference.

use std::time::{Duration, SystemTime};

use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName};
use idem_core::JobError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Received;
use crate::header::REPLAYED;

/// The reply to the request itself: the step's result, or why there is none yet.
pub(super) fn of_reply(
    reply: Received,
    headers: &HeaderMap,
    in_doubt: bool,
) -> Result<Received, JobError> {
    let problem: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let (status, code) = (reply.status, problem["code"].as_str().unwrap_or_default());
    let stored = text(headers, REPLAYED).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let plain = format!("the supplier answered {status}");
    // Only for the codes named below: any other is the supplier's own text.
    let coded = || format!("{plain} {code}");

    let error = match (status, code) {
        (202, _) => plain.into(),
        (200..300, _) | (422, "job_failed") => return Ok(reply),
        (409, "in_progress" | "job_interrupted") => coded().into(),
        (410, _) => JobError::hold(plain + &reference(&problem)),
        (400..500, "request_key_reused")
        | (409, "needs_reconciliation")
        | (500, "unreadable_result" | "transaction_ended") => JobError::hold(coded()),
        _ if stored => return of_stored(reply),
        (500, "commit_rejected") => JobError::not_sent(coded()),
        (425 | 429, _) => JobError::not_sent(plain),
        // A gateway or a timeout layer says these while the request runs on behind it. Even
        // `store_busy` can come from a statement that a handler ran after its commit.
        (408 | 499 | 500..600, _) => plain.into(),
        // The IETF draft's "in progress" is a bare 409, which a gateway's own retry can draw.
        (409, _) if code.is_empty() || headers.contains_key(RETRY_AFTER) => plain.into(),
        (400..500, _) if in_doubt => {
            JobError::not_sent(format!("{plain}, which says nothing about an earlier attempt"))
        }
        (400..500, _) => return Ok(reply),
        _ => JobError::hold(format!("{plain}, and redirects are not followed")),
    };
    Err(error.retry_after(pause(headers)))
}

/// A reply that the supplier has stored, so that asking again would change nothing.
fn of_stored(reply: Received) -> Result<Received, JobError> {
    match reply.status {
        status @ (202 | 408 | 410 | 425 | 429 | ..200 | 300..400 | 499..) => Err(JobError::hold(
            format!("the supplier has stored the answer {status}, which settles nothing"),
        )),
        _ => Ok(reply),
    }
}

/// The reply of the lookup route. `None` is the supplier's word that it has no such request.
pub(super) fn of_lookup(
    found: Received,
    headers: &HeaderMap,
) -> Result<Option<Received>, JobError> {
    let later = |why: String| Err(JobError::from(why).retry_after(pause(headers)));
    if found.status != 200 {
        return later(format!("the supplier's lookup answered {}", found.status));
    }
    let document: Value = serde_json::from_str(&found.body).unwrap_or_default();
    let unknown = || JobError::hold("the supplier's lookup answered in a form that is not known");
    match document["state"].as_str().unwrap_or_default() {
        "not_recorded" => Ok(None),
        "running" => later("the supplier's lookup says running".into()),
        "completed" => {
            of_stored(Received::deserialize(&document["reply"]).map_err(|_| unknown())?).map(Some)
        }
        // As the request itself would have been answered.
        "failed" => {
            let body = json!({ "code": "job_failed" }).to_string();
            Ok(Some(Received { status: 422, location: None, body, incomplete: false }))
        }
        state @ ("held" | "expired" | "voided") => Err(JobError::hold(format!(
            "the supplier's lookup says {state}{}",
            reference(&document)
        ))),
        _ => Err(unknown()),
    }
}

/// What the supplier's support searches by.
fn reference(document: &Value) -> String {
    document["reference"].as_str().map(|it| format!(", with reference {it:?}")).unwrap_or_default()
}

/// `Retry-After`. A date is measured from the reply's own, since the two clocks may differ.
fn pause(headers: &HeaderMap) -> Duration {
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    let pause = match text(headers, RETRY_AFTER).map(str::parse::<u64>) {
        Some(Ok(seconds)) => Some(Duration::from_secs(seconds)),
        _ => date(RETRY_AFTER)
            .and_then(|time| time.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()),
    };
    pause.unwrap_or_default()
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
