//! Recording who changed what, and why.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::settings::bounded;
use super::{Ledger, nesting};
use crate::encoding;
use crate::model::{Action, Content, Error, Scope, Target, check_argument, new_key};
use crate::store::{CHUNK_ROWS, Deed, HistoryStore, IdempotencyStore, NewAction, StoredAction};

/// Who a ledger acts as.
pub(super) struct Actor<S> {
    by: String,
    why: String,
    id: Option<String>,
    act: Act<S>,
}

/// [`HistoryStore::act`] as a pointer, so that methods which do not require that trait can call it.
type Act<S> = for<'a> fn(&'a S, &'a NewAction, Deed, Instant) -> BoxFuture<'a, Result<u64, Error>>;

/// An action's content, which is a stored format.
#[derive(Serialize, Deserialize)]
struct Stored {
    by: String,
    why: String,
    action: String,
    target: Target,
}

impl<S: HistoryStore> Ledger<S> {
    /// A clone whose voids, retries, skips, erasures, forgets, cancellations and resolutions are
    /// recorded, for [`actions`](Self::actions) to show.
    ///
    /// An action on one thing commits with its record, and is not recorded if it changed nothing. A
    /// bulk action is recorded first, and counted when it has finished. Either is refused, as
    /// [`Error::InvalidArgument`], unless `by` and `why` are each 1 to 255 bytes without control characters.
    ///
    /// # Example: find out who voided a key
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
    /// ledger.acting_as("on call", "the buyer phoned the order in").void(&id).await?;
    ///
    /// let actions = ledger.actions(Some("A7"), None, 10).await?;
    /// assert_eq!((&*actions[0].action, &*actions[0].by), ("void", "on call"));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn acting_as(&self, by: impl Into<String>, why: impl Into<String>) -> Self {
        let actor = Actor {
            by: by.into(),
            why: why.into(),
            id: None,
            act: |store: &S, action, deed, deadline| store.act(action, deed, deadline),
        };
        Self { actor: Some(Arc::new(actor)), ..self.clone() }
    }

    /// After [`acting_as`](Self::acting_as), gives the next action this id, so that a form which is sent
    /// twice acts once. A second retry, skip, erasure or bulk action under the id is
    /// [`Error::ActionRepeated`]. A second void, cancellation or resolution finds its work done.
    #[must_use]
    pub fn with_action_id(self, id: impl Into<String>) -> Self {
        let actor = self.actor.as_deref().map(|actor| Actor {
            by: actor.by.clone(),
            why: actor.why.clone(),
            id: Some(id.into()),
            act: actor.act,
        });
        Self { actor: actor.map(Arc::new), ..self }
    }

    /// Up to `limit` recorded actions, newest first: those about one account, or all. For the next
    /// page, pass the last id as `after`.
    ///
    /// # Errors
    /// [`Error::InvalidId`] for an account that breaks the rules, or the database's failure.
    pub async fn actions(
        &self,
        account: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Action>, Error> {
        account.map_or(Ok(()), |account| Scope::account(account).check())?;
        after.map_or(Ok(()), |id| check_argument("action's id", id))?;
        let mut page = Vec::<Action>::new();
        loop {
            let rows = (limit - page.len()).min(CHUNK_ROWS as usize);
            let (after, deadline) =
                (page.last().map(|it| &*it.id).or(after), self.settings.patience());
            let chunk =
                bounded(deadline, self.store().actions(account, after, rows as u32, deadline));
            let chunk = chunk.await?;
            let is_last = chunk.len() < CHUNK_ROWS as usize;
            page.extend(chunk.into_iter().take(rows).map(read).collect::<Result<Vec<_>, _>>()?);
            if is_last {
                return Ok(page);
            }
        }
    }
}

fn read(StoredAction { id, at, content, count }: StoredAction) -> Result<Action, Error> {
    let problem = "an action is not stored as this version of idem writes it";
    let Stored { by, why, action, target } =
        serde_json::from_slice(&content).map_err(|_| Error::Schema { problem: problem.into() })?;
    Ok(Action { id, at, by, why, action, target, count })
}

impl<S: IdempotencyStore> Ledger<S> {
    /// The record of this action, if the ledger acts as somebody.
    pub(crate) fn action(&self, action: &str, target: Target) -> Result<Option<NewAction>, Error> {
        let Some(Actor { by, why, id, .. }) = self.actor.as_deref() else { return Ok(None) };
        let id = id.clone().unwrap_or_else(new_key);
        check_decision(by, why).and(check_argument("action's id", &id))?;
        let account = target.account.clone();
        let stored = Stored { by: by.clone(), why: why.clone(), action: action.into(), target };
        let content = encoding::to_json(&stored, Content::Payload, usize::MAX)?;
        Ok(Some(NewAction { id, account, content }))
    }

    /// Who the ledger acts as.
    pub(crate) fn actor(&self) -> Option<&str> {
        self.actor.as_deref().map(|actor| &*actor.by)
    }

    /// Does `deed` with its record. If there is no actor, it runs `plainly` instead.
    pub(crate) async fn act(
        &self,
        action: &str,
        target: Target,
        deed: Deed,
        plainly: impl Future<Output = Result<u64, Error>>,
    ) -> Result<u64, Error> {
        match self.action(action, target)? {
            Some(action) => self.store_action(&action, deed).await,
            None => plainly.await,
        }
    }

    /// Records a bulk action, runs `work`, and stores its count.
    pub(crate) async fn act_in_bulk<T>(
        &self,
        action: &str,
        target: Target,
        work: impl Future<Output = Result<T, Error>>,
        count: fn(&T) -> u64,
    ) -> Result<T, Error> {
        let Some(action) = self.action(action, target)? else { return work.await };
        self.store_action(&action, Deed::Begin).await?;
        let done = work.await?;
        self.store_action(&action, Deed::Finish(count(&done))).await.map(|_| done)
    }

    /// A clone for the parts of a bulk action, which are not recorded one by one.
    pub(crate) fn unrecorded(&self) -> Self {
        Self { actor: None, ..self.clone() }
    }

    async fn store_action(&self, action: &NewAction, deed: Deed) -> Result<u64, Error> {
        nesting::check_write(self, None)?;
        let (Some(actor), deadline) = (&self.actor, self.settings.patience()) else { return Ok(0) };
        bounded(deadline, (actor.act)(self.store(), action, deed, deadline)).await
    }
}

pub(crate) fn check_decision(by: &str, why: &str) -> Result<(), Error> {
    check_argument("operator's name", by)?;
    check_argument("reason", why)
}
