//! What the relay needs from a backend.

use std::time::Duration;

use tokio::time::Instant;

use super::{IdempotencyStore, async_trait};
use crate::model::{Backlog, Delivery, Error, FollowUp, RequestId};

/// Hands out the follow-ups that receipts stored. Each call is one short transaction, and fails
/// with [`Error::StoreBusy`] when its `deadline` passes.
///
/// Each follow-up is in one line: its account's line of the name that it gives, or else one of its
/// own if it has a delay, or else its request's. A line is in the order of the commits, and within
/// a commit in the order given.
///
/// Only a line's first unsettled follow-up has a due time, and only while it is pending. It gets
/// that when it becomes the first, whether by a receipt or by the settling of the one before: now,
/// or the end of its delay if that is later. A delay counts from when the follow-up was stored, or
/// from now if the clock has stepped back past that.
#[async_trait]
pub trait OutboxStore: IdempotencyStore {
    /// Keeps these in memory, for the transaction's commit to store with its receipt, after any
    /// that the request already has.
    fn stage_follow_ups(transaction: &mut Self::Transaction, follow_ups: Vec<Enqueued>);

    /// Takes up to `limit` of the topic's due follow-ups, earliest first, and none that another
    /// call is taking. Each gets one more attempt, a higher fence, and a due time `lease` from now.
    ///
    /// A due time that was set later than now dates from before the clock stepped back. First start
    /// its pause again from now.
    async fn lease(
        &self,
        topic: &str,
        limit: u32,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Vec<Leased>, Error>;

    /// Applies each settlement whose condition holds, and says how many did. They come sorted by id.
    async fn settle(&self, settlements: &[Settlement], deadline: Instant) -> Result<u64, Error>;

    /// Up to `limit` pending and dead follow-ups whose ids sort after `after`, by id.
    async fn unsettled(
        &self,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error>;

    /// Each topic that has unsettled follow-ups, by name.
    async fn backlog(&self, deadline: Instant) -> Result<Vec<Backlog>, Error>;

    /// Deletes up to `limit` of the topic's follow-ups that were settled at least `age` ago, and says how many.
    async fn clean(
        &self,
        topic: &str,
        age: Duration,
        limit: u32,
        deadline: Instant,
    ) -> Result<u64, Error>;
}

/// A follow-up to store.
#[non_exhaustive]
pub struct Enqueued {
    /// Its message id.
    pub id: String,
    /// Its topic.
    pub topic: String,
    /// Its body. Store the bytes as they are.
    pub body: Vec<u8>,
    /// The name of its line, within its request's account.
    pub line: Option<String>,
    /// How long from now until it may be sent.
    pub delay: Option<Duration>,
    /// Whether one that is given before it is ahead of it in its request's line, so that it gets no
    /// due time. Only the store knows what earlier commits left there, or in a named line.
    pub waits: bool,
}

impl Enqueued {
    /// A follow-up with these values, in its request's line.
    pub fn new(id: String, topic: String, body: Vec<u8>) -> Self {
        Self { id, topic, body, line: None, delay: None, waits: false }
    }

    /// Whether it has neither a named line nor a delay.
    pub fn is_in_requests_line(&self) -> bool {
        self.line.is_none() && self.delay.is_none()
    }
}

/// A follow-up that a relay has taken.
#[non_exhaustive]
pub struct Leased {
    /// As it is after the lease.
    pub follow_up: FollowUp,
    /// A number that no other stored lease of this follow-up has had.
    pub fence: i64,
    /// Its body.
    pub body: Vec<u8>,
}

impl Leased {
    /// A lease with these values.
    pub fn new(follow_up: FollowUp, fence: i64, body: Vec<u8>) -> Self {
        Self { follow_up, fence, body }
    }
}

/// A new state for a follow-up. It ends any lease. One that becomes settled loses its body.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settlement {
    /// Its message id.
    pub id: String,
    /// Its request, which an operator does not give.
    pub request: Option<RequestId>,
    /// With a fence, the condition is that this lease is the latest and has not lapsed. With none it
    /// comes from an operator: the follow-up must be its line's first unsettled one, and if it
    /// becomes pending its attempts start again from zero.
    pub fence: Option<i64>,
    /// The state to store.
    pub state: Delivery,
    /// How long from now until it is due, if it is to be pending.
    pub due_in: Option<Duration>,
    /// The error to store in place of any earlier one.
    pub error: Option<String>,
}

impl Settlement {
    /// An operator's settlement, with no pause and no error.
    pub fn new(id: String, state: Delivery) -> Self {
        Self { id, request: None, fence: None, state, due_in: None, error: None }
    }

    /// A relay's settlement under this lease, with no pause and no error.
    pub fn of(Leased { follow_up, fence, .. }: &Leased, state: Delivery) -> Self {
        let request = Some(follow_up.request.clone());
        Self { request, fence: Some(*fence), ..Self::new(follow_up.id.clone(), state) }
    }
}
