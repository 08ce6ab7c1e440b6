//! What an operator does to a key, or to everything of the key's user.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use idem_core::{Erase, Error, Filter, Forget, Ledger, RequestId, Resolution, Scope, State};

use super::link::call;
use super::stores::Store;
use crate::drill::flaws::Flaw;
use crate::drill::messages::{Act, Bulk, Call, Reply, now};

pub async fn operate<S: Store>(
    ledger: &Ledger<S>,
    id: &RequestId,
    act: Act,
    flaw: Option<Flaw>,
) -> Result<Reply> {
    Ok(match act {
        Act::Void if flaw == Some(Flaw::VoidsNothing) => Reply::Voided,
        Act::Erase if flaw == Some(Flaw::ErasesNothing) => Reply::Erased,
        Act::Cancel if flaw == Some(Flaw::CancelsNothing) => {
            Reply::Cancelled { at: now(), in_doubt: true, still_running: false }
        }
        Act::Void if ledger.void(id).await?.state == State::Voided => Reply::Voided,
        Act::Void => Reply::Unchanged,
        Act::Erase => ledger.erase(id).await.map(|_| Reply::Erased)?,
        Act::Forget => {
            ledger.forget(Forget::older_than(Duration::from_secs(24 * 60 * 60))).await?;
            ensure!(ledger.lookup(id).await?.created_at.is_none(), "the tombstone is still there");
            Reply::Forgotten
        }
        Act::Cancel => match ledger.cancel_job(id, "the drill", "to see it stop").await {
            Err(Error::NotCancellable { .. }) => Reply::Unchanged,
            state => state.map(|state| Reply::Cancelled {
                at: now(),
                in_doubt: state == State::Held,
                still_running: state == State::Running,
            })?,
        },
        Act::Resolve => resolve(ledger, id).await?,
        Act::Bulk(action) if flaw == Some(Flaw::WidensBulkActions) => {
            in_bulk(ledger, Scope::account(id.account()), action).await?
        }
        Act::Bulk(action) => in_bulk(ledger, id.scope().clone(), action).await?,
    })
}

async fn in_bulk<S: Store>(ledger: &Ledger<S>, scope: Scope, action: Bulk) -> Result<Reply> {
    let (payouts, picks) =
        (Filter::default().operation("payout"), Filter::default().topic("warehouse"));
    let count = match action {
        Bulk::Resume => {
            ledger.resume_matching(Some(&scope), &payouts, "the drill", "it is back").await?
        }
        Bulk::Retry => ledger.retry_matching(Some(&scope), &picks).await?,
        Bulk::Skip => ledger.skip_matching(Some(&scope), &picks).await?,
        Bulk::Erase => {
            let erased = ledger.erase_with(Erase::scope(scope).including_unsettled()).await?;
            erased.requests + erased.dropped_follow_ups
        }
    };
    Ok(Reply::Counted(count.try_into()?))
}

async fn resolve<S: Store>(ledger: &Ledger<S>, id: &RequestId) -> Result<Reply> {
    let held = ledger.lookup(id).await?;
    if held.state != State::Held {
        return Ok(Reply::Unchanged);
    }
    let resolution = match held.job.as_ref().and_then(|job| job.key_in_doubt.clone()) {
        Some(key) if call(Call::Ask(key.clone())).await => {
            Resolution::Happened(serde_json::to_string(&key)?)
        }
        Some(_) => Resolution::DidNotHappen,
        None => Resolution::Fail,
    };
    let call_again = matches!(resolution, Resolution::DidNotHappen);
    match ledger.resolve(&held, resolution, "the drill", "it asked the provider").await {
        // A call that lands late changes the job, so look again.
        Err(Error::Unresolvable { reason }) => bail!(reason),
        resolved => Ok(resolved.map(|()| Reply::Resolved { call_again })?),
    }
}
