//! Making sure that a synchronous standby has what an answer rests on.
//!
//! A commit becomes visible without the standby if its wait is cancelled, or the primary restarts.
//! The cancelled one even reports success, with a warning that neither driver passes on.

use std::time::Duration;

use idem_core::Error;
use tokio::time::{Instant, timeout_at};

use crate::Store;
use crate::driver::{Pool, Row};

/// A claim may have spent its whole wait behind a duplicate. This fits in the ledger's grace.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// Takes a column made by `idem_has_standby()`, which names the server if it has one.
pub(crate) fn has_standby(row: &mut Row) -> Result<Option<i64>, Error> {
    row.int()
}

impl<P: Pool> Store<P> {
    /// Returns once the standby has every commit that `server` shows now. Hold no connection meanwhile.
    pub(crate) async fn barrier(&self, server: i64, deadline: Instant) -> Result<(), Error> {
        let deadline = deadline.max(Instant::now() + SHORTEST_WAIT);
        let why = match timeout_at(
            deadline,
            self.batch("SELECT idem_barrier($1)", &[server.into()], deadline),
        )
        .await
        {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(Error::Store { source, .. })) => format!(": {source}"),

            Ok(Err(Error::StoreBusy)) | Err(_) => " in time".into(),
            Ok(Err(error)) => format!(": {error}"),
        };
        let source = format!("the synchronous standby did not confirm it{why}").into();
        Err(Error::CommitUnknown { source })
    }
}
