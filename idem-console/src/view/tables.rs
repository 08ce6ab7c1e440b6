//! The tables that several pages have. On a phone, a cell's `data-label` stands in for its heading.

use std::collections::{BTreeMap, BTreeSet};

use idem_core::{Action, FollowUp, Lookup, Reason, RequestId, Stuck, Summary, Target};
use maud::{Markup, html};

use super::badge::{self, Badge, Tone};
use super::facts::{account, request_link};
use super::text::{code, count, number, text};
use super::time;
use crate::link::{Link, scope};
use crate::visit::Visit;

pub fn head(names: &[&str]) -> Markup {
    html! { thead { tr { @for name in names { th scope="col" { (name) } } } } }
}

pub fn requests(visit: &Visit, rows: &[Summary]) -> Markup {
    html! {
        table {
            (head(&["Recorded", "Request", "State", "Reference"]))
            tbody { @for row in rows { tr {
                td.tight { (time::both(row.created_at, visit.now)) }
                td.wide {
                    (request_link(&row.id))
                    @if let Some(twin) = &row.same_payload_as {
                        div.twin {
                            (Badge(Tone::Warn, "Same payload")) " as "
                            a href=(Link::request(twin)) { (code(twin.key())) }
                        }
                    }
                }
                td { (badge::state(row.state)) }
                td data-label="Reference" { @if let Some(it) = &row.reference { (text(it)) } }
            } } }
        }
    }
}

pub fn follow_ups(visit: &Visit, rows: &[FollowUp]) -> Markup {
    html! {
        table {
            (head(&["Topic", "State", "Account", "Request", "Stored", "Sent", "Last error"]))
            tbody { @for row in rows { tr { (follow_up_cells(visit, row)) } } }
        }
    }
}

pub fn follow_up_cells(visit: &Visit, row: &FollowUp) -> Markup {
    html! {
        td { a.strong href=(Link::follow_up(&row.id)) { (text(&row.topic)) } }
        td { (badge::delivery(row, visit.now)) }
        td data-label="Account" { (account(row.request.account())) }
        td.wide { (request_link(&row.request)) }
        td.tight data-label="Stored" { (time::relative(row.created_at, visit.now)) }
        td data-label="Sent" { (row.sent) }
        td.wide { @if let Some(error) = &row.error { (visit.error(error)) } }
    }
}

/// Stuck follow-ups, by topic and error. `read` are those of them whose accounts are known.
pub fn stuck(visit: &Visit, groups: &[Stuck], read: &[FollowUp]) -> Markup {
    html! {
        table {
            (head(&["Topic", "Error", "Failing", "Dead", "Whose", "Next"]))
            tbody { @for (place, group) in groups.iter().enumerate() { tr {
                td {
                    a.strong href=(Link::to("stuck").with("topic", &group.topic)) {
                        (text(&group.topic))
                    }
                }
                td.wide { (visit.error(&group.error)) }
                td data-label="Failing" { (number(group.failing)) }
                td data-label="Dead" { (number(group.dead)) }
                td data-label="Whose" { (whose(group, read)) }
                td.tight { div.tools {
                    a href=(Link::follow_up(&group.first)) { "Open the oldest" }
                    // The retry covers every error of the topic, so only the topic's first row has
                    // the button.
                    @if groups.iter().take(place).all(|above| above.topic != group.topic) {
                        (visit.button("retry_all", "Retry topic…", |link| link.with("topic", &group.topic)))
                    }
                } }
            } } }
        }
    }
}

/// The accounts of a group, as far as `read` shows them.
fn whose(group: &Stuck, read: &[FollowUp]) -> Markup {
    let its = read.iter().filter(|it| {
        it.topic == group.topic && it.error.as_deref().unwrap_or_default() == group.error
    });
    let seen = its.clone().count() as u64;
    let is_all = seen >= group.failing + group.dead;
    let accounts = Vec::from_iter(BTreeSet::from_iter(its.map(|it| it.request.account())));
    match accounts[..] {
        [] => html! { span.muted { "not read" } },
        [only] if is_all => html! { "all " (account(only)) "’s" },
        [only] => html! { "at least " (number(seen)) " of " (account(only)) "’s" },
        _ => html! { @if !is_all { "at least " } (count(accounts.len() as u64, "account")) },
    }
}

/// Jobs, in a group for each reason.
pub fn jobs(visit: &Visit, rows: &[Lookup]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        // A request that is no job is held only because its handler ended the transaction.
        let reason = row.job.as_ref().map_or(Some(Reason::TransactionEnded), |job| job.reason);
        groups.entry(reason).or_default().push(row);
    }
    html! {
        table {
            (head(&["Job", "State", "Account", "Accepted", "Step", "Note"]))
            @for (reason, rows) in groups { tbody {
                tr.group {
                    th colspan="6" scope="rowgroup" {
                        (reason.map_or("No trouble so far", badge::reason))
                    }
                }
                @for row in rows { (job(visit, row)) }
            } }
        }
    }
}

fn job(visit: &Visit, row: &Lookup) -> Markup {
    let job = row.job.as_ref();
    let step = job.and_then(|job| job.waiting_step.as_ref().or(job.steps.last()));
    html! {
        tr {
            td.wide { (request_link(&row.id)) }
            td { (badge::state(row.state)) }
            td data-label="Account" { (account(row.id.account())) }
            td.tight data-label="Accepted" {
                @if let Some(at) = row.created_at { (time::relative(at, visit.now)) }
            }
            td data-label="Step" { @if let Some(step) = step { (text(step)) } }
            td.wide {
                @if let Some(note) = job.and_then(|job| job.note.as_ref()) { (visit.error(note)) }
            }
        }
    }
}

pub fn actions(visit: &Visit, rows: &[Action]) -> Markup {
    html! {
        table {
            (head(&["When", "Who", "Did", "To", "Changed", "Why"]))
            tbody { @for row in rows { tr {
                td.tight { (time::both(row.at, visit.now)) }
                td data-label="By" { (text(&row.by)) }
                td.strong { (text(badge::action(&row.action))) }
                td.wide { (target(&row.target)) }
                td data-label="Changed" { (row.count.map_or("not finished".into(), number)) }
                td.wide data-label="Why" { (text(&row.why)) }
            } } }
        }
    }
}

/// The request that an action was about, if it was about one.
pub fn request_of(target: &Target) -> Option<RequestId> {
    let scope = scope(target.account.as_ref()?, target.user.as_deref().unwrap_or_default());
    RequestId::new(scope, target.operation.as_ref()?, target.key.as_ref()?).ok()
}

fn target(target: &Target) -> Markup {
    let Target { user, operation, topic, line, state, message, .. } = target;
    let parts = [
        ("user", user),
        ("operation", operation),
        ("topic", topic),
        ("line", line),
        ("state", state),
    ];
    html! {
        @if let Some(name) = &target.account { (account(name)) } @else { "Every account" }
        @if let Some(id) = request_of(target) { " · " (request_link(&id)) } @else {
            @for (name, value) in parts {
                @if let Some(value) = value { " · " span.muted { (name) } " " (text(value)) }
            }
        }
        @if let Some(id) = message {
            " · " a href=(Link::follow_up(id)) { (text(topic.as_deref().unwrap_or("follow-up"))) }
        }
    }
}
