//! The rules for what reached the warehouse.

use std::collections::{HashMap, HashSet};

use super::findings::{Audit, Rule, requests_told};
use crate::drill::evidence::{Delivery, Evidence};
use crate::drill::messages::{DELAY, Kind, Pick, Reply, account};

/// The ledger's times are cut to whole milliseconds.
const ROUNDING_MICROS: i64 = 2000;

impl Audit<'_> {
    /// Each came from a committed row, after the one before it, and always under one id of its own.
    pub(super) fn deliveries(&mut self, deliveries: &[Delivery]) {
        let (mut ids, mut bodies) = (HashMap::new(), HashMap::new());
        for Delivery { id, pick: pick @ Pick { request, mark, position, .. }, .. } in deliveries {
            let rows = self.rows(*request);
            let committed = rows.iter().any(|row| row.mark == *mark && *position < row.follow_ups);
            let in_order =
                pick.unordered || *position == 0 || ids.contains_key(&(*mark, position - 1));
            let body = (*mark, *position);
            let one_id =
                *ids.entry(body).or_insert(id) == id && *bodies.entry(id).or_insert(body) == body;
            self.require(Rule::FollowUpIsGenuine, committed && in_order && one_id, || {
                format!("{pick:?}: committed {committed}, in order {in_order}, one id {one_id}")
            });
        }
    }

    /// Whether a stranded order's follow-ups arrive is up to an operator, so those have other rules.
    pub(super) fn arrivals(&mut self, evidence: &Evidence) {
        let stranded = requests_told(&evidence.told, |it| it.attempt.order.kind == Kind::Stranded);
        let arrived = evidence.deliveries.iter().map(|it| (it.pick.mark, it.pick.position));
        let arrived = HashSet::<_>::from_iter(arrived);
        for entry in self.books.entries.iter().filter(|entry| !stranded.contains(&entry.request)) {
            let all =
                (0..entry.follow_ups).all(|position| arrived.contains(&(entry.mark, position)));
            self.require(Rule::FollowUpIsDelivered, all, || {
                format!("request {}: a follow-up never arrived", entry.request)
            });
        }
    }

    /// A repeat means that two relays had one lease, or that one gave back a message that it had sent.
    pub(super) fn tries(&mut self, tries: &[(String, u32)]) {
        let mut made = HashSet::new();
        for (id, attempt) in tries {
            self.require(Rule::AttemptIsMadeOnce, made.insert((id, attempt)), || {
                format!("attempt {attempt} at message {id} was made twice")
            });
        }
    }

    /// An order that was answered before another was sent has committed before it. And one commit's
    /// follow-ups are next to each other in their line. Only first arrivals count.
    pub(super) fn lines(&mut self, evidence: &Evidence) {
        let mut answered = HashMap::new();
        for told in evidence.told.iter().filter(|told| told.attempt.order.line.is_some()) {
            if let Reply::Answer { mark, .. } = told.reply {
                let before = answered.entry(mark).or_insert(told.before);
                *before = told.before.min(*before);
            }
        }
        let (mut arrived, mut lines) = (HashSet::new(), HashMap::new());
        for Delivery { pick, .. } in &evidence.deliveries {
            let Some(line) = pick.line else { continue };
            if !arrived.insert((pick.mark, pick.position)) {
                continue;
            }
            // A mark is the number of the attempt that wrote it.
            let (newest, last) = lines.entry((account(pick.request), line)).or_insert((-1, -1));
            let overtaken = answered.get(&pick.mark).is_some_and(|before| *newest >= *before);
            let parted = pick.position > 0 && *last != pick.mark;
            self.require(Rule::LineIsInOrder, !overtaken && !parted, || {
                format!("{pick:?} came after attempt {newest}'s, and just after attempt {last}'s")
            });
            (*newest, *last) = (pick.mark.max(*newest), pick.mark);
        }
    }

    /// Only a clock that steps forward may cut a delay short.
    pub(super) fn delays(&mut self, evidence: &Evidence) {
        for Delivery { pick, at, .. } in &evidence.deliveries {
            let Some(began) = pick.delayed_at else { continue };
            let waited = at - began + ROUNDING_MICROS >= DELAY.as_micros() as i64;
            let leapt =
                || evidence.leaps.iter().any(|leap| leap.start() <= at && began <= *leap.end());
            let by_old_clock = || evidence.two_clocks.iter().any(|step| step.contains(at));
            self.require(Rule::DelayIsKept, waited || leapt() || by_old_clock(), || {
                format!("{pick:?} arrived after {} ms", (at - began) / 1000)
            });
        }
    }
}
