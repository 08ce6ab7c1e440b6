//! `follow-ups`, `retry` and `skip`.

use anyhow::{Context, Result, bail, ensure};
use idem::{Delivery, FollowUp, Ledger, store::HistoryStore};
use serde_json::json;
use uuid::Uuid;

use crate::arguments::{FollowUps, Overrule};
use crate::output::{self, Output, count, inert, or_empty, time};
use crate::{paging, words};

/// How much of a line is read, to find its head and count the rest.
const LINE_READ: usize = 500;

const CHANGED: &str = "the follow-up was settled meanwhile, so nothing was changed";

pub async fn list(
    ledger: &Ledger<impl HistoryStore>,
    FollowUps { follow_ups, paging }: FollowUps,
    output: &Output,
) -> Result<()> {
    if let Some(id) = &follow_ups.id {
        let (found, now) = (find(ledger, id).await?, ledger.now().await?);
        let fields = [
            ("follow-up", words::follow_up(&found, now)),
            ("request", words::request(&found.request)),
        ];
        return output.answer(&found, &output::fields(fields));
    }
    let after = paging.after.as_deref().map(|cursor| message_id(cursor).context(paging::CURSOR));
    let (scope, filter) = (follow_ups.which.within.scope(), follow_ups.filter());
    let after = after.transpose()?;
    let found = ledger
        .follow_ups_matching(scope.as_ref(), &filter, after.as_deref(), paging.rows())
        .await?;
    // After the rows, or one that has just become due would seem to be delayed.
    let now = ledger.now().await?;
    let header = [
        "ID",
        "TOPIC",
        "LINE",
        "STATE",
        "ACCOUNT",
        "USER",
        "OPERATION",
        "KEY",
        "SENT",
        "CREATED",
        "DUE OR SETTLED",
        "ERROR",
    ];
    let cells = |row: &FollowUp| {
        [
            row.id.clone(),
            row.topic.clone(),
            or_empty(row.line.as_ref()),
            words::delivery(row, now),
            row.request.account().into(),
            row.request.user().into(),
            row.request.operation().into(),
            row.request.key().into(),
            row.sent.to_string(),
            time(row.created_at),
            or_empty(row.due_at.or(row.settled_at).map(time)),
            or_empty(row.error.as_ref()),
        ]
    };
    paging.page("follow_ups", found, |last| last.id.clone()).show(header, cells, output)
}

pub async fn retry(
    ledger: &Ledger<impl HistoryStore>,
    Overrule { follow_ups, actor, yes }: Overrule,
    output: &Output,
) -> Result<()> {
    let ledger = &actor.on(ledger);
    if let Some(id) = &follow_ups.id {
        let (FollowUp { id, topic, .. }, _) = head_of_line(ledger, id).await?;
        ensure!(ledger.retry_follow_up(&id).await?, CHANGED);
        let text = format!("Follow-up {id} is due now, for a relay with the topic {topic}.");
        return output.answer(&json!({ "retried": id }), &inert(&text));
    }
    let (scope, filter) = (follow_ups.which.within.scope(), follow_ups.filter());
    let stuck = ledger.retry_matching(scope.as_ref(), &filter.clone().dry_run()).await?;
    output.confirm(&format!("This retries {}", count(stuck, "dead or failing follow-up")), yes)?;
    let retried = ledger.retry_matching(scope.as_ref(), &filter).await?;
    let text = format!("Made {} due, for a relay to take.", count(retried, "follow-up"));
    output.answer(&json!({ "retried": retried }), &text)
}

pub async fn skip(
    ledger: &Ledger<impl HistoryStore>,
    Overrule { follow_ups, actor, yes }: Overrule,
    output: &Output,
) -> Result<()> {
    let ledger = &actor.on(ledger);
    if let Some(id) = &follow_ups.id {
        let (found, later) = head_of_line(ledger, id).await?;
        output.note(&format!("Follow-up {}", words::follow_up(&found, ledger.now().await?)));
        output.note(&format!("Enqueued by {}", words::request(&found.request)));
        let more = if later + 1 < LINE_READ { "" } else { " or more" };
        let freed = count(later as u64, "later follow-up");
        output.confirm(&format!("This destroys its body, and frees {freed}{more}"), yes)?;
        ensure!(ledger.skip_follow_up(&found.id).await?, CHANGED);
        let text = format!("Skipped follow-up {}.", found.id);
        return output.answer(&json!({ "skipped": found.id }), &text);
    }
    let (scope, filter) = (follow_ups.which.within.scope(), follow_ups.filter());
    let passing = ledger.skip_matching(scope.as_ref(), &filter.clone().dry_run()).await?;
    let loss = format!("This destroys up to {}", count(passing, "unsettled follow-up"));
    output.confirm(&loss, yes)?;
    let skipped = ledger.skip_matching(scope.as_ref(), &filter).await?;
    let mut text = format!("Skipped {}.", count(skipped, "follow-up"));
    if skipped < passing {
        text +=
            " The rest were settled meanwhile, or wait behind one that does not pass the filter.";
    }
    output.answer(&json!({ "skipped": skipped }), &text)
}

async fn find(ledger: &Ledger<impl HistoryStore>, id: &str) -> Result<FollowUp> {
    let id = message_id(id).context("a message id is a UUID, as `idem follow-ups` shows it")?;
    ledger.follow_up(&id).await?.with_context(|| {
        format!("no follow-up has the id {id}; it may have been settled and then cleaned up")
    })
}

/// The follow-up, if it is one that an operator may act on, and how many wait behind it.
async fn head_of_line(ledger: &Ledger<impl HistoryStore>, id: &str) -> Result<(FollowUp, usize)> {
    let found = find(ledger, id).await?;
    ensure!(!found.state.is_settled(), "it has been {}, so nothing was changed", found.state);
    let line = ledger.line_of(&found, LINE_READ).await?;
    let is_head = |it: &FollowUp| it.due_at.is_some() || it.state == Delivery::Dead;
    match line.iter().find(|it| is_head(it)).or(Some(&found).filter(|it| is_head(it))) {
        Some(head) if head.id == found.id => Ok((head.clone(), line.len().saturating_sub(1))),
        Some(head) => bail!("it waits behind follow-up {}; retry or skip that one first", head.id),
        None => bail!("it waits behind another follow-up in its line, so nothing was changed"),
    }
}

/// As it is stored, however it was pasted.
fn message_id(typed: &str) -> Option<String> {
    Uuid::try_parse(typed.trim()).ok().map(String::from)
}
