//! `list`, `search` and `stats`.

use std::time::Duration;

use anyhow::{Context, Result};
use idem::store::{OutboxStore, RecordStore};
use idem::{Backlog, Filter, Ledger, RequestId, Summary};
use serde_json::json;

use crate::arguments::{List, Owner, Paging, Search, Within};
use crate::output::{self, Output, or_empty, time};
use crate::paging::{cursor, position};

pub async fn list(ledger: &Ledger<impl RecordStore>, which: List, output: &Output) -> Result<()> {
    let filter = if which.newest { Filter::default().newest() } else { Filter::default() };
    let filter = which.state.into_iter().fold(filter, Filter::state);
    let mut filter = which.operation.iter().fold(filter, Filter::operation);
    if let Some(since) = which.since {
        let since = since.moment(ledger).await?;
        output.note(&format!("Recorded since {}:", time(since)));
        filter = filter.since(since);
    }
    page(ledger, &which.owner, &filter, &which.paging, output).await
}

pub async fn search(
    ledger: &Ledger<impl RecordStore>,
    Search { owner, reference, paging }: Search,
    output: &Output,
) -> Result<()> {
    page(ledger, &owner, &Filter::default().reference(reference), &paging, output).await
}

async fn page(
    ledger: &Ledger<impl RecordStore>,
    owner: &Owner,
    filter: &Filter,
    paging: &Paging,
    output: &Output,
) -> Result<()> {
    let after = paging.after.as_deref().map(|cursor| {
        position(cursor)
            .filter(|id| id.account() == owner.account)
            .context("--after takes the cursor that an earlier page of this account gave")
    });
    let (scope, after) = (owner.scope(), after.transpose()?);
    let found = ledger.list_matching(&scope, filter, after.as_ref(), paging.rows()).await?;
    let header =
        ["USER", "OPERATION", "KEY", "STATE", "REFERENCE", "CREATED", "EXPIRES", "SAME PAYLOAD AS"];
    let cells = |row: &Summary| {
        let twin = |twin: &RequestId| match twin.user() {
            user if user == row.id.user() => twin.key().to_owned(),
            "" => format!("{} of the account", twin.key()),
            user => format!("{} of {user}", twin.key()),
        };
        [
            row.id.user().into(),
            row.id.operation().into(),
            row.id.key().into(),
            row.state.to_string(),
            or_empty(row.reference.as_ref()),
            time(row.created_at),
            or_empty(row.expires_at.map(time)),
            or_empty(row.same_payload_as.as_ref().map(twin)),
        ]
    };
    paging.page("requests", found, |last| cursor(&last.id)).show(header, cells, output)
}

pub async fn stats(
    ledger: &Ledger<impl RecordStore + OutboxStore>,
    which: Within,
    output: &Output,
) -> Result<()> {
    let counts = ledger.stats(which.scope().as_ref()).await?;
    let total: u64 = counts.values().sum();
    let rows = counts.iter().map(|((operation, state), count)| {
        [operation.clone(), state.to_string(), count.to_string()]
    });
    let table = output::table(["OPERATION", "STATE", "COUNT"], rows);
    let counts = Vec::from_iter(counts.iter().map(|((operation, state), count)| {
        json!({ "operation": operation, "state": state, "count": count })
    }));
    let mut text = format!("{table}\n{} in all.", output::count(total, "request"));
    // The backlog is every account's, and beside one account's counts would pass for its own.
    let mut backlog = None;
    if which.scope().is_none() {
        text = format!("{text}\n\n{}", backlog_text(backlog.insert(ledger.backlog().await?)));
    }
    output.answer(&json!({ "counts": counts, "total": total, "backlog": backlog }), &text)
}

fn backlog_text(topics: &[Backlog]) -> String {
    if topics.is_empty() {
        return "No follow-up is pending or dead.".into();
    }
    let age = |age: Duration| humantime::format_duration(Duration::from_secs(age.as_secs()));
    let rows = topics.iter().map(|found| {
        [
            found.topic.clone(),
            found.due.to_string(),
            found.under_way.to_string(),
            found.failing.to_string(),
            found.waiting_in_line.to_string(),
            found.delayed.to_string(),
            found.dead.to_string(),
            age(found.oldest).to_string(),
            or_empty((found.due > 0).then(|| age(found.oldest_due))),
        ]
    });
    let header = [
        "TOPIC",
        "DUE",
        "UNDER WAY",
        "FAILING",
        "IN LINE",
        "DELAYED",
        "DEAD",
        "OLDEST",
        "OLDEST DUE",
    ];
    output::table(header, rows)
}
