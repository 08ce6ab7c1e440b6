//! Resuming all the jobs that an outage left with no attempts.

use super::Resolution;
use super::operator::check_decision;
use crate::ledger::Ledger;
use crate::model::{Error, Scope, State, check_name};
use crate::store::JobStore;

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
        self.out_of_attempts(operation, Some((by, why))).await
    }

    /// Counts them, and with a `decision` resumes them too.
    async fn out_of_attempts(
        &self,
        operation: &str,
        decision: Option<(&str, &str)>,
    ) -> Result<u64, Error> {
        check_name("operation", operation)?;
        let (mut cursor, mut count) = (Some(Scope::account("").start()), 0);
        while let Some(batch) = self.next_unfinished(&mut cursor).await? {
            for found in batch {
                (self.settings.progress)(1);
                if found.state != State::Held || found.id.operation() != operation {
                    continue;
                }
                let held = self.lookup(&found.id).await?;
                if !held.job.as_ref().is_some_and(|job| job.out_of_attempts) {
                    continue;
                }
                if let Some((by, why)) = decision {
                    match self.resolve(&held, Resolution::Resume, by, why).await {
                        // Someone has resolved or cancelled it since the lookup.
                        Err(Error::Unresolvable { .. }) => continue,
                        resolved => resolved?,
                    }
                }
                count += 1;
            }
        }
        Ok(count)
    }
}
