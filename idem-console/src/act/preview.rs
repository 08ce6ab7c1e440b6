//! What an action on one request or one follow-up will do.

use idem_core::store::HistoryStore;
use idem_core::{Filter, FollowUp, Ledger, Lookup, Resolution, Scope, State, Summary};
use maud::{Markup, html};

use super::deed::Deed;
use super::preview_bulk;
use crate::response::Refusal;
use crate::selection::find_follow_up;
use crate::view::badge::{self, Tone};
use crate::view::text::text;
use crate::view::{facts, json};
use crate::visit::Visit;

/// How many of an account's newest requests a void's operation and user are compared with.
const RECENT: usize = 100;

pub struct Preview {
    pub title: &'static str,
    /// The rows of a `dl`.
    pub subject: Markup,
    pub effects: Markup,
    /// With none, there is nothing to do and so no form.
    pub button: Option<&'static str>,
    pub tone: Tone,
    pub seen: String,
}

impl Preview {
    pub fn new(title: &'static str, button: &'static str, tone: Tone, effects: Markup) -> Self {
        Self { title, subject: html! {}, effects, button: Some(button), tone, seen: String::new() }
    }

    /// Withdraws the form, and says why in place of the effects.
    pub fn pointless(self, why: Markup) -> Self {
        Self { effects: why, button: None, ..self }
    }
}

pub async fn of<S: HistoryStore>(
    ledger: &Ledger<S>,
    visit: &Visit,
    deed: &Deed<'_>,
) -> Result<Preview, Refusal> {
    let about = |found: &Lookup, preview| Preview {
        subject: request(visit, found),
        seen: deed.seen(found),
        ..preview
    };
    Ok(match deed {
        Deed::Void(id) => {
            let (found, namesakes) = (ledger.lookup(id).await?, ledger.namesakes(id).await?);
            let (account, newest) = (Scope::account(id.account()), Filter::default().newest());
            let recent = ledger.list_matching(&account, &newest, None, RECENT).await?;
            about(&found, void(&found, &namesakes, &recent))
        }
        Deed::Resolve(id, resolution) => {
            let found = ledger.lookup(id).await?;
            about(&found, resolve(&found, resolution))
        }
        Deed::Cancel(id) => {
            let found = ledger.lookup(id).await?;
            about(&found, cancel(&found))
        }
        Deed::Retry(id) => {
            let found = find_follow_up(ledger, id).await?;
            follow_up(visit, &found, retry(&found))
        }
        Deed::Skip(id) => follow_up(visit, &find_follow_up(ledger, id).await?, skip()),
        Deed::Erase(erasure) => preview_bulk::erase(ledger, visit, deed, erasure).await?,
        Deed::RetryAll(chosen) => preview_bulk::retry(ledger, visit, deed, *chosen).await?,
        Deed::SkipAll(chosen) => preview_bulk::skip(ledger, visit, deed, *chosen).await?,
        Deed::ResumeAll(chosen) => preview_bulk::resume(ledger, visit, deed, *chosen).await?,
    })
}

fn request(visit: &Visit, found: &Lookup) -> Markup {
    let payload = found.job.as_ref().and_then(|job| job.payload.as_ref());
    html! {
        (facts::request(visit, found))
        @if let Some(payload) = payload {
            dt { "Payload" } dd { (visit.content(payload, json::BRIEF)) }
        }
    }
}

fn if_wrong(words: Markup) -> Markup {
    html! { div.notice.bad { p { strong { "If you are wrong: " } (words) } } }
}

/// A service that hears of a job's failure may undo its steps, and they must not be undone twice.
fn undoing(found: &Lookup) -> Markup {
    html! {
        @if let Some(topic) = found.job.as_ref().and_then(|job| job.failure_topic.as_ref()) {
            "Its failure is announced on the topic " strong { (text(topic)) }
            ", so see what your service undoes before you undo anything."
        } @else { "Undo that yourself if need be." }
    }
}

fn void(found: &Lookup, namesakes: &[Summary], recent: &[Summary]) -> Preview {
    let (operation, user) = (found.id.operation(), found.id.user());
    // Voided keys do not count as evidence, since they may have been mistyped in the same way.
    let is_familiar = recent.iter().any(|other| {
        other.state != State::Voided && other.id.operation() == operation && other.id.user() == user
    });
    let effects = html! {
        p {
            "No attempt with this key can succeed from now on under the operation "
            strong { (text(operation)) } " and "
            @if user.is_empty() { strong { "no user" } } @else { "the user " strong { (text(user)) } }
            ". It is safe to order afresh only if the order was sent with exactly those."
        }
        @if !is_familiar {
            div.notice.warn { p {
                strong { "Check the operation and the user. " }
                "None of this account's recent requests has them. "
                "If either is wrong, an order that is on its way can still go through."
            } }
        }
        p {
            "If an attempt gets there first, it stands, and the next page says so. "
            "Voiding undoes nothing, and cannot be undone."
        }
    };
    let preview = Preview::new("Void this key", "Void the key", Tone::Bad, effects);
    if !namesakes.is_empty() {
        preview.pointless(html! {
            p {
                "Nothing. This key stands under another operation or user, which is probably the "
                "request that you mean:"
            }
            ul { @for other in namesakes.iter().take(20) {
                li { (facts::request_link(&other.id)) " " (badge::state(other.state)) }
            } }
        })
    } else if found.state != State::NotRecorded {
        preview.pointless(html! { p { "Nothing. " (found.meaning()) } })
    } else {
        preview
    }
}

fn resolve(found: &Lookup, resolution: &Resolution) -> Preview {
    let job = found.job.as_ref();
    let step = html! { @if let Some(name) = job.and_then(|job| job.steps.last()) { strong { (text(name)) } } };
    let is_cancelled = job.is_some_and(|job| job.cancelled);
    let preview = match resolution {
        Resolution::Happened(_) => Preview::new(
            "Record that it happened",
            "It happened",
            Tone::Busy,
            html! {
                @if job.is_none() {
                    p { "The request is completed, and a retry gets the result that you give." }
                }
                @else if is_cancelled {
                    p {
                        "The step " (step)
                        " is recorded as done. The job was cancelled, so it then fails."
                    }
                }
                @else { p {
                    "The step " (step) " is recorded as done, and the job goes on with the result that you give. "
                    "If that does not fit the step, the job is held again."
                } }
                (if_wrong(html! { "it is taken as done, and nothing will ever do it." }))
            },
        ),
        Resolution::DidNotHappen => Preview::new(
            "Record that it did not happen",
            "It did not happen",
            Tone::Bad,
            html! {
                @if job.is_none() {
                    p {
                        "The key is free again, so a retry runs the request. "
                        "Undo any partial write first."
                    }
                }
                @else if is_cancelled {
                    p {
                        "The step " (step)
                        " is recorded as not done. The job was cancelled, so it then fails."
                    }
                }
                @else { p { "The job runs the step " (step) " again, under the same key." } }
                (if_wrong(html! {
                    @if is_cancelled {
                        "its effect stands, and the ledger says that there was none. "
                    }
                    @else {
                        "it happens twice. A customer may be charged or refunded a second time. "
                    }
                    "Be sure that it had no effect, and cannot still be on its way."
                }))
            },
        ),
        Resolution::Resume => Preview::new(
            "Resume this job",
            "Resume the job",
            Tone::Busy,
            html! {
                p {
                    "A worker runs the job again from where it stopped, with all its attempts. "
                    "Its finished steps are not repeated."
                }
                p {
                    "A step in doubt stays in doubt. "
                    "If the cause has not been mended, the job is held again."
                }
            },
        ),
        _ => Preview::new(
            "Fail it for good",
            "Fail it",
            Tone::Bad,
            html! {
                p {
                    "It ends as failed, and a retry with this key is told so, with your reason. "
                    "This cannot be undone."
                }
                p {
                    "What it has already done stands, and a step in doubt may have happened. "
                    (undoing(found))
                }
            },
        ),
    };
    match found.state {
        State::Held => preview,
        _ => preview.pointless(html! { p { "Nothing, since it is not held. " (found.meaning()) } }),
    }
}

fn cancel(found: &Lookup) -> Preview {
    let effects = html! {
        p {
            "The job takes no further step. If it has none left it completes, and otherwise it fails."
        }
        p { "What it has already done stands. " (undoing(found)) }
        p { "If a call is in doubt, the job is held until somebody finds out whether it happened." }
    };
    let preview = Preview::new("Cancel this job", "Cancel the job", Tone::Bad, effects);
    match found.state {
        _ if found.job.as_ref().is_some_and(|job| job.cancelled) => {
            preview.pointless(html! { p { "Nothing, since it has already been cancelled." } })
        }
        State::Running | State::Held => preview,
        _ => preview
            .pointless(html! { p { "Nothing, since it is not under way. " (found.meaning()) } }),
    }
}

fn retry(found: &FollowUp) -> Preview {
    let effects = html! {
        p { "It is due at once, with all its attempts again, under the same message id." }
        p {
            "A delivery that failed may still have had its effect. "
            "The receiver can tell by that id."
        }
    };
    let preview = Preview::new("Retry this follow-up", "Retry it", Tone::Busy, effects);
    if found.leased {
        preview.pointless(html! { p { "Nothing, since a relay has it now." } })
    } else if !found.is_stuck() {
        preview.pointless(html! { p { "Nothing, since it is not stuck." } })
    } else {
        preview
    }
}

fn skip() -> Preview {
    let effects = html! {
        p { "It is dropped with its body, and the next in its line can go. This cannot be undone." }
        p {
            "A delivery that is under way cannot be called back, and one that failed may have had "
            "its effect. Check the receiver before you do its work another way."
        }
    };
    Preview::new("Skip this follow-up", "Skip it", Tone::Bad, effects)
}

fn follow_up(visit: &Visit, found: &FollowUp, preview: Preview) -> Preview {
    let preview = Preview { subject: facts::follow_up(visit, found), ..preview };
    match found.state.is_settled() {
        true => preview
            .pointless(html! { p { "Nothing, since it is already " (found.state.as_str()) "." } }),
        false => preview,
    }
}
