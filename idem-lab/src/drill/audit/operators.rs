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
            Reply::Cancelled { at, in_doubt, still_running } => {
                // A step's mark is the time at which it began, and three more digits.
                let stepped = rows.iter().any(|row| row.mark / 1000 > at);
                let called = !in_doubt && charge.is_some_and(|charge| charge.at > at);
                let completed = !still_running && state == "completed";
                (Rule::CancelledJobStops, !stepped && !called && !completed)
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

    fn escape(&mut self, Told { attempt, reply, .. }: &Told) {
        let rows = self.rows(attempt.order.request);
        let escaped = rows.iter().any(|row| row.step == "escaped" && row.mark == attempt.number);
        self.require(Rule::NothingEscapes, !escaped, || {
            format!("{attempt:?} wrote outside its transaction, and was told {reply:?}")
        });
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
