//! The rules for keys that an operator has had a hand in.

use std::collections::HashMap;

use super::findings::{Audit, Rule};
use crate::drill::evidence::{Evidence, Told};
use crate::drill::messages::{Act, Charge, Kind, Mode, Reply, Twist};

impl Audit<'_> {
    pub(super) fn operators(&mut self, evidence: &Evidence) {
        use Kind::*;
        let mut stories = HashMap::<_, Vec<_>>::new();
        for told in &evidence.told {
            let order = told.attempt.order;
            if matches!(
                order.kind,
                HeldJob | CancelledJob | Escaping(_) | Voided | Erased | Forgotten
            ) {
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
        let (rule, is_kept) = match told.reply {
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
        self.require(rule, is_kept, || {
            format!(
                "{:?} was told {:?}; it is {state}, with {} rows",
                told.attempt,
                told.reply,
                rows.len()
            )
        });
    }

    /// Only in the caller's transaction may a write escape. The request must not succeed then. If it
    /// was told that its key is held, it must never run again.
    fn escape(&mut self, Told { attempt, reply, .. }: &Told) {
        let request = attempt.order.request;
        let (escaped, state) = (self.row(request, "escaped").is_some(), self.state(request));
        let detail = || {
            format!("{attempt:?} wrote outside its transaction, was told {reply:?}, and is {state}")
        };
        if attempt.order.kind.mode() != Mode::Joined {
            self.require(Rule::NothingEscapes, !escaped, detail);
        } else if attempt.twist == Twist::Careless {
            let is_kept = match reply {
                Reply::Ended => {
                    ["held", "failed"].contains(&state) && self.last_row(request).is_none()
                }
                Reply::Answer { .. } => !escaped,
                _ => true,
            };
            self.require(Rule::EscapeIsHeld, is_kept, detail);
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
