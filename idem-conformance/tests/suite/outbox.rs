//! Follow-ups for the backend in memory.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use idem_core::store::{
    Enqueued, Exchange, Exchanged, Leased, OutboxStore, Settlement, Wanted, async_trait,
};
use idem_core::{Backlog, Delivery, Error, FollowUp, RequestId, Standing, State};
use tokio::task::yield_now;
use tokio::time::Instant;

use crate::flaws::Flaw;
use crate::memory::{Database, Store, Tables};

pub struct Row {
    pub follow_up: FollowUp,
    pub body: Vec<u8>,
    /// Whether its lease is counted as sent.
    counted: bool,
    fence: i64,
    due_set_at: SystemTime,
    settled_at: Option<SystemTime>,
}

impl Row {
    pub fn shown(&self, now: SystemTime) -> FollowUp {
        let mut shown = self.follow_up.clone();
        shown.leased &= shown.due_at > Some(now);
        shown
    }
}

impl Tables {
    pub fn unsettled(&self, id: &RequestId) -> usize {
        self.outbox.iter().filter(|row| row.is_owed() && row.follow_up.request == *id).count()
    }
}

impl Row {
    /// Whether it is the application's, and is not settled.
    pub fn is_owed(&self) -> bool {
        self.settled_at.is_none() && !self.follow_up.topic.starts_with('\u{1}')
    }
}

impl Database {
    fn share_a_line(&self, a: &FollowUp, b: &FollowUp) -> bool {
        let alone = |it: &FollowUp| it.delay.is_some() && !self.has(Flaw::DelayBlocksItsRequest);
        match (&a.line, &b.line) {
            (None, None) => a.request == b.request && !alone(a) && !alone(b),
            _ if self.has(Flaw::LineEndsWithItsRequest) => {
                a.line == b.line && a.request == b.request
            }
            _ if self.has(Flaw::LineCrossesAccounts) => a.line == b.line,
            _ => a.line == b.line && a.request.account() == b.request.account(),
        }
    }

    pub fn enqueue(&self, tables: &mut Tables, id: &RequestId, follow_ups: &[Enqueued]) {
        let now = tables.now();
        let start = if self.has(Flaw::StepJumpsTheQueue) { tables.outbox.len() } else { 0 };
        for new in follow_ups {
            let mut follow_up = FollowUp::new(new.id.clone(), id.clone(), new.topic.clone(), now);
            (follow_up.line, follow_up.delay) = (new.line.clone(), new.delay);
            let ahead = |row: &Row| {
                row.settled_at.is_none() && self.share_a_line(&row.follow_up, &follow_up)
            };
            if !tables.outbox[start..].iter().any(ahead) || self.has(Flaw::AllDueAtOnce) {
                let delay = new.delay.filter(|_| !self.has(Flaw::DelayIgnored));
                follow_up.due_at = Some(now + delay.unwrap_or_default());
            }
            let body = new.body.clone();
            tables.outbox.push(Row {
                follow_up,
                body,
                counted: false,
                fence: 0,
                due_set_at: now,
                settled_at: None,
            });
        }
        if self.has(Flaw::LineSortedByKey) {
            tables.outbox.sort_by(|a, b| a.follow_up.request.cmp(&b.follow_up.request));
        }
    }

    pub fn settle(
        &self,
        tables: &mut Tables,
        settlement: &Settlement,
        released: &mut Vec<String>,
    ) -> Option<()> {
        let now = tables.now();
        let mut open = tables.outbox.iter_mut().filter(|row| row.settled_at.is_none());
        let row = open.find(|row| row.follow_up.id == settlement.id)?;
        let follow_up = &mut row.follow_up;
        let allowed = match settlement.fence {
            Some(fence) => {
                (fence == row.fence || self.has(Flaw::FenceIgnored))
                    && (follow_up.due_at > Some(now) || self.has(Flaw::LapsedLeaseSettles))
            }
            None if self.has(Flaw::OperatorJumpsTheQueue) => true,
            None => follow_up.state == Delivery::Dead || follow_up.due_at.is_some(),
        };
        let is_idle = !follow_up.leased
            || follow_up.due_at <= Some(now)
            || self.has(Flaw::RetryHurriesDelivery);
        (allowed && (!settlement.only_if_stuck || follow_up.is_stuck() && is_idle)).then_some(())?;
        if settlement.fence.is_some() {
            follow_up.sent = follow_up.sent + u32::from(settlement.sent) - u32::from(row.counted);
        }
        follow_up.leased = false;
        follow_up.retried_by = settlement.by.clone().or(follow_up.retried_by.take());
        (row.fence, row.due_set_at) = (row.fence + 1, now);
        follow_up.state = settlement.state;
        follow_up.due_at = settlement.due_in.map(|pause| now + pause);
        released.extend(settlement.due_in.map(|_| follow_up.topic.clone()));
        if settlement.given_back {
            follow_up.attempts -= u32::from(!self.has(Flaw::GivenBackKeepsAttempt));
            let first_due = follow_up.created_at + follow_up.delay.unwrap_or_default();
            follow_up.due_at = Some(first_due.min(now));
            return Some(());
        }
        follow_up.error = settlement.error.clone().or(follow_up.error.take());
        if settlement.state.is_settled() {
            (row.settled_at, follow_up.settled_at) = (Some(now), Some(now));
            let request = tables.records.get(&self.row(&follow_up.request));
            if request.is_some_and(|record| record.header.state == State::Expired) {
                (follow_up.error, follow_up.retried_by) = (None, None);
            }
        } else if settlement.fence.is_none() && !self.has(Flaw::RetryKeepsAttempts) {
            follow_up.attempts = 0;
            follow_up.sent *= u32::from(!self.has(Flaw::RetryResetsSent));
        }
        let moves_on = settlement.state.is_settled()
            || settlement.state == Delivery::Dead && self.has(Flaw::DeadBlocksNothing);
        if moves_on
            && let Some(next) = open.find(|next| self.share_a_line(&next.follow_up, follow_up))
        {
            let FollowUp { created_at, delay, .. } = next.follow_up;
            let delay = delay.filter(|_| !self.has(Flaw::TurnEndsDelay)).unwrap_or_default();
            let start = if self.has(Flaw::DelayUndated) { created_at } else { created_at.min(now) };
            (next.follow_up.due_at, next.due_set_at) = (Some(now.max(start + delay)), now);
            if !self.has(Flaw::ReleaseUnreported) {
                released.push(next.follow_up.topic.clone());
            }
        }
        Some(())
    }

    /// Only a review shows that a wait is over, as the trait allows.
    fn review(&self, tables: &mut Tables) {
        let now = tables.now();
        for Row { follow_up: FollowUp { due_at, .. }, due_set_at, .. } in &mut tables.outbox {
            if let Ok(step) = due_set_at.duration_since(now)
                && !self.has(Flaw::DueTimeUndated)
            {
                (*due_at, *due_set_at) = (due_at.map(|due| due - step), now);
            }
            if due_at.is_some_and(|due| due <= now) {
                *due_set_at = now;
            }
        }
    }

    fn lease(&self, tables: &mut Tables, wanted: &Wanted, lease: Duration) -> Vec<Leased> {
        let (now, cursor) = (tables.now(), tables.last_leased.clone());
        let is_due = |Row { follow_up, due_set_at, .. }: &&mut Row| {
            follow_up.due_at.is_some_and(|due| due <= *due_set_at)
                && (*due_set_at <= now || !self.has(Flaw::DueTimeUndated))
                && (follow_up.topic == wanted.topic || self.has(Flaw::TopicIgnored))
                && (follow_up.id > cursor || !self.has(Flaw::LeasesByCursor))
        };
        let is_retry =
            |row: &&mut Row| row.follow_up.attempts > 0 && !self.has(Flaw::RetriesUncounted);
        let (retries, mut first): (Vec<_>, Vec<_>) =
            tables.outbox.iter_mut().filter(is_due).partition(is_retry);
        first.retain(|row| row.follow_up.due_at >= wanted.since);

        let (mut leased, places) = (Vec::new(), wanted.places as usize);
        for (mut due, after, limit) in [
            (retries, &wanted.retries_after, wanted.retries as usize),
            (first, &wanted.first_attempts_after, places + wanted.ahead as usize),
        ] {
            let (mut after, mut bytes) = (after.clone(), 0);
            while self.has(Flaw::LeaseLimitIgnored)
                || leased.len() < limit
                    && (leased.len() < places || bytes < wanted.room || self.has(Flaw::RoomIgnored))
            {
                let next = due.iter().enumerate().min_by_key(|(_, Row { follow_up, .. })| {
                    let account = follow_up.request.account();
                    let turn = (account <= &*after, account);
                    (Some(turn).filter(|_| !self.has(Flaw::AccountsTakeNoTurns)), follow_up.due_at)
                });
                let Some((next, _)) = next else { break };
                let row = due.remove(next);
                (row.fence, row.due_set_at) = (row.fence + 1, now);
                row.follow_up.attempts += 1;
                (row.counted, row.follow_up.leased) = (leased.len() < places, true);
                row.follow_up.sent += u32::from(row.counted);
                if !self.has(Flaw::LeaseExcludesNobody) {
                    row.follow_up.due_at = Some(now + lease);
                }
                after = row.follow_up.request.account().into();
                bytes += row.body.len();
                leased.push(Leased::new(row.follow_up.clone(), row.fence, row.body.clone()));
            }
        }
        tables.last_leased = leased.last().map_or(cursor, |last| last.follow_up.id.clone());
        leased
    }
}

#[async_trait]
impl OutboxStore for Store {
    fn stage_follow_ups(transaction: &mut Self::Transaction, follow_ups: Vec<Enqueued>) {
        transaction.follow_ups = follow_ups;
    }

    async fn exchange(&self, exchange: &Exchange, _: Instant) -> Result<Exchanged, Error> {
        let Exchange { settlements, wanted, lease, review, .. } = exchange;
        assert!(settlements.is_sorted_by_key(|s| &s.id), "the ledger promises one order of locks");
        yield_now().await;
        let (database, tables) = (&self.0, &mut *self.0.tables());
        let mut exchanged = Exchanged::default();
        let mut settle = |tables: &mut Tables| {
            let released = &mut exchanged.released;
            let applied = settlements.iter().filter_map(|it| database.settle(tables, it, released));
            exchanged.settled += applied.count() as u64;
        };
        let settles_last = database.has(Flaw::LeasesBeforeSettling);
        if !settles_last {
            settle(tables);
        }
        if *review {
            database.review(tables);
        }
        exchanged.leased =
            wanted.iter().flat_map(|it| database.lease(tables, it, *lease)).collect();
        if settles_last {
            settle(tables);
        }
        Ok(exchanged)
    }

    async fn unsettled(&self, after: &str, limit: u32, _: Instant) -> Result<Vec<FollowUp>, Error> {
        let mut page = open(&self.0.tables());
        page.retain(|follow_up| *follow_up.id > *after);
        page.sort_by(|a, b| a.id.cmp(&b.id));
        page.truncate(limit as usize);
        Ok(page)
    }

    async fn backlog(&self, _: Instant) -> Result<Vec<Backlog>, Error> {
        let (tables, mut topics) = (self.0.tables(), BTreeMap::new());
        for found in open(&tables) {
            let standing = found.standing(tables.now());
            let FollowUp { topic, state, created_at, delay, due_at, .. } = found;
            let empty = Backlog::new(topic.clone(), 0, 0, Duration::ZERO);
            let backlog = topics.entry(topic).or_insert(empty);
            backlog.pending += u64::from(state == Delivery::Pending);
            backlog.dead += u64::from(state == Delivery::Dead);
            let age = tables.now().duration_since(created_at).unwrap_or_default();
            let age = age.saturating_sub(delay.unwrap_or_default());
            backlog.oldest = backlog.oldest.max(age);
            for (count, least) in backlog.older_than.iter_mut().zip(Backlog::AGES) {
                *count += u64::from(age >= least);
            }
            match standing {
                Some(Standing::Due) => {
                    let overdue = tables.now().duration_since(due_at.unwrap()).unwrap();
                    (backlog.due, backlog.oldest_due) =
                        (backlog.due + 1, backlog.oldest_due.max(overdue));
                }
                Some(Standing::UnderWay) => backlog.under_way += 1,
                Some(Standing::Failing) => backlog.failing += 1,
                Some(Standing::WaitingInLine) => backlog.waiting_in_line += 1,
                Some(Standing::Delayed) => backlog.delayed += 1,
                _ => {}
            }
        }
        Ok(topics.into_values().collect())
    }

    async fn clean(
        &self,
        topic: &str,
        age: Duration,
        limit: u32,
        _: Instant,
    ) -> Result<u64, Error> {
        let mut tables = self.0.tables();
        let (now, by_creation) = (tables.now(), self.0.has(Flaw::CleansByCreation));
        let old = tables.outbox.extract_if(.., |row| {
            let since = if by_creation { Some(row.follow_up.created_at) } else { row.settled_at };
            row.follow_up.topic == topic && since.is_some_and(|since| since + age <= now)
        });
        Ok(old.take(limit as usize).count() as u64)
    }
}

fn open(tables: &Tables) -> Vec<FollowUp> {
    let open = tables.outbox.iter().filter(|row| row.settled_at.is_none());
    open.map(|row| row.shown(tables.now())).collect()
}
