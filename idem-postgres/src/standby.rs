//! Making sure that a synchronous standby has what an answer rests on.
//!
//! A commit becomes visible without the standby if its wait is cancelled, or the primary restarts.
//! The cancelled one even reports success, with a warning that neither driver passes on.

use std::time::Duration;

use idem_core::Error;
use tokio::time::{Instant, timeout_at};

use crate::Store;
use crate::driver::{Driver, Row};

/// A claim may have spent its whole wait behind a duplicate. This fits in the ledger's grace.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// Takes a column made by `idem_has_standby()`.
pub(crate) fn has_standby(row: &mut Row) -> Result<bool, Error> {
    Ok(row.int()? == Some(1))
}

impl<P: Driver> Store<P> {
    /// Returns once the standby has every commit that is visible now. Hold no connection meanwhile.
    pub(crate) async fn barrier(&self, deadline: Instant) -> Result<(), Error> {
        let deadline = deadline.max(Instant::now() + SHORTEST_WAIT);
        let why =
            match timeout_at(deadline, self.batch("SELECT idem_barrier()", &[], deadline)).await {
                Ok(Ok(_)) => return Ok(()),
                Ok(Err(Error::Store { source, .. })) => format!(": {source}"),
                // The message of `StoreBusy` says that nothing was stored.
                Ok(Err(Error::StoreBusy)) | Err(_) => " in time".into(),
                Ok(Err(error)) => format!(": {error}"),
            };
        let source = format!("the synchronous standby did not confirm it{why}").into();
        Err(Error::CommitUnknown { source })
    }
}
