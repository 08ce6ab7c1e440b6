//! A job as an operator sees it.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::journal::{Journal, NOT_READY, Step, Verdict};
use super::{Reason, State, shown, time};

/// How far a job has come. Its `Debug` form leaves out the payload and the results.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// The host and process that took it, unless they have let it go.
    pub owner: Option<String>,
    /// When its lease lapses, or its pause is over.
    #[serde(serialize_with = "shown::optional_time")]
    pub due_at: Option<SystemTime>,
    /// A number that rises whenever it changes hands.
    pub fence: u64,
    /// How many times it has been run since a step last finished, or it last said `not_yet`.
    pub attempts: u32,
    /// The lowest [version](crate::Job::with_version) of its code that may run it.
    pub version: u32,
    /// Whether it is held only because it has no attempts left.
    pub out_of_attempts: bool,
    /// Whether it was [cancelled](crate::Ledger::cancel_job). `resolutions` has who did so, and why.
    pub cancelled: bool,
    /// The names of its finished steps and of a remote one that it has begun, in order.
    pub steps: Vec<String>,
    /// The key of the last step, if that is a remote one that may or may not have happened.
    pub key_in_doubt: Option<String>,
    /// Why it last stopped, is held or failed.
    pub note: Option<String>,
    /// The [topic](crate::Job::with_failure_topic) on which its failure is announced. Whatever
    /// receives that may undo its steps.
    pub failure_topic: Option<String>,
    /// What operators have decided, in order.
    pub resolutions: Vec<Resolved>,
    /// Why it is pausing, is held or has failed. `note` has the words.
    pub reason: Option<Reason>,
    /// The step that it has yet to get past, if its last run stopped in one.
    pub waiting_step: Option<String>,
    /// The payload that it was given, as JSON, until it ends.
    #[serde(serialize_with = "shown::json")]
    pub payload: Option<String>,
    /// What is known of each of `steps`.
    pub history: Vec<StepStatus>,
}

/// One step of a job. Its `Debug` form leaves out the result.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StepStatus {
    /// Its name.
    pub name: String,
    /// The key that its provider was given, if it is a remote step.
    pub key: Option<String>,
    /// Whether it has happened. With `None` it may or may not have.
    pub happened: Option<bool>,
    /// When it was last begun, or first called if it is in doubt. 0.2.0 stored no times.
    #[serde(serialize_with = "shown::optional_time")]
    pub begun_at: Option<SystemTime>,
    /// When it finished.
    #[serde(serialize_with = "shown::optional_time")]
    pub finished_at: Option<SystemTime>,
    /// Its result, as JSON, until the job ends.
    #[serde(serialize_with = "shown::json")]
    pub result: Option<String>,
}

/// An operator's decision, as it was stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resolved {
    /// `happened`, `did_not_happen`, `resume`, `fail`, `cancel`, or `cancel_too_late` if the job then
    /// had no step left and completed.
    pub action: String,
    /// The step in which the job had stopped, or else its last one.
    pub step: Option<String>,
    /// Who decided.
    pub by: String,
    /// Why.
    pub why: String,
    /// When, by the database's clock.
    #[serde(serialize_with = "shown::time")]
    pub at: SystemTime,
}

impl JobStatus {
    pub(crate) fn of(
        journal: Journal,
        state: State,
        created_at: SystemTime,
        due_at: Option<SystemTime>,
    ) -> Self {
        let last = journal.all_steps().count().saturating_sub(1);
        let history = journal.all_steps().enumerate().map(|(position, step)| {
            let happened = happened(step, position < last, &journal, state);
            StepStatus::of(step, happened, created_at)
        });
        let unfinished = journal.steps.last().filter(|step| step.result.is_none());
        let waiting_step = unfinished.map(|step| &step.name).or(journal.stopped_in.as_ref());
        let resolved = |Verdict { action, step, by, why, at }| Resolved {
            action,
            step,
            by,
            why,
            at: time(at),
        };
        Self {
            history: history.collect(),
            reason: reason(&journal, state),
            waiting_step: waiting_step.filter(|_| state.is_unfinished()).cloned(),
            payload: Some(journal.payload().to_owned()).filter(|json| !json.is_empty()),
            steps: journal.all_steps().map(|step| step.name.clone()).collect(),
            key_in_doubt: journal.steps.last().and_then(|step| step.doubt.and(step.key.clone())),
            cancelled: journal.cancellation().is_some(),
            out_of_attempts: journal.out_of_attempts,
            owner: journal.owner,
            due_at,
            fence: journal.fence,
            attempts: journal.attempts,
            version: journal.version,
            note: journal.note,
            failure_topic: journal.failure_topic,
            resolutions: journal.resolutions.into_iter().map(resolved).collect(),
        }
    }
}

impl StepStatus {
    fn of(step: &Step, happened: Option<bool>, created_at: SystemTime) -> Self {
        let at = |age| created_at.checked_add(Duration::from_millis(age));
        let begun = (step.age > 0 || step.ended.is_some()).then_some(step.age).and_then(at);
        Self {
            name: step.name.clone(),
            key: step.key.clone(),
            happened,
            begun_at: step.doubt.map(|doubt| time(doubt.first)).or(begun),
            finished_at: step.ended.and_then(at),
            result: step.result.clone(),
        }
    }
}

fn happened(step: &Step, is_past: bool, journal: &Journal, state: State) -> Option<bool> {
    match state {
        _ if step.doubt.is_some() => None,
        _ if is_past || step.result.is_some() || step.ended.is_some() => Some(true),
        State::Completed => Some(true),
        // A failed job has dropped its results, and 0.2.0 stored nothing else about a step. A local
        // step was stored only if it had finished, but a remote one may or may not have.
        State::Failed if journal.stopped_in.as_ref() != Some(&step.name) => {
            step.key.is_none().then_some(true)
        }
        _ => Some(false),
    }
}

fn reason(journal: &Journal, state: State) -> Option<Reason> {
    let in_doubt = journal.steps.last().filter(|step| step.doubt.is_some());
    let was_failed = journal.resolutions.last().is_some_and(|verdict| verdict.action == "fail");
    Some(match state {
        State::Failed | State::Running if journal.cancellation().is_some() => Reason::Cancelled,
        State::Failed if was_failed => Reason::Operator,
        State::Failed => Reason::Code,
        State::Held if journal.out_of_attempts => Reason::OutOfAttempts,
        _ if journal.code_changed || journal.outdated_since.is_some() => Reason::CodeChanged,
        State::Held if in_doubt.is_some_and(|step| step.key.is_none()) => Reason::TransactionEnded,
        State::Held if in_doubt.is_some() => Reason::InDoubt,
        State::Held => Reason::Code,
        State::Running if journal.note.as_deref() == Some(NOT_READY) => Reason::NotYet,
        State::Running if journal.note.is_some() && in_doubt.is_some() => Reason::InDoubt,
        State::Running if journal.note.is_some() => Reason::Failing,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_step_without_a_result_is_not_shown_as_more_certain_than_it_is() {
        for (state, key, stopped_in_it, expected) in [
            // An operator has found that a local step did not happen.
            (State::Running, None, true, Some(false)),
            (State::Failed, Some("call"), true, Some(false)),
            // 0.2.0 may have finished these.
            (State::Failed, Some("call"), false, None),
            (State::Failed, None, false, Some(true)),
        ] {
            let mut journal = Journal::default();
            let key = key.map(String::from);
            journal.steps.push(Step { name: "pay".into(), key, ..Step::default() });
            journal.stopped_in = stopped_in_it.then(|| "pay".into());
            let status = JobStatus::of(journal, state, SystemTime::UNIX_EPOCH, None);
            assert_eq!(status.history[0].happened, expected, "{status:?}");
        }
    }
}
