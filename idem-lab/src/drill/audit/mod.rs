//! The auditor. It uses nothing of idem: it compares what clients were told, and what the provider
//! and the warehouse saw, with the rows in the database.

mod follow_ups;
mod operators;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::books::{Books, Entry, Receipt};
use super::messages::{Attempt, Charge, Kind, Pick, Reply};

/// Everything that happened outside the database.
#[derive(Default)]
pub struct Evidence {
    pub told: Vec<Told>,
    pub charges: Vec<Charge>,
    /// How many calls to the provider each request made.
    pub calls: HashMap<i64, usize>,
    /// In order of arrival, repeats included.
    pub deliveries: Vec<Delivery>,
    /// When the ledger's clock was being stepped forward.
    pub leaps: Vec<RangeInclusive<i64>>,
    /// When it was being stepped back, and some sessions still had the old one.
    pub two_clocks: Vec<RangeInclusive<i64>>,
}

#[derive(Clone)]
pub struct Told {
    pub attempt: Attempt,
    pub reply: Reply,
    /// Attempts from this number on were sent after the reply.
    pub before: i64,
}

#[derive(Clone)]
pub struct Delivery {
    pub id: String,
    pub pick: Pick,
    pub at: i64,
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
    AllOrNothing,
    LineIsInOrder,
    DelayIsKept,
    HeldJobWaits,
    CancelledJobStops,
    NothingEscapes,
    VoidedNeverRuns,
    ErasedNeverReplays,
    ForgottenNeverRuns,
    SubscriberAgrees,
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
    audit.effects(&evidence.told);
    audit.sets();
    audit.replies(&evidence.told);
    audit.answers(&evidence.told);
    audit.deliveries(&evidence.deliveries);
    audit.lines(evidence);
    audit.delays(evidence);
    audit.charges(&evidence.charges);
    audit.operators(evidence);
    audit.found
}

/// Those, and the rules that hold once the workers have had time to finish everything.
pub fn at_the_end(evidence: &Evidence, books: &Books) -> Vec<Violation> {
    let mut found = at_any_time(evidence, books);
    let arrived: HashSet<_> = evidence
        .deliveries
        .iter()
        .map(|Delivery { pick, .. }| (pick.mark, pick.position))
        .collect();
    for entry in &books.entries {
        if !(0..entry.follow_ups).all(|position| arrived.contains(&(entry.mark, position))) {
            let detail = format!("request {}: a follow-up never arrived", entry.request);
            found.push(Violation { rule: Rule::FollowUpIsDelivered, detail });
        }
    }
    let confirmed: HashSet<_> = books.entries.iter().map(|entry| &entry.charge).collect();
    let cancelled = requests_told(&evidence.told, |it| matches!(it.reply, Reply::Cancelled { .. }));
    let owed = evidence.charges.iter().filter(|charge| !cancelled.contains(&charge.request));
    for charge in owed.filter(|charge| !confirmed.contains(&charge.key)) {
        let detail = format!("{charge:?} paid for nothing");
        found.push(Violation { rule: Rule::OneCharge, detail });
    }
    if books.unfinished > 0 {
        let detail = format!("{} follow-ups, jobs or sweeps never finished", books.unfinished);
        found.push(Violation { rule: Rule::NothingStuck, detail });
    }
    found
}

/// Compares the tables' checksums on a publisher and its subscriber.
pub fn of_subscriber(
    published: &BTreeMap<String, [String; 2]>,
    copied: &BTreeMap<String, [String; 2]>,
) -> Vec<Violation> {
    let differing = published.iter().filter(|(table, sum)| copied.get(*table) != Some(sum));
    let violation = |(table, sum)| {
        let detail = format!("{table} has {sum:?}, and its copy {:?}", copied.get(table));
        Violation { rule: Rule::SubscriberAgrees, detail }
    };
    differing.map(violation).collect()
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
    evidence.told.retain(|told| !lost_receipt(told.attempt.order.request));
    evidence.deliveries.retain(|delivery| !lost_rows.contains(&delivery.pick.mark));
    evidence.charges.retain(|charge| knows_key(promoted, charge) || !knows_key(old, charge));
}

fn requests_told(told: &[Told], wanted: impl Fn(&Told) -> bool) -> HashSet<i64> {
    told.iter().filter(|told| wanted(told)).map(|told| told.attempt.order.request).collect()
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
        self.rows(request).into_iter().find(|entry| ["placed", "confirmed"].contains(&&*entry.step))
    }

    fn state(&self, request: i64) -> &'a str {
        self.books.receipts.get(&request).map_or("absent", |receipt| &receipt.state)
    }

    fn effects(&mut self, told: &[Told]) {
        let forgotten = requests_told(told, |told| told.reply == Reply::Forgotten);
        let mut seen = HashSet::new();
        for Entry { request, step, .. } in &self.books.entries {
            self.require(Rule::OneEffect, seen.insert((request, step)), || {
                format!("request {request} was {step} twice")
            });
            let receipt = self.books.receipts.get(request);
            let recorded = receipt.is_some_and(|receipt| step != "placed" || is_finished(receipt));
            let excused = step == "escaped" || forgotten.contains(request);
            self.require(Rule::OrderWithReceipt, recorded || excused, || {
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

    fn sets(&mut self) {
        let mut found = HashMap::<_, usize>::new();
        for set in self.books.entries.iter().filter_map(|entry| entry.set) {
            *found.entry(set).or_default() += 1;
        }
        for ((first, written), stored) in found {
            self.require(Rule::AllOrNothing, stored == written, || {
                format!("attempt {first} wrote {written} rows together, and {stored} are there")
            });
        }
    }

    fn replies(&mut self, told: &[Told]) {
        for Told { attempt: attempt @ Attempt { number, order, .. }, reply, .. } in told {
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
                    let may_lapse =
                        matches!(order.kind, Kind::Brief | Kind::Erased | Kind::Forgotten);
                    self.require(Rule::RefusalIsTrue, may_lapse && last_row.is_some(), detail);
                }
                Reply::Voided => {
                    self.require(Rule::RefusalIsTrue, order.kind == Kind::Voided, detail)
                }
                Reply::Held => {
                    let may_be = matches!(order.kind, Kind::HeldJob | Kind::CancelledJob);
                    self.require(Rule::RefusalIsTrue, may_be, detail);
                }
                Reply::Failed => {
                    let may_be = order.kind == Kind::CancelledJob;
                    let failed = self.state(order.request) == "failed";
                    self.require(Rule::RefusalIsTrue, may_be && failed, detail);
                }
                Reply::Ended => {
                    self.require(Rule::RefusalIsTrue, order.kind == Kind::Escaping, detail)
                }
                // Every fault passes, so none excuses an error that says to give up.
                Reply::Fatal(_) => self.require(Rule::RefusalIsTrue, false, detail),
                _ => {}
            }
            let may_have_written = matches!(
                reply,
                Reply::Answer { replayed: false, .. } | Reply::CommitUnknown | Reply::Silence
            );
            let wrote = rows.iter().any(|entry| entry.mark == *number && entry.step != "escaped");
            self.require(Rule::RolledBackIsAbsent, may_have_written || !wrote, detail);
        }
    }

    fn answers(&mut self, told: &[Told]) {
        let (mut answers, mut firsts) = (HashMap::new(), HashSet::new());
        for Told { attempt, reply, .. } in told {
            let Reply::Answer { mark, quantity, replayed } = *reply else { continue };
            let request = attempt.order.request;
            let same = *answers.entry(request).or_insert((mark, quantity)) == (mark, quantity);
            let first_once = replayed || firsts.insert(request);
            self.require(Rule::AnswerNeverChanges, same && first_once, || {
                format!("{attempt:?} was told {reply:?}, unlike an earlier one")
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
