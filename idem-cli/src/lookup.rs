//! One request, as `lookup` and `void` show it.

use anyhow::Result;
use idem::{Lookup, State};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::output::{self, Output};
use crate::shown::{follow_up, job, request::Heading};

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    result: Option<Box<RawValue>>,
    payload: Option<Box<RawValue>>,
    job: Option<job::Status<'a>>,
    follow_ups: Vec<follow_up::Row<'a>>,
}

pub fn show(found: Lookup, output: &Output) -> Result<()> {
    let heading = Heading::of(&found);
    let result = found.result.as_deref().map(embed).transpose()?;
    let payload = found.payload.as_deref().map(embed).transpose()?;
    let mut text = output::fields([
        ("state", Some(heading.state)),
        ("meaning", meaning(&found)),
        ("account", Some(heading.account)),
        ("user", heading.user),
        ("operation", Some(heading.operation)),
        ("key", Some(heading.key)),
        ("reference", heading.reference),
        ("created", heading.created_at.as_deref()),
        ("expires", heading.expires_at.as_deref()),
        ("result", result.as_deref().map(RawValue::get)),
        ("payload", payload.as_deref().map(RawValue::get)),
    ]);
    let job = found.job.as_ref().map(job::Status::new);
    text.extend(job.as_ref().map(job::Status::text));
    let follow_ups = Vec::from_iter(found.follow_ups.iter().map(follow_up::Row::new));
    for row in &follow_ups {
        text += &output::fields([("follow-up", Some(row.line().as_str()))]);
    }
    output.answer(&Answer { heading, result, payload, job, follow_ups }, &text)
}

/// Stored JSON on one line, with its numbers untouched. A damaged row is shown as a string.
fn embed(stored: &str) -> serde_json::Result<Box<RawValue>> {
    match serde_json::from_str::<&RawValue>(stored) {
        // Valid JSON has these only between its tokens.
        Ok(json) => RawValue::from_string(json.get().replace(['\n', '\r', '\t'], "")),
        Err(_) => to_raw_value(stored),
    }
}

fn meaning(found: &Lookup) -> Option<&'static str> {
    Some(match found.state {
        State::Running => "It is a job that has been accepted, and has not ended.",
        State::Held if found.job.is_none() => {
            "Its handler ended its transaction, so it may have happened. Check, and run `idem resolve`."
        }
        State::Held => "It is a job that has stopped until an operator runs `idem resolve`.",
        State::Failed => "It is a job that failed for good. The steps that it finished stand.",
        State::Completed if found.follow_ups.iter().any(|found| !found.state.is_settled()) => {
            "It happened, and a retry gets this result. A follow-up has yet to be delivered."
        }
        State::Completed => "It happened, and a retry gets this result.",
        State::Expired if found.created_at.is_some() => {
            "It happened, or was a job that failed. Its result is gone, and the key is refused."
        }
        State::Expired => "The key is too old to say whether it happened, and is refused.",
        State::Voided => "It did not happen, and the key is refused.",
        State::NotRecorded => {
            "Nothing so far, but an attempt may be on its way. `idem void` settles that."
        }
        _ => return None,
    })
}
