//! The rules for keys that an operator has had a hand in.

use std::collections::HashMap;

use super::{Audit, Evidence, Rule, Told};
use crate::drill::messages::{Act, Charge, Kind, Reply, Twist};

impl Audit<'_> {
    pub(super) fn operators(&mut self, evidence: &Evidence) {
        use Kind::*;
        let mut stories = HashMap::<_, Vec<_>>::new();
        for told in &evidence.told {
            let order = told.attempt.order;
            if matches!(order.kind, HeldJob | CancelledJob | Escaping | Voided | Erased | Forgotten)
            {
                stories.entry(order.request).or_default().push(told);
            }
        }
        let charges =
            HashMap::<_, _>::from_iter(evidence.charges.iter().map(|it| (it.request, it)));
        for (request, story) in stories {
            for told in &story {
                self.act(told, &story, charges.get(&request).copied());
                self.escape(told);
            }
            if story[0].attempt.order.kind == HeldJob {
                self.held_job(request, &story, evidence.calls.get(&request).copied().unwrap_or(0));
            }
        }
    }

    /// What an operator was told stays true.
    fn act(&mut self, told: &Told, story: &[&Told], charge: Option<&Charge>) {
        let request = told.attempt.order.request;
        let (rows, state) = (self.rows(request), self.state(request));
        let answered_later = story.iter().any(|later| {
            later.attempt.number >= told.before && matches!(later.reply, Reply::Answer { .. })
        });
        let (rule, holds) = match told.reply {
            Reply::Voided => (Rule::VoidedNeverRuns, rows.is_empty() && state == "voided"),
            Reply::Erased => (
                Rule::ErasedNeverReplays,
                !answered_later && ["expired", "absent"].contains(&state),
            ),
            Reply::Forgotten => {
                (Rule::ForgottenNeverRuns, !answered_later && rows.len() == 1 && state == "absent")
            }
            Reply::Cancelled { at, in_doubt } => {
                // A step's mark is the time at which it began, and three more digits.
                let stepped = rows.iter().any(|row| row.mark / 1000 > at);
                let called = !in_doubt && charge.is_some_and(|charge| charge.at > at);
                (Rule::CancelledJobStops, !stepped && !called && state != "completed")
            }
            _ => return,
        };
        self.require(rule, holds, || {
            format!(
                "{:?} was told {:?}; it is {state}, with {} rows",
                told.attempt,
                told.reply,
                rows.len()
            )
        });
    }

    /// A write escapes only where there is no fence. If the ledger saw it, the key never runs.
    fn escape(&mut self, Told { attempt, reply, fenced, .. }: &Told) {
        let request = attempt.order.request;
        if self.rows(request).iter().any(|row| row.step == "escaped" && row.mark == attempt.number)
        {
            let state = self.state(request);
            let held = ["held", "failed"].contains(&state) && self.last_row(request).is_none();
            self.require(Rule::EscapeIsHeld, !fenced && (held || *reply != Reply::Ended), || {
                format!("{attempt:?} wrote outside and was told {reply:?}; fenced {fenced}, and now {state}")
            });
        }
    }

    /// Each call after the first needs an operator's word, though its reply may have been lost.
    fn held_job(&mut self, request: i64, story: &[&Told], calls: usize) {
        let permits = story.iter().filter(|told| {
            told.attempt.twist == Twist::Operator(Act::Resolve)
                && matches!(
                    told.reply,
                    Reply::Resolved { call_again: true } | Reply::CommitUnknown | Reply::Silence
                )
        });
        let permits = permits.count();
        self.require(Rule::HeldJobWaits, calls <= 1 + permits, || {
            format!("request {request} made {calls} calls, with leave to repeat {permits}")
        });
    }
}
