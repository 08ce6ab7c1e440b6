//! Putting the ledger beside a table that Citus distributes.

use idem_core::Error;

use crate::driver::{BEGIN_BATCH, Pool, Row, Session};
use crate::migrate::{CHANGING_LIMIT, within};
use crate::store::Store;

impl<P: Pool> Store<P> {
    /// [`migrate`](Self::migrate)s, and distributes the ledger by account beside `table`, which
    /// Citus already distributes by a text, bigint or uuid tenant column. The ledger keeps its rows,
    /// and requests wait while they are copied. It gives `false` if the ledger was there already.
    ///
    /// In SQL, this is `SELECT idem_distribute('orders')`.
    ///
    /// # Errors
    /// [`Error::Schema`], which names the cause, if the ledger could not keep its promises there.
    /// It gives up after 10 minutes, and the ledger then stays as it was.
    pub async fn distribute(&self, table: &str) -> Result<bool, Error> {
        self.migrate().await?;
        within(CHANGING_LIMIT, async {
            let mut session = self.session(tokio::time::Instant::now() + CHANGING_LIMIT).await?;
            let distribute = "SELECT idem_distribute($1) FROM idem_obey_freeze()";
            let rows = session.begin(BEGIN_BATCH, distribute, &[table.into()]).await?;
            let moved = Row::only(rows)?.count()?;
            session.commit("SELECT idem_make_durable()", &[]).await?;
            Ok(moved > 0)
        })
        .await
    }
}
