//! Finding follow-ups by a filter, and retrying or skipping all that pass it.

use super::operator::{NEAR, just_before};
use crate::ledger::Ledger;
use crate::ledger::settings::bounded;
use crate::model::{
    Delivery, Error, FollowUp, RequestId, Scope, Stuck, check_argument, is_own_topic,
};
use crate::store::{CHUNK_ROWS, HistoryStore, Settlement, Which};
use crate::upkeep::{Filter, Listed};

/// How many skips go in one transaction. It may apply only one for each line, and the rest are then
/// sent again, so a large number would be wasted.
const SKIPPED_AT_ONCE: usize = 16;

impl<S: HistoryStore> Ledger<S> {
    /// The follow-up with this message id, until a relay cleans it up.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for an id that breaks the rules for names, or the database's failure.
    pub async fn follow_up(&self, id: &str) -> Result<Option<FollowUp>, Error> {
        check_argument("message id", id)?;
        // Look among the unsettled first. One that is settled meanwhile is then still found.
        for state in [None, Some(Delivery::Delivered), Some(Delivery::Skipped)] {
            let which = Which { state, ..Which::default() };
            let near = self.find_follow_ups(&which, just_before(id), NEAR);
            if let Some(found) = near.await?.into_iter().find(|found| found.id == id) {
                return Ok(Some(found).filter(|found| !is_own_topic(&found.topic)));
            }
        }
        Ok(None)
    }

    /// Up to `limit` follow-ups that pass `filter`, in one scope or in every account, oldest first. For
    /// the next page, pass the last id as `after`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a filter that does not fit follow-ups, [`Error::InvalidId`] for a
    /// name that breaks the rules, or the database's failure.
    pub async fn follow_ups_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<FollowUp>, Error> {
        filter.check(Listed::FollowUps, scope)?;
        after.map_or(Ok(()), |id| check_argument("message id", id))?;
        let (mut page, mut cursor) = (Vec::new(), Some(after.unwrap_or_default().to_owned()));
        let mut rows = limit.clamp(1, CHUNK_ROWS as usize) as u32;
        while page.len() < limit
            && let Some(chunk) = self.next_matching(scope, filter, &mut cursor, rows).await?
        {
            page.extend(chunk);
            rows = CHUNK_ROWS;
        }
        page.truncate(limit);
        Ok(page)
    }

    /// Up to `limit` of the unsettled follow-ups in the line that this one is in, oldest first. The one
    /// that a retry or a skip can act on has a due time or is dead, and the rest wait behind it.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn line_of(
        &self,
        follow_up: &FollowUp,
        limit: usize,
    ) -> Result<Vec<FollowUp>, Error> {
        if let Some(name) = &follow_up.line {
            let (account, filter) =
                (Scope::account(follow_up.request.account()), Filter::default());
            return self.follow_ups_matching(Some(&account), &filter.line(name), None, limit).await;
        }
        let mut line = self.lookup(&follow_up.request).await?.follow_ups;
        let waits_with =
            |it: &FollowUp| it.line.is_none() && it.delay.or(follow_up.delay).is_none();
        line.retain(|it| !it.state.is_settled() && (it.id == follow_up.id || waits_with(it)));
        line.truncate(limit);
        Ok(line)
    }

    /// The [stuck](FollowUp::is_stuck) follow-ups of every account, by topic and error. It gives the
    /// `limit` largest groups, and 500 at most.
    ///
    /// # Errors
    /// The database's failure.
    pub async fn stuck_follow_ups(&self, limit: usize) -> Result<Vec<Stuck>, Error> {
        let (rows, deadline) = (limit.min(CHUNK_ROWS as usize) as u32, self.settings.patience());
        let mut groups = bounded(deadline, self.store().stuck(rows, deadline)).await?;
        groups.retain(|group| !is_own_topic(&group.topic));
        Ok(groups)
    }

    /// Makes the dead and the failing follow-ups that pass `filter` due now, with all their attempts
    /// again, and says how many. It never hurries a delay, or a delivery that is under way.
    ///
    /// It works in chunks, and can be interrupted and run again. With a [dry run](Filter::dry_run)
    /// it only counts them.
    ///
    /// # Errors
    /// As [`follow_ups_matching`](Self::follow_ups_matching).
    pub async fn retry_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
    ) -> Result<u64, Error> {
        filter.check(Listed::FollowUps, scope)?;
        let retrying = async {
            let (stuck, mut cursor, mut count) = (filter.clone().stuck(), Some(String::new()), 0);
            while let Some(chunk) =
                self.next_matching(scope, &stuck, &mut cursor, CHUNK_ROWS).await?
            {
                let idle = chunk.into_iter().filter(|found| !found.leased);
                let retries = Vec::from_iter(idle.map(|found| self.retry_of_stuck(found.id)));
                count += match filter.dry_run || retries.is_empty() {
                    true => retries.len() as u64,
                    false => self.settle(retries).await?,
                };
            }
            Ok(count)
        };
        if filter.dry_run {
            return retrying.await;
        }
        self.act_in_bulk("retry", filter.target(scope), retrying, |count| *count).await
    }

    /// Drops the unsettled follow-ups that pass `filter`, with their bodies, and says how many. One
    /// that waits behind a follow-up which does not pass is left, as is one that is enqueued meanwhile.
    /// A delivery that is under way cannot be called back.
    ///
    /// It can be interrupted and run again. With a [dry run](Filter::dry_run) it only counts those that pass.
    ///
    /// # Errors
    /// As [`follow_ups_matching`](Self::follow_ups_matching).
    pub async fn skip_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
    ) -> Result<u64, Error> {
        filter.check(Listed::FollowUps, scope)?;
        if filter.dry_run {
            let (mut cursor, mut count) = (Some(String::new()), 0);
            while let Some(chunk) =
                self.next_matching(scope, filter, &mut cursor, CHUNK_ROWS).await?
            {
                count += chunk.iter().filter(|found| !found.state.is_settled()).count() as u64;
            }
            return Ok(count);
        }
        self.act_in_bulk(
            "skip",
            filter.target(scope),
            self.skip_all(scope, filter, |_| true),
            |count| *count,
        )
        .await
    }

    pub(crate) async fn skip_all(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        is_meant: impl Fn(&RequestId) -> bool,
    ) -> Result<u64, Error> {
        // A first pass fixes where to stop, or new follow-ups could keep this going for ever.
        let (mut cursor, mut end, mut count) = (Some(String::new()), String::new(), 0);
        while let Some(mut chunk) =
            self.next_matching(scope, filter, &mut cursor, CHUNK_ROWS).await?
        {
            end = chunk.pop().map_or(end, |last| last.id);
        }
        // Only the first of a line can be skipped, so a pass can leave some for the next. That is
        // rare, since ids are nearly in the order of their lines.
        loop {
            let (mut cursor, before) = (Some(String::new()), count);
            while let Some(mut chunk) =
                self.next_matching(scope, filter, &mut cursor, CHUNK_ROWS).await?
            {
                cursor.take_if(|after| *after > end);
                chunk.retain(|found| found.id <= end && is_meant(&found.request));
                for few in chunk.chunks(SKIPPED_AT_ONCE) {
                    count += self.skip_each(few).await?;
                }
            }
            if count == before {
                return Ok(count);
            }
        }
    }

    async fn skip_each(&self, follow_ups: &[FollowUp]) -> Result<u64, Error> {
        let skips = Vec::from_iter(
            follow_ups.iter().map(|it| Settlement::new(it.id.clone(), Delivery::Skipped)),
        );
        let mut count = 0;
        loop {
            let skipped = self.settle(skips.clone()).await?;
            count += skipped;
            if skipped == 0 || count >= skips.len() as u64 {
                return Ok(count);
            }
        }
    }

    /// Reads the next `rows` follow-ups after `cursor`, moves `cursor` on, and gives those that
    /// pass. It gives `None` after the last chunk.
    pub(crate) async fn next_matching(
        &self,
        scope: Option<&Scope>,
        filter: &Filter,
        cursor: &mut Option<String>,
        rows: u32,
    ) -> Result<Option<Vec<FollowUp>>, Error> {
        let Some(after) = cursor.take() else { return Ok(None) };
        let Filter { topic, line, delivery: state, stuck, .. } = filter.clone();
        let account = scope.map(|scope| scope.start().account().to_owned());
        let mut chunk = self
            .find_follow_ups(&Which { account, topic, line, state, stuck }, &after, rows)
            .await?;
        (self.settings.progress)(chunk.len() as u64);
        *cursor = chunk.get(rows as usize - 1).map(|last| last.id.clone());
        chunk.retain(|FollowUp { request, topic, created_at, .. }| {
            let is_in_scope = scope.is_none_or(|scope| scope.covers(request));
            is_in_scope && filter.admits(request, *created_at) && !is_own_topic(topic)
        });
        Ok(Some(chunk))
    }

    async fn find_follow_ups(
        &self,
        which: &Which,
        after: &str,
        rows: u32,
    ) -> Result<Vec<FollowUp>, Error> {
        let deadline = self.settings.patience();
        bounded(deadline, self.store().follow_ups(which, after, rows, deadline)).await
    }
}
