//! Follow-ups as an operator sees them.

use std::time::{Duration, SystemTime};

use crate::id::check_name;
use crate::settings::bounded;
use crate::store::{OutboxStore, Settlement};
use crate::walk::BATCH_ROWS;
use crate::{Delivery, Error, Ledger, RequestId, nesting};

/// A follow-up, without its body.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FollowUp {
    /// Its message id.
    pub id: String,
    /// The request that enqueued it.
    pub request: RequestId,
    /// Its topic.
    pub topic: String,
    /// Where it stands.
    pub state: Delivery,
    /// How many deliveries have been started.
    pub attempts: u32,
    /// When it was stored.
    pub created_at: SystemTime,
    /// When a relay may next take it. A pending one has none while an earlier one is unsettled.
    pub due_at: Option<SystemTime>,
    /// Why the last delivery failed, while it is unsettled.
    pub error: Option<String>,
}

/// A topic's unsettled follow-ups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backlog {
    /// The topic.
    pub topic: String,
    /// How many are pending.
    pub pending: u64,
    /// How many are dead.
    pub dead: u64,
    /// The age of the oldest of either kind.
    pub oldest: Duration,
}

impl<S: OutboxStore> Ledger<S> {
    /// Up to `limit` unsettled follow-ups of every account, oldest first: the pending, the dead or
    /// both. For the next page, pass the last id as `after`.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn follow_ups(
        &self,
        state: Option<Delivery>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<FollowUp>, Error> {
        after.map_or(Ok(()), |id| check_name("message id", id))?;
        let (mut page, mut next) = (Vec::new(), Some(after.unwrap_or_default().to_owned()));
        while page.len() < limit
            && let Some(after) = next
        {
            let deadline = self.settings.patience();
            let batch =
                bounded(deadline, self.store().unsettled(&after, BATCH_ROWS, deadline)).await?;
            next = batch.get(BATCH_ROWS as usize - 1).map(|last| last.id.clone());
            page.extend(
                batch.into_iter().filter(|found| state.is_none_or(|state| found.state == state)),
            );
        }
        page.truncate(limit);
        Ok(page)
    }

    /// Each topic that has unsettled follow-ups.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn backlog(&self) -> Result<Vec<Backlog>, Error> {
        let deadline = self.settings.patience();
        bounded(deadline, self.store().backlog(deadline)).await
    }

    /// Makes a dead or pending follow-up due now, with all its attempts again. It gives `false`,
    /// and changes nothing, unless `id` is a request's first unsettled follow-up.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn retry_follow_up(&self, id: &str) -> Result<bool, Error> {
        self.overrule(id, Delivery::Pending, Some(Duration::ZERO)).await
    }

    /// Drops a dead or pending follow-up with its body, so that its request's next one can go. It
    /// gives `false` as [`retry_follow_up`](Self::retry_follow_up) does.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn skip_follow_up(&self, id: &str) -> Result<bool, Error> {
        self.overrule(id, Delivery::Skipped, None).await
    }

    async fn overrule(
        &self,
        id: &str,
        state: Delivery,
        due_in: Option<Duration>,
    ) -> Result<bool, Error> {
        check_name("message id", id)?;
        let settlement =
            Settlement { id: id.into(), request: None, fence: None, state, due_in, error: None };
        Ok(self.settle(vec![settlement]).await? > 0)
    }

    pub(crate) async fn settle(&self, mut settlements: Vec<Settlement>) -> Result<u64, Error> {
        nesting::check_write(self)?;
        settlements.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let deadline = self.settings.patience();
        let settled = bounded(deadline, self.store().settle(&settlements, deadline)).await?;
        // A request's next follow-up may be due now, under any topic.
        self.signals().follow_ups.send_replace(());
        Ok(settled)
    }
}
