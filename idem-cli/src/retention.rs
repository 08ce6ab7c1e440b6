//! `sweep`, `erase` and `forget`.

use anyhow::Result;
use idem::store::RecordStore;
use idem::{Erased, Forgotten, Ledger, RequestId, State};
use serde_json::json;

use crate::arguments::{Erase, Forget};
use crate::output::{Output, count};

pub async fn sweep(ledger: &Ledger<impl RecordStore>, output: &Output) -> Result<()> {
    let swept = ledger.sweep().await?;
    output.answer(&json!({ "swept": swept }), &format!("Swept {}.", count(swept, "request")))
}

pub async fn erase(ledger: &Ledger<impl RecordStore>, which: Erase, output: &Output) -> Result<()> {
    let scope = which.owner.scope();
    let ask = |live| {
        output.confirm(&format!("This erases {}", count(live, "unexpired result")), which.yes)
    };
    let replays = |state| matches!(state, State::Completed | State::Failed);
    let Erased { requests, unfinished_jobs, unsettled_follow_ups, .. } =
        if let Some((operation, key)) = which.operation.zip(which.key) {
            let id = RequestId::new(scope, operation, key)?;
            ask(u64::from(replays(ledger.lookup(&id).await?.state)))?;
            ledger.erase(&id).await?
        } else {
            let counts = ledger.stats(Some(&scope)).await?;
            let live = counts.iter().filter(|((_, state), _)| replays(*state));
            ask(live.map(|(_, number)| number).sum())?;
            ledger.erase_scope(&scope).await?
        };
    let mut text = format!("Erased {}.", count(requests, "result"));
    if unfinished_jobs > 0 {
        let jobs = count(unfinished_jobs, "unfinished job");
        text +=
            &format!("\nLeft {jobs} whole. See `idem jobs`, and erase again when none is left.");
    }
    if unsettled_follow_ups > 0 {
        let follow_ups = count(unsettled_follow_ups, "unsettled follow-up");
        text += &format!(
            "\nLeft {follow_ups}. A body goes when it is delivered or skipped; see `idem follow-ups`."
        );
    }
    let json = json!({
        "erased": requests,
        "unfinished_jobs": unfinished_jobs,
        "unsettled_follow_ups": unsettled_follow_ups,
    });
    output.answer(&json, &text)
}

pub async fn forget(
    ledger: &Ledger<impl RecordStore>,
    which: Forget,
    output: &Output,
) -> Result<()> {
    let mut plan = idem::Forget::older_than(which.older_than);
    if let Some(operation) = which.operation {
        plan = plan.operation(operation);
    }
    if which.allow_reuse {
        plan = plan.allow_reuse();
    }
    if which.dry_run {
        plan = plan.dry_run();
    } else if which.allow_reuse {
        let Forgotten { refused, reusable, .. } = ledger.forget(plan.clone().dry_run()).await?;
        let (deleted, freed) = (count(refused + reusable, "tombstone"), count(reusable, "key"));
        output
            .confirm(&format!("This deletes {deleted}, and lets {freed} run again"), which.yes)?;
    }
    let Forgotten { refused, reusable, kept, .. } = ledger.forget(plan).await?;
    let mut text = format!(
        "{} {}: {refused} with the key still refused, {reusable} with the key free to run again.",
        if which.dry_run { "Would delete" } else { "Deleted" },
        count(refused + reusable, "tombstone"),
    );
    if kept > 0 {
        text += &format!(
            "\nKept {kept}: the key is no UUIDv7, it was made by a fast clock, or a follow-up is unsettled."
        );
    }
    let json =
        json!({ "refused": refused, "reusable": reusable, "kept": kept, "dry_run": which.dry_run });
    output.answer(&json, &text)
}
