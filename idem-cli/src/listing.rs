//! `list`, `search` and `stats`.

use anyhow::{Context, Result};
use idem::store::{RecordStore, stored_id};
use idem::{Ledger, RequestId, Summary};
use serde::Serialize;
use serde_json::json;

use crate::arguments::{List, Paging, Search, Stats};
use crate::lookup::Heading;
use crate::output::{self, Output};

pub async fn list(ledger: &Ledger<impl RecordStore>, which: List, output: &Output) -> Result<()> {
    let scope = which.owner.scope();
    page(&which.owner.account, &which.paging, output, async |after, limit| {
        ledger.list(&scope, which.state, after, limit).await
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

pub async fn stats(ledger: &Ledger<impl RecordStore>, which: Stats, output: &Output) -> Result<()> {
    let counts = ledger.stats(which.scope().as_ref()).await?;
    let total: u64 = counts.values().sum();
    let rows = counts.iter().map(|((operation, state), count)| {
        [operation.clone(), state.to_string(), count.to_string()]
    });
    let table = output::table(["OPERATION", "STATE", "COUNT"], rows);
    let counts = Vec::from_iter(counts.iter().map(|((operation, state), count)| {
        json!({ "operation": operation, "state": state.as_str(), "count": count })
    }));
    let text = format!("{table}\n{} in all.", output::count(total, "request"));
    output.answer(&json!({ "counts": counts, "total": total }), &text)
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
    // The one extra says whether there is another page.
    let mut found = fetch(after.transpose()?.as_ref(), limit + 1).await?;
    let more = found.len() > limit;
    found.truncate(limit);
    let next = found.last().filter(|_| more).map(|last| cursor(&last.id));
    let requests = Vec::from_iter(found.iter().map(|row| {
        Heading::new(
            &row.id,
            row.state,
            row.reference.as_deref(),
            Some(row.created_at),
            row.expires_at,
        )
    }));
    let page = Page { requests, next };
    output.answer(&page, &text(&page))
}

fn text(page: &Page) -> String {
    if page.requests.is_empty() {
        return "No requests.".into();
    }
    let header = ["USER", "OPERATION", "KEY", "STATE", "REFERENCE", "CREATED", "EXPIRES"];
    let rows = page.requests.iter().map(|row| {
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
    let more = page.next.as_ref().map(|next| format!("For the next page, add --after {next}"));
    format!("{}\n{}", output::table(header, rows), more.unwrap_or_default())
}

/// Hexadecimal, so that it can be pasted into a shell whatever the key holds.
fn cursor(id: &RequestId) -> String {
    hex::encode(json!(id.parts()).to_string())
}

fn position(cursor: &str) -> Option<RequestId> {
    serde_json::from_slice(&hex::decode(cursor).ok()?).ok().map(stored_id)
}
