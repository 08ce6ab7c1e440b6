//! What a handler writes: a row of the shop's, and its follow-ups.

use idem_core::Schedule;

use crate::drill::flaws::Flaw;
use crate::drill::messages::{ACCOUNTS, DELAY, Errand, Kind, Order, Pick, account};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub order: Order,
    pub step: &'static str,
    pub mark: i64,
    pub note: &'a str,
}

impl<'a> Row<'a> {
    /// The same attempt's row for another step, with no follow-up.
    pub fn beside(self, step: &'static str) -> Self {
        Self { order: Order { follow_ups: 0, errand: None, ..self.order }, step, ..self }
    }

    /// Each with its topic. `began` is a time before the request was claimed.
    pub fn follow_ups(
        &self,
        began: i64,
        flaw: Option<Flaw>,
    ) -> Vec<(&'static str, Pick, Schedule)> {
        let Order { kind, line, delayed, follow_ups, .. } = self.order;
        let (topic, mut schedule) = match kind {
            Kind::Mailing => ("mail", Schedule::unordered()),
            _ if delayed && flaw != Some(Flaw::IgnoresDelays) => {
                ("warehouse", Schedule::after(DELAY))
            }
            _ => ("warehouse", Schedule::now()),
        };
        if let Some(line) = line.filter(|_| flaw != Some(Flaw::IgnoresLines)) {
            schedule = schedule.in_line(line.to_string());
        }
        let delayed_at = delayed.then_some(began);
        let pick = |position| Pick { delayed_at, ..Pick::of(self.order, self.mark, position) };
        (0..follow_ups).map(|position| (topic, pick(position), schedule.clone())).collect()
    }

    /// SQL for any driver, pooled or not, that stores the rows and the news of any webhook among them.
    /// The values are all the drill's own.
    pub fn insert(rows: &[Row<'a>]) -> String {
        let values = rows.iter().map(|Row { order, step, mark, note }| {
            let Order { request, quantity, follow_ups, .. } = *order;
            let account = account(request);
            format!(
                "({request}, '{step}', {mark}, {quantity}, {follow_ups}, '{note}', '{account}')"
            )
        });
        let mut sql = format!("INSERT INTO entries VALUES {}", Vec::from_iter(values).join(", "));
        for row in rows {
            if let Some(Errand::Wake { request, .. }) = row.order.errand {
                let account = account(request);
                sql += &format!(
                    "; INSERT INTO news VALUES ('{account}', {request}) ON CONFLICT DO NOTHING"
                );
            }
        }
        sql
    }

    /// What a careless handler sends, ignoring every error: the end of its transaction, and a write.
    pub fn escape(self) -> [String; 2] {
        let end = if self.order.request / ACCOUNTS % 2 == 0 { "ROLLBACK" } else { "COMMIT" };
        [end.into(), Self::insert(&[Row { note: "", ..self.beside("escaped") }])]
    }
}
