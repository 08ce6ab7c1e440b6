//! What a handler adds to its request's receipt.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;

use super::settings::Settings;
use super::{Ledger, lock, trace};
use crate::encoding;
use crate::model::{Content, Error, RequestId, Schedule, flaw, new_key};
use crate::store::{Enqueued, Receipt, StartedJob};

/// A hundred years, which every store's times can express.
const LONGEST_DELAY: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

pub(crate) struct Notes {
    pub request: RequestId,
    pub settings: Arc<Settings>,
    added: Mutex<Added>,
    open_savepoints: usize,
}

#[derive(Default)]
struct Added {
    reference: Option<String>,
    follow_ups: Vec<Enqueued>,
    jobs: Vec<StartedJob>,
}

/// The notes as they were at a savepoint.
pub(crate) struct Mark {
    reference: Option<String>,
    follow_ups: usize,
    jobs: usize,
}

impl Notes {
    pub fn new<S>(ledger: &Ledger<S>, request: &RequestId) -> Self {
        let (request, settings) = (request.clone(), ledger.settings.clone());
        Self { request, settings, added: Mutex::default(), open_savepoints: 0 }
    }

    pub fn set_reference(&self, reference: String) -> Result<(), Error> {
        if let Some(reason) = flaw(&reference) {
            return Err(Error::Unstorable { what: Content::Reference, reason });
        }
        lock(&self.added).reference = Some(reference);
        Ok(())
    }

    pub fn enqueue(
        &self,
        topic: &str,
        body: &(impl Serialize + ?Sized),
        Schedule { delay, line }: Schedule,
    ) -> Result<(), Error> {
        let refuse = |reason| Err(Error::Unstorable { what: Content::FollowUp, reason });
        if flaw(topic).is_some() {
            return refuse("its topic is not 1 to 255 bytes without control characters");
        }
        if line.as_deref().and_then(flaw).is_some() {
            return refuse("its line's name is not 1 to 255 bytes without control characters");
        }
        if delay > Some(LONGEST_DELAY) {
            return refuse("its delay is over 100 years");
        }
        let json = encoding::encode(body, Content::FollowUp, self.settings.size)?;
        let body = trace::wrap(self.settings.traces.capture().as_deref(), json);
        self.add_follow_up(Enqueued {
            line,
            delay,
            ..Enqueued::new(new_key(), topic.into(), body)
        });
        Ok(())
    }

    pub fn add_follow_up(&self, follow_up: Enqueued) {
        lock(&self.added).follow_ups.push(follow_up);
    }

    pub fn add_job(&self, job: StartedJob) {
        lock(&self.added).jobs.push(job);
    }

    pub fn save(&mut self) -> Mark {
        self.open_savepoints += 1;
        let Added { reference, follow_ups, jobs } = &*lock(&self.added);
        Mark { reference: reference.clone(), follow_ups: follow_ups.len(), jobs: jobs.len() }
    }

    pub fn release(&mut self) {
        self.open_savepoints -= 1;
    }

    pub fn undo(&mut self, Mark { reference, follow_ups, jobs }: Mark) {
        self.release();
        let mut added = lock(&self.added);
        added.reference = reference;
        added.follow_ups.truncate(follow_ups);
        added.jobs.truncate(jobs);
    }

    /// Fails if what the handler of these requests has done must not be stored.
    pub fn check<S>(&self, ledger: &Ledger<S>, ids: &[RequestId]) -> Result<(), Error> {
        if self.open_savepoints > 0 {
            let source = "a savepoint did not finish, so only some of its writes were made".into();
            return Err(Error::CommitRejected { retryable: false, source });
        }
        ledger.faults().before_commit(ids)
    }

    /// Puts the reference and the jobs in the receipt, and gives the follow-ups to store with it.
    pub fn take(&self, receipt: &mut Receipt) -> Vec<Enqueued> {
        let Added { reference, mut follow_ups, mut jobs } = std::mem::take(&mut *lock(&self.added));
        receipt.reference = reference.or(receipt.reference.take());
        jobs.iter_mut().for_each(|job| job.reference.clone_from(&receipt.reference));
        receipt.jobs = jobs;
        let in_line = follow_ups.iter_mut().filter(|new| new.is_in_requests_line());
        in_line.skip(1).for_each(|new| new.waits = true);
        follow_ups
    }
}
