//! What an erasure or a bulk action will do.
//!
//! A dry run reads all that it counts. So each preview first looks at how much there is, and counts
//! a great deal only when it is asked to.

use idem_core::store::HistoryStore;
use idem_core::{Delivery, Erased, Error, Filter, Ledger, Scope};
use maud::{Markup, html};

use super::deed::{Deed, Erasure};
use super::preview::Preview;
use crate::link::{Link, scope};
use crate::selection::Selection;
use crate::view::badge::Tone;
use crate::view::controls::{field, hidden};
use crate::view::facts;
use crate::view::text::{count, number, text};
use crate::visit::Visit;

/// From this many requests or follow-ups, a preview counts them only if the operator asks.
const MANY: usize = 500;

/// The same for held jobs, each of which has to be looked up.
const MANY_JOBS: usize = 30;

fn counts_all(visit: &Visit) -> bool {
    visit.query.get("count") == "all"
}

fn count_link(visit: &Visit, deed: &Deed<'_>) -> Markup {
    let link = deed.onto(Link::act(visit.query.get("do"))).with("count", "all");
    html! { a href=(link) { "Count them" } ", which may take a while." }
}

async fn has_few<S: HistoryStore>(
    ledger: &Ledger<S>,
    scope: Option<&Scope>,
    filter: &Filter,
) -> Result<bool, Error> {
    Ok(ledger.follow_ups_matching(scope, filter, None, MANY).await?.len() < MANY)
}

/// Leads the effects with how many there are, or else with `uncounted`.
fn counted(
    chosen: Selection<'_>,
    found: Option<u64>,
    noun: &str,
    uncounted: Markup,
    preview: Preview,
) -> Preview {
    let effects = html! {
        @if let Some(found) = found {
            p { "As things stand, it takes " strong { (count(found, noun)) } "." }
        }
        @else { p { (uncounted) } }
        (preview.effects)
    };
    let preview = Preview { subject: chosen.facts(), effects, ..preview };
    match found {
        Some(0) => {
            preview.pointless(html! { p { "Nothing, since there is no " (noun) " to take." } })
        }
        _ => preview,
    }
}

fn many_follow_ups(visit: &Visit, deed: &Deed<'_>) -> Markup {
    html! { strong { (MANY) " or more follow-ups" } " match. " (count_link(visit, deed)) }
}

pub async fn retry<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
    chosen: Selection<'_>,
) -> Result<Preview, Error> {
    let (scope, filter) = (chosen.scope(), chosen.follow_ups()?.stuck().dry_run());
    let found = match counts_all(visit) || has_few(ledger, scope.as_ref(), &filter).await? {
        true => Some(ledger.retry_matching(scope.as_ref(), &filter).await?),
        false => None,
    };
    let effects = html! {
        p {
            "Each one that is dead or failing is due at once, with all its attempts again, "
            "whatever its error. Those behind it follow in order."
        }
        p { "No delay is hurried, nor any delivery that is under way." }
    };
    let preview = Preview::new("Retry the stuck follow-ups", "Retry them", Tone::Busy, effects);
    Ok(counted(chosen, found, "stuck follow-up", many_follow_ups(visit, deed), preview))
}

pub async fn skip<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
    chosen: Selection<'_>,
) -> Result<Preview, Error> {
    let (scope, filter) = (chosen.scope(), chosen.follow_ups()?.dry_run());
    let found = match counts_all(visit) || has_few(ledger, scope.as_ref(), &filter).await? {
        true => Some(ledger.skip_matching(scope.as_ref(), &filter).await?),
        false => None,
    };
    let effects = html! {
        p {
            "Each one that matches when you send this form is dropped with its body, and is never "
            "delivered. This cannot be undone."
        }
        p {
            "One that waits behind a follow-up which does not match is left. "
            "A delivery that is under way cannot be called back."
        }
    };
    let preview = Preview::new("Skip these follow-ups", "Skip them", Tone::Bad, effects);
    Ok(counted(chosen, found, "follow-up", many_follow_ups(visit, deed), preview))
}

pub async fn resume<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
    chosen: Selection<'_>,
) -> Result<Preview, Error> {
    let (scope, filter) = (chosen.scope(), chosen.jobs()?.dry_run());
    let is_counted = counts_all(visit)
        || ledger.jobs_matching(scope.as_ref(), &filter, None, MANY_JOBS).await?.len() < MANY_JOBS;
    let found = match is_counted {
        true => Some(ledger.resume_matching(scope.as_ref(), &filter, "", "").await?),
        false => None,
    };
    let effects = html! {
        p {
            "Each job that is held only because it ran out of attempts runs again from where it "
            "stopped."
        }
        p { "A job that was cancelled is left, and so is one that is held for any other reason." }
    };
    let preview = Preview::new(
        "Resume the jobs that are out of attempts",
        "Resume them",
        Tone::Busy,
        effects,
    );
    let uncounted = html! {
        strong { (MANY_JOBS) " or more jobs" } " are held, and some may be out of attempts. "
        (count_link(visit, deed))
    };
    Ok(counted(chosen, found, "resumable job", uncounted, preview))
}

pub async fn erase<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
    erasure: &Erasure<'_>,
) -> Result<Preview, Error> {
    let (account, is_small) = match erasure {
        Erasure::Request(id) => (id.account(), true),
        Erasure::Scope { account, user } => {
            (*account, ledger.list(&scope(account, user), None, None, MANY).await?.len() < MANY)
        }
    };
    // The dry run goes through the whole account's unsettled follow-ups, however little is erased.
    let (whole, all) = (Scope::account(account), Filter::default());
    let found = match counts_all(visit) || is_small && has_few(ledger, Some(&whole), &all).await? {
        true => Some(ledger.erase_with(erasure.plan().including_unsettled().dry_run()).await?),
        false => None,
    };
    let (title, subject) = match erasure {
        Erasure::Request(id) => (
            "Erase this request",
            html! {
                dt { "Account" } dd { (facts::account(account)) }
                dt { "Request" } dd { (facts::request_link(id)) }
            },
        ),
        Erasure::Scope { user, .. } => (
            if user.is_empty() { "Erase this account" } else { "Erase this user" },
            whose(account, user),
        ),
    };
    let effects = erased(found.as_ref(), count_link(visit, deed));
    let preview = Preview { subject, ..Preview::new(title, "Erase for good", Tone::Bad, effects) };
    let idle = found.filter(|it| it.requests == 0 && it.dropped_follow_ups == 0);
    let Some(idle) = idle else { return Ok(preview) };
    if may_have_errors(ledger, erasure).await? {
        let effects = html! {
            (preview.effects)
            p { "Settled follow-ups may still have errors, which this erases." }
        };
        return Ok(Preview { effects, ..preview });
    }
    Ok(preview.pointless(html! { p {
        @if idle.unfinished_jobs == 0 { "Nothing, since there is nothing left to erase." } @else {
            "Nothing, since all that is left is " (count(idle.unfinished_jobs, "unfinished job"))
            ". Erase again when none is left."
        }
    } }))
}

/// An erasure also clears the errors of settled follow-ups, which its dry run does not count.
async fn may_have_errors<S: HistoryStore>(
    ledger: &Ledger<S>,
    erasure: &Erasure<'_>,
) -> Result<bool, Error> {
    let scope = match erasure {
        Erasure::Request(id) => {
            return Ok(ledger.lookup(id).await?.follow_ups.iter().any(|it| it.error.is_some()));
        }
        Erasure::Scope { account, user } => scope(account, user),
    };
    for state in [Delivery::Delivered, Delivery::Skipped] {
        let filter = Filter::default().delivery(state);
        let found = ledger.follow_ups_matching(Some(&scope), &filter, None, MANY).await?;
        if found.len() >= MANY || found.iter().any(|it| it.error.is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn whose(account: &str, user: &str) -> Markup {
    html! {
        dt { "Account" } dd { (facts::account(account)) }
        dt { "User" }
        dd {
            @if user.is_empty() {
                strong { "All of its users" }
                details {
                    summary { "Erase only one user" }
                    form.fields {
                        (hidden("page", "act")) (hidden("do", "erase_account")) (hidden("account", account))
                        (field("User", "user", "", true))
                        button { "Preview" }
                    }
                }
            } @else { (text(user)) }
        }
    }
}

fn erased(found: Option<&Erased>, count_link: Markup) -> Markup {
    html! {
        @if let Some(found) = found {
            ul {
                li { strong { (count(found.requests, "request")) } " will be erased." }
                li {
                    strong { (count(found.dropped_follow_ups, "follow-up")) }
                    " yet to be delivered."
                    @if found.dropped_follow_ups > 0 {
                        " They will still go out, unless you drop them below."
                    }
                    @if found.leased_follow_ups > 0 {
                        " A relay already has " (number(found.leased_follow_ups)) " of them, which it may deliver even so."
                    }
                }
                @if found.unfinished_jobs > 0 {
                    li {
                        strong { (count(found.unfinished_jobs, "unfinished job")) }
                        " will be left whole. Erase again when none is left."
                    }
                }
            }
        } @else {
            p {
                "The account has " strong { (MANY) " or more" }
                " requests or undelivered follow-ups. " (count_link)
            }
            p {
                "Unfinished jobs are left whole. "
                "Undelivered follow-ups still go out, unless you drop them below."
            }
        }
        p {
            "An erased request loses its payload, its result and its errors. "
            "Its id, times and reference stay, and its key is refused from now on. "
            "This cannot be undone."
        }
    }
}
