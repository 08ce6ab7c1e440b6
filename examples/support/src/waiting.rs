//! Running a relay or a worker for just as long as a scene needs.

use std::time::Duration;

use anyhow::{Result, ensure};
use idem::{Ledger, Relay};
use tokio::time::{Instant, sleep};

use crate::Store;

const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once `done` says so.
///
/// # Errors
/// The error of `done`, or a minute has passed.
pub async fn until(what: &str, mut done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done().await? {
        ensure!(started.elapsed() < PATIENCE, "gave up waiting for {what} after {PATIENCE:?}");
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Runs `relay` until `topics` have no backlog. A service runs its relay all the time.
///
/// # Errors
/// As [`until`].
pub async fn drain<S: Store>(ledger: &Ledger<S>, relay: Relay<S>, topics: &[String]) -> Result<()> {
    let empty =
        async || Ok(!ledger.backlog().await?.iter().any(|left| topics.contains(&left.topic)));
    let mut waited = Ok(());
    relay.run(async { waited = until("the follow-ups to be delivered", empty).await }).await;
    waited
}
