//! What a handler adds to its request's receipt.

use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;

use super::{Ledger, lock};
use crate::encoding;
use crate::model::{Content, Error, RequestId, Schedule, flaw, new_key};
use crate::store::{Enqueued, Receipt};

/// A hundred years, which every store's times can hold.
const LONGEST_DELAY: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

pub(crate) struct Notes {
    added: Mutex<Added>,
    open_savepoints: usize,
    size_limit: usize,
}

#[derive(Default)]
struct Added {
    reference: Option<String>,
    follow_ups: Vec<Enqueued>,
}

/// The notes as they were at a savepoint.
pub(crate) struct Mark(Option<String>, usize);

impl Notes {
    pub fn new(size_limit: usize) -> Self {
        Self { added: Mutex::default(), open_savepoints: 0, size_limit }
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
        let body = encoding::encode(body, Content::FollowUp, self.size_limit)?;
        let new = Enqueued { line, delay, ..Enqueued::new(new_key(), topic.into(), body) };
        lock(&self.added).follow_ups.push(new);
        Ok(())
    }

    pub fn save(&mut self) -> Mark {
        self.open_savepoints += 1;
        let added = lock(&self.added);
        Mark(added.reference.clone(), added.follow_ups.len())
    }

    pub fn release(&mut self) {
        self.open_savepoints -= 1;
    }

    pub fn undo(&mut self, Mark(reference, follow_ups): Mark) {
        self.release();
        let mut added = lock(&self.added);
        added.reference = reference;
        added.follow_ups.truncate(follow_ups);
    }

    /// Fails if what the handler of these requests has done must not be stored.
    pub fn check<S>(&self, ledger: &Ledger<S>, ids: &[RequestId]) -> Result<(), Error> {
        if self.open_savepoints > 0 {
            let source = "a savepoint did not finish, so only some of its writes were made".into();
            return Err(Error::CommitRejected { retryable: false, source });
        }
        ledger.faults().before_commit(ids)
    }

    /// Puts the reference in the receipt, and gives the follow-ups to store with it.
    pub fn take(&self, receipt: &mut Receipt) -> Vec<Enqueued> {
        let Added { reference, mut follow_ups } = std::mem::take(&mut *lock(&self.added));
        receipt.reference = reference.or(receipt.reference.take());
        let in_line = follow_ups.iter_mut().filter(|new| new.is_in_requests_line());
        in_line.skip(1).for_each(|new| new.waits = true);
        follow_ups
    }
}
