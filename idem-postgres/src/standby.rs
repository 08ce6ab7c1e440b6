//! Making sure that a synchronous standby has what an answer rests on.
//!
//! A commit becomes visible without the standby if its wait is cancelled, or the primary restarts.
//! The cancelled one even reports success, with a warning that neither driver passes on.

use std::time::Duration;

use idem_core::Error;
use tokio::time::{Instant, timeout_at};

use crate::driver::{Param, Pool, Row};
use crate::store::Store;

/// The least time that a barrier gets, since a claim may have spent its whole wait behind a
/// duplicate. The ledger allows a store 2 seconds past its deadline.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// Takes a column made by `idem_has_standby()`, which names the server if it has one.
pub(crate) fn has_standby(row: &mut Row) -> Result<Option<i64>, Error> {
    row.int()
}

#[derive(Debug, thiserror::Error)]
#[error("the synchronous standby did not confirm it{}", if .0.is_none() { " in time" } else { "" })]
struct Unconfirmed(#[source] Option<Box<dyn std::error::Error + Send + Sync>>);

impl<P: Pool> Store<P> {
    /// Returns once the standby has every commit that `server` shows now. On Citus that stands for
    /// the workers of these accounts. It borrows a connection, so give yours back first.
    pub(crate) async fn barrier(
        &self,
        server: i64,
        accounts: &[Option<&str>],
        deadline: Instant,
    ) -> Result<(), Error> {
        let deadline = deadline.max(Instant::now() + SHORTEST_WAIT);
        let why = match timeout_at(
            deadline,
            self.upkeep(
                "SELECT idem_barrier($1, $2)",
                &[server.into(), Param::Texts(accounts)],
                deadline,
            ),
        )
        .await
        {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(Error::Store { source, .. })) => Some(source),
            Ok(Err(Error::StoreBusy)) | Err(_) => None,
            Ok(Err(error)) => Some(error.into()),
        };
        let source = Unconfirmed(why).into();
        Err(Error::CommitUnknown { source })
    }
}
