//! The search box. It takes an account, with a key or a reference if known, or a message id.

use idem_core::store::HistoryStore;
use idem_core::{Error, Filter, Ledger, RequestId, Scope, Summary};
use maud::{Markup, html};

use super::PAGE;
use super::account::key_form;
use crate::link::Link;
use crate::response::{Answer, Page};
use crate::view::controls::{card, cut, more};
use crate::view::text::{code, text};
use crate::view::{facts, tables};
use crate::visit::Visit;

/// An account's name may contain spaces, so the words are split at each of the first few.
const SPLITS: usize = 4;

pub async fn show<S: HistoryStore>(ledger: &Ledger<S>, visit: &Visit) -> Answer {
    let (words, after) = (visit.query.get("q").trim(), visit.query.after()?);
    if let Some(found) = or_nothing(ledger.follow_up(words).await)? {
        return Ok(Page::redirect(Link::follow_up(&found.id)));
    }
    if exists(ledger, words).await? {
        return Ok(Page::redirect(Link::account(words)));
    }
    let mut known = None;
    for (place, _) in words.match_indices(char::is_whitespace).take(SPLITS) {
        let (account, term) = (&words[..place], words[place..].trim_start());
        if !exists(ledger, account).await? {
            continue;
        }
        known = Some((account, term));
        let found = matching(ledger, account, term, after.as_ref()).await?;
        match &found[..] {
            [] => {}
            [only] if after.is_none() => return Ok(Page::redirect(Link::request(&only.id))),
            _ => return Ok(Page::new("Search", results(visit, words, account, found))),
        }
    }
    Ok(Page::new("Nothing found", nothing(words, known)))
}

/// If the words break the rules for names, the search finds nothing, and shows no error.
fn or_nothing<T: Default>(found: Result<T, Error>) -> Result<T, Error> {
    match found {
        Err(Error::InvalidId { .. } | Error::InvalidArgument { .. }) => Ok(T::default()),
        found => found,
    }
}

async fn exists<S: HistoryStore>(ledger: &Ledger<S>, account: &str) -> Result<bool, Error> {
    Ok(!or_nothing(ledger.list(&Scope::account(account), None, None, 1).await)?.is_empty())
}

/// The requests that have `term` as their key or their reference, by id.
async fn matching<S: HistoryStore>(
    ledger: &Ledger<S>,
    account: &str,
    term: &str,
    after: Option<&RequestId>,
) -> Result<Vec<Summary>, Error> {
    let (scope, mut found) = (Scope::account(account), Vec::new());
    for filter in [Filter::default().key(term), Filter::default().reference(term)] {
        found.extend(or_nothing(ledger.list_matching(&scope, &filter, after, PAGE + 1).await)?);
    }
    found.sort_by(|a, b| a.id.cmp(&b.id));
    found.dedup_by(|a, b| a.id == b.id);
    Ok(found)
}

fn results(visit: &Visit, words: &str, account: &str, mut found: Vec<Summary>) -> Markup {
    let next =
        cut(&mut found, PAGE).map(|last| Link::to("search").with("q", words).after(&last.id));
    html! {
        p.crumbs { "Account " (facts::account(account)) }
        div.title { h1 { "Search for " (text(words)) } }
        (card("Requests with this key or reference", html! {}, html! {
            (tables::requests(visit, &found))
            (more("Next page", next))
        }))
    }
}

fn nothing(words: &str, known: Option<(&str, &str)>) -> Markup {
    let (account, key) = known.or(words.split_once(' ')).unwrap_or_default();
    html! {
        div.title { h1 { "Nothing found" } }
        div.notice.idle {
            @if known.is_some() {
                p.lead {
                    "Account " (facts::account(account))
                    " has no request with the key or reference " (text(key)) "."
                }
                p { "That does not mean that it will not happen: an attempt may be on its way." }
            } @else {
                p.lead { "No account or message id is " (text(words)) "." }
                p {
                    "Names have to match exactly. Put the account first, as in " (code("A7")) ", "
                    (code("A7 K1")) " or " (code("A7 order/17")) "."
                }
            }
        }
        (key_form(account, key))
    }
}
