//! What the relay needs from a backend.

use std::time::{Duration, SystemTime};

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
///
/// Unless the store is a single writer, two races need care:
///
/// - A commit can add to a line while the line's last follow-up is being settled. One of the two
///   must see the other, or the new follow-up is never due.
/// - A named line is in commit order, so lock it from the receipt to the commit. Lock several lines
///   in sorted order.
#[async_trait]
pub trait OutboxStore: IdempotencyStore {
    /// Keeps these in memory, for the transaction's commit to store with its receipt, after any
    /// that the request already has.
    fn stage_follow_ups(transaction: &mut Self::Transaction, follow_ups: Vec<Enqueued>);

    /// Applies each settlement whose condition is met, and then leases what is wanted, which may be
    /// what those settlements made due.
    ///
    /// It leases none that another call is taking. Each gets one more attempt, a higher fence, and
    /// a due time [`Exchange::lease`] from now. One that is within [`Wanted::places`], and so
    /// starts now, counts as [sent](FollowUp::sent) at once, in case its relay dies. Its settlement
    /// corrects that count.
    ///
    /// Do not remember the last message id and lease only after it, since it would miss a follow-up
    /// that commits late.
    async fn exchange(&self, exchange: &Exchange, deadline: Instant) -> Result<Exchanged, Error>;

    /// An [`exchange`](Self::exchange) that only reviews one topic and leases from it.
    async fn lease(
        &self,
        topic: &str,
        limit: u32,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Vec<Leased>, Error> {
        let wanted = vec![Wanted::new(topic.into(), limit)];
        let exchange = Exchange { wanted, lease, review: true, ..Exchange::default() };
        Ok(self.exchange(&exchange, deadline).await?.leased)
    }

    /// An [`exchange`](Self::exchange) that only settles. It says how many were applied.
    async fn settle(&self, settlements: &[Settlement], deadline: Instant) -> Result<u64, Error> {
        let exchange = Exchange { settlements: settlements.into(), ..Exchange::default() };
        Ok(self.exchange(&exchange, deadline).await?.settled)
    }

    /// Up to `limit` pending and dead follow-ups whose ids sort after `after`, by id.
    async fn unsettled(
        &self,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error>;

    /// Each topic that has unsettled follow-ups, by name. Count the pending ones by their
    /// [`standing`](FollowUp::standing) too.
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
    /// Whether an earlier follow-up of this same commit is ahead of it in its request's line. If
    /// so, give it no due time. If not, it may still have to wait: check for what earlier commits
    /// left in that line, and always for a named line.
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

/// What a relay hands in and asks for, in one transaction.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Exchange {
    /// Sorted by id.
    pub settlements: Vec<Settlement>,
    /// At most one for each topic.
    pub wanted: Vec<Wanted>,
    /// How long the new leases last.
    pub lease: Duration,
    /// Whether to look at the wanted topics' delays, pauses and leases before leasing. Without a
    /// review, a store may overlook those that have run out since the last one. So it can keep what
    /// is due apart from what is not, and pass over the accounts that have nothing due.
    ///
    /// A due time that was set later than now dates from before the clock stepped back. A review
    /// starts its pause again from now.
    pub review: bool,
}

/// Which of a topic's due follow-ups to lease: first some retries, and then first attempts. A retry
/// is one that has an attempt already.
///
/// Within each kind, accounts take turns in the store's order of them, round and round. A turn takes
/// the account's earliest one. Where many are wanted, it may take a few.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Wanted {
    /// The topic.
    pub topic: String,
    /// How many to lease, of both kinds together.
    pub places: u32,
    /// How many of those may be retries.
    pub retries: u32,
    /// How many first attempts to lease beyond the places.
    pub ahead: u32,
    /// Lease no more beyond the places once the first attempts' bodies come to this many bytes.
    pub room: usize,
    /// The account whose retry had the last turn, or empty.
    pub retries_after: String,
    /// The account whose first attempt had the last turn, or empty.
    pub first_attempts_after: String,
    /// A store may overlook first attempts that were due before this, if that is quicker.
    pub since: Option<SystemTime>,
}

impl Wanted {
    /// Asks for `places` follow-ups, retries or first attempts, starting with the first account.
    pub fn new(topic: String, places: u32) -> Self {
        Self {
            topic,
            places,
            retries: places,
            ahead: 0,
            room: 0,
            retries_after: String::new(),
            first_attempts_after: String::new(),
            since: None,
        }
    }
}

/// What came of an [`Exchange`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Exchanged {
    /// How many settlements were applied.
    pub settled: u64,
    /// In the order of their turns.
    pub leased: Vec<Leased>,
    /// The topic of each follow-up that a settlement gave a due time, in any order, and with or
    /// without repeats. The relays of those topics are woken.
    pub released: Vec<String>,
    /// Whether it left work for another exchange, such as the rest of a long review. Every relay is
    /// then woken for a review.
    pub unfinished: bool,
}

/// A follow-up that a relay has taken.
#[non_exhaustive]
pub struct Leased {
    /// As it is after the lease. Only operators read `sent`, `leased`, `settled_at` and
    /// `retried_by`, so those may be left out.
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
    /// With a fence, apply the settlement only if this lease is the latest and has not lapsed. With
    /// none it comes from an operator: the follow-up must be its line's first unsettled one, and if
    /// it becomes pending its attempts start again from zero.
    pub fence: Option<i64>,
    /// The state to store.
    pub state: Delivery,
    /// How long from now until it is due, if it is to be pending.
    pub due_in: Option<Duration>,
    /// The error to store in place of any earlier one. With none the earlier one stays, unless this
    /// settles a follow-up whose request has become a tombstone.
    pub error: Option<String>,
    /// Whether its delivery was never started. It then gets back its attempt, and keeps its error.
    /// It is due from when it was stored or its delay ended, or from now if that is earlier.
    pub given_back: bool,
    /// Whether its delivery was started, and so counts towards [`FollowUp::sent`].
    pub sent: bool,
    /// For an operator's settlement: apply it only if the follow-up is [stuck](FollowUp::is_stuck)
    /// and not [leased](FollowUp::leased).
    pub only_if_stuck: bool,
    /// Who retried it, to store in place of anyone earlier.
    pub by: Option<String>,
}

impl Settlement {
    /// An operator's settlement, with no pause and no error.
    pub fn new(id: String, state: Delivery) -> Self {
        Self {
            id,
            request: None,
            fence: None,
            state,
            due_in: None,
            error: None,
            given_back: false,
            sent: false,
            only_if_stuck: false,
            by: None,
        }
    }

    /// A relay's settlement under this lease, with no pause and no error.
    pub fn of(Leased { follow_up, fence, .. }: &Leased, state: Delivery) -> Self {
        let request = Some(follow_up.request.clone());
        Self { request, fence: Some(*fence), sent: true, ..Self::new(follow_up.id.clone(), state) }
    }

    /// Ends a lease whose delivery was never started.
    pub fn giving_back(leased: &Leased) -> Self {
        let due_in = Some(Duration::ZERO);
        Self { due_in, given_back: true, sent: false, ..Self::of(leased, Delivery::Pending) }
    }
}
