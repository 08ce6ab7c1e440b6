//! Which operations may share a commit, in a store with a single writer.
//!
//! A request in a shared transaction waits for the handlers that come after it, and is lost if one
//! of them ends the transaction. So an operation has to earn its place by a run of quick handlers.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use super::lock;

const QUICK: Duration = Duration::from_millis(2);
/// How many quick runs a new operation has to make before it shares. After a slow handler it has to
/// make this many for each [`QUICK`] that the handler took.
const RUNS_OWED: u32 = 8;
/// How many it has to make once its handler has awaited, or was part of a transaction that was
/// lost.
const MOST_RUNS_OWED: u32 = 1000;
const MOST_OPERATIONS: usize = 1024;

/// How many quick runs each operation has yet to make alone.
#[derive(Default)]
pub(crate) struct Sharing(Mutex<HashMap<String, u32>>);

impl Sharing {
    pub fn allows(&self, operation: &str) -> bool {
        lock(&self.0).get(operation) == Some(&0)
    }

    pub fn distrust(&self, operation: &str) {
        self.change(operation, |_| MOST_RUNS_OWED);
    }

    /// Runs a handler, and judges its operation by it.
    pub async fn judge<T>(&self, operation: &str, handling: impl Future<Output = T>) -> T {
        let (mut handling, started) = (pin!(handling), Instant::now());
        let watched = poll_fn(|context| {
            let polled = handling.as_mut().poll(context);
            if polled.is_pending() {
                self.distrust(operation);
            }
            polled
        });
        let handled = watched.await;
        self.ran(operation, started.elapsed());
        handled
    }

    fn ran(&self, operation: &str, time: Duration) {
        self.change(operation, |owed| match time.div_duration_f32(QUICK) as u32 {
            0 => owed.saturating_sub(1),
            slowness => slowness.saturating_mul(RUNS_OWED).clamp(owed, MOST_RUNS_OWED),
        });
    }

    fn change(&self, operation: &str, change: impl FnOnce(u32) -> u32) {
        let mut operations = lock(&self.0);
        if let Some(owed) = operations.get_mut(operation) {
            *owed = change(*owed);
            return;
        }
        if operations.len() >= MOST_OPERATIONS {
            operations.clear();
        }
        operations.insert(operation.into(), change(RUNS_OWED));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many quick runs it takes until the operation may share.
    fn runs_owed(sharing: &Sharing) -> usize {
        let runs = std::iter::repeat_with(|| sharing.allows("order"));
        runs.take_while(|allowed| !allowed).map(|_| sharing.ran("order", Duration::ZERO)).count()
    }

    #[test]
    fn an_operation_earns_its_place_and_earns_it_again_after_a_slow_run() {
        let sharing = Sharing::default();
        assert_eq!(runs_owed(&sharing), 8);
        sharing.ran("order", 3 * QUICK + QUICK / 2);
        assert_eq!(runs_owed(&sharing), 24);
        sharing.ran("order", Duration::MAX);
        assert_eq!(runs_owed(&sharing), 1000);
    }

    #[tokio::test]
    async fn an_await_costs_the_most() {
        let sharing = Sharing::default();
        sharing.judge("order", tokio::task::yield_now()).await;
        assert!((999..=1000).contains(&runs_owed(&sharing)));
    }

    #[test]
    fn the_table_is_bounded() {
        let sharing = Sharing::default();
        (0..3000).for_each(|number| sharing.distrust(&number.to_string()));
        assert!(lock(&sharing.0).len() <= MOST_OPERATIONS);
    }
}
