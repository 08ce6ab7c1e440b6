//! The relay's chores: reporting the backlog, and deleting settled follow-ups.

use std::collections::HashSet;
use std::sync::Mutex;

use super::Relay;
use crate::background::logged;
use crate::ledger::lock;
use crate::ledger::settings::bounded;
use crate::model::{Backlog, Error, Standing};
use crate::store::{CHUNK_ROWS, OutboxStore};

impl<S: OutboxStore> Relay<S> {
    /// `reported` has the topics whose gauges must go back to zero when their backlog is gone.
    pub(super) async fn keep_house(&self, reported: &Mutex<HashSet<String>>) {
        if let Some(backlog) = logged("reading the backlog", self.ledger.backlog().await) {
            let mut reported = lock(reported);
            reported.extend(
                self.topics.keys().chain(backlog.iter().map(|found| &found.topic)).cloned(),
            );
            for topic in reported.iter() {
                report(topic, backlog.iter().find(|found| found.topic == *topic));
            }
        }
        self.clean_up().await;
    }

    pub(crate) async fn clean_up(&self) {
        for topic in self.topics.keys() {
            logged("cleaning up follow-ups", self.clean(topic).await);
        }
    }

    async fn clean(&self, topic: &str) -> Result<(), Error> {
        loop {
            let deadline = self.ledger.settings.patience();
            let cleaning = self.ledger.store().clean(topic, self.limits.keep, CHUNK_ROWS, deadline);
            if bounded(deadline, cleaning).await? < CHUNK_ROWS.into() {
                return Ok(());
            }
        }
    }
}

fn report(topic: &str, backlog: Option<&Backlog>) {
    let found = backlog.cloned().unwrap_or_default();
    let topic = || ("topic", topic.to_owned());
    for (state, count) in [("pending", found.pending), ("dead", found.dead)] {
        metrics::gauge!("idem_follow_ups", &[topic(), ("state", state.into())]).set(count as f64);
    }
    for (standing, count) in [
        (Standing::Due, found.due),
        (Standing::UnderWay, found.under_way),
        (Standing::Failing, found.failing),
        (Standing::WaitingInLine, found.waiting_in_line),
        (Standing::Delayed, found.delayed),
    ] {
        let labels = [topic(), ("standing", standing.to_string())];
        metrics::gauge!("idem_pending_follow_ups", &labels).set(count as f64);
    }
    metrics::gauge!("idem_follow_up_oldest_seconds", &[topic()]).set(found.oldest);
    metrics::gauge!("idem_oldest_due_seconds", &[topic()]).set(found.oldest_due);
}
