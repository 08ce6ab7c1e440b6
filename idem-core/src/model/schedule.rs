//! When a follow-up goes, and what it waits for.

use std::time::Duration;

/// When a follow-up is sent, for [`Tx::enqueue_with`](crate::Tx::enqueue_with).
///
/// Each follow-up is in one line, and a line's follow-ups go one at a time and in order:
///
/// | schedule | its line |
/// |---|---|
/// | `now()` | its request's, as with `enqueue` |
/// | `unordered()` or `after(delay)` | one of its own, so it waits for no other and blocks none |
/// | any, with `in_line(name)` | the account's line of that name |
///
/// The order applies across topics. A job's steps all share their request's line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    pub(crate) delay: Option<Duration>,
    pub(crate) line: Option<String>,
}

impl Schedule {
    /// As soon as its turn comes.
    pub fn now() -> Self {
        Self { delay: None, line: None }
    }

    /// At once, and in a line of its own. It waits for none of its request's other follow-ups, and
    /// blocks none of them if it fails.
    pub fn unordered() -> Self {
        Self::after(Duration::ZERO)
    }

    /// No sooner than `delay` after it is stored, by the database's clock.
    pub fn after(delay: Duration) -> Self {
        Self { delay: Some(delay), line: None }
    }

    /// After every follow-up that the account committed earlier under this name, such as
    /// `order/17`. The name outlives an erasure, so it should contain nothing personal.
    ///
    /// On PostgreSQL the line is locked from the request's receipt to its commit. A request gets a retryable
    /// error if it waits 5 seconds for the line. Above `READ COMMITTED`, it also gets one if another request
    /// has added to the line since its transaction began.
    pub fn in_line(self, name: impl Into<String>) -> Self {
        Self { line: Some(name.into()), ..self }
    }
}
