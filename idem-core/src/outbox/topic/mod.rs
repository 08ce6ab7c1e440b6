//! One topic's places, each of which runs one delivery at a time: what to lease for them, and what
//! goes next. There is no I/O here.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::ahead::Ahead;
use super::relay::Limits;
use crate::store::{CHUNK_ROWS, Exchange, Leased, Settlement, Wanted};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    First,
    Retry,
}

impl Kind {
    pub fn of(leased: &Leased) -> Self {
        if leased.follow_up.attempts > 1 { Self::Retry } else { Self::First }
    }
}

pub(super) struct Topic {
    limits: Limits,
    first: Lane,
    retries: Lane,
    last_started: Kind,
    /// What the exchanges under way have asked for.
    asked: Ask,
    ahead: Ahead,
    progress: Progress,
    /// The settlements for the next exchange to store.
    ended: Vec<Settlement>,
}

/// The deliveries of one kind.
#[derive(Default)]
struct Lane {
    running: u32,
    /// Some may have come due since the last exchange was sent.
    has_news: bool,
    /// The last exchange got all that it asked for.
    has_backlog: bool,
    /// The account that had the last turn.
    after: String,
}

/// The counts of a [`Wanted`].
#[derive(Clone, Copy, Default)]
struct Ask {
    places: u32,
    retries: u32,
    ahead: u32,
}

/// How far a backlog of first attempts has been leased, so that the store can go on from there.
/// While an old snapshot is open, PostgreSQL keeps the index entries of delivered follow-ups, and a
/// search from the start would walk them all.
#[derive(Default)]
struct Progress {
    /// The oldest that was leased in the last whole round of the accounts.
    since: Option<SystemTime>,
    /// The oldest in this round, if it has been watched from its start.
    in_round: Option<SystemTime>,
}

impl Lane {
    fn may_be_due(&self) -> bool {
        self.has_news || self.has_backlog
    }

    fn note(&mut self, leased: &[Leased], is_full: bool) {
        self.has_backlog = is_full;
        // An exchange that was sent earlier may yet return less than it asked for, and clear
        // `has_backlog`. This makes sure that the topic still asks once more.
        self.has_news |= is_full;
        if let Some(last) = leased.last() {
            last.follow_up.request.account().clone_into(&mut self.after);
        }
    }
}

impl Progress {
    fn note(&mut self, leased: &[Leased], after: &str) {
        let Some(oldest) = leased.iter().map(|it| it.follow_up.created_at).min() else { return };
        self.in_round = self.in_round.min(Some(oldest));
        if leased.iter().any(|it| it.follow_up.request.account() <= after) {
            self.since = self.in_round.replace(oldest);
        }
    }
}

impl Topic {
    pub fn new(limits: Limits, now: Instant) -> Self {
        Self {
            limits,
            first: Lane::default(),
            retries: Lane::default(),
            last_started: Kind::First,
            asked: Ask::default(),
            ahead: Ahead::new(now),
            progress: Progress::default(),
            ended: Vec::new(),
        }
    }

    pub fn wake(&mut self) {
        self.first.has_news = true;
    }

    pub fn poll(&mut self) {
        (self.first.has_news, self.retries.has_news) = (true, true);
        self.progress = Progress::default();
    }

    pub fn stale_at(&self) -> Option<Instant> {
        self.ahead.stale_at()
    }

    /// How many places retries get while first attempts are waiting too, and how many they get at
    /// most.
    fn shares_of_retries(&self) -> (u32, u32) {
        match self.limits.concurrency {
            1 => (u32::from(self.last_started == Kind::First), 1),
            places => (places.div_ceil(4), places - places.div_ceil(4)),
        }
    }

    fn free(&self) -> u32 {
        self.limits.concurrency.saturating_sub(self.first.running + self.retries.running)
    }

    /// How many more retries it takes to fill `share` places, if any may be due.
    fn retries_to_fill(&self, share: u32) -> u32 {
        let taken = self.retries.running + self.asked.retries;
        if self.retries.may_be_due() { share.saturating_sub(taken) } else { 0 }
    }

    fn ask(&self, now: Instant) -> Ask {
        let places = self.free().saturating_sub(self.asked.places).min(CHUNK_ROWS);
        let (least, most) = self.shares_of_retries();
        let retries = self.retries_to_fill(if self.first.has_backlog { least } else { most });
        let ahead = self.ahead.lacks(now).saturating_sub(self.asked.ahead);
        Ask { places, retries: retries.min(places), ahead: ahead.min(CHUNK_ROWS - places) }
    }

    /// If it has a reason for an exchange, how many follow-ups that is likely to move.
    pub fn work(&self, leasing: bool, now: Instant) -> Option<usize> {
        let Ask { places, retries, ahead } = if leasing { self.ask(now) } else { Ask::default() };
        let wants = retries > 0 || self.first.may_be_due() && places + ahead > 0;
        let expected = if self.first.has_backlog { places + ahead } else { 0 };
        (wants || !self.ended.is_empty()).then_some(self.ended.len() + expected as usize)
    }

    pub fn hand_in(&mut self, exchange: &mut Exchange) {
        let count = self.ended.len().min(CHUNK_ROWS as usize);
        exchange.settlements.extend(self.ended.drain(..count));
    }

    /// What to ask for. Each is answered by [`receive`](Self::receive) or [`fail`](Self::fail).
    pub fn want(&mut self, name: &str, now: Instant) -> Wanted {
        let Ask { places, retries, ahead } = self.ask(now);
        self.asked.places += places;
        self.asked.retries += retries;
        self.asked.ahead += ahead;
        self.first.has_news = false;
        self.retries.has_news &= retries == 0;
        Wanted {
            topic: name.into(),
            places,
            retries,
            ahead,
            room: self.ahead.room(),
            retries_after: self.retries.after.clone(),
            first_attempts_after: self.first.after.clone(),
            since: self.progress.since,
        }
    }

    fn answered(&mut self, wanted: &Wanted) {
        self.asked.places -= wanted.places;
        self.asked.retries -= wanted.retries;
        self.asked.ahead -= wanted.ahead;
    }

    /// Takes the failure of an exchange. The topic then asks for nothing until it is woken or
    /// polled.
    pub fn fail(&mut self, wanted: &Wanted) {
        self.answered(wanted);
        (self.first.has_backlog, self.retries.has_backlog) = (false, false);
    }

    /// Takes what was leased, and gives the deliveries to start in the places that were asked for.
    pub fn receive(
        &mut self,
        wanted: &Wanted,
        leased: Vec<Leased>,
        sent: Instant,
        now: Instant,
    ) -> Vec<Leased> {
        self.answered(wanted);
        if now + self.limits.time_limit > sent + self.limits.lease && !leased.is_empty() {
            tracing::warn!(
                "leasing took so long that the lease does not cover a delivery; raise the lease"
            );
            leased.iter().for_each(|leased| self.give_back(leased));
            return Vec::new();
        }
        let count = leased.len() as u32;
        let (mut starting, first): (Vec<_>, Vec<_>) =
            leased.into_iter().partition(|leased| Kind::of(leased) == Kind::Retry);
        if wanted.retries > 0 {
            self.retries.note(&starting, starting.len() as u32 >= wanted.retries);
        }
        let bytes: usize = first.iter().map(|leased| leased.body.len()).sum();
        let is_full = count >= wanted.places
            && (count - wanted.places >= wanted.ahead || bytes >= wanted.room);
        self.first.note(&first, is_full);
        if is_full {
            self.progress.note(&first, &wanted.first_attempts_after);
        } else {
            // A search from `since` misses an older follow-up that committed late, so search once
            // more from the start.
            self.first.has_news |= wanted.since.is_some();
            self.progress = Progress::default();
        }

        self.ahead.add(first, &self.limits, sent, now);
        let places = wanted.places.min(self.free().saturating_sub(self.asked.retries)) as usize;
        let left = places.saturating_sub(starting.len());
        starting.extend(std::iter::from_fn(|| self.ahead.take()).take(left));
        starting
    }

    /// One that was leased ahead, if it has a place now. A retry is never leased ahead, since a crash
    /// could then use up its attempts. So places are kept free for those that may be due.
    pub fn take_waiting(&mut self) -> Option<Leased> {
        let kept = self.asked.retries + self.retries_to_fill(self.shares_of_retries().0);
        if self.free() > kept { self.ahead.take() } else { None }
    }

    pub fn start(&mut self, kind: Kind) {
        self.lane(kind).running += 1;
        self.last_started = kind;
    }

    pub fn end(
        &mut self,
        kind: Kind,
        settlement: Option<Settlement>,
        took: Duration,
        now: Instant,
    ) {
        self.lane(kind).running -= 1;
        self.ahead.count_delivery(took, now);
        self.ended.extend(settlement);
    }

    pub fn give_back(&mut self, leased: &Leased) {
        self.ended.push(Settlement::giving_back(leased));
        self.progress = Progress::default();
    }

    /// Gives back what has waited too long for a place, or all that waits.
    pub fn give_back_waiting(&mut self, all: bool, now: Instant) {
        let waiting = match all {
            true => std::iter::from_fn(|| self.ahead.take()).collect(),
            false => self.ahead.take_stale(now),
        };
        waiting.iter().for_each(|leased| self.give_back(leased));
    }

    fn lane(&mut self, kind: Kind) -> &mut Lane {
        match kind {
            Kind::First => &mut self.first,
            Kind::Retry => &mut self.retries,
        }
    }
}

#[cfg(test)]
mod tests;
