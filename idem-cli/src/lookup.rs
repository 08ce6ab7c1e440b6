//! One request, as `lookup` and `void` show it.

use anyhow::{Result, bail};
use idem::store::RecordStore;
use idem::{Ledger, Lookup, RequestId, State, Summary};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::arguments;
use crate::output::{self, Output};
use crate::shown::{follow_up, job, request::Heading};

const MOST_SHOWN: usize = 20;

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    result: Option<Box<RawValue>>,
    payload: Option<Box<RawValue>>,
    job: Option<job::Status<'a>>,
    follow_ups: Vec<follow_up::Row<'a>>,
}

pub async fn run(
    ledger: &Ledger<impl RecordStore>,
    arguments::Lookup { owner, operation, key }: arguments::Lookup,
    output: &Output,
) -> Result<()> {
    let id = match operation {
        Some(operation) => RequestId::new(owner.scope(), operation, key)?,
        None => match &ledger.find(&owner.scope(), &key, None, usize::MAX).await?[..] {
            [only] => only.id.clone(),
            [] => bail!(
                "no request is recorded with this key there, though one may be on its way or have \
                 been forgotten; check --account and --user, or add --operation to tell which"
            ),
            several => {
                note_each(several, output);
                bail!(
                    "{} requests have this key; name one with --operation and --user",
                    several.len()
                )
            }
        },
    };
    show(ledger.lookup(&id).await?, output)
}

/// Says where the first few requests with one key stand.
pub fn note_each(requests: &[Summary], output: &Output) {
    requests.iter().take(MOST_SHOWN).for_each(|request| output.note(&line(request)));
}

fn line(Summary { id, state, reference, .. }: &Summary) -> String {
    let user = match id.user() {
        "" => "no --user".into(),
        user => format!("--user {user}"),
    };
    let reference = reference.as_ref().map(|it| format!(", as {it}")).unwrap_or_default();
    format!("This key is {state} under --operation {} and {user}{reference}.", id.operation())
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
        State::Running if found.job.as_ref().is_some_and(|job| job.cancelled) => {
            "It was cancelled, and will take no further step. Its next run ends it."
        }
        State::Running => "It is a job that has been accepted, and has not ended.",
        State::Held if found.job.is_none() => {
            "Its handler ended its transaction, so it may have happened. Check, and run `idem resolve`."
        }
        State::Held if found.job.as_ref().is_some_and(|job| job.cancelled) => {
            "It was cancelled, but its last step may have happened. Check, and run `idem resolve`."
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
