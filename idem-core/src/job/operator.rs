//! Jobs as an operator sees them, and resolving one that is held.

use std::time::{Duration, SystemTime};

use super::journal::{Journal, Locked, Next, Step, Verdict};
use crate::id::check_name;
use crate::listing::page;
use crate::settings::bounded;
use crate::store::{Change, Record, RecordStore, time, timestamp};
use crate::walk::Walk;
use crate::{Content, Error, Ledger, Lookup, RequestId, State};

/// How far a job has come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The host and process that took it, unless they have let it go.
    pub owner: Option<String>,
    /// When its lease lapses, or its pause is over.
    pub due_at: Option<SystemTime>,
    /// A number that rises whenever it changes hands.
    pub fence: u64,
    /// How many times it has been run since a step last finished.
    pub attempts: u32,
    /// The names of its finished steps and of a remote one that it has begun, in order.
    pub steps: Vec<String>,
    /// The key of the last step, if that is a remote one that may or may not have happened.
    pub key_in_doubt: Option<String>,
    /// Why it last stopped, is held or failed.
    pub note: Option<String>,
    /// What operators have decided, in order.
    pub resolutions: Vec<Resolved>,
}

/// An operator's decision, as it was stored.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolved {
    /// `happened`, `did_not_happen`, `resume` or `fail`.
    pub action: String,
    /// The job's last step at the time.
    pub step: Option<String>,
    /// Who decided.
    pub by: String,
    /// Why.
    pub why: String,
    /// When, by the database's clock.
    pub at: SystemTime,
}

/// What an operator found out about a held job or request.
#[derive(Clone)]
#[non_exhaustive]
pub enum Resolution {
    /// The step in doubt happened, with this result as JSON text, and the job goes on from there. A
    /// request is completed with it.
    Happened(String),
    /// It did not and will not, so the job may run the step again, under the same key. A request's
    /// key is free again.
    DidNotHappen,
    /// What stopped the job has been mended. A step in doubt stays in doubt.
    Resume,
    /// The job ends as failed. Its finished steps stand.
    Fail,
}

impl Resolution {
    fn action(&self) -> &'static str {
        match self {
            Self::Happened(_) => "happened",
            Self::DidNotHappen => "did_not_happen",
            Self::Resume => "resume",
            Self::Fail => "fail",
        }
    }
}

const CHANGED: &str = "it has changed since it was looked up; look again";

impl JobStatus {
    pub(crate) fn of(record: &Record) -> Result<Self, Error> {
        let Journal { owner, fence, attempts, steps, note, resolutions, .. } = Journal::of(record)?;
        let resolved = |Verdict { action, step, by, why, at }| Resolved {
            action,
            step,
            by,
            why,
            at: time(at),
        };
        Ok(Self {
            owner,
            due_at: record.header.due_at,
            fence,
            attempts,
            key_in_doubt: steps.last().and_then(|step| step.doubt.and(step.key.clone())),
            steps: steps.into_iter().map(|step| step.name).collect(),
            note,
            resolutions: resolutions.into_iter().map(resolved).collect(),
        })
    }
}

impl<S: RecordStore> Ledger<S> {
    /// Up to `limit` unfinished jobs of every account: the running, the held or both. Held
    /// requests are among them, with no [`Lookup::job`]. They are paged
    /// as in [`list`](Self::list), and each is shown as it is a moment after it was found.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn jobs(
        &self,
        state: Option<State>,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Lookup>, Error> {
        let mut jobs = Vec::new();
        for found in page(Walk::new(self, None)?.unfinished().after(after), state, limit).await? {
            jobs.push(self.lookup(&found.id).await?);
        }
        Ok(jobs)
    }

    /// Resolves the job or request that `held` shows, and stores who did so, when and why. Unless a
    /// job is failed, a worker or a retry then resumes it.
    ///
    /// # Errors
    /// [`Error::Unresolvable`] if the job is not held, has changed since that lookup, or has no step
    /// that the resolution could be about; [`Error::InvalidId`] unless `by` and `why` are each 1 to
    /// 255 bytes without control characters; or the database's failure.
    pub async fn resolve(
        &self,
        held: &Lookup,
        resolution: Resolution,
        by: &str,
        why: &str,
    ) -> Result<(), Error> {
        check_name("operator's name", by)?;
        check_name("reason", why)?;
        if let Resolution::Happened(json) = &resolution {
            self.check_json(json)?;
        }
        let refuse = |reason| Err(Error::Unresolvable { reason });
        let Some(Locked { hold, mut draft, state: State::Held, created_at, now, .. }) =
            self.lock_job(&held.id).await?
        else {
            return refuse("it is not held");
        };
        let journal = &mut draft.journal;
        let fence = held.job.as_ref().map_or(0, |seen| seen.fence);
        if (held.created_at, fence) != (Some(created_at), journal.fence) {
            return refuse(CHANGED);
        }
        let (step, at) = (journal.steps.last().map(|step| step.name.clone()), timestamp(now));
        let action = resolution.action().into();
        journal.resolutions.push(Verdict { action, step, by: by.into(), why: why.into(), at });
        let failed = matches!(resolution, Resolution::Fail);
        (journal.attempts, journal.note) = (0, failed.then(|| why.into()));
        if held.job.is_none() {
            return match resolution {
                Resolution::Happened(json) => {
                    draft.commit(hold, Next::Completed(json.as_bytes())).await
                }
                Resolution::Fail => draft.commit(hold, Next::Failed).await,
                Resolution::Resume => refuse("it is no job; say whether it happened"),
                Resolution::DidNotHappen => {
                    drop(hold);
                    self.release(&held.id, created_at, by, why).await
                }
            };
        }
        let open = journal.steps.last_mut().filter(|step| step.result.is_none() || step.resolved);
        match (resolution, open) {
            (Resolution::Resume | Resolution::Fail, _) => {}
            (_, None) => return refuse("it has no step in doubt; resume it or fail it"),
            (Resolution::Happened(json), Some(step)) => {
                *step = Step { doubt: None, result: Some(json), resolved: true, ..step.clone() };
            }
            (Resolution::DidNotHappen, Some(step)) => {
                *step = Step { doubt: None, result: None, resolved: false, ..step.clone() };
            }
        }
        journal.release();
        draft.commit(hold, if failed { Next::Failed } else { Next::Running(Duration::ZERO) }).await
    }

    /// Frees a held request's key. No record is left to say who did, so the log does.
    async fn release(
        &self,
        id: &RequestId,
        created_at: SystemTime,
        by: &str,
        why: &str,
    ) -> Result<(), Error> {
        let (deadline, ids) = (self.settings.patience(), [id.clone()]);
        let releasing = self.store().change(Change::Release { created_at }, &ids, deadline);
        if bounded(deadline, releasing).await? == 0 {
            return Err(Error::Unresolvable { reason: CHANGED });
        }
        let [account, user, operation, key] = id.parts();
        tracing::info!(operation, account, user, key, by, why, "a held key was released");
        Ok(())
    }

    fn check_json(&self, json: &str) -> Result<(), Error> {
        let (what, limit) = (Content::Result, self.settings.size);
        if json.len() > limit {
            return Err(Error::TooLarge { what, limit });
        }
        let parsed = serde_json::from_str::<serde::de::IgnoredAny>(json);
        parsed.map(drop).map_err(|_| Error::Unstorable { what, reason: "it is not JSON" })
    }
}
