//! Starting and waking jobs from a handler, in its transaction.

use serde::{Serialize, de::DeserializeOwned};

use super::{Job, Plan, wake};
use crate::encoding;
use crate::fingerprint::{Hashed, Taken};
use crate::ledger::notes::Notes;
use crate::ledger::{Fresh, Joined, Tx};
use crate::model::{Content, Error, RequestId, new_key};
use crate::store::{JobStore, StartedJob};

/// Defines `start_job` and `wake_job` on a type whose `outbox()` gives its notes. Pass `S,` if the
/// type has no parameter for the store.
macro_rules! start_and_wake {
    ($($store:tt)*) => {
        /// Stores `job` with this request, for a [`Worker`](crate::Worker) to run, and gives its id. The
        /// job exists if the request commits, and a replay starts no other. [`Job`] has an example.
        ///
        /// The id has the request's scope, the job's operation and a new key. The job takes the
        /// request's reference, unless one of its steps sets another.
        ///
        /// # Errors
        /// The payload is refused as [`accept_job`](crate::Ledger::accept_job) would refuse it, or the
        /// job's operation or failure topic breaks the rules for names.
        pub fn start_job<$($store)* Payload: Serialize + DeserializeOwned, T>(
            &self,
            job: &Job<S, Payload, T>,
            payload: &Payload,
        ) -> Result<RequestId, Error> {
            start(self.outbox(), &job.plan, payload)
        }

        /// Ends the pause of a job that said [`not_yet`](crate::JobError::not_yet), if this request
        /// commits. The job may be any account's, and goes on within a poll of its workers.
        ///
        /// A wake carries no data: write what happened to your own tables, for the job to read. If the
        /// job is running but is in no such pause, the wake ends its next one. It does nothing to a job
        /// that is unknown, is held or has ended.
        ///
        /// If a worker dies just as it takes a wake, another applies that 30 seconds later. A wake that no
        /// worker has taken is deleted when its request is [forgotten](crate::Ledger::forget).
        ///
        /// # Errors
        /// [`Error::Unstorable`] if the id cannot be stored.
        pub fn wake_job(&self, job: &RequestId) -> Result<(), Error> {
            wake::follow_up(job).map(|wake| self.outbox().add_follow_up(wake))
        }
    };
}

impl<S: JobStore> Tx<S> {
    start_and_wake!();
}

impl<C> Joined<'_, C> {
    start_and_wake!(S,);
}

impl<P> Fresh<'_, P> {
    start_and_wake!(S,);
}

fn start<S, P: Serialize + DeserializeOwned>(
    notes: &Notes,
    plan: &Plan<S>,
    payload: &P,
) -> Result<RequestId, Error> {
    let settings = &*notes.settings;
    let id = RequestId::new(notes.request.scope().clone(), &*plan.operation, new_key())?;
    let (hashed, canonical) = Hashed::new(payload, Taken::AsValue, settings.size)?;
    let (json, _) = encoding::round_trip(payload, Content::Payload, settings.size)?;
    let journal = plan.journal(&json, settings)?;
    notes.add_job(StartedJob {
        id: id.clone(),
        reference: None,
        fingerprint: hashed.fingerprint.stored().into(),
        payload: settings.payloads_kept.contains(&plan.operation).then_some(canonical),
        journal: encoding::to_json(&journal, Content::Payload, usize::MAX)?,
        version: plan.version,
    });
    Ok(id)
}
