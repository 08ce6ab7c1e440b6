//! What a handler adds to its request's receipt.

use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;

use super::lock;
use crate::encoding;
use crate::model::{Content, Error, Schedule, flaw, new_key};
use crate::store::Enqueued;

/// A hundred years, which every store's times can hold.
const LONGEST_DELAY: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

pub(crate) struct Notes {
    added: Mutex<Added>,
    size_limit: usize,
}

#[derive(Default)]
pub(crate) struct Added {
    pub reference: Option<String>,
    pub follow_ups: Vec<Enqueued>,
}

/// The notes as they were at a savepoint.
pub(crate) struct Mark(Option<String>, usize);

impl Notes {
    pub fn new(size_limit: usize) -> Self {
        Self { added: Mutex::default(), size_limit }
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

    pub fn mark(&self) -> Mark {
        let added = lock(&self.added);
        Mark(added.reference.clone(), added.follow_ups.len())
    }

    pub fn undo_to(&self, Mark(reference, follow_ups): Mark) {
        let mut added = lock(&self.added);
        added.reference = reference;
        added.follow_ups.truncate(follow_ups);
    }

    pub fn take(&self) -> Added {
        std::mem::take(&mut *lock(&self.added))
    }
}
