//! Waiting for the disk, and for other processes.

use std::time::Duration;

use idem_core::Error;

use crate::error::permanent;

/// The bound on waits that no ledger's deadline covers.
pub(crate) const WAIT: Duration = Duration::from_secs(5);

/// Runs `work` off the async threads. It runs to its end even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(permanent)?
}

/// A pause between tries at another process's lock. SQLite's own handler backs off to 100 ms,
/// which lets a busy process starve the others.
pub(crate) fn pause() {
    std::thread::sleep(Duration::from_micros(fastrand::u64(50..500)));
}
