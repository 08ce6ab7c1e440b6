//! Listing, retrying and skipping follow-ups.

use std::time::Duration;

use crate::ledger::Ledger;
use crate::ledger::settings::bounded;
use crate::model::{Backlog, Delivery, Error, FollowUp, Target, check_argument, is_own_topic};
use crate::store::{CHUNK_ROWS, Deed, OutboxStore, Settlement};

impl<S: OutboxStore> Ledger<S> {
    /// Up to `limit` unsettled follow-ups of every account, oldest first: the pending, the dead or
    /// both. For the next page, pass the last id as `after`.
    ///
    /// A list of the dead may read every unsettled follow-up.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn follow_ups(
        &self,
        state: Option<Delivery>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<FollowUp>, Error> {
        after.map_or(Ok(()), |id| check_argument("message id", id))?;
        let (mut page, mut next) = (Vec::new(), Some(after.unwrap_or_default().to_owned()));
        while page.len() < limit
            && let Some(after) = next
        {
            let deadline = self.settings.patience();
            let chunk =
                bounded(deadline, self.store().unsettled(&after, CHUNK_ROWS, deadline)).await?;
            next = chunk.get(CHUNK_ROWS as usize - 1).map(|last| last.id.clone());
            let shown = chunk.into_iter().filter(|found| !is_own_topic(&found.topic));
            page.extend(shown.filter(|found| state.is_none_or(|state| found.state == state)));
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
        let mut backlog = bounded(deadline, self.store().backlog(deadline)).await?;
        backlog.retain(|found| !is_own_topic(&found.topic));
        Ok(backlog)
    }

    /// Makes a dead or pending follow-up due now, with all its attempts again. It gives `false`,
    /// and changes nothing, unless `id` is a line's first unsettled follow-up.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn retry_follow_up(&self, id: &str) -> Result<bool, Error> {
        self.overrule(
            "retry",
            Settlement { only_if_stuck: false, ..self.retry_of_stuck(id.into()) },
        )
        .await
    }

    /// [`retry_follow_up`](Self::retry_follow_up), but only if the follow-up is
    /// [stuck](FollowUp::is_stuck) and not [leased](FollowUp::leased). So it hurries no delay, and takes
    /// no delivery away from a relay.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn retry_stuck_follow_up(&self, id: &str) -> Result<bool, Error> {
        self.overrule("retry", self.retry_of_stuck(id.into())).await
    }

    /// [Retries](Self::retry_follow_up) each of the topic's dead follow-ups once, in every account,
    /// and says how many. It works in chunks, and can be interrupted and run again. After an
    /// outage, use [`retry_matching`](Self::retry_matching), which also takes those that are
    /// failing.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a topic that breaks the rules, or the database's failure.
    pub async fn retry_dead_follow_ups(&self, topic: &str) -> Result<u64, Error> {
        check_argument("topic", topic)?;
        let target = Target { topic: Some(topic.into()), ..Target::default() };
        self.act_in_bulk("retry", target, self.retry_dead(topic), |count| *count).await
    }

    async fn retry_dead(&self, topic: &str) -> Result<u64, Error> {
        let (mut after, mut retried) = (None::<String>, 0);
        loop {
            let page = self
                .follow_ups(Some(Delivery::Dead), after.as_deref(), CHUNK_ROWS as usize)
                .await?;
            (self.settings.progress)(page.len() as u64);
            after = page.get(CHUNK_ROWS as usize - 1).map(|last| last.id.clone());
            let dead = page.into_iter().filter(|dead| dead.topic == topic);
            let retries = Vec::from_iter(dead.map(|dead| self.retry_of_stuck(dead.id)));
            if !retries.is_empty() {
                retried += self.settle(retries).await?;
            }
            if after.is_none() {
                return Ok(retried);
            }
        }
    }

    /// Drops a dead or pending follow-up with its body, so that its line's next one can go. It
    /// gives `false` as [`retry_follow_up`](Self::retry_follow_up) does.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn skip_follow_up(&self, id: &str) -> Result<bool, Error> {
        self.overrule("skip", Settlement::new(id.into(), Delivery::Skipped)).await
    }

    pub(super) fn retry_of_stuck(&self, id: String) -> Settlement {
        let (due_in, by) = (Some(Duration::ZERO), self.actor().map(String::from));
        Settlement { due_in, by, only_if_stuck: true, ..Settlement::new(id, Delivery::Pending) }
    }

    async fn overrule(&self, action: &str, settlement: Settlement) -> Result<bool, Error> {
        check_argument("message id", &settlement.id)?;
        if self.actor().is_none() {
            return Ok(self.settle(vec![settlement]).await? > 0);
        }
        let (message, deadline) = (&settlement.id, self.settings.patience());
        let near = self.store().unsettled(just_before(message), NEAR, deadline);
        let found = bounded(deadline, near).await?.into_iter().find(|it| it.id == *message);
        let target = found.map(|FollowUp { request, topic, line, .. }| Target {
            topic: Some(topic),
            line,
            ..Target::request(&request)
        });
        let target = Target { message: Some(message.clone()), ..target.unwrap_or_default() };
        let changed = self.act(action, target, Deed::Settle(settlement), async { Ok(0) }).await?;
        self.signals().follow_ups.wake_all();
        Ok(changed > 0)
    }
}

/// How many follow-ups to read after [`just_before`] to be sure of reaching an id. This many ids
/// can differ only in their last hexadecimal digit.
pub(super) const NEAR: u32 = 16;

/// A cursor that sorts just before `id`: the id without its last digit. A store can only list
/// follow-ups after a cursor, so this is how one is found by its id.
pub(super) fn just_before(id: &str) -> &str {
    id.get(..id.len().saturating_sub(1)).unwrap_or_default()
}
