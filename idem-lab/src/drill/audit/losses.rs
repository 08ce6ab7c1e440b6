//! What the auditor forgives after a failover to an asynchronous standby.

use std::collections::HashSet;

use super::findings::is_finished;
use super::jobs::failed_jobs;
use crate::drill::books::Books;
use crate::drill::evidence::Evidence;
use crate::drill::messages::Charge;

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
    let lost_failures = &failed_jobs(old) - &failed_jobs(promoted);
    evidence.notices.retain(|notice| !lost_failures.contains(&notice.job));
}
