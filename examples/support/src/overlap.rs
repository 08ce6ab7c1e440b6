//! Two attempts that are certain to be in flight together.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::{Either, join, select};
use tokio::{sync::Barrier, time::timeout};

/// How long the second attempt must be seen to wait.
const OVERLAP: Duration = Duration::from_millis(100);

/// Holds the first attempt of [`overlap`] inside its transaction.
pub struct Pause(Barrier);

impl Pause {
    /// Starts the second attempt, and returns once that has been waiting for a while.
    pub async fn until_the_other_waits(&self) {
        self.0.wait().await;
        self.0.wait().await;
    }
}

/// Runs `first` up to its pause, starts `second`, and then lets both finish.
///
/// # Errors
/// The two did not overlap: `first` never paused, or `second` did not wait for it.
pub async fn overlap<T>(
    first: impl AsyncFnOnce(&Pause) -> Result<T>,
    second: impl Future<Output = Result<T>>,
) -> Result<(Result<T>, Result<T>)> {
    let pause = Pause(Barrier::new(2));
    let (mut first, mut second) = (Box::pin(first(&pause)), Box::pin(second));
    if let Either::Left((early, _)) = select(&mut first, Box::pin(pause.0.wait())).await {
        early?;
        bail!("the first attempt finished before the second began");
    }
    if let Ok(early) = timeout(OVERLAP, &mut second).await {
        early?;
        bail!("the second attempt did not wait for the first");
    }
    Ok(join(join(first, second), pause.0.wait()).await.0)
}
