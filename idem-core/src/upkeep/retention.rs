//! Windows, and the sweep that drops the results past them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::walk::Walk;
use crate::background::logged;
use crate::ledger::Ledger;
use crate::ledger::settings::LONGEST_WINDOW;
use crate::model::Error;
use crate::store::{CHUNK_ROWS, Change, Entry, IdempotencyStore, RecordStore, Selection};

impl<S: IdempotencyStore> Ledger<S> {
    /// How long new results replay; after that their keys are [`Error::Expired`]. By default, or
    /// with `None`, they replay for ever. Each request keeps the deadline that it was stored with.
    ///
    /// # Example: keep results for 30 days, and refunds for ever
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// let ledger = ledger
    ///     .with_retention(Duration::from_secs(30 * 24 * 60 * 60))
    ///     .with_retention_for("refund", None);
    ///
    /// ledger.execute(&id, "FILTER-5", async |_| anyhow::Ok(1042)).await?;
    /// assert!(ledger.lookup(&id).await?.expires_at.is_some());
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn with_retention(mut self, window: impl Into<Option<Duration>>) -> Self {
        Arc::make_mut(&mut self.settings).window =
            window.into().map(|window| window.min(LONGEST_WINDOW));
        self
    }

    /// [`with_retention`](Self::with_retention) for one operation, whatever the others have.
    #[must_use]
    pub fn with_retention_for(
        mut self,
        operation: impl Into<String>,
        window: impl Into<Option<Duration>>,
    ) -> Self {
        let window = window.into().map(|window| window.min(LONGEST_WINDOW));
        Arc::make_mut(&mut self.settings).windows.insert(operation.into(), window);
        self
    }
}

impl<S: RecordStore> Ledger<S> {
    /// Gives this ledger's windows to the results that were stored without one, counted from when
    /// they were stored, and says how many there were. Those older than their window expire at once.
    ///
    /// # Errors
    /// The database's failure. What it has stamped stays stamped, and another call does the rest.
    pub async fn stamp(&self) -> Result<u64, Error> {
        let (mut walk, mut stamped) = (Walk::new(self, None)?, 0);
        while let Some(scan) = walk.next().await? {
            let mut by_window: HashMap<Duration, Vec<Entry>> = HashMap::new();
            for entry in scan.entries {
                let unstamped = entry.header.state.replays() && entry.header.expires_at.is_none();
                if unstamped && let Some(window) = self.settings.window(entry.id.operation()) {
                    by_window.entry(window).or_default().push(entry);
                }
            }
            for (window, entries) in by_window {
                stamped += self.change(Change::Stamp(window), entries).await?;
            }
        }
        Ok(stamped)
    }

    /// Turns expired requests into tombstones, and says how many. It frees space and changes no
    /// answer. Any number of processes may sweep beside live traffic. Each transaction takes up to 500
    /// requests, and stops sooner once their contents reach 4 MiB.
    ///
    /// # Errors
    /// As [`stamp`](Self::stamp).
    pub async fn sweep(&self) -> Result<u64, Error> {
        // Going on from the last deadline skips the index entries that earlier chunks left dead.
        let (mut from, mut swept) = (Some(SystemTime::UNIX_EPOCH), 0);
        while let Some(deadline) = from {
            let entries =
                self.scan(Selection::Lapsed { from: deadline }, CHUNK_ROWS).await?.entries;
            from = entries.get(CHUNK_ROWS as usize - 1).and_then(|last| last.header.expires_at);
            let seen = entries.len() as u64;
            let changed = self.change(Change::Expire, entries).await?;
            metrics::counter!("idem_swept_total").increment(changed);
            swept += changed;
            (self.settings.progress)(seen);
        }
        Ok(swept)
    }

    /// Sweeps now, and again after each `pause`, until `shutdown` completes. A failed sweep is
    /// logged, and the next one takes up its work.
    ///
    /// # Example: drop expired results in the background
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// let (stop, shutdown) = tokio::sync::oneshot::channel::<()>();
    /// let sweeping = tokio::spawn(ledger.clone().sweep_every(Duration::from_secs(60), shutdown));
    ///
    /// // When the service stops:
    /// drop(stop);
    /// sweeping.await?;
    /// # Ok(()) }
    /// ```
    pub async fn sweep_every(self, pause: Duration, shutdown: impl Future) {
        let sweeping = async {
            loop {
                logged("the sweep", self.sweep().await);
                tokio::time::sleep(pause).await;
            }
        };
        tokio::select! { biased; _ = shutdown => {}, _ = sweeping => {} }
    }
}
