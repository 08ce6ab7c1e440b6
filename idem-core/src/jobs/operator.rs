//! Listing unfinished jobs, and resolving what is held.

use std::time::{Duration, SystemTime};

use super::draft::{Locked, Next};
use crate::ledger::Ledger;
use crate::ledger::acting::check_decision;
use crate::ledger::settings::bounded;
use crate::model::journal::Step;
use crate::model::{Content, Error, RequestId, Scope, State, Target, milliseconds, timestamp};
use crate::store::{CHUNK_ROWS, Deed, Detail, JobStore, Unfinished};
use crate::upkeep::Lookup;

/// What an operator found out about a held job or request.
#[derive(Clone)]
#[non_exhaustive]
pub enum Resolution {
    /// The step in doubt happened, with this result as JSON text, and the job goes on from there. A
    /// request is completed with it.
    ///
    /// If the result does not decode, the job is held again, and you can correct it.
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

impl<S: JobStore> Ledger<S> {
    /// Up to `limit` unfinished jobs of every account: the running, the held or both. Held requests
    /// are among them, with no [`Lookup::job`]. For the next page, pass the last id as `after`. Each
    /// is shown as it is a moment after it was found.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn jobs(
        &self,
        state: Option<State>,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Lookup>, Error> {
        let mut ids = Vec::new();
        self.visit_unfinished(after, |found| {
            if state.is_none_or(|state| found.state == state) {
                ids.push(found.id);
            }
            ids.len() < limit
        })
        .await?;
        let mut jobs = Vec::new();
        for id in ids.iter().take(limit) {
            jobs.push(self.lookup(id).await?);
        }
        Ok(jobs)
    }

    /// Calls `visit` with each running or held record, by id, while it returns `true`.
    pub(super) async fn visit_unfinished(
        &self,
        after: Option<&RequestId>,
        mut visit: impl FnMut(Unfinished) -> bool,
    ) -> Result<(), Error> {
        let mut next = Some(after.cloned().unwrap_or_else(|| Scope::account("").start()));
        while let Some(chunk) = self.next_unfinished(&mut next).await? {
            if !chunk.into_iter().all(&mut visit) {
                break;
            }
        }
        Ok(())
    }

    /// Reads the chunk after `cursor`, and moves `cursor` on. It gives `None` after the last chunk.
    pub(super) async fn next_unfinished(
        &self,
        cursor: &mut Option<RequestId>,
    ) -> Result<Option<Vec<Unfinished>>, Error> {
        let Some(after) = cursor.take() else { return Ok(None) };
        let deadline = self.settings.patience();
        let chunk =
            bounded(deadline, self.store().unfinished(&after, CHUNK_ROWS, deadline)).await?;
        *cursor = chunk.get(CHUNK_ROWS as usize - 1).map(|last| last.id.clone());
        Ok(Some(chunk))
    }

    /// Resolves the job or request that `held` shows, and stores who did so, when and why. Unless a
    /// job is failed, a worker or a retry then resumes it. One that was
    /// [cancelled](Self::cancel_job) ends as failed whatever was found, and cannot be resumed.
    ///
    /// # Errors
    /// [`Error::Unresolvable`] if the job is not held, has changed since that lookup, or has no step
    /// that the resolution could be about; [`Error::InvalidArgument`] unless `by` and `why` are each 1 to
    /// 255 bytes without control characters; or the database's failure.
    ///
    /// # Example: end a job that is held
    ///
    /// ```
    /// use idem::{Job, JobError, RequestId, Resolution, Scope, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// let job = Job::new("payout", async |_, _: u32| Err::<(), _>(JobError::hold("check the payee")));
    /// let id = RequestId::new(Scope::account("A7"), "payout", "K1")?;
    /// assert!(ledger.run_job(&job, &id, &500).await.is_err());
    ///
    /// let held = ledger.jobs(Some(State::Held), None, 10).await?;
    /// ledger.resolve(&held[0], Resolution::Fail, "ana", "the payee's account is closed").await?;
    /// assert_eq!(ledger.lookup(&id).await?.state, State::Failed);
    /// # Ok(()) }
    /// ```
    pub async fn resolve(
        &self,
        held: &Lookup,
        resolution: Resolution,
        by: &str,
        why: &str,
    ) -> Result<(), Error> {
        check_decision(by, why)?;
        if let Resolution::Happened(json) = &resolution {
            self.check_json(json)?;
        }
        let refuse = |reason| Err(Error::Unresolvable { reason });
        let Some(Locked { open, mut draft, state: State::Held, created_at, now, .. }) =
            self.lock_job(&held.id, Detail::Checkpoints).await?
        else {
            return refuse("it is not held");
        };
        draft.action = self.action(resolution.action(), Target::request(&held.id))?;
        let (journal, ended) = (&mut draft.journal, Some(milliseconds(draft.age).unsigned_abs()));
        let fence = held.job.as_ref().map_or(0, |seen| seen.fence);
        if (held.created_at, fence) != (Some(created_at), journal.fence) {
            return refuse(CHANGED);
        }
        journal.decide(resolution.action(), by, why, timestamp(now));
        let cancellation = journal.cancellation();
        let failed = matches!(resolution, Resolution::Fail);
        (journal.attempts, journal.note) = (0, failed.then(|| why.into()));
        if held.job.is_none() {
            return match resolution {
                Resolution::Happened(json) => {
                    draft.commit(open, Next::Completed(json.as_bytes())).await
                }
                Resolution::Fail => draft.commit(open, Next::Failed).await,
                Resolution::Resume => refuse("it is no job; say whether it happened"),
                Resolution::DidNotHappen => {
                    drop(open);
                    self.release(&held.id, created_at, by, why).await
                }
            };
        }
        let last = journal.steps.last_mut().filter(|step| step.result.is_none() || step.resolved);
        match (resolution, last) {
            (Resolution::Resume, _) if cancellation.is_some() => {
                return refuse("it was cancelled; say whether its step happened, or fail it");
            }
            (Resolution::Resume | Resolution::Fail, _) => {}
            (_, None) => return refuse("it has no step in doubt; resume it or fail it"),
            (Resolution::Happened(json), Some(step)) => {
                *step =
                    Step { doubt: None, result: Some(json), resolved: true, ended, ..step.clone() };
            }
            (Resolution::DidNotHappen, Some(step)) => {
                *step = Step {
                    doubt: None,
                    result: None,
                    resolved: false,
                    ended: None,
                    ..step.clone()
                };
            }
        }
        journal.release();
        if cancellation.is_some() {
            journal.drop_unsent();
            journal.note = cancellation;
            return draft.commit(open, Next::Failed).await;
        }
        draft.commit(open, if failed { Next::Failed } else { Next::Running(Duration::ZERO) }).await
    }

    /// Frees a held request's key. No record is left to say who did, so the log does.
    async fn release(
        &self,
        id: &RequestId,
        created_at: SystemTime,
        by: &str,
        why: &str,
    ) -> Result<(), Error> {
        let deadline = self.settings.patience();
        let releasing = bounded(deadline, self.store().release(id, created_at, deadline));
        let (action, deed) =
            (Resolution::DidNotHappen.action(), Deed::Release(id.clone(), created_at));
        if self
            .act(action, Target::request(id), deed, async { releasing.await.map(u64::from) })
            .await?
            == 0
        {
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
        parsed.map(drop).map_err(|_| Error::Unstorable {
            what,
            reason: "it is not JSON, in which text needs double quotes around it",
        })
    }
}
