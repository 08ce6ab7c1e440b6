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
use super::supplier::Classifier;
use crate::header::REPLAYED;

const SHOULD_RETRY: HeaderName = HeaderName::from_static("stripe-should-retry");

/// What an answer means, as a supplier's [classifier](super::Supplier::with_classifier) says.
///
/// # The default rules
///
/// These apply where no classifier gives a verdict. A request is *in doubt* once any attempt may have had
/// its effect. The codes are those of a [`Problem`](crate::Problem).
///
/// | answer | with no earlier doubt | in doubt |
/// |---|---|---|
/// | 2xx but 202 | confirmed | confirmed |
/// | a refusal with `Idempotent-Replayed: true`; 422 `job_failed` | rejected | rejected |
/// | 401 | sent once more with fresh credentials; a second 401 counts as any 4xx | awaiting |
/// | any 4xx that no other row names | rejected; with `Retry-After`, awaiting, with no doubt | awaiting: it says nothing about the first attempt |
/// | no connection or no credentials; 425; 429; 500 `commit_rejected` | awaiting, with no doubt | awaiting |
/// | a timeout or a cut reply; 202; 408; 499; 409 `in_progress`, `job_interrupted`, with no code or with `Retry-After`; any other 5xx, and every 503 | awaiting, now in doubt | awaiting |
/// | 410; `request_key_reused`; 409 `needs_reconciliation`; 500 `unreadable_result` or `transaction_ended`; a redirect; a replayed 408, 425, 429, 499 or 5xx | needs reconciliation | needs reconciliation |
///
/// Attempts back off as a job's do, and obey `Retry-After` for up to a day.
///
/// With `Stripe-Should-Retry: true`, a 4xx that would be rejected is awaiting, and so is a replayed error.
///
/// With `Stripe-Should-Retry: false`, the attempts end. With no earlier doubt, a 4xx that would be awaiting
/// with no doubt is rejected. Whatever else would be awaiting needs reconciliation, except a 401.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The request happened.
    Confirmed,
    /// This attempt was refused. That rejects the request, unless an earlier attempt is in doubt
    /// and the reply is not marked as replayed: then it is asked again.
    AttemptRejected,
    /// No attempt under this key had its effect, or will. That rejects even a request in doubt, so
    /// say it only of an outcome that the supplier keeps for the key, such as a declined card.
    RequestRejected,
    /// This attempt had no effect, and a later one may succeed, as after a throttle. It is sent again
    /// under the same key, after any `Retry-After`. An earlier attempt that is in doubt stays so.
    TryLater,
    /// The request is in progress, or may have happened. It is asked again under the same key.
    InDoubt,
    /// Only a person can tell. Nothing more is sent.
    NeedsReconciliation,
}

/// Whether other credentials could get another answer.
pub(super) fn wants_credentials(reply: &Received, headers: &HeaderMap) -> bool {
    reply.status == 401 && flag(headers, REPLAYED) != Some(true)
}

/// The reply to the request itself: the step's result, or why there is none yet.
pub(super) fn of_reply(
    reply: Received,
    headers: &HeaderMap,
    said: Option<Verdict>,
    in_doubt: bool,
) -> Result<Received, JobError> {
    let result = match said {
        Some(said) => classified(reply, said, !in_doubt || flag(headers, REPLAYED) == Some(true)),
        None => by_default(reply, headers, in_doubt),
    };
    result.map_err(|error| error.retry_after(pause(headers)))
}

/// `conclusive` is whether the reply speaks for every attempt so far.
fn classified(reply: Received, said: Verdict, conclusive: bool) -> Result<Received, JobError> {
    let plain = format!("the supplier answered {}", reply.status);
    match said {
        Verdict::AttemptRejected if !conclusive => Err(says_nothing(&plain)),
        Verdict::Confirmed | Verdict::AttemptRejected | Verdict::RequestRejected => {
            Ok(Received { confirmed: Some(said == Verdict::Confirmed), ..reply })
        }
        Verdict::TryLater => Err(JobError::not_sent(format!("{plain}, and is to be tried later"))),
        Verdict::InDoubt => Err(format!("{plain}, which the classifier leaves in doubt").into()),
        Verdict::NeedsReconciliation => {
            Err(JobError::hold(format!("{plain}, which the classifier leaves to a person")))
        }
    }
}

fn by_default(reply: Received, headers: &HeaderMap, in_doubt: bool) -> Result<Received, JobError> {
    let problem: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    let (status, code) = (reply.status, problem["code"].as_str().unwrap_or_default());
    let stored = flag(headers, REPLAYED) == Some(true);
    // This says whether asking again can help, and nothing about what happened.
    let advice = flag(headers, SHOULD_RETRY);
    let (go_on, stop) = (advice == Some(true), advice == Some(false));
    let invites_retry = go_on || headers.contains_key(RETRY_AFTER);
    let plain = format!("the supplier answered {status}");
    // Only the codes that are named below go into a note. Any other is the supplier's own text,
    // which could quote the request.
    let coded = || format!("{plain} {code}");

    let again = match (status, code) {
        (202, _) => plain.as_str().into(),
        (200..300, _) | (422, "job_failed") => return Ok(reply),
        (409, "in_progress" | "job_interrupted") => coded().into(),
        (410, _) => return Err(JobError::hold(plain + &reference(&problem))),
        (400..500, "request_key_reused")
        | (409, "needs_reconciliation")
        | (500, "unreadable_result" | "transaction_ended") => return Err(JobError::hold(coded())),
        _ if stored && !go_on => return of_stored(reply),
        (500, "commit_rejected") => JobError::not_sent(coded()),
        (425 | 429, _) if stop && !in_doubt => return Ok(reply),
        (425 | 429, _) => JobError::not_sent(plain.as_str()),
        // A gateway or a timeout layer says these while the request runs on behind it. Even
        // `store_busy` can come from a statement that a handler ran after its commit.
        (408 | 499 | 500..600, _) => plain.as_str().into(),
        // The IETF draft's "in progress" is a bare 409, which a gateway's own retry can draw.
        (409, _) if code.is_empty() || invites_retry => plain.as_str().into(),
        // Even advice not to retry is ignored here. It is about these credentials, and the next
        // attempt gets new ones.
        (401, _) if in_doubt => return Err(says_nothing(&plain)),
        (400..500, _) if in_doubt => says_nothing(&plain),
        (400..500, _) if invites_retry && !stop => {
            JobError::not_sent(format!("{plain}, and asked for a retry"))
        }
        (400..500, _) => return Ok(reply),
        _ => return Err(JobError::hold(format!("{plain}, and redirects are not followed"))),
    };
    if stop {
        return Err(JobError::hold(format!(
            "{plain}, which settles nothing, and said not to retry"
        )));
    }
    Err(again)
}

fn says_nothing(plain: &str) -> JobError {
    JobError::not_sent(format!("{plain}, which says nothing about an earlier attempt"))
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
    classify: &Classifier,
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
            let reply = Received::deserialize(&document["reply"]).map_err(|_| unknown())?;
            let reply = Received { confirmed: None, ..reply };
            match classify(&reply, &HeaderMap::new()) {
                Some(said) => classified(reply, said, true).map(Some),
                None => of_stored(reply).map(Some),
            }
        }
        // As the request itself would have been answered.
        "failed" => {
            let body = json!({ "code": "job_failed" }).to_string();
            Ok(Some(Received {
                status: 422,
                location: None,
                body,
                incomplete: false,
                confirmed: None,
            }))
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
    // The standard has only whole seconds, but some suppliers send `300.0`.
    let pause = match text(headers, RETRY_AFTER).map(str::parse::<f64>) {
        Some(Ok(seconds)) if seconds.is_finite() && seconds >= 0.0 => {
            Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => date(RETRY_AFTER)
            .and_then(|time| time.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()),
    };
    pause.unwrap_or_default()
}

fn flag(headers: &HeaderMap, name: HeaderName) -> Option<bool> {
    text(headers, name)?.to_ascii_lowercase().parse().ok()
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
