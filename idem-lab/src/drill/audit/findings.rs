//! The rules' names, and an audit under way.

use std::collections::{HashMap, HashSet};

use crate::drill::books::{Books, Entry, Receipt};
use crate::drill::evidence::Told;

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
    EscapeIsHeld,
    OneJobIsStarted,
    WakeIsHeard,
    FailureIsAnnounced,
    AttemptIsMadeOnce,
    BulkActionKeepsToItsScope,
    BulkActionIsWhole,
    BulkActionIsRecorded,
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

pub struct Audit<'a> {
    pub books: &'a Books,
    pub found: Vec<Violation>,
    by_request: HashMap<i64, Vec<&'a Entry>>,
}

impl<'a> Audit<'a> {
    pub fn new(books: &'a Books) -> Self {
        let mut by_request = HashMap::<_, Vec<_>>::new();
        books
            .entries
            .iter()
            .for_each(|entry| by_request.entry(entry.request).or_default().push(entry));
        Self { books, found: Vec::new(), by_request }
    }

    pub fn require(&mut self, rule: Rule, is_kept: bool, detail: impl FnOnce() -> String) {
        if !is_kept {
            self.found.push(Violation { rule, detail: detail() });
        }
    }

    pub fn rows(&self, request: i64) -> Vec<&'a Entry> {
        self.by_request.get(&request).cloned().unwrap_or_default()
    }

    pub fn row(&self, request: i64, step: &str) -> Option<&'a Entry> {
        self.rows(request).into_iter().find(|entry| entry.step == step)
    }

    /// The row that a request's result names.
    pub fn last_row(&self, request: i64) -> Option<&'a Entry> {
        self.row(request, "placed").or_else(|| self.row(request, "confirmed"))
    }

    pub fn state(&self, request: i64) -> &'a str {
        self.books.receipts.get(&request).map_or("absent", |receipt| &receipt.state)
    }
}

pub fn requests_told(told: &[Told], wanted: impl Fn(&Told) -> bool) -> HashSet<i64> {
    told.iter().filter(|told| wanted(told)).map(|told| told.attempt.order.request).collect()
}

pub fn is_finished(receipt: &Receipt) -> bool {
    ["completed", "expired"].contains(&&*receipt.state)
}
