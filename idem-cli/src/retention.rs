//! `sweep`, `erase` and `forget`.

use anyhow::{Result, ensure};
use idem::store::RecordStore;
use idem::{Forgotten, Ledger, RequestId, State};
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
        confirm(&format!("This erases {}", count(live, "unexpired result")), which.yes, output)
    };
    let erased = if let Some((operation, key)) = which.operation.zip(which.key) {
        let id = RequestId::new(scope, operation, key)?;
        ask(u64::from(ledger.lookup(&id).await?.state == State::Completed))?;
        ledger.erase(&id).await?
    } else {
        let counts = ledger.stats(Some(&scope)).await?;
        let live = counts.iter().filter(|((_, state), _)| *state == State::Completed);
        ask(live.map(|(_, number)| number).sum())?;
        ledger.erase_scope(&scope).await?
    };
    let text = format!("Erased {}.", count(erased.requests, "result"));
    output.answer(&json!({ "erased": erased.requests }), &text)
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
        confirm(&format!("This deletes {deleted}, and lets {freed} run again"), which.yes, output)?;
    }
    let Forgotten { refused, reusable, kept, .. } = ledger.forget(plan).await?;
    let mut text = format!(
        "{} {}: {refused} with the key still refused, {reusable} with the key free to run again.",
        if which.dry_run { "Would delete" } else { "Deleted" },
        count(refused + reusable, "tombstone"),
    );
    if kept > 0 {
        text += &format!(
            "\nKept {kept}: the key is no UUIDv7, or an older key of its operation has not expired."
        );
    }
    let json =
        json!({ "refused": refused, "reusable": reusable, "kept": kept, "dry_run": which.dry_run });
    output.answer(&json, &text)
}

fn confirm(loss: &str, yes: bool, output: &Output) -> Result<()> {
    output.note(&format!("{loss}."));
    ensure!(yes, "nothing was changed; add --yes to go ahead");
    Ok(())
}
