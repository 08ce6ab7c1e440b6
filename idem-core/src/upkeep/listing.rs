//! Finding requests without their whole ids.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::walk::Walk;
use crate::ledger::{Ledger, decision};
use crate::model::{Error, RequestId, Scope, State, check_argument, check_key, check_name};
use crate::store::{Entry, RecordStore};

/// A request in a list. [`Ledger::lookup`] gives its result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The request.
    pub id: RequestId,
    /// Where it stands.
    pub state: State,
    /// What the handler gave to [`Tx::set_reference`](crate::Tx::set_reference).
    pub reference: Option<String>,
    /// When it was recorded.
    pub created_at: SystemTime,
    /// When its result expires, or expired.
    pub expires_at: Option<SystemTime>,
}

impl Summary {
    fn new(Entry { id, header, .. }: Entry, now: SystemTime) -> Self {
        let state = decision::state(&header, now);
        Self {
            id,
            state,
            reference: header.reference,
            created_at: header.created_at,
            expires_at: header.expires_at,
        }
    }
}

/// Which requests [`Ledger::list_matching`] gives. The default is all of them.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Filter {
    state: Option<State>,
    operation: Option<String>,
    since: Option<SystemTime>,
}

impl Filter {
    /// Only those in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those of this operation. The list seeks it under each user, and skips the others.
    pub fn operation(self, operation: impl Into<String>) -> Self {
        Self { operation: Some(operation.into()), ..self }
    }

    /// Only those recorded at this time or later. The list still has to read the older ones.
    pub fn since(self, time: SystemTime) -> Self {
        Self { since: Some(time), ..self }
    }

    fn admits(&self, request: &Summary) -> bool {
        self.state.is_none_or(|state| request.state == state)
            && self.operation.as_deref().is_none_or(|name| request.id.operation() == name)
            && self.since.is_none_or(|since| request.created_at >= since)
    }
}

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
    /// # Errors
    /// [`Error::InvalidId`] for a scope or operation that breaks the rules, or the database's failure.
    pub async fn list_matching(
        &self,
        scope: &Scope,
        filter: &Filter,
        after: Option<&RequestId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        let operation = filter.operation.as_deref();
        operation.map_or(Ok(()), |name| check_name("operation", name))?;
        page(Walk::new(self, Some(scope))?.seeking(operation).after(after), filter, limit).await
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
        check_argument("reference", reference)?;
        let walk = Walk::new(self, Some(scope))?.with_reference(reference).after(after);
        page(walk, &Filter::default(), limit).await
    }

    /// The scope's requests that have this key, under any user and operation, paged as in
    /// [`list`](Self::list). It reads two batches at most for each pair of user and operation.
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
        check_key(key)?;
        let (mut walk, mut found) = (Walk::new(self, Some(scope))?.after(after), Vec::new());
        while found.len() < limit
            && let Some(scan) = walk.next().await?
        {
            if let Some(Entry { id: last, .. }) = scan.entries.last() {
                let to = if last.key() < key { just_before(key) } else { PAST_EVERY_KEY.into() };
                walk.skip_to(RequestId::of(last.scope().clone(), last.operation().into(), to));
            }
            let matches = scan.entries.into_iter().filter(|entry| entry.id.key() == key);
            found.extend(matches.map(|entry| Summary::new(entry, scan.now)));
        }
        found.truncate(limit);
        Ok(found)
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

/// Keys are printable ASCII, which ends before this.
const PAST_EVERY_KEY: char = '\x7f';

/// Text that sorts before `key`, and after every key that does.
fn just_before(key: &str) -> String {
    let mut text = key.to_owned();
    let lower = text.pop().map(|last| char::from((last as u8).saturating_sub(1)));
    text.extend(lower.into_iter().chain([PAST_EVERY_KEY]));
    text
}

async fn page(
    walk: Walk<'_, impl RecordStore>,
    filter: &Filter,
    limit: usize,
) -> Result<Vec<Summary>, Error> {
    let (mut walk, mut page) = (walk.toward(filter.state).expecting(limit), Vec::new());
    while page.len() < limit
        && let Some(scan) = walk.next().await?
    {
        let summaries = scan.entries.into_iter().map(|entry| Summary::new(entry, scan.now));
        page.extend(summaries.filter(|summary| filter.admits(summary)));
    }
    page.truncate(limit);
    Ok(page)
}
