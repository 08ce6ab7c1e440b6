//! Dropping results on request, before their time.

use super::walk::Walk;
use crate::ledger::Ledger;
use crate::model::{Error, RequestId, Scope};
use crate::store::{Change, Entry, Purpose, Reading, RecordStore};

/// What an erasure did, and what it left. Erase again once the rest has settled.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The requests that became tombstones.
    pub requests: u64,
    /// The running and held jobs that were left whole.
    pub unfinished_jobs: u64,
    /// The pending and dead follow-ups that were left. Each loses its body when it is settled.
    pub unsettled_follow_ups: u64,
}

impl<S: RecordStore> Ledger<S> {
    /// Drops a request's result, payload, fingerprint and checkpoints. Its id, times and reference
    /// stay, and its key is [`Error::Expired`] from now on. A key with no record is left free: if an
    /// attempt may be on its way, [`void`](Self::void) it first.
    ///
    /// # Errors
    /// The database's failure. Calling it again is safe.
    pub async fn erase(&self, id: &RequestId) -> Result<Erased, Error> {
        let mut erased = Erased::default();
        let Reading { record, extras, .. } =
            self.read(id, Purpose::Lookup, self.settings.patience()).await?;
        let unsettled =
            extras.follow_ups.iter().filter(|follow_up| !follow_up.state.is_settled()).count()
                as u64;
        let entry = record.map(|record| Entry {
            id: id.clone(),
            header: record.header,
            bytes: 0,
            unsettled,
        });
        self.erase_batch(Vec::from_iter(entry), &mut erased).await?;
        Ok(erased)
    }

    /// [`erase`](Self::erase) for every request of a user, or of an account and all its users.
    /// Requests that commit meanwhile may be missed, so revoke the scope's access first.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope that breaks the rules, or the database's failure. Finished
    /// batches stand, and another call does the rest.
    ///
    /// # Example: erase a closed account's results
    ///
    /// ```
    /// use idem::{Scope, State};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.execute(&id, "FILTER-5", async |_| anyhow::Ok("12 Mill Lane".to_owned())).await?;
    ///
    /// assert_eq!(ledger.erase_scope(&Scope::account("A7")).await?.requests, 1);
    /// let found = ledger.lookup(&id).await?;
    /// assert_eq!((found.state, found.result), (State::Expired, None));
    /// # Ok(()) }
    /// ```
    pub async fn erase_scope(&self, scope: &Scope) -> Result<Erased, Error> {
        let (mut walk, mut erased) = (Walk::new(self, Some(scope))?, Erased::default());
        while let Some(scan) = walk.next().await? {
            self.erase_batch(scan.entries, &mut erased).await?;
        }
        Ok(erased)
    }

    async fn erase_batch(&self, mut entries: Vec<Entry>, erased: &mut Erased) -> Result<(), Error> {
        for entry in &entries {
            erased.unfinished_jobs += u64::from(entry.header.state.is_unfinished());
            erased.unsettled_follow_ups += entry.unsettled;
        }
        // By the stored state: a result that has expired is still there until it is swept.
        entries.retain(|entry| entry.header.state.replays());
        erased.requests += self.change(Change::Erase, entries).await?;
        Ok(())
    }
}
