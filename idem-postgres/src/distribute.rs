//! Putting the ledger beside a table that Citus distributes.

use idem_core::Error;

use crate::driver::{BEGIN_UPKEEP, Pool, Row, Session};
use crate::migrate::{CHANGING_LIMIT, within};
use crate::store::Store;

impl<P: Pool> Store<P> {
    /// [`migrate`](Self::migrate)s, and distributes the ledger by account beside `table`, which
    /// Citus already distributes by a text, bigint or uuid tenant column. The ledger keeps its rows,
    /// and requests wait while they are copied. It gives `false` if the ledger was there already.
    ///
    /// It is one transaction. In a migration of your own, put this after the output of `idem schema postgres`:
    ///
    /// ```sql
    /// SET LOCAL citus.multi_shard_modify_mode = sequential; -- first in the transaction
    /// SELECT create_distributed_table('orders', 'account');
    /// SELECT idem_distribute('orders');
    /// ```
    ///
    /// The ledger's accounts take the tenant column's type and collation. A request whose account is not in
    /// that type's canonical form gets `InvalidId`, and this call fails if the ledger already has such an
    /// account. It also fails if there is a plain table in `table`'s schema or the ledger's. A request that
    /// writes to a plain table elsewhere is rolled back.
    ///
    /// # Where work runs
    ///
    /// | work | runs on |
    /// |---|---|
    /// | A request, `execute_in`, a replay, a job's step, a lookup or a search | the account's worker. It commits there in one phase, unless your handler writes to another tenant or a reference table |
    /// | A batch | each of its accounts' workers, a row at a time. Several accounts may need two phases |
    /// | A relay's or a job worker's poll | every shard, to find what is due, and then each account's worker |
    /// | Lists, counts, `backlog`, sweeps, `erase_scope` and `forget` | every shard, for each page or chunk. `forget` also writes the horizon to every node |
    ///
    /// A relay also asks every shard again for each account that has a long backlog, and settles a row at a time.
    /// The barrier for a synchronous standby is passed on the account's worker, where it writes an empty
    /// logical message.
    ///
    /// The claim's extra statements keep its promises on the worker, and Citus plans each of them afresh.
    /// `force_delegation` would save two trips. It is not used, because a delegated claim fails while its shard
    /// moves, and after the number of shards has changed.
    ///
    /// # Errors
    /// [`Error::Schema`], which names the cause, if the ledger could not keep its promises there.
    /// It gives up after 10 minutes, and the ledger then stays as it was.
    pub async fn distribute(&self, table: &str) -> Result<bool, Error> {
        self.migrate().await?;
        within(CHANGING_LIMIT, async {
            let mut session = self.session(tokio::time::Instant::now() + CHANGING_LIMIT).await?;
            let distribute = "SELECT idem_distribute($1) FROM idem_obey_freeze()";
            let rows = session.begin(BEGIN_UPKEEP, distribute, &[table.into()]).await?;
            let moved = Row::only(rows)?.count()?;
            session.commit("SELECT idem_make_durable()", &[]).await?;
            Ok(moved > 0)
        })
        .await
    }
}
