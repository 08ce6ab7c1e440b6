//! The rules for an operator's actions on everything of one user. They apply only at the end.

use std::collections::HashSet;

use super::findings::{Audit, Rule};
use crate::drill::evidence::Told;
use crate::drill::messages::{Act, BYSTANDER, Bulk, Reply, STRANDED, Twist};

impl Audit<'_> {
    pub(super) fn bulk_actions(&mut self, told: &[Told]) {
        let mut tried = HashSet::new();
        for Told { attempt, reply, .. } in told {
            let (Twist::Operator(Act::Bulk(action)), Some(user)) =
                (attempt.twist, attempt.order.user)
            else {
                continue;
            };
            // An earlier try may have done some of the work, so only the first has a known count.
            let is_first = tried.insert((user, action));
            let Reply::Counted(count) = *reply else { continue };
            let has = |state| self.count(user, state);
            let (expected, is_done) = match action {
                Bulk::Resume => (STRANDED, has("held") == 0),
                Bulk::Retry => (STRANDED, has("delivered") == 2 * STRANDED),
                Bulk::Skip => (2 * STRANDED, has("skipped") == 2 * STRANDED),
                Bulk::Erase => {
                    (4 * STRANDED, [has("skipped"), has("expired")] == [2 * STRANDED; 2])
                }
            };
            let detail = || format!("{attempt:?} was told {reply:?}");
            self.require(
                Rule::BulkActionIsWhole,
                is_done && (!is_first || count == expected),
                detail,
            );
            let recorded = self.books.actions.get(&attempt.number.to_string());
            self.require(Rule::BulkActionIsRecorded, recorded == Some(&count.to_string()), detail);
        }
    }

    /// The bystander shares an account with the users who were acted on, and is as the outage left it.
    pub(super) fn bystander(&mut self, told: &[Told]) {
        if told.iter().any(|told| told.attempt.order.user == Some(BYSTANDER)) {
            let states = ["completed", "held", "dead", "pending"];
            let counts = states.map(|state| self.count(BYSTANDER, state));
            self.require(Rule::BulkActionKeepsToItsScope, counts == [STRANDED; 4], || {
                format!("the bystander has {counts:?} that are {states:?}")
            });
        }
    }

    fn count(&self, user: u32, state: &str) -> i64 {
        self.books.users.get(&(user, state.into())).copied().unwrap_or(0)
    }
}
