//! Dropping results on request, before their time.

use crate::store::{Change, Entry, RecordStore};
use crate::walk::Walk;
use crate::{Error, Ledger, RequestId, Scope};

/// What an erasure did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The requests that became tombstones.
    pub requests: u64,
}

impl<S: RecordStore> Ledger<S> {
    /// Drops a request's result, payload and fingerprint. Its id, times and reference stay, and its
    /// key is [`Error::Expired`] from now on.
    ///
    /// # Errors
    /// The database's failure. Calling it again is safe.
    pub async fn erase(&self, id: &RequestId) -> Result<Erased, Error> {
        let mut erased = Erased::default();
        let record = self.read(id, self.settings.patience()).await?.record;
        let entry = record.map(|record| Entry { id: id.clone(), header: record.header, bytes: 0 });
        self.erase_batch(Vec::from_iter(entry), &mut erased).await?;
        Ok(erased)
    }

    /// [`erase`](Self::erase) for every request of a user, or of an account and all its users.
    /// Requests that commit meanwhile may be missed, so revoke the scope's access first.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope that breaks the rules, or the database's failure. Finished
    /// batches stand, and another call does the rest.
    pub async fn erase_scope(&self, scope: &Scope) -> Result<Erased, Error> {
        let (mut walk, mut erased) = (Walk::new(self, Some(scope))?, Erased::default());
        while let Some(scan) = walk.next().await? {
            self.erase_batch(scan.entries, &mut erased).await?;
        }
        Ok(erased)
    }

    async fn erase_batch(&self, mut entries: Vec<Entry>, erased: &mut Erased) -> Result<(), Error> {
        // By the stored state: a result that has expired is still there until it is swept.
        entries.retain(|entry| entry.header.state.replays());
        erased.requests += self.change(Change::Erase, entries).await?;
        Ok(())
    }
}
