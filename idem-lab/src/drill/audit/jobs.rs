//! The rules for jobs: their charges, and how they start, wake and fail.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use super::findings::{Audit, Rule, requests_told};
use crate::drill::books::Books;
use crate::drill::evidence::{Evidence, Told};
use crate::drill::messages::{Charge, Errand, JobName, Kind, Notice, Reply};

impl Audit<'_> {
    pub(super) fn charges(&mut self, charges: &[Charge]) {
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

    pub(super) fn charges_are_confirmed(&mut self, evidence: &Evidence) {
        let confirmed: HashSet<_> = self.books.entries.iter().map(|entry| &entry.charge).collect();
        let cancelled =
            requests_told(&evidence.told, |it| matches!(it.reply, Reply::Cancelled { .. }));
        for charge in evidence.charges.iter().filter(|charge| !cancelled.contains(&charge.request))
        {
            self.require(Rule::OneCharge, confirmed.contains(&charge.key), || {
                format!("{charge:?} paid for nothing")
            });
        }
    }

    /// Each committed attempt that asked for a refund has one, and no other attempt has any.
    pub(super) fn starts(&mut self, told: &[Told]) {
        let books = self.books;
        let starters =
            requests_told(told, |it| matches!(it.attempt.order.errand, Some(Errand::Start(_))));
        let committed = starters.into_iter().filter_map(|request| self.row(request, "placed"));
        let mut unclaimed =
            HashMap::<_, _>::from_iter(committed.map(|row| (row.mark, row.request)));
        for (key, job) in &books.refunds {
            let request = unclaimed.remove(&job.mark);
            let has = |step| request.is_some_and(|request| self.row(request, step).is_some());
            let fits = match &*job.state {
                "completed" => has("begun") && has("refunded"),
                "failed" => has("begun") && !has("refunded"),
                _ => request.is_some(),
            };
            self.require(Rule::OneJobIsStarted, fits, || {
                format!(
                    "refund {key} is {}, and attempt {} has no rows to match",
                    job.state, job.mark
                )
            });
        }
        self.require(Rule::OneJobIsStarted, unclaimed.is_empty(), || {
            format!("these attempts committed without their refunds: {unclaimed:?}")
        });
        for Told { attempt, reply, .. } in told {
            let Reply::Answer { mark, refund: Some(key), .. } = reply else { continue };
            let is_theirs = books.refunds.get(key).is_some_and(|job| job.mark == *mark);
            self.require(Rule::OneJobIsStarted, is_theirs, || {
                format!("{attempt:?} was told {reply:?}")
            });
        }
    }

    /// A refund whose webhook was answered has not stayed in its pause.
    pub(super) fn wakes(&mut self, told: &[Told]) {
        for Told { attempt, reply, .. } in told {
            let Some(Errand::Wake { job, .. }) = attempt.order.errand else { continue };
            let job = self.books.refunds.get(&Uuid::from_bytes(job).to_string());
            let heard = job.is_some_and(|job| job.state == "completed");
            self.require(
                Rule::WakeIsHeard,
                heard || !matches!(reply, Reply::Answer { .. }),
                || format!("{attempt:?} was answered, and its refund never went on"),
            );
        }
    }

    /// Each notice is of a job that has failed, has that job's one id, and says truly how far it got.
    pub(super) fn notices(&mut self, evidence: &Evidence) {
        let (failed, mut ids) = (failed_jobs(self.books), HashMap::new());
        let cancellable =
            requests_told(&evidence.told, |it| it.attempt.order.kind == Kind::CancelledJob);
        for notice @ Notice { id, job, steps, cancelled } in &evidence.notices {
            let stands = |step| steps.iter().any(|it| it == step);
            let is_true = match job {
                JobName::Refund(_) => *steps == ["begin"] && !cancelled,
                JobName::Checkout(request) => {
                    stands("reserve") == self.row(*request, "reserved").is_some()
                        && (!stands("charge") || evidence.calls.contains_key(request))
                        && *cancelled == cancellable.contains(request)
                }
            };
            let (has_failed, one_id) = (failed.contains(job), *ids.entry(job).or_insert(id) == id);
            self.require(Rule::FailureIsAnnounced, has_failed && one_id && is_true, || {
                format!("{notice:?}: failed {has_failed}, one id {one_id}, true {is_true}")
            });
        }
    }

    pub(super) fn failures_are_announced(&mut self, notices: &[Notice]) {
        let announced = HashSet::<_>::from_iter(notices.iter().map(|notice| &notice.job));
        for job in failed_jobs(self.books) {
            self.require(Rule::FailureIsAnnounced, announced.contains(&job), || {
                format!("{job:?} failed, and no notice came")
            });
        }
    }
}

/// The failed jobs of the operations that have a failure topic.
pub(super) fn failed_jobs(books: &Books) -> HashSet<JobName> {
    let checkouts =
        books.receipts.iter().filter(|(_, it)| it.operation == "checkout" && it.state == "failed");
    let refunds = books.refunds.iter().filter(|(_, job)| job.state == "failed");
    let checkouts = checkouts.map(|(request, _)| JobName::Checkout(*request));
    checkouts.chain(refunds.map(|(key, _)| JobName::Refund(key.clone()))).collect()
}
