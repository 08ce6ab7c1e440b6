//! The rules for every request, and for what its clients were told.

use std::collections::{HashMap, HashSet};

use super::findings::{Audit, Rule, is_finished, requests_told};
use crate::drill::books::Entry;
use crate::drill::evidence::Told;
use crate::drill::messages::{Attempt, Kind, Mode, Reply};

impl Audit<'_> {
    pub(super) fn effects(&mut self, told: &[Told]) {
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

    pub(super) fn sets(&mut self) {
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

    pub(super) fn replies(&mut self, told: &[Told]) {
        for Told { attempt: attempt @ Attempt { number, order, .. }, reply, .. } in told {
            let detail = || format!("{attempt:?} was told {reply:?}");
            let (rows, last_row) = (self.rows(order.request), self.last_row(order.request));
            let receipt = self.books.receipts.get(&order.request);
            let is_ours = |entry: &&Entry| entry.quantity == order.quantity;
            let may_fail = matches!(
                order.kind,
                Kind::CancelledJob | Kind::Escaping(Mode::Joined | Mode::Step)
            );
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
                    let may_be =
                        may_fail || matches!(order.kind, Kind::HeldJob | Kind::StrandedJob);
                    self.require(Rule::RefusalIsTrue, may_be, detail);
                }
                Reply::Failed => {
                    let failed = self.state(order.request) == "failed";
                    self.require(Rule::RefusalIsTrue, may_fail && failed, detail);
                }
                Reply::Ended => self.require(
                    Rule::RefusalIsTrue,
                    matches!(order.kind, Kind::Escaping(_)),
                    detail,
                ),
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

    pub(super) fn answers(&mut self, told: &[Told]) {
        let (mut answers, mut firsts) = (HashMap::new(), HashSet::new());
        for Told { attempt, reply, .. } in told {
            let Reply::Answer { mark, quantity, ref refund, replayed } = *reply else { continue };
            let (request, result) = (attempt.order.request, (mark, quantity, refund));
            let same = *answers.entry(request).or_insert(result) == result;
            let first_once = replayed || firsts.insert(request);
            self.require(Rule::AnswerNeverChanges, same && first_once, || {
                format!("{attempt:?} was told {reply:?}, unlike an earlier one")
            });
        }
    }
}
