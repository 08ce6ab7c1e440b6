//! Actions. A GET shows what one would do, and a POST to the same URL does it.

mod deed;
mod form;
mod perform;
mod preview;
mod preview_bulk;

use http::StatusCode;
use idem_core::store::HistoryStore;
use idem_core::{Ledger, new_key};

use crate::link::{Link, Params};
use crate::response::{Answer, Refusal};
use crate::visit::Visit;
use deed::Deed;
use form::Entered;
use perform::Done;

/// How many of the latest actions are searched for a form that has been sent before.
const RECENT: usize = 100;

pub(crate) async fn ask<S: HistoryStore>(ledger: &Ledger<S>, visit: &Visit) -> Answer {
    let deed = Deed::of(visit)?;
    let preview = preview::of(ledger, visit, &deed).await?;
    let (once, seen) = (new_key(), preview.seen.clone());
    let entered = Entered { once: &once, seen: &seen, ..Entered::default() };
    Ok(form::page(visit, &deed, preview, &entered, None))
}

pub(crate) async fn submit<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    form: &Params,
) -> Answer {
    let (deed, entered) = (Deed::of(visit)?, Entered::of(form));
    let refusal = match perform::perform(ledger, visit, &deed, &entered).await {
        Ok(done) => return Ok(done.page(&deed)),
        Err(refusal) => refusal,
    };
    if refusal.status == StatusCode::CONFLICT {
        return after_conflict(ledger, visit, &deed, &entered, refusal).await;
    }
    // The form keeps its id, so it is safe to send again even if this attempt did commit.
    match preview::of(ledger, visit, &deed).await {
        Ok(preview) => Ok(form::page(visit, &deed, preview, &entered, Some(refusal))),
        Err(_) => Err(refusal),
    }
}

/// Answers a form that was refused because its target has changed. This very form may have made
/// that change, as after a double click, and the page then says so.
async fn after_conflict<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
    entered: &Entered<'_>,
    refusal: Refusal,
) -> Answer {
    let recent = ledger.actions(deed.account(), None, RECENT).await?;
    Ok(match recent.iter().find(|action| action.id == entered.once) {
        Some(action) => {
            let fresh = deed.onto(Link::act(visit.query.get("do")));
            Done::earlier(action, fresh).with_outcome(ledger, deed).await.page(deed)
        }
        None => Done::nothing(refusal.message).page(deed),
    })
}
