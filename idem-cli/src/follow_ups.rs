//! `follow-ups`, `retry` and `skip`.

use anyhow::{Context, Result, bail, ensure};
use idem::{Delivery, FollowUp, Ledger, RequestId, store::OutboxStore};
use serde_json::json;
use uuid::Uuid;

use crate::arguments::FollowUps;
use crate::output::{Output, count, inert};
use crate::paging;
use crate::shown::follow_up::Row;

pub async fn list(
    ledger: &Ledger<impl OutboxStore>,
    which: FollowUps,
    output: &Output,
) -> Result<()> {
    let after =
        which.paging.after.as_deref().map(|cursor| message_id(cursor).context(paging::CURSOR));
    let limit = which.paging.limit as usize;
    let mut found =
        ledger.follow_ups(which.state, after.transpose()?.as_deref(), limit + 1).await?;
    let next = paging::cut(&mut found, limit).map(|last| last.id.clone());
    let rows = Vec::from_iter(found.iter().map(Row::new));
    let header = [
        "ID",
        "TOPIC",
        "STATE",
        "ACCOUNT",
        "USER",
        "OPERATION",
        "KEY",
        "ATTEMPTS",
        "CREATED",
        "DUE",
        "ERROR",
    ];
    let cells = rows.iter().map(|row| {
        [
            row.id,
            row.topic,
            row.state,
            row.account,
            row.user.unwrap_or("-"),
            row.operation,
            row.key,
            &row.attempts.to_string(),
            &row.created_at,
            row.due_at.as_deref().unwrap_or("-"),
            row.error.unwrap_or("-"),
        ]
        .map(str::to_owned)
    });
    let text = paging::text("No follow-ups.", header, cells, next.as_deref());
    output.answer(&json!({ "follow_ups": rows, "next": next }), &text)
}

const CHANGED: &str = "the follow-up was settled meanwhile, so nothing was changed";

pub async fn retry(ledger: &Ledger<impl OutboxStore>, id: &str, output: &Output) -> Result<()> {
    let (FollowUp { id, topic, .. }, _) = first_unsettled(ledger, id).await?;
    ensure!(ledger.retry_follow_up(&id).await?, CHANGED);
    let text = format!("Follow-up {id} is due now, for a relay with the topic {topic}.");
    output.answer(&json!({ "retried": id }), &inert(&text))
}

pub async fn retry_topic(
    ledger: &Ledger<impl OutboxStore>,
    topic: &str,
    yes: bool,
    output: &Output,
) -> Result<()> {
    let backlog = ledger.backlog().await?;
    let dead = backlog.iter().find(|found| found.topic == topic).map_or(0, |found| found.dead);
    output.confirm(&format!("This retries {} to {topic}", count(dead, "dead follow-up")), yes)?;
    let retried = ledger.retry_dead_follow_ups(topic).await?;
    let text =
        format!("Made {} due, for a relay with the topic {topic}.", count(retried, "follow-up"));
    output.answer(&json!({ "retried": retried }), &inert(&text))
}

pub async fn skip(
    ledger: &Ledger<impl OutboxStore>,
    id: &str,
    yes: bool,
    output: &Output,
) -> Result<()> {
    let (found, later) = first_unsettled(ledger, id).await?;
    output.note(&format!("Follow-up {}", Row::new(&found).line()));
    output.note(&format!("Enqueued by {}", request(&found.request)));
    let freed = match found.line {
        Some(_) => "the rest of its line".into(),
        None => count(later, "later follow-up"),
    };
    let loss = format!("This destroys its body, and frees {freed}");
    output.confirm(&loss, yes)?;
    ensure!(ledger.skip_follow_up(&found.id).await?, CHANGED);
    output.answer(&json!({ "skipped": found.id }), &format!("Skipped follow-up {}.", found.id))
}

/// The follow-up, if it is one that an operator may act on, and how many wait behind it in its
/// request's line.
async fn first_unsettled(ledger: &Ledger<impl OutboxStore>, id: &str) -> Result<(FollowUp, u64)> {
    let id = message_id(id).context("a message id is a UUID, as `idem follow-ups` shows it")?;
    // Ids that differ only in their last digit sort together, just after what they share.
    let near = ledger.follow_ups(None, id.get(..id.len() - 1), 16).await?;
    let found = near.into_iter().find(|found| found.id == id).with_context(|| {
        format!(
            "no pending or dead follow-up has the id {id}; it may have been delivered or skipped"
        )
    })?;
    if let Some(line) = &found.line {
        ensure!(
            found.due_at.is_some() || found.state == Delivery::Dead,
            "it waits behind another follow-up in the line {line}; retry or skip that one first"
        );
    }
    if found.line.is_some() || found.delay.is_some() {
        return Ok((found, 0));
    }
    let mut queue = ledger.lookup(&found.request).await?.follow_ups;
    queue.retain(|it| !it.state.is_settled() && it.line.is_none() && it.delay.is_none());
    match queue.split_first() {
        Some((first, later)) if first.id == id => Ok((first.clone(), later.len() as u64)),
        Some((first, later)) if later.iter().any(|other| other.id == id) => bail!(
            "it waits behind follow-up {} of the same request; retry or skip that one first",
            first.id
        ),
        _ => bail!(CHANGED),
    }
}

/// As it is stored, however it was pasted.
fn message_id(typed: &str) -> Option<String> {
    Uuid::try_parse(typed.trim()).ok().map(String::from)
}

fn request(id: &RequestId) -> String {
    let user = if id.user().is_empty() { String::new() } else { format!(", user {}", id.user()) };
    format!("account {}{user}, operation {}, key {}", id.account(), id.operation(), id.key())
}
