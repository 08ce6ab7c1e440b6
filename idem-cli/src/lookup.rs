//! One request, as `lookup` and `void` show it.

use std::time::SystemTime;

use anyhow::Result;
use idem::{Lookup, RequestId, State};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::output::{self, Output};

/// What a lookup shares with a row of a list.
#[derive(Serialize)]
pub struct Heading<'a> {
    pub state: &'static str,
    pub account: &'a str,
    pub user: Option<&'a str>,
    pub operation: &'a str,
    pub key: &'a str,
    pub reference: Option<&'a str>,
    pub created_at: Option<String>,
    pub expires_at: Option<String>,
}

impl<'a> Heading<'a> {
    pub fn new(
        id: &'a RequestId,
        state: State,
        reference: Option<&'a str>,
        created_at: Option<SystemTime>,
        expires_at: Option<SystemTime>,
    ) -> Self {
        Self {
            state: state.as_str(),
            account: id.account(),
            user: Some(id.user()).filter(|user| !user.is_empty()),
            operation: id.operation(),
            key: id.key(),
            reference,
            created_at: created_at.map(output::time),
            expires_at: expires_at.map(output::time),
        }
    }
}

#[derive(Serialize)]
struct Answer<'a> {
    #[serde(flatten)]
    heading: Heading<'a>,
    result: Option<Box<RawValue>>,
    payload: Option<Box<RawValue>>,
}

pub fn show(found: Lookup, output: &Output) -> Result<()> {
    let reference = found.reference.as_deref();
    let heading =
        Heading::new(&found.id, found.state, reference, found.created_at, found.expires_at);
    let result = found.result.as_deref().map(embed).transpose()?;
    let payload = found.payload.as_deref().map(embed).transpose()?;
    let text = output::fields([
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
    output.answer(&Answer { heading, result, payload }, &text)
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
        State::Completed => "It happened, and a retry gets this result.",
        State::Expired if found.created_at.is_some() => {
            "It happened. Its result is gone, and the key is refused."
        }
        State::Expired => "The key is too old to say whether it happened, and is refused.",
        State::Voided => "It did not happen, and the key is refused.",
        State::NotRecorded => {
            "Nothing so far, but an attempt may be on its way. `idem void` settles that."
        }
        _ => return None,
    })
}
