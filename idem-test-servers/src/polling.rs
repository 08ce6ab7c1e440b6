//! Waiting for something that a server, a process or a task does, and does not announce.

use std::future::ready;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::BACKGROUND;

/// Long enough for a busy machine, and longer than a closed connection can keep its port.
const PATIENCE: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Calls `check` until it gives `true`. The pauses between calls grow with the wait.
///
/// `what` completes the sentence "gave up waiting until". The future is `Send` if `check` and its
/// futures are.
///
/// # Errors
///
/// The first error of `check`, or one that quotes `what` after two minutes.
pub async fn try_until<F>(what: &str, mut check: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let started = Instant::now();
    let polling = async {
        while !check().await? {
            sleep((started.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        Ok(())
    };
    timeout(PATIENCE, polling)
        .await
        .ok()
        .with_context(|| format!("gave up waiting until {what}"))?
}

/// [`try_until`] for a test, whose `check` cannot fail.
///
/// # Panics
///
/// After two minutes.
pub async fn until<F: Future<Output = bool>>(what: &str, mut check: impl FnMut() -> F) {
    let checking = || {
        let checked = check();
        async { Ok(checked.await) }
    };
    try_until(what, checking).await.unwrap_or_else(|error| panic!("{error}"));
}

/// [`try_until`] for code that blocks, inside or outside a runtime.
pub(crate) fn block_until(
    what: &str,
    mut check: impl FnMut() -> Result<bool> + Send,
) -> Result<()> {
    // On a thread of its own, since `block_on` panics on one that is running a runtime.
    let polling = || BACKGROUND.block_on(try_until(what, || ready(check())));
    thread::scope(|scope| scope.spawn(polling).join()).unwrap_or_else(|it| panic::resume_unwind(it))
}
