//! What the relay, the job worker and the sweeper have in common.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;

use crate::model::{Error, chain};

pub(crate) const LEASE: Duration = Duration::from_secs(30);
pub(crate) const POLL: Duration = Duration::from_secs(1);
pub(crate) const CONCURRENCY: u32 = 16;
/// With the default pauses, this many attempts take about half a day.
pub(crate) const ATTEMPTS: u32 = 25;
/// The pause between rounds of chores. It is long because counting a backlog reads all of it.
const HOUSEKEEPING: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60 * 60);
const LONGEST_NOTE: usize = 1000;

/// The pause after a failed attempt: about `first`, doubling each time up to an hour.
pub(crate) fn backoff(first: Duration, attempts: u32) -> Duration {
    doubled(first, attempts).mul_f64(jitter())
}

pub(crate) fn doubled(first: Duration, attempts: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(attempts.saturating_sub(1))).min(LONGEST_BACKOFF)
}

pub(crate) fn jitter() -> f64 {
    0.75 + fastrand::f64() / 2.0
}

/// An application's error as a line of text that any database can store.
pub(crate) fn note(error: &(dyn std::error::Error + 'static)) -> String {
    let text = Vec::from_iter(chain(error).map(ToString::to_string)).join(": ");
    text.chars().take(LONGEST_NOTE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// `None` if `work` panics.
pub(crate) async fn caught<F: Future>(work: F) -> Option<F::Output> {
    AssertUnwindSafe(work).catch_unwind().await.ok()
}

/// Logs a failure that the next round will get past.
pub(crate) fn logged<T>(what: &str, result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "{what} failed")).ok()
}

/// Runs `loops` to their end, telling them when `shutdown` completes, with `chores` now and then.
pub(crate) async fn serve<L: Future, C: Future>(
    loops: Vec<L>,
    chores: impl Fn() -> C,
    stop: &watch::Sender<bool>,
    shutdown: impl Future,
) {
    let housekeeping = async {
        loop {
            chores().await;
            tokio::time::sleep(HOUSEKEEPING).await;
        }
    };
    let until_shutdown = async {
        tokio::select! { biased; _ = shutdown => {}, _ = housekeeping => {} }
        stop.send_replace(true);
    };
    tokio::join!(biased; until_shutdown, futures_util::future::join_all(loops));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_with_jitter_up_to_about_an_hour() {
        fastrand::seed(1);
        for (attempts, about) in [(1, 1.0), (2, 2.0), (5, 16.0), (13, 3600.0), (u32::MAX, 3600.0)] {
            let [a, b] =
                [(); 2].map(|()| backoff(Duration::from_secs(1), attempts).as_secs_f64() / about);
            assert!(a != b && (0.75..=1.25).contains(&a), "{attempts}: {a} {b}");
        }
    }
}
