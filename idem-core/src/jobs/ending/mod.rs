//! What happens to a job when a run of it stops. Nothing here does I/O, or reads a clock.

use std::time::Duration;

use super::draft::Next;
use super::error::{JobError, Kind, SHORTEST_PAUSE};
use crate::background::{doubled, note};
use crate::model::journal::{Doubt, Journal, Step};
use crate::model::milliseconds;

/// The pause after a run whose code lacks a step that the job has begun. Newer code may take the
/// job after it.
const OUTDATED_PAUSE: Duration = Duration::from_secs(5);
/// If no newer code has come for this long, the step is taken to have been removed, and the job is
/// held.
const OUTDATED_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The job's result, or why there is none yet.
pub(super) type Stop = Result<Vec<u8>, JobError>;

/// Where a run stands.
#[derive(Clone, Default)]
pub(super) enum Phase {
    /// It has no call under way, and every answer that it got is stored.
    #[default]
    Working,
    /// It has made a call that has no answer. With `repeat`, an earlier call is in doubt too.
    Calling { repeat: bool },
    /// The call at this position has an answer, which is not known to be stored.
    Answered(usize, Step),
    /// The result that an operator gave for a step did not decode.
    Misresolved,
}

/// How far a run's code has come.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub phase: Phase,
    /// How many steps it has begun.
    pub position: usize,
    /// The name of the last of them.
    pub step: Option<String>,
    /// A step's error, which overrules whatever the code goes on to do.
    pub step_error: Option<JobError>,
    /// The age that `Steps::age` has given since the last step, if the code has asked. It gives the
    /// same until the next step.
    pub age_given: Option<u64>,
}

/// What a run found when it took the job.
#[derive(Default)]
pub(super) struct Earlier {
    pub steps: Vec<Step>,
    pub attempts: u32,
    pub outdated_since: Option<i64>,
}

/// A run that has stopped.
pub(super) struct Ending<'a> {
    pub earlier: &'a Earlier,
    pub progress: Progress,
    pub lasted: Duration,
    /// How many attempts the job may use.
    pub attempts: u32,
    /// The pause after the first failure, and what to multiply each pause by.
    pub backoff: (Duration, f64),
}

impl Earlier {
    pub fn doubt(&self) -> Option<Doubt> {
        self.steps.last()?.doubt
    }

    /// How many attempts the job had used when it made the call in doubt. It goes back to this
    /// count once a probe has answered, so that the probes use none.
    pub fn attempts_of_calls(&self) -> u32 {
        self.doubt().map_or(self.attempts, |doubt| doubt.attempts.min(self.attempts))
    }

    /// The run's real outcome. That is what the code returned, unless a step failed, or the code
    /// ended before a step that an earlier run began.
    pub fn judge(&self, progress: &Progress, returned: Stop) -> Stop {
        if let Some(error) = &progress.step_error {
            return Err(error.clone());
        }
        // Every stored step but the last has finished. So if any step that this run did not reach
        // may have had its effect, the first of them did.
        let Some(step) = self.steps.get(progress.position) else { return returned };
        let (name, reason) = (&step.name, returned.as_ref().err().map(|it| note(&*it.source)));
        let ended = format!("the code ended before step {name:?}, which an earlier run began");
        match returned {
            Err(error) if error.kind != Kind::Fail => Err(error),
            // Ending early suggests older code. But code that has just asked for the job's age is
            // taken to have ended on purpose, at a deadline.
            Ok(_) if progress.age_given.is_none() => Err(JobError::new(Kind::Outdated, ended)),
            _ if step.stands() => {
                let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                let kind = if step.doubt.is_some() { Kind::Hold } else { Kind::Changed };
                Err(JobError::new(
                    kind,
                    format!("{ended}, and which may have had its effect{reason}"),
                ))
            }
            returned => returned,
        }
    }
}

impl Ending<'_> {
    /// Lets go of the job in `journal`, and says what it is to be. `now` is the database's time.
    pub fn conclude<'s>(&self, journal: &mut Journal, stop: &'s Stop, now: i64) -> Next<'s> {
        journal.release();
        self.record_progress(journal);
        journal.note = stop.as_ref().err().map(|error| note(&*error.source));
        journal.stopped_in = self.progress.step_error.as_ref().and(self.progress.step.clone());
        let error = match stop {
            Ok(result) => {
                self.drop_unreached(journal);
                journal.outrun_cancellation();
                return Next::Completed(result);
            }
            Err(error) => error,
        };
        if let (Kind::Wait, Some(doubt)) = (error.kind, journal.doubt()) {
            doubt.waited = doubt.waited.saturating_add(milliseconds(self.lasted).unsigned_abs());
        }
        let (first_pause, jitter) = self.backoff;
        match (error.kind, journal.cancellation()) {
            (Kind::Fail, _) => {
                self.drop_unreached(journal);
                Next::Failed
            }
            // The job was cancelled, but the step that seemed to fail has finished. Only another
            // run can tell whether that was the last one, and so whether the job has completed.
            (Kind::Retry, Some(_)) if self.is_step_stored(journal) => Next::Running(Duration::ZERO),
            (_, cancellation @ Some(_)) => {
                journal.note = cancellation;
                Next::Failed
            }
            (Kind::Hold | Kind::Changed, None) => {
                journal.code_changed = error.kind == Kind::Changed;
                Next::Held
            }
            (Kind::Yield, None) => {
                journal.attempts = journal.attempts.saturating_sub(1);
                Next::Running(Duration::ZERO)
            }
            (Kind::NotYet, None) => {
                journal.attempts = 0;
                let woken = std::mem::take(&mut journal.woken);
                Next::Running(if woken { Duration::ZERO } else { error.pause.max(SHORTEST_PAUSE) })
            }
            (Kind::Wait, None) => {
                journal.attempts = self.earlier.attempts_of_calls();
                Next::Running(Duration::ZERO)
            }
            (Kind::Outdated, None) => {
                journal.attempts = self.earlier.attempts;
                let since = self.earlier.outdated_since.map_or(now, |since| since.min(now));
                if now.saturating_sub(since) >= milliseconds(OUTDATED_LIMIT) {
                    journal.code_changed = true;
                    return Next::Held;
                }
                journal.outdated_since = Some(since);
                Next::Running(OUTDATED_PAUSE.mul_f64(jitter))
            }
            (Kind::Retry | Kind::NotSent | Kind::Lost, None) => {
                if journal.attempts >= self.attempts {
                    journal.out_of_attempts = true;
                    return Next::Held;
                }
                let pause = doubled(first_pause, journal.attempts).mul_f64(jitter);
                Next::Running(pause.max(error.pause))
            }
        }
    }

    fn record_progress(&self, journal: &mut Journal) {
        let unreached = self.progress.position < self.earlier.steps.len();
        match &self.progress.phase {
            Phase::Answered(position, step) => journal.record(*position, step.clone()),
            Phase::Calling { repeat } => {
                journal.doubt().into_iter().for_each(|doubt| doubt.stopped |= !repeat);
            }
            Phase::Working if !unreached => {}
            // Taking the job made an operator's result final. This run never used that result, so
            // the operator may correct it again.
            Phase::Working | Phase::Misresolved => {
                let last = self.earlier.steps.split_last().filter(|(step, _)| step.resolved);
                if let Some((step, before)) = last {
                    journal.put(before.len(), step.clone());
                }
            }
        }
    }

    fn drop_unreached(&self, journal: &mut Journal) {
        if self.progress.position < self.earlier.steps.len() {
            journal.drop_unsent();
        }
    }

    /// Whether the step that stopped this run is finished after all, as when its commit's reply was lost.
    fn is_step_stored(&self, journal: &Journal) -> bool {
        let Progress { step_error, position, .. } = &self.progress;
        step_error.is_some() && journal.finished_steps() >= (*position).max(1)
    }
}

#[cfg(test)]
mod tests;
