//! What is stored of a job: a small journal that every write replaces, and checkpoints that are
//! written once.
//!
//! Both are stored formats, as JSON. Times are timestamps of the database's clock. Payloads and
//! results are JSON in strings, which keeps every digit.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Error, milliseconds};

/// Up to this many bytes of payload and steps stay in the journal. The record is then still too
/// short for PostgreSQL to spend time compressing it.
const SMALL: usize = 1000;
/// About what a step takes without its result.
const STEP_BYTES: usize = 150;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// Empty once it is in the first checkpoint.
    pub payload: String,
    pub owner: Option<String>,
    /// Rises whenever the job changes hands.
    pub fence: u64,
    /// Random for each run, since a database that loses commits can give out one fence twice.
    pub run: u32,
    /// Runs since a step last finished, or the job last said `not_yet`.
    pub attempts: u32,
    /// It is held because it has no attempts left, and for no other reason.
    #[serde(default)]
    pub out_of_attempts: bool,
    /// How many steps are in checkpoints.
    #[serde(default)]
    saved: usize,
    /// The steps after those.
    pub steps: Vec<Step>,
    /// Why it last stopped.
    pub note: Option<String>,
    /// The step in which it last stopped, if it was in one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopped_in: Option<String>,
    /// It was held because its code does not fit what is stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code_changed: bool,
    pub resolutions: Vec<Verdict>,
    /// Since when only older code has taken it: code that ends before a step that the job has
    /// begun.
    pub outdated_since: Option<i64>,
    /// The highest version of its code that has accepted it or run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    /// Where its failure is announced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_topic: Option<String>,
    /// The trace of the request that it came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trace: Option<String>,
    /// A wake has come, and has yet to cut a pause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub woken: bool,
    /// The checkpoints, if they were read.
    #[serde(skip)]
    start: Start,
    #[serde(skip)]
    saved_steps: Vec<Step>,
}

/// The first checkpoint. Each later one is a finished [`Step`].
#[derive(Default, Serialize, Deserialize)]
struct Start {
    payload: String,
    /// The canonical payload, if the operation keeps it. The record gets it when the job ends.
    kept: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Step {
    pub name: String,
    /// A remote step's key, which never changes.
    pub key: Option<String>,
    /// The route of the last call, if it named one.
    #[serde(rename = "placement", default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    pub doubt: Option<Doubt>,
    pub result: Option<String>,
    /// The result is an operator's, and no run has gone on from it, so it may still be corrected.
    pub resolved: bool,
    /// The job's age in milliseconds, as its code saw it on the way to this step.
    #[serde(default)]
    pub age: u64,
    /// The job's age when this step finished.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: Option<u64>,
}

impl Step {
    /// Whether it has happened, or may have.
    pub fn stands(&self) -> bool {
        self.result.is_some() || self.doubt.is_some()
    }
}

/// When calls were made that may have had their effect.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Doubt {
    pub first: i64,
    pub last: i64,
    /// There was one call, and its owner has said that it is no longer making it.
    #[serde(default)]
    pub stopped: bool,
    /// How long later owners have waited, in milliseconds of their monotonic clocks.
    #[serde(default)]
    pub waited: u64,
    /// The journal's attempts at the last call. Any since then were probes.
    #[serde(default)]
    pub attempts: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub action: String,
    pub step: Option<String>,
    pub by: String,
    pub why: String,
    pub at: i64,
}

/// The action of the verdict that cancelled a job.
pub(crate) const CANCEL: &str = "cancel";

/// The note of a job that has said `not_yet`. It is how a wake knows such a pause.
pub(crate) const NOT_READY: &str = "what it waits for is not ready yet";

impl Journal {
    pub fn new(payload: String) -> Self {
        Self { payload, ..Self::default() }
    }

    pub fn decode(journal: &[u8], checkpoints: &[Vec<u8>]) -> Result<Self, Error> {
        let mut journal: Self = decode(journal)?;
        // The next checkpoint's position would wrap around, and overwrite the payload.
        if i32::try_from(journal.saved).is_err() {
            return Err(unreadable());
        }
        if let Some((start, steps)) = checkpoints.split_first() {
            journal.start = decode(start)?;
            let steps = steps.iter().take(journal.saved);
            journal.saved_steps = steps.map(|step| decode(step)).collect::<Result<_, _>>()?;
        }
        Ok(journal)
    }

    /// Fails if a checkpoint is missing, whose step would otherwise run again.
    pub fn check_whole(&self) -> Result<(), Error> {
        if self.saved_steps.len() == self.saved { Ok(()) } else { Err(unreadable()) }
    }

    /// The journal must have been read with its checkpoints.
    pub fn payload(&self) -> &str {
        if self.payload.is_empty() { &self.start.payload } else { &self.payload }
    }

    /// The journal must have been read with its checkpoints.
    pub fn kept_payload(&self) -> Option<&str> {
        self.start.kept.as_deref()
    }

    /// The journal must have been read with its checkpoints.
    pub fn all_steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.saved_steps.iter().chain(&self.steps)
    }

    pub fn finished_steps(&self) -> usize {
        self.saved + self.steps.iter().filter(|step| step.result.is_some()).count()
    }

    /// Makes `step` the last one.
    pub fn put(&mut self, position: usize, step: Step) {
        self.saved = self.saved.min(position);
        self.saved_steps.truncate(self.saved);
        self.steps.truncate(position - self.saved);
        self.steps.push(step);
    }

    /// [`put`](Self::put) for a step of this run. If the step has finished, the count of attempts
    /// starts again with this run.
    pub fn record(&mut self, position: usize, step: Step) {
        if step.result.is_some() {
            (self.attempts, self.note, self.stopped_in) = (1, None, None);
        }
        self.put(position, step);
    }

    /// Whether it is pausing because it said `not_yet`.
    pub fn is_waiting(&self) -> bool {
        self.owner.is_none() && self.note.as_deref() == Some(NOT_READY)
    }

    /// The call in doubt, if there is one.
    pub fn doubt(&mut self) -> Option<&mut Doubt> {
        self.steps.last_mut()?.doubt.as_mut()
    }

    /// Moves the times of a call in doubt with a clock that has stepped back.
    pub fn step_back(&mut self, by: Duration) {
        if let Some(doubt) = self.doubt() {
            let by = milliseconds(by);
            (doubt.first, doubt.last) =
                (doubt.first.saturating_sub(by), doubt.last.saturating_sub(by));
        }
    }

    /// Stores an operator's decision. The journal must have been read with its checkpoints.
    pub fn decide(&mut self, action: &str, by: &str, why: &str, at: i64) {
        let last = self.all_steps().next_back().map(|step| step.name.clone());
        let step = if self.steps.last().is_some_and(|it| it.doubt.is_some()) {
            last
        } else {
            self.stopped_in.clone().or(last)
        };
        let (action, by, why) = (action.into(), by.into(), why.into());
        self.resolutions.push(Verdict { action, step, by, why, at });
    }

    /// Who cancelled it and why, if anyone has.
    pub fn cancellation(&self) -> Option<String> {
        let verdict = self.resolutions.iter().find(|verdict| verdict.action == CANCEL)?;
        Some(format!("cancelled by {}: {}", verdict.by, verdict.why))
    }

    /// Marks a cancellation as too late, because the job had no step left to stop. The decision
    /// stays on record.
    pub fn outrun_cancellation(&mut self) {
        let cancels = self.resolutions.iter_mut().filter(|verdict| verdict.action == CANCEL);
        cancels.for_each(|verdict| verdict.action = "cancel_too_late".into());
    }

    /// Drops a last step that is known not to have happened, so that every step that is left has
    /// happened, or may have.
    pub fn drop_unsent(&mut self) {
        self.steps.pop_if(|step| !step.stands());
    }

    /// Leaves it with no owner, and raises the fence so that the last owner can write no more.
    pub fn release(&mut self) {
        (self.owner, self.out_of_attempts, self.code_changed) = (None, false, false);
        self.fence = self.fence.wrapping_add(1);
    }

    /// Whether its payload and steps cost less to write again than to store apart.
    pub fn is_small(&self) -> bool {
        let step = |step: &Step| STEP_BYTES + step.result.as_ref().map_or(0, String::len);
        self.payload.len() + self.steps.iter().map(step).sum::<usize>() <= SMALL
    }

    /// Moves what will not change again out of the journal, and gives it by position.
    pub fn take_checkpoints(
        &mut self,
        kept: Option<String>,
    ) -> serde_json::Result<Vec<(u32, Vec<u8>)>> {
        let mut checkpoints = Vec::new();
        if !self.payload.is_empty() {
            let start = Start { payload: std::mem::take(&mut self.payload), kept };
            checkpoints.push((0, serde_json::to_vec(&start)?));
        }
        let is_final = |step: &&Step| step.result.is_some() && !step.resolved;
        for step in self.steps.drain(..self.steps.iter().take_while(is_final).count()) {
            self.saved += 1;
            checkpoints.push((self.saved as u32, serde_json::to_vec(&step)?));
        }
        Ok(checkpoints)
    }

    /// Drops the payload, the trace and the steps' results, now that the job has ended. A cancelled
    /// job keeps its last step's, which nobody may have seen. The journal must have been read with
    /// its checkpoints.
    pub fn close(&mut self) {
        self.steps.splice(..0, self.saved_steps.drain(..));
        let kept = usize::from(self.cancellation().is_some());
        self.steps.iter_mut().rev().skip(kept).for_each(|step| step.result = None);
        (self.saved, self.payload, self.trace) = (0, String::new(), None);
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|_| unreadable())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn unreadable() -> Error {
    let problem = "a job's journal or checkpoints are not as this version of idem writes them";
    Error::Schema { problem: problem.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_the_ends_of_their_types_do_not_overflow() {
        let doubt = Some(Doubt { first: i64::MIN, last: i64::MIN, ..Doubt::default() });
        let steps = vec![Step { doubt, result: Some("1".into()), ..Step::default() }];
        let mut journal =
            Journal { fence: u64::MAX, saved: u32::MAX as usize, steps, ..Journal::default() };

        assert!(Journal::decode(&serde_json::to_vec(&journal).unwrap(), &[]).is_err());
        journal.step_back(Duration::from_secs(1));
        assert_eq!(journal.doubt().map(|it| (it.first, it.last)), Some((i64::MIN, i64::MIN)));
        journal.release();
        assert_ne!(journal.fence, u64::MAX, "the last owner could still write");
    }
}
