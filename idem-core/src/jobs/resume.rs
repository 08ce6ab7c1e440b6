//! Finding jobs by a filter, and resuming those that an outage left with no attempts.

use super::Resolution;
use crate::ledger::Ledger;
use crate::ledger::acting::check_decision;
use crate::model::{Error, RequestId, Scope, State, check_name};
use crate::store::{CHUNK_ROWS, JobStore, RecordStore};
use crate::upkeep::{Filter, Listed, Lookup};

impl<S: JobStore> Ledger<S> {
    /// How many jobs [`resume_jobs`](Self::resume_jobs) would resume now.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for an operation that breaks the rules, or the database's failure.
    pub async fn resumable_jobs(&self, operation: &str) -> Result<u64, Error> {
        self.out_of_attempts(operation, None).await
    }

    /// Gives [`Resolution::Resume`] to each of the operation's jobs, in every account, that is held
    /// only because it ran out of attempts, and says how many. It leaves a job that was cancelled,
    /// or is held for any other reason, such as a call in doubt that nothing can settle.
    ///
    /// It reads the unfinished jobs once, and commits each resolution by itself, so it can be
    /// interrupted and run again.
    ///
    /// # Errors
    /// As [`resumable_jobs`](Self::resumable_jobs), or [`Error::InvalidArgument`] as for
    /// [`resolve`](Self::resolve).
    pub async fn resume_jobs(&self, operation: &str, by: &str, why: &str) -> Result<u64, Error> {
        check_decision(by, why)?;
        check_name("operation", operation)?;
        let target = Filter::default().operation(operation).target(None);
        let resuming = self.out_of_attempts(operation, Some((by, why)));
        self.act_in_bulk("resume", target, resuming, |count| *count).await
    }

    /// Counts them, and with a `decision` resumes them too.
    async fn out_of_attempts(
        &self,
        operation: &str,
        decision: Option<(&str, &str)>,
    ) -> Result<u64, Error> {
        check_name("operation", operation)?;
        let (mut cursor, mut count) = (Some(Scope::account("").start()), 0);
        while let Some(chunk) = self.next_unfinished(&mut cursor).await? {
            for found in chunk {
                (self.settings.progress)(1);
                if found.state == State::Held && found.id.operation() == operation {
                    count += self.resume_one(&found.id, decision).await?;
                }
            }
        }
        Ok(count)
    }

    /// 1 if the job is out of attempts, and with a `decision` has now been resumed.
    async fn resume_one(
        &self,
        id: &RequestId,
        decision: Option<(&str, &str)>,
    ) -> Result<u64, Error> {
        let held = self.lookup(id).await?;
        let is_out = held.job.as_ref().is_some_and(|job| job.out_of_attempts);
        let Some((by, why)) = decision.filter(|_| is_out) else { return Ok(is_out.into()) };
        match self.unrecorded().resolve(&held, Resolution::Resume, by, why).await {
            // Someone has resolved or cancelled it since the lookup.
            Err(Error::Unresolvable { .. }) => Ok(0),
            resolved => resolved.map(|()| 1),
        }
    }
}

impl<S: JobStore + RecordStore> Ledger<S> {
    /// Up to `limit` jobs that pass `filter`, in one scope or in every account, by id. The filter's
    /// state is running, held or failed. With none it gives the running and the held. Held requests
    /// are among them, with no [`Lookup::job`]. For the next page, pass the last id as `after`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a filter that does not fit jobs, [`Error::InvalidId`] for a name
    /// that breaks the rules, or the database's failure.
    pub async fn jobs_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Lookup>, Error> {
        let mut jobs = Vec::new();
        for id in self.job_ids(scope, filter, after, limit).await? {
            jobs.push(self.lookup(&id).await?);
        }
        Ok(jobs)
    }

    /// As [`resume_jobs`](Self::resume_jobs), for the jobs that pass `filter`, in one scope or in every
    /// account. With a [dry run](Filter::dry_run) it only counts them.
    ///
    /// # Errors
    /// As that, or as [`jobs_matching`](Self::jobs_matching).
    pub async fn resume_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        by: &str,
        why: &str,
    ) -> Result<u64, Error> {
        filter.check(Listed::Jobs, scope)?;
        if filter.state.is_some_and(|state| state != State::Held) {
            return Err(Error::InvalidArgument {
                what: "filter",
                reason: "only a held job can be resumed",
            });
        }
        let (held, decision) =
            (filter.clone().state(State::Held), (!filter.dry_run).then_some((by, why)));
        let resuming = async {
            let (mut after, mut count) = (None, 0);
            loop {
                let ids = self.job_ids(scope, &held, after.as_ref(), CHUNK_ROWS as usize).await?;
                for id in &ids {
                    count += self.resume_one(id, decision).await?;
                }
                after = ids.get(CHUNK_ROWS as usize - 1).cloned();
                if after.is_none() {
                    return Ok(count);
                }
            }
        };
        if filter.dry_run {
            return resuming.await;
        }
        check_decision(by, why)?;
        self.act_in_bulk("resume", filter.target(scope), resuming, |count| *count).await
    }

    async fn job_ids(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<RequestId>, Error> {
        filter.check(Listed::Jobs, scope)?;
        let mut ids = Vec::new();
        for state in filter.state.map_or(vec![State::Running, State::Held], |state| vec![state]) {
            let found = self.by_id(scope, &filter.clone().state(state), after, limit).await?;
            ids.extend(found.into_iter().map(|found| found.summary.id));
        }
        ids.sort_unstable();
        ids.dedup();
        ids.truncate(limit);
        Ok(ids)
    }
}
