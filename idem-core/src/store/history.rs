//! What support staff need from a backend, beyond records and jobs.

use std::time::SystemTime;

use super::{Instant, JobStore, RecordStore, Settlement, async_trait};
use crate::model::{Delivery, Error, FollowUp, RequestId, Stuck};

/// Keeps the record of what operators have done, and finds follow-ups for them. Each call is one short transaction, and fails with
/// [`Error::StoreBusy`] when its `deadline` passes.
///
/// Its `commit` also stores a receipt's [`action`](super::Receipt::action), with a count of 1.
#[async_trait]
pub trait HistoryStore: RecordStore + JobStore {
    /// Does `deed`, stores `action` in the same transaction, and says how many things changed.
    ///
    /// # Errors
    /// [`Error::ActionRepeated`] if the action's id is taken, unless the deed is [`Deed::Finish`].
    async fn act(&self, action: &NewAction, deed: Deed, deadline: Instant) -> Result<u64, Error>;

    /// Up to `limit` actions, of one account or of any, newest first and then by falling id. With
    /// `after` it gives those that follow the action of that id.
    async fn actions(
        &self,
        account: Option<&str>,
        after: Option<&str>,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<StoredAction>, Error>;

    /// Up to `limit` follow-ups whose ids sort after `after`, by id.
    async fn follow_ups(
        &self,
        which: &Which,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error>;

    /// The [stuck](FollowUp::is_stuck) follow-ups by topic and error: the `limit` largest groups, by
    /// falling size, and then by topic and error.
    async fn stuck(&self, limit: u32, deadline: Instant) -> Result<Vec<Stuck>, Error>;

    /// Gives each of these that is unsettled an empty body and no error, wherever it is in its line.
    /// They come sorted by id. It says how many were [leased](FollowUp::leased) just then.
    async fn blank(&self, follow_ups: &[FollowUp], deadline: Instant) -> Result<u64, Error>;
}

/// Which follow-ups to find. Each part that is given has to match.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Which {
    /// Their account.
    pub account: Option<String>,
    /// Their topic.
    pub topic: Option<String>,
    /// The name of their line.
    pub line: Option<String>,
    /// Their state. With none, they are pending or dead.
    pub state: Option<Delivery>,
    /// They have to be [stuck](FollowUp::is_stuck).
    pub stuck: bool,
}

/// An action to store, with the database's time.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewAction {
    /// Its id.
    pub id: String,
    /// The account that it is about, if that is only one.
    pub account: Option<String>,
    /// Store the bytes as they are.
    pub content: Vec<u8>,
}

/// What commits with an action. If an `Erase`, `Settle` or `Release` changes nothing, the action is
/// not stored.
#[derive(Debug, Clone)]
pub enum Deed {
    /// Nothing: a bulk action begins. Store it with no count.
    Begin,
    /// That action has finished. Store this count.
    Finish(u64),
    /// [`Change::Erase`](super::Change::Erase) for one record.
    Erase(RequestId),
    /// An operator's settlement.
    Settle(Settlement),
    /// As [`JobStore::release`].
    Release(RequestId, SystemTime),
}

/// An action as it was stored.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StoredAction {
    /// Its id.
    pub id: String,
    /// When it was stored.
    pub at: SystemTime,
    /// Its [`NewAction::content`].
    pub content: Vec<u8>,
    /// Its count.
    pub count: Option<u64>,
}

impl StoredAction {
    /// An action with these values.
    pub fn new(id: String, at: SystemTime, content: Vec<u8>, count: Option<u64>) -> Self {
        Self { id, at, content, count }
    }
}
