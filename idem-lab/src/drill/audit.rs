//! The auditor. It uses nothing of idem: it compares what clients were told, and what the provider
//! and the warehouse saw, with the rows in the database.

use std::collections::{HashMap, HashSet};

use super::books::{Books, Entry, Receipt};
use super::messages::{Attempt, Charge, Kind, Pick, Reply};

/// Everything that happened outside the database.
#[derive(Default)]
pub struct Evidence {
    pub told: Vec<(Attempt, Reply)>,
    pub charges: Vec<Charge>,
    /// Message ids and bodies, in order of arrival.
    pub deliveries: Vec<(String, Pick)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OneEffect,
    OrderWithReceipt,
    AcknowledgedIsPresent,
    AnswerNeverChanges,
    OnePayload,
    RefusalIsTrue,
    RolledBackIsAbsent,
    FollowUpIsGenuine,
    FollowUpIsDelivered,
    OneCharge,
    NothingStuck,
}

#[derive(Debug)]
pub struct Violation {
    pub rule: Rule,
    pub detail: String,
}

/// The rules that hold at every moment, such as just after a crash.
pub fn at_any_time(evidence: &Evidence, books: &Books) -> Vec<Violation> {
    let mut audit = Audit { books, by_request: HashMap::new(), found: Vec::new() };
    for entry in &books.entries {
        audit.by_request.entry(entry.request).or_default().push(entry);
    }
    audit.effects();
    audit.replies(&evidence.told);
    audit.answers(&evidence.told);
    audit.deliveries(&evidence.deliveries);
    audit.charges(&evidence.charges);
    audit.found
}

/// Those, and the rules that hold once the workers have had time to finish everything.
pub fn at_the_end(evidence: &Evidence, books: &Books) -> Vec<Violation> {
    let mut found = at_any_time(evidence, books);
    let arrived: HashSet<_> =
        evidence.deliveries.iter().map(|(_, pick)| (pick.mark, pick.position)).collect();
    for entry in &books.entries {
        if !(0..entry.follow_ups).all(|position| arrived.contains(&(entry.mark, position))) {
            let detail = format!("request {}: a follow-up never arrived", entry.request);
            found.push(Violation { rule: Rule::FollowUpIsDelivered, detail });
        }
    }
    let confirmed: HashSet<_> = books.entries.iter().map(|entry| &entry.charge).collect();
    for charge in evidence.charges.iter().filter(|charge| !confirmed.contains(&charge.key)) {
        let detail = format!("{charge:?} paid for nothing");
        found.push(Violation { rule: Rule::OneCharge, detail });
    }
    if books.unfinished > 0 {
        let detail = format!("{} follow-ups, jobs or sweeps never finished", books.unfinished);
        found.push(Violation { rule: Rule::NothingStuck, detail });
    }
    found
}

/// Removes from `evidence` what an asynchronous failover took back, and nothing else: whatever rests
/// on a commit that the old primary had and the promoted standby lacks.
pub fn excuse_losses(evidence: &mut Evidence, old: &Books, promoted: &Books) {
    let marks = |books: &Books| HashSet::<_>::from_iter(books.entries.iter().map(|row| row.mark));
    let lost_rows = &marks(old) - &marks(promoted);
    let lost_receipt = |request: i64| {
        let finished = |books: &Books| books.receipts.get(&request).map(is_finished);
        finished(promoted) < finished(old)
    };
    // A job that no longer knows its key will charge again under a new one.
    let knows_key = |books: &Books, Charge { request, key, .. }: &Charge| {
        books.receipts.get(request).is_some_and(|receipt| receipt.journal.contains(key))
            || books.entries.iter().any(|entry| entry.charge == *key)
    };
    evidence.told.retain(|(attempt, _)| !lost_receipt(attempt.order.request));
    evidence.deliveries.retain(|(_, pick)| !lost_rows.contains(&pick.mark));
    evidence.charges.retain(|charge| knows_key(promoted, charge) || !knows_key(old, charge));
}

fn is_finished(receipt: &Receipt) -> bool {
    ["completed", "expired"].contains(&&*receipt.state)
}

struct Audit<'a> {
    books: &'a Books,
    by_request: HashMap<i64, Vec<&'a Entry>>,
    found: Vec<Violation>,
}

impl<'a> Audit<'a> {
    fn require(&mut self, rule: Rule, holds: bool, detail: impl FnOnce() -> String) {
        if !holds {
            self.found.push(Violation { rule, detail: detail() });
        }
    }

    fn rows(&self, request: i64) -> Vec<&'a Entry> {
        self.by_request.get(&request).cloned().unwrap_or_default()
    }

    /// The row that a request's result names.
    fn last_row(&self, request: i64) -> Option<&'a Entry> {
        self.rows(request).into_iter().find(|entry| entry.step != "reserved")
    }

    fn effects(&mut self) {
        let mut seen = HashSet::new();
        for Entry { request, step, .. } in &self.books.entries {
            self.require(Rule::OneEffect, seen.insert((request, step)), || {
                format!("request {request} was {step} twice")
            });
            let receipt = self.books.receipts.get(request);
            let recorded = receipt.is_some_and(|receipt| step != "placed" || is_finished(receipt));
            self.require(Rule::OrderWithReceipt, recorded, || {
                format!("request {request} was {step}, and has no receipt")
            });
        }
        for (&request, receipt) in &self.books.receipts {
            let whole = !is_finished(receipt) || self.last_row(request).is_some();
            self.require(Rule::OrderWithReceipt, whole, || {
                format!("request {request} has a receipt and no order")
            });
        }
    }

    fn replies(&mut self, told: &[(Attempt, Reply)]) {
        for (attempt @ Attempt { number, order, .. }, reply) in told {
            let detail = || format!("{attempt:?} was told {reply:?}");
            let (rows, last_row) = (self.rows(order.request), self.last_row(order.request));
            let receipt = self.books.receipts.get(&order.request);
            let is_ours = |entry: &&Entry| entry.quantity == order.quantity;
            match *reply {
                Reply::Answer { mark, quantity, .. } => {
                    let present = rows.iter().any(|entry| entry.mark == mark);
                    self.require(Rule::AcknowledgedIsPresent, present, detail);
                    let ours = quantity == order.quantity && rows.iter().all(is_ours);
                    self.require(Rule::OnePayload, ours, detail);
                }
                Reply::Accepted => {
                    self.require(Rule::AcknowledgedIsPresent, receipt.is_some(), detail);
                    self.require(Rule::OnePayload, rows.iter().all(is_ours), detail);
                }
                Reply::Mismatch => {
                    let taken = receipt.is_some() && !rows.iter().any(is_ours);
                    self.require(Rule::RefusalIsTrue, taken, detail);
                }
                Reply::Expired => {
                    let lapsed = order.kind == Kind::Brief && last_row.is_some();
                    self.require(Rule::RefusalIsTrue, lapsed, detail);
                }
                // Every fault passes, so none excuses an error that says to give up.
                Reply::Fatal(_) => self.require(Rule::RefusalIsTrue, false, detail),
                Reply::NotDone { .. } | Reply::CommitUnknown | Reply::Silence => {}
            }
            let may_have_written = matches!(
                reply,
                Reply::Answer { replayed: false, .. } | Reply::CommitUnknown | Reply::Silence
            );
            let wrote = rows.iter().any(|entry| entry.mark == *number);
            self.require(Rule::RolledBackIsAbsent, may_have_written || !wrote, detail);
        }
    }

    fn answers(&mut self, told: &[(Attempt, Reply)]) {
        let (mut answers, mut firsts) = (HashMap::new(), HashSet::new());
        for (attempt, reply) in told {
            let Reply::Answer { mark, quantity, replayed } = *reply else { continue };
            let request = attempt.order.request;
            let same = *answers.entry(request).or_insert((mark, quantity)) == (mark, quantity);
            let first_once = replayed || firsts.insert(request);
            self.require(Rule::AnswerNeverChanges, same && first_once, || {
                format!("{attempt:?} was told {reply:?}, unlike an earlier one")
            });
        }
    }

    /// Each came from a committed row, after the one before it, and always under one id of its own.
    fn deliveries(&mut self, deliveries: &[(String, Pick)]) {
        let (mut ids, mut bodies) = (HashMap::new(), HashMap::new());
        for (id, pick @ Pick { request, mark, position }) in deliveries {
            let rows = self.rows(*request);
            let committed = rows.iter().any(|row| row.mark == *mark && *position < row.follow_ups);
            let in_order = *position == 0 || ids.contains_key(&(*mark, position - 1));
            let body = (*mark, *position);
            let one_id =
                *ids.entry(body).or_insert(id) == id && *bodies.entry(id).or_insert(body) == body;
            self.require(Rule::FollowUpIsGenuine, committed && in_order && one_id, || {
                format!("{pick:?}: committed {committed}, in order {in_order}, one id {one_id}")
            });
        }
    }

    fn charges(&mut self, charges: &[Charge]) {
        let mut by_request = HashMap::new();
        for charge in charges {
            let first = by_request.insert(charge.request, charge).is_none();
            self.require(Rule::OneCharge, first, || format!("{charge:?} is a second charge"));
        }
        for entry in self.books.entries.iter().filter(|entry| entry.step == "confirmed") {
            let paid = by_request.get(&entry.request).map(|charge| (&charge.key, charge.amount));
            self.require(Rule::OneCharge, paid == Some((&entry.charge, entry.quantity)), || {
                format!("request {} was confirmed without its charge", entry.request)
            });
        }
    }
}
