//! How a job, or one of its steps, stops early.

use std::sync::Arc;
use std::time::Duration;

use crate::ledger::settings::LONGEST;
use crate::model::journal::NOT_READY;
use crate::model::{Error, Source};

/// [`JobError::not_yet`] uses no attempt, so only its pause keeps a job from spinning.
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// Why a job stops. `?` makes one from any error, and the job is then resumed after a pause. The
/// text is stored for operators, and never logged.
///
/// A step's error stops the job, whatever the code around the step does with it. An answer that the
/// job should act on, such as a declined card, is the step's result: return it in `Ok`.
///
/// A panic counts as an error, and dropping a step half way stops the job too.
#[derive(Debug, Clone)]
pub struct JobError {
    pub(super) kind: Kind,
    pub(super) source: Arc<dyn std::error::Error + Send + Sync>,
    pub(super) pause: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Retry,
    NotSent,
    NotYet,
    Fail,
    Hold,
    /// The code does not fit what is stored, so the job is held.
    Changed,
    /// The worker is shutting down.
    Yield,
    /// A probe found nothing, and `pause` has yet to pass before that can be believed.
    Wait,
    /// The code ended before a step that an earlier run began, so this process may have an older
    /// version of it.
    Outdated,
    /// The job has another owner, or has ended.
    Lost,
}

impl JobError {
    pub(super) fn new(kind: Kind, source: impl Into<Source>) -> Self {
        Self { kind, source: source.into().into(), pause: Duration::ZERO }
    }

    /// Ends the job as [`Error::JobFailed`], for good. From a remote step it says that this call had
    /// no effect; if an earlier one is in doubt, the job is held instead. It is held too if an earlier run
    /// got further, to a step that has happened or may have.
    pub fn fail(reason: impl Into<Source>) -> Self {
        Self::new(Kind::Fail, reason)
    }

    /// Holds the job for an operator, as [`Error::NeedsReconciliation`].
    /// From a remote step, it leaves the call in doubt.
    pub fn hold(reason: impl Into<Source>) -> Self {
        Self::new(Kind::Hold, reason)
    }

    /// From a remote step: this call certainly had no effect, as when the connection was refused,
    /// so it may be made again. It says nothing about earlier calls.
    pub fn not_sent(error: impl Into<Source>) -> Self {
        Self::new(Kind::NotSent, error)
    }

    /// What the job waits for is not ready. It is resumed after `pause`, from 100 ms to a day, or
    /// sooner if a request [wakes](crate::Tx::wake_job) it. It has all its attempts again. A local step
    /// is rolled back.
    ///
    /// A call that is [repeatable](crate::Remote::repeatable_for), or has a
    /// [probe](crate::Remote::probe), stays in doubt, since the provider may be working on it, and
    /// its window runs on. From a call with neither, such as a poll, this says that it had no effect.
    pub fn not_yet(pause: Duration) -> Self {
        Self::new(Kind::NotYet, NOT_READY).retry_after(pause)
    }

    /// Resumes no sooner than `pause` from now, a day at most.
    #[must_use]
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { pause: pause.min(LONGEST), ..self }
    }

    /// For the ledger's own errors. Running a step again cannot mend a permanent one, and after
    /// [`Error::TransactionEnded`] could repeat its writes.
    pub(super) fn ledger(error: Error) -> Self {
        Self::new(if error.is_retryable() { Kind::Retry } else { Kind::Hold }, error)
    }
}

impl<E: Into<Source>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self::new(Kind::Retry, error)
    }
}
