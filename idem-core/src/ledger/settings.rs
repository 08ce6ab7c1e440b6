//! The ledger's limits, and the bounds that it puts on every call to a store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::trace::Traces;
use crate::fingerprint::DEFAULT_SIZE_LIMIT;
use crate::model::Error;
use crate::store::Deadlines;

/// Longer windows are cut to a century, which every database can add to a date.
pub(crate) const LONGEST_WINDOW: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

/// Longer waits and hold limits are cut to this, which every clock and database can represent.
pub(crate) const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

/// The store always gets this long. Otherwise a short wait for duplicates would also fail distinct
/// keys that only queue for a moment.
const SHORTEST_STORE_WAIT: Duration = Duration::from_millis(250);

/// How long past its deadline a store may take to answer before it counts as unreachable.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

const DEFAULT_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Settings {
    pub wait: Duration,
    pub hold_limit: Duration,
    pub size: usize,
    pub shared_commits: bool,
    pub window: Option<Duration>,
    pub windows: HashMap<String, Option<Duration>>,
    pub payloads_kept: HashSet<String>,
    pub progress: Arc<dyn Fn(u64) + Send + Sync>,
    pub traces: Traces,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wait: DEFAULT_WAIT,
            hold_limit: Duration::from_secs(60),
            size: DEFAULT_SIZE_LIMIT,
            shared_commits: true,
            window: None,
            windows: HashMap::new(),
            payloads_kept: HashSet::new(),
            progress: Arc::new(|_| {}),
            traces: Traces::default(),
        }
    }
}

impl Settings {
    pub fn deadlines(&self, duplicate: Instant) -> Deadlines {
        let store = duplicate.max(Instant::now() + SHORTEST_STORE_WAIT);
        Deadlines { duplicate, store, hold: self.hold_limit }
    }

    /// The deadline for a call to the store that is not a claim. It is at least 5 seconds away,
    /// even if the wait for duplicates is shorter.
    pub fn patience(&self) -> Instant {
        Instant::now() + self.wait.max(DEFAULT_WAIT)
    }

    pub fn window(&self, operation: &str) -> Option<Duration> {
        self.windows.get(operation).copied().unwrap_or(self.window)
    }
}

/// Gives up on a store call that has overrun `deadline`, as it does when the network stalls.
pub(crate) async fn bounded<T>(
    deadline: Instant,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout_at(deadline + GRACE, call).await.unwrap_or_else(|_| {
        Err(Error::Store { retryable: true, source: "it did not answer in time".into() })
    })
}
