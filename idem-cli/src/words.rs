//! A job and a follow-up in words. The text is not escaped, so pass it through `output::inert`
//! before printing it.

use std::time::SystemTime;

use idem::{FollowUp, JobStatus, RequestId, Resolved, StepStatus};

use crate::output::{count, or_empty, time};

/// `lead` and then the value, or nothing.
fn part(lead: &str, value: Option<impl AsRef<str>>) -> String {
    or_empty(value.map(|value| format!("{lead}{}", value.as_ref())))
}

pub fn request(id: &RequestId) -> String {
    let user = part(", user ", Some(id.user()).filter(|user| !user.is_empty()));
    format!("account {}{user}, operation {}, key {}", id.account(), id.operation(), id.key())
}

/// `now` is the database's time, which due times go by.
pub fn delivery(found: &FollowUp, now: SystemTime) -> String {
    let standing = found.standing(now).map(|standing| format!(" ({standing})"));
    format!("{}{}", found.state, or_empty(standing))
}

/// All but its request, on one line.
pub fn follow_up(found: &FollowUp, now: SystemTime) -> String {
    [
        format!("{} to {}", found.id, found.topic),
        part(" in line ", found.line.as_ref()),
        format!(": {}", delivery(found, now)),
        part(" ", found.settled_at.map(time)),
        format!(", enqueued {}, sent {}", time(found.created_at), count(found.sent.into(), "time")),
        part(", due ", found.due_at.map(time)),
        part(", retried by ", found.retried_by.as_ref()),
        part(", last error: ", found.error.as_ref()),
    ]
    .concat()
}

pub fn lease(job: &JobStatus) -> Option<String> {
    let kind = if job.owner.is_some() { "until" } else { "free from" };
    job.due_at.map(|due| format!("{kind} {}", time(due)))
}

pub fn step(step: &StepStatus) -> String {
    let (state, at) = match step.happened {
        Some(true) => ("finished", part(" ", step.finished_at.map(time))),
        Some(false) => ("has not happened", part(", last begun ", step.begun_at.map(time))),
        None => ("in doubt", part(" since ", step.begun_at.map(time))),
    };
    let key = part(", under the key ", step.key.as_ref());
    format!("{}: {state}{at}{key}{}", step.name, part(", result ", step.result.as_ref()))
}

pub fn resolution(Resolved { action, step, by, why, at, .. }: &Resolved) -> String {
    format!("{action}{}, by {by}, {}: {why}", part(" at step ", step.as_ref()), time(*at))
}
