//! One request: what it means, what to do next, and all that is known of it.

use idem_core::store::HistoryStore;
use idem_core::{Action, FollowUp, JobStatus, Ledger, Lookup, State, StepStatus, Summary};
use maud::{Markup, html};

use super::PAGE;
use super::actions::{erasure, recent};
use crate::link::Link;
use crate::response::{Answer, Page};
use crate::view::badge::{self, Badge, Tone};
use crate::view::controls::{card, cut, empty, more};
use crate::view::json::{BRIEF, WHOLE};
use crate::view::text::{code, text};
use crate::view::{axis, facts, tables, time};
use crate::visit::Visit;

pub async fn show<S: HistoryStore>(ledger: &Ledger<S>, visit: &Visit) -> Answer {
    let id = visit.query.id()?;
    let found = ledger.lookup(&id).await?;
    let mut namesakes = match found.state {
        State::NotRecorded | State::Voided => ledger.namesakes(&id).await?,
        _ => Vec::new(),
    };
    cut(&mut namesakes, PAGE);
    let (mut actions, older) = recent(ledger, id.account()).await?;
    let since = found.created_at.filter(|_| found.state == State::Expired);
    let erasure = since.and_then(|since| erasure(&actions, &id, since));
    actions.retain(|action| tables::request_of(&action.target).as_ref() == Some(&id));
    // A job's decisions have a card of their own, so they are left out of the recent actions.
    let decisions = found.job.as_ref().map_or(&[][..], |job| &job.resolutions);
    actions.retain(|action| {
        !decisions.iter().any(|it| it.action == action.action && it.why == action.why)
    });
    let title = format!("{} {}", id.operation(), id.key());
    Ok(Page::new(title, body(visit, &found, &namesakes, erasure.as_ref(), &actions, older)))
}

fn body(
    visit: &Visit,
    found: &Lookup,
    namesakes: &[Summary],
    erasure: Option<&Action>,
    actions: &[Action],
    older: Option<Link>,
) -> Markup {
    let (id, job, badge) = (&found.id, found.job.as_ref(), badge::state(found.state));
    let steps = job.map_or(&[][..], |job| &job.history[job.history.len().saturating_sub(PAGE)..]);
    let follow_ups = &found.follow_ups[..found.follow_ups.len().min(PAGE)];
    let payload = found.payload.as_ref().or(job.and_then(|job| job.payload.as_ref()));
    let has_ended = job.is_some() && !matches!(found.state, State::Running | State::Held);
    let tone = if found.follow_ups.iter().any(FollowUp::is_stuck) { Tone::Warn } else { badge.0 };
    html! {
        p.crumbs { "Account " (facts::account(id.account())) }
        div.title {
            h1 { (text(id.operation())) " " span.muted { (text(id.key())) } }
            (badge)
            @if matches!(found.state, State::Completed | State::Failed | State::Expired) {
                div.tools { (visit.button("erase", "Erase…", |link| link.with_id(id))) }
            }
        }
        div.notice.(tone.class()) {
            p.lead { (found.meaning()) }
            @if let Some(action) = erasure { (facts::erasure(visit, action)) }
            @if let Some((reason, note)) = job.and_then(|job| Some((job.reason?, &job.note))) {
                p {
                    strong { "Why: " } (badge::reason(reason))
                    @if let Some(note) = note { " · " (visit.error(note)) }
                }
            }
            p { strong { "Next: " } (found.advice()) }
            div.tools {
                @for (verb, label) in offers(found) {
                    (visit.button(verb, label, |link| link.with_id(id)))
                }
            }
        }
        @if !namesakes.is_empty() {
            (card("This key stands under another operation or user. Did you mean this?", html! {},
                tables::requests(visit, namesakes)))
        }
        @if !steps.is_empty() || !follow_ups.is_empty() {
            (card("What happened when", html! {}, axis::draw(found, steps, follow_ups, visit.now)))
        }
        div.columns {
            (card("Details", html! {}, html! { dl.facts.padded { (facts::request(visit, found)) } }))
            div {
                @if let Some(json) = payload {
                    (card("Payload", html! {}, html! { div.padded { (visit.content(json, WHOLE)) } }))
                }
                @if payload.is_none() && has_ended {
                    (card("Payload", html! {}, empty("It is not kept once the job has ended.")))
                } @else if payload.is_none() && found.result.is_some() {
                    (card("Payload", html! {}, empty("It is not kept, except as a fingerprint.")))
                }
                @if let Some(json) = &found.result {
                    (card("Result", html! {}, html! { div.padded { (visit.content(json, WHOLE)) } }))
                }
            }
        }
        @if let Some(job) = job { (job_cards(visit, job, steps, has_ended)) }
        @if !follow_ups.is_empty() {
            (card("Follow-ups", shown("first", follow_ups.len(), found.follow_ups.len()),
                tables::follow_ups(visit, follow_ups)))
        }
        @if !actions.is_empty() || older.is_some() {
            (card("What people have done lately", html! {}, html! {
                @if !actions.is_empty() { (tables::actions(visit, actions)) }
                (more("The account's older actions", older))
            }))
        }
    }
}

/// The actions that are worth a button. The ledger decides whether it takes one.
fn offers(found: &Lookup) -> Vec<(&'static str, &'static str)> {
    let (job, is_held) = (found.job.as_ref(), found.state == State::Held);
    let is_in_question = job.is_none_or(|job| {
        job.history.last().is_some_and(|step| step.happened != Some(true))
            // If the result that an operator gave did not fit the step, they need to give another.
            || job.resolutions.last().is_some_and(|decision| decision.action == "happened")
    });
    let may_go_on = job.is_some_and(|job| !job.cancelled);
    let offers = [
        (found.state == State::NotRecorded, "void", "Void this key…"),
        (is_held && is_in_question, "happened", "It happened…"),
        (is_held && is_in_question, "did_not_happen", "It did not happen…"),
        (is_held && may_go_on, "resume", "Resume…"),
        (is_held, "fail", "Fail it…"),
        (may_go_on && (is_held || found.state == State::Running), "cancel", "Cancel the job…"),
    ];
    offers.into_iter().filter(|(fits, ..)| *fits).map(|(_, verb, label)| (verb, label)).collect()
}

fn shown(end: &str, shown: usize, all: usize) -> Markup {
    html! { @if shown < all { span.muted { "Cut: the " (end) " " (shown) " of " (all) } } }
}

fn job_cards(visit: &Visit, job: &JobStatus, steps: &[StepStatus], has_ended: bool) -> Markup {
    // A local step is stored only once it has finished.
    let is_stored = steps.last().is_some_and(|step| step.happened != Some(true));
    let waiting = job.waiting_step.as_ref().filter(|_| !is_stored);
    let decisions = &job.resolutions[job.resolutions.len().saturating_sub(PAGE)..];
    html! {
        @if !steps.is_empty() || waiting.is_some() {
            (card("Steps", shown("last", steps.len(), job.history.len()), html! { table {
                (tables::head(&["Step", "Outcome", "Begun", "Finished", "Provider's key", "Result"]))
                tbody {
                    @for step in steps { tr {
                        td.strong { (text(&step.name)) }
                        td { (badge::step(step)) }
                        td data-label="Begun" {
                            @if let Some(at) = step.begun_at { (time::exact(at)) }
                        }
                        td data-label="Finished" {
                            @if let Some(at) = step.finished_at { (time::exact(at)) }
                        }
                        td.wide data-label="Key" { @if let Some(key) = &step.key { (code(key)) } }
                        td.wide {
                            @if let Some(json) = &step.result { (visit.content(json, BRIEF)) }
                            @else if has_ended && step.happened == Some(true) {
                                span.muted { "Not kept once the job has ended" }
                            }
                        }
                    } }
                    @if let Some(name) = waiting {
                        tr {
                            td.strong { (text(name)) }
                            td colspan="5" { (Badge(Tone::Warn, "Waiting here")) }
                        }
                    }
                }
            } }))
        }
        @if !decisions.is_empty() {
            (card("Decisions", shown("last", decisions.len(), job.resolutions.len()), html! { table {
                (tables::head(&["When", "Who", "Did", "Step", "Why"]))
                tbody { @for decision in decisions { tr {
                    td { (time::both(decision.at, visit.now)) }
                    td data-label="By" { (text(&decision.by)) }
                    td.strong { (text(badge::action(&decision.action))) }
                    td data-label="Step" { @if let Some(step) = &decision.step { (text(step)) } }
                    td.wide data-label="Why" { (text(&decision.why)) }
                } } }
            } }))
        }
    }
}
