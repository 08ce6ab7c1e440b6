//! Follow-ups as an operator sees them.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Delivery, RequestId, Standing, shown};

/// Starts each topic of the ledger's own. An application's topic cannot, since it has no control
/// character.
const OWN: char = '\u{1}';

/// The topic on which the wakes of an operation's jobs travel.
pub(crate) fn wake_topic(operation: &str) -> String {
    format!("{OWN}wake {operation}")
}

/// Whether the topic is the ledger's own, so that no lookup, list or metric shows it.
pub(crate) fn is_own_topic(topic: &str) -> bool {
    topic.starts_with(OWN)
}

/// A follow-up, without its body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FollowUp {
    /// Its message id.
    pub id: String,
    /// The request that enqueued it.
    #[serde(flatten, serialize_with = "shown::id")]
    pub request: RequestId,
    /// Its topic.
    pub topic: String,
    /// The name of its line, if its [`Schedule`](crate::Schedule) gave one.
    pub line: Option<String>,
    /// How long after `created_at` it may first be sent, if its schedule gave a delay. It is zero
    /// for one that is [unordered](crate::Schedule::unordered).
    #[serde(rename = "delay_seconds", serialize_with = "shown::optional_seconds")]
    pub delay: Option<Duration>,
    /// Where it stands.
    pub state: Delivery,
    /// How many of its attempts it has used. An operator's retry gives them all back.
    pub attempts: u32,
    /// When it was stored.
    #[serde(serialize_with = "shown::time")]
    pub created_at: SystemTime,
    /// When a relay may next take it. A pending one has none until it is first in its line.
    #[serde(serialize_with = "shown::optional_time")]
    pub due_at: Option<SystemTime>,
    /// The last error of any of its deliveries. It stays when a later one succeeds.
    pub error: Option<String>,
    /// How many deliveries have been started, whatever came of them. No retry resets it.
    pub sent: u32,
    /// Whether a relay had it when this was read, and so may be delivering it.
    pub leased: bool,
    /// When it was delivered or skipped.
    #[serde(serialize_with = "shown::optional_time")]
    pub settled_at: Option<SystemTime>,
    /// Who last retried it, if that was through a ledger [acting as](crate::Ledger::acting_as) them.
    pub retried_by: Option<String>,
}

impl FollowUp {
    /// For a backend: a pending follow-up that is not due, and has no schedule and no attempt.
    pub fn new(id: String, request: RequestId, topic: String, created_at: SystemTime) -> Self {
        let state = Delivery::Pending;
        Self {
            id,
            request,
            topic,
            line: None,
            delay: None,
            state,
            attempts: 0,
            created_at,
            due_at: None,
            error: None,
            sent: 0,
            leased: false,
            settled_at: None,
            retried_by: None,
        }
    }

    /// What it is waiting for at `now`, if it is pending. Each store's [`Backlog`] counts by the
    /// same rule.
    pub fn standing(&self, now: SystemTime) -> Option<Standing> {
        (self.state == Delivery::Pending).then_some(match self.due_at {
            None => Standing::WaitingInLine,
            Some(_) if self.is_stuck() => Standing::Failing,
            Some(due_at) if due_at <= now => Standing::Due,
            Some(_) if self.attempts == 0 => Standing::Delayed,
            Some(_) => Standing::UnderWay,
        })
    }

    /// Whether it is dead, or is pending and has failed since it was stored or last retried.
    pub fn is_stuck(&self) -> bool {
        let has_failed = self.attempts > 0 && self.error.is_some();
        self.state == Delivery::Dead || self.state == Delivery::Pending && has_failed
    }
}

/// A topic's unsettled follow-ups.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// The topic.
    pub topic: String,
    /// How many are pending.
    pub pending: u64,
    /// How many are dead.
    pub dead: u64,
    /// The age of the oldest, pending or dead, not counting its delay.
    #[serde(rename = "oldest_seconds", serialize_with = "shown::seconds")]
    pub oldest: Duration,
    /// How many of the pending ones are [due](Standing::Due). This and the next four add up to `pending`.
    pub due: u64,
    /// How many are [under way](Standing::UnderWay).
    pub under_way: u64,
    /// How many are [failing](Standing::Failing).
    pub failing: u64,
    /// How many are [waiting in line](Standing::WaitingInLine).
    pub waiting_in_line: u64,
    /// How many are [delayed](Standing::Delayed).
    pub delayed: u64,
    /// The longest time for which one of `due` has been due. A failing receiver does not raise it,
    /// so alert on it to learn that no relay is keeping up.
    #[serde(rename = "oldest_due_seconds", serialize_with = "shown::seconds")]
    pub oldest_due: Duration,
    /// How many, pending or dead, are at least as old as each of [`AGES`](Self::AGES), not counting
    /// delays.
    pub older_than: [u64; 4],
}

impl Backlog {
    /// A minute, ten minutes, an hour and a day.
    pub const AGES: [Duration; 4] = [
        Duration::from_secs(60),
        Duration::from_secs(10 * 60),
        Duration::from_secs(60 * 60),
        Duration::from_secs(24 * 60 * 60),
    ];

    /// For a backend: a backlog with these values, and zero for the rest.
    pub fn new(topic: String, pending: u64, dead: u64, oldest: Duration) -> Self {
        Self { topic, pending, dead, oldest, ..Self::default() }
    }
}

/// The [stuck](FollowUp::is_stuck) follow-ups of one topic that have one error. Each is first in its line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stuck {
    /// The topic.
    pub topic: String,
    /// The error.
    pub error: String,
    /// How many will be tried again.
    pub failing: u64,
    /// How many are dead.
    pub dead: u64,
    /// The message id of the oldest.
    pub first: String,
}

impl Stuck {
    /// For a backend: a group with these values.
    pub fn new(topic: String, error: String, failing: u64, dead: u64, first: String) -> Self {
        Self { topic, error, failing, dead, first }
    }
}
