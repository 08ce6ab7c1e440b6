//! `list`, `search` and `stats`.

use std::time::Duration;

use anyhow::{Context, Result};
use idem::store::{OutboxStore, RecordStore};
use idem::{Backlog, Filter, Ledger, RequestId, Summary};
use serde::Serialize;
use serde_json::json;

use crate::arguments::{List, Paging, Search, Stats};
use crate::output::{self, Output};
use crate::paging::{cursor, cut, position, text};
use crate::shown::request::Heading;

pub async fn list(ledger: &Ledger<impl RecordStore>, which: List, output: &Output) -> Result<()> {
    let (scope, mut filter) = (which.owner.scope(), Filter::default());
    if let Some(state) = which.state {
        filter = filter.state(state);
    }
    if let Some(operation) = which.operation {
        filter = filter.operation(operation);
    }
    if let Some(since) = which.since {
        output.note(&format!("Recorded since {}:", output::time(since)));
        filter = filter.since(since);
    }
    page(&which.owner.account, &which.paging, output, async |after, limit| {
        ledger.list_matching(&scope, &filter, after, limit).await
    })
    .await
}

pub async fn search(
    ledger: &Ledger<impl RecordStore>,
    which: Search,
    output: &Output,
) -> Result<()> {
    let scope = which.owner.scope();
    page(&which.owner.account, &which.paging, output, async |after, limit| {
        ledger.search(&scope, &which.reference, after, limit).await
    })
    .await
}

pub async fn stats(
    ledger: &Ledger<impl RecordStore + OutboxStore>,
    which: Stats,
    output: &Output,
) -> Result<()> {
    let counts = ledger.stats(which.scope().as_ref()).await?;
    let total: u64 = counts.values().sum();
    let rows = counts.iter().map(|((operation, state), count)| {
        [operation.clone(), state.to_string(), count.to_string()]
    });
    let table = output::table(["OPERATION", "STATE", "COUNT"], rows);
    let counts = Vec::from_iter(counts.iter().map(|((operation, state), count)| {
        json!({ "operation": operation, "state": state.as_str(), "count": count })
    }));
    let mut text = format!("{table}\n{} in all.", output::count(total, "request"));
    // The backlog is every account's, and beside one account's counts would pass for its own.
    let mut backlog = None;
    if which.scope().is_none() {
        let topics = ledger.backlog().await?;
        text = format!("{text}\n\n{}", backlog_text(&topics));
        backlog = Some(Vec::from_iter(topics.iter().map(|Backlog { topic, pending, dead, oldest, .. }| {
            json!({ "topic": topic, "pending": pending, "dead": dead, "oldest_seconds": oldest.as_secs_f64() })
        })));
    }
    output.answer(&json!({ "counts": counts, "total": total, "backlog": backlog }), &text)
}

fn backlog_text(topics: &[Backlog]) -> String {
    let rows = topics.iter().map(|Backlog { topic, pending, dead, oldest, .. }| {
        let age = humantime::format_duration(Duration::from_secs(oldest.as_secs()));
        [topic.clone(), pending.to_string(), dead.to_string(), age.to_string()]
    });
    text("No follow-up is pending or dead.", ["TOPIC", "PENDING", "DEAD", "OLDEST"], rows, None)
}

#[derive(Serialize)]
struct Page<'a> {
    requests: Vec<Heading<'a>>,
    next: Option<String>,
}

async fn page(
    account: &str,
    paging: &Paging,
    output: &Output,
    fetch: impl AsyncFnOnce(Option<&RequestId>, usize) -> Result<Vec<Summary>, idem::Error>,
) -> Result<()> {
    let after = paging.after.as_deref().map(|cursor| {
        position(cursor)
            .filter(|id| id.account() == account)
            .context("--after takes the cursor that an earlier page of this account gave")
    });
    let limit = paging.limit as usize;
    let mut found = fetch(after.transpose()?.as_ref(), limit + 1).await?;
    let next = cut(&mut found, limit).map(|last| cursor(&last.id));
    let requests = Vec::from_iter(found.iter().map(|row| {
        Heading::new(
            &row.id,
            row.state,
            row.reference.as_deref(),
            Some(row.created_at),
            row.expires_at,
        )
    }));
    let header = ["USER", "OPERATION", "KEY", "STATE", "REFERENCE", "CREATED", "EXPIRES"];
    let rows = requests.iter().map(|row| {
        let (created, expires) = (row.created_at.as_deref(), row.expires_at.as_deref());
        [
            row.user,
            Some(row.operation),
            Some(row.key),
            Some(row.state),
            row.reference,
            created,
            expires,
        ]
        .map(|cell| cell.unwrap_or("-"))
    });
    let text = text("No requests.", header, rows, next.as_deref());
    output.answer(&Page { requests, next }, &text)
}
