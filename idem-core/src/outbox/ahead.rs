//! First attempts that a topic has leased before it has places for them, so that quick deliveries
//! need not wait for a slow database.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use tokio::time::Instant;

use super::relay::Limits;
use crate::store::Leased;

const MOST: u32 = 1000;
const MOST_BYTES: usize = 4 << 20;
/// How long one may wait here for a place. It is short because no skip or erasure can stop a leased
/// follow-up, and no other relay can take it.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// It leases ahead enough to keep delivering for as long as this many exchanges take.
const EXCHANGES: u32 = 4;

pub(super) struct Ahead {
    /// Each account's waiting follow-ups, with the time by which each has to start.
    accounts: BTreeMap<String, VecDeque<(Leased, Instant)>>,
    last_turn: String,
    count: u32,
    bytes: usize,
    /// No waiting follow-up has to start sooner than this.
    stale_at: Option<Instant>,
    /// About how many deliveries had ended within `window` before `counted_at`.
    pace: f64,
    counted_at: Instant,
    window: Duration,
    /// How long a delivery has been taking.
    usual: Duration,
    /// How long the waiting deliveries may take, all added up.
    most_work: Duration,
}

impl Ahead {
    pub fn new(now: Instant) -> Self {
        Self {
            accounts: BTreeMap::new(),
            last_turn: String::new(),
            count: 0,
            bytes: 0,
            stale_at: None,
            pace: 0.0,
            counted_at: now,
            window: Duration::ZERO,
            usual: Duration::ZERO,
            most_work: Duration::ZERO,
        }
    }

    /// How many more to lease. It grows while deliveries end quickly, and falls to none when they hang.
    pub fn lacks(&self, now: Instant) -> u32 {
        if self.room() == 0 || self.most_work.is_zero() {
            return 0;
        }
        let wanted = self.pace_at(now).min(self.most_work.div_duration_f64(self.usual));
        (wanted as u32).min(MOST).saturating_sub(self.count)
    }

    pub fn room(&self) -> usize {
        MOST_BYTES.saturating_sub(self.bytes)
    }

    pub fn stale_at(&self) -> Option<Instant> {
        self.stale_at.filter(|_| self.count > 0)
    }

    pub fn count_delivery(&mut self, took: Duration, now: Instant) {
        self.usual = if self.usual.is_zero() { took } else { (self.usual * 7 + took) / 8 };
        (self.pace, self.counted_at) = (self.pace_at(now) + 1.0, now);
    }

    fn pace_at(&self, now: Instant) -> f64 {
        if self.window.is_zero() {
            return 0.0;
        }
        self.pace * (-(now - self.counted_at).div_duration_f64(self.window)).exp()
    }

    /// Takes what came of an exchange that was sent at `sent`.
    pub fn add(&mut self, leased: Vec<Leased>, limits: &Limits, sent: Instant, now: Instant) {
        // Of the time by which the lease exceeds the time limit, half may be spent waiting here.
        // The other half is for settling.
        let spare = limits.lease.saturating_sub(limits.time_limit) / 2;
        let start_by = (sent + spare).min(now + LONGEST_WAIT);
        self.window = (now - sent) * EXCHANGES;
        self.most_work = match limits.attempts {
            // A crash costs each waiting follow-up an attempt. If that were its only one, it would
            // be dead without ever being sent.
            1 => Duration::ZERO,
            _ => ((start_by - now) / 2).saturating_mul(limits.concurrency),
        };
        self.stale_at = Some(self.stale_at().map_or(start_by, |at| at.min(start_by)));
        for leased in leased {
            self.count += 1;
            self.bytes += leased.body.len();
            let account = self.accounts.entry(leased.follow_up.request.account().into());
            account.or_default().push_back((leased, start_by));
        }
    }

    /// Accounts take turns here too, so that one account's follow-up does not wait behind all that
    /// were leased ahead for another.
    pub fn take(&mut self) -> Option<Leased> {
        let mut later = self.accounts.range::<str, _>((Excluded(&*self.last_turn), Unbounded));
        let (account, _) = later.next().or_else(|| self.accounts.first_key_value())?;
        self.last_turn.clone_from(account);
        let waiting = self.accounts.get_mut(&self.last_turn)?;
        let (leased, _) = waiting.pop_front()?;
        if waiting.is_empty() {
            self.accounts.remove(&self.last_turn);
        }
        self.count -= 1;
        self.bytes -= leased.body.len();
        Some(leased)
    }

    /// Removes those that have waited too long.
    pub fn take_stale(&mut self, now: Instant) -> Vec<Leased> {
        let mut stale = Vec::new();
        if self.stale_at().is_some_and(|at| at <= now) {
            self.accounts.retain(|_, waiting| {
                let (late, rest) = waiting.drain(..).partition(|(_, start_by)| *start_by <= now);
                *waiting = rest;
                stale.extend(VecDeque::into_iter(late).map(|(leased, _)| leased));
                !waiting.is_empty()
            });
            self.stale_at = self.accounts.values().flatten().map(|(_, start_by)| *start_by).min();
            self.count -= stale.len() as u32;
            self.bytes -= stale.iter().map(|leased| leased.body.len()).sum::<usize>();
        }
        stale
    }
}
