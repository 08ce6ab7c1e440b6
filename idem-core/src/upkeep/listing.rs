//! Finding requests without their whole ids.

use std::collections::BTreeMap;

use super::walk::Walk;
use super::{Filter, Listed, Lookup, Summary};
use crate::ledger::{Ledger, decision};
use crate::model::{Error, RequestId, Scope, State};
use crate::store::{Entry, RecordStore};

impl<S: RecordStore> Ledger<S> {
    /// Up to `limit` of the scope's requests, in one state or in any, ordered by user, operation
    /// and key. An account's scope includes its users. For the next page, pass the last id as `after`.
    ///
    /// A page costs what it returns, except that one of completed or of expired requests reads
    /// through the scope until it is full.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope that breaks the rules, or the database's failure.
    ///
    /// # Example: page through an account's requests
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// # ledger.void(&id).await?;
    /// let account = idem::Scope::account("A7");
    /// let mut page = ledger.list(&account, None, None, 100).await?;
    /// # assert_eq!(page.len(), 1);
    /// while let Some(last) = page.last() {
    ///     for request in &page {
    ///         println!("{} is {}", request.id.key(), request.state);
    ///     }
    ///     page = ledger.list(&account, None, Some(&last.id), 100).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list(
        &self,
        scope: &Scope,
        state: Option<State>,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        self.list_matching(scope, &Filter { state, ..Filter::default() }, after, limit).await
    }

    /// The scope's requests that pass `filter`, paged as in [`list`](Self::list).
    ///
    /// A page of the [newest](Filter::newest) costs what it returns, and what the filter passes over.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope, operation or key that breaks the rules,
    /// [`Error::InvalidArgument`] for a filter that does not fit requests, or the database's failure.
    pub async fn list_matching(
        &self,
        scope: &Scope,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        filter.check(Listed::Requests, Some(scope))?;
        self.query(scope, filter, after, limit).await
    }

    /// The scope's requests that have exactly this reference, paged as in [`list`](Self::list).
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope that breaks the rules, [`Error::InvalidArgument`] for such a
    /// reference, or the database's failure.
    pub async fn search(
        &self,
        scope: &Scope,
        reference: &str,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        self.list_matching(scope, &Filter::default().reference(reference), after, limit).await
    }

    /// The scope's requests that have this key, under any user and operation, paged as in
    /// [`list`](Self::list). It reads two chunks at most for each pair of user and operation.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for a scope or key that breaks the rules, or the database's failure.
    pub async fn find(
        &self,
        scope: &Scope,
        key: &str,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        self.list_matching(scope, &Filter::default().key(key), after, limit).await
    }

    /// The requests that make it unsafe to [void](Self::void) `id`: those of its account that have its
    /// key under another operation or user. One of them is probably the request that was meant. There
    /// are none if `id` itself has been carried out, since voiding it then changes nothing.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn namesakes(&self, id: &RequestId) -> Result<Vec<Summary>, Error> {
        if !matches!(self.lookup(id).await?.state, State::NotRecorded | State::Voided) {
            return Ok(Vec::new());
        }
        let mut others =
            self.find(&Scope::account(id.account()), id.key(), None, usize::MAX).await?;
        others.retain(|other| other.id != *id && other.state != State::Voided);
        Ok(others)
    }

    /// [`void`](Self::void) for an id that a person has typed. A slip in the operation or the user would
    /// void an id that nobody uses, and say of an order that stands that it never happened.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the id has [namesakes](Self::namesakes), or as `void`.
    pub async fn void_checked(&self, id: &RequestId) -> Result<Lookup, Error> {
        if !self.namesakes(id).await?.is_empty() {
            let reason = "its key stands under another operation or user, so nothing was changed";
            return Err(Error::InvalidArgument { what: "id", reason });
        }
        self.void(id).await
    }

    /// How many requests each operation has in each state, in one scope or in the whole ledger. It
    /// reads through all of them.
    ///
    /// # Errors
    /// As [`list`](Self::list).
    pub async fn stats(
        &self,
        scope: Option<&Scope>,
    ) -> Result<BTreeMap<(String, State), u64>, Error> {
        let (mut walk, mut counts) = (Walk::new(self, scope)?, BTreeMap::new());
        while let Some(scan) = walk.next().await? {
            for Entry { id, header, .. } in &scan.entries {
                *counts
                    .entry((id.operation().to_owned(), decision::state(header, scan.now)))
                    .or_default() += 1;
            }
        }
        Ok(counts)
    }
}
