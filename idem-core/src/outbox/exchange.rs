//! Calling the store to settle and to lease, and settling again when that fails.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Relay;
use crate::background::{POLL, backoff, logged};
use crate::ledger::relays::topics_of;
use crate::ledger::settings::bounded;
use crate::ledger::{Ledger, nesting};
use crate::model::Error;
use crate::store::{Exchange, Exchanged, OutboxStore, Settlement};

const FIRST_PAUSE: Duration = Duration::from_millis(50);

impl<S: OutboxStore> Ledger<S> {
    pub(super) async fn exchange(&self, exchange: &mut Exchange) -> Result<Exchanged, Error> {
        exchange.settlements.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let deadline = self.settings.patience();
        let exchanged = bounded(deadline, self.store().exchange(exchange, deadline)).await?;
        // This exchange has already leased from the topics that it asked for, so only the others
        // need waking.
        let is_news = |topic: &&String| exchange.wanted.iter().all(|it| it.topic != **topic);
        let relays = &self.signals().follow_ups;
        relays.wake(topics_of(exchanged.released.iter().filter(is_news)));
        if exchanged.unfinished {
            relays.wake_all();
        }
        Ok(exchanged)
    }

    pub(crate) async fn settle(&self, settlements: Vec<Settlement>) -> Result<u64, Error> {
        nesting::check_write(self, None)?;
        Ok(self.exchange(&mut Exchange { settlements, ..Exchange::default() }).await?.settled)
    }
}

impl<S: OutboxStore> Relay<S> {
    /// Settles these again after their exchange failed, while their leases may last or until a
    /// shutdown. What it cannot settle is delivered again. They are kept apart from newer
    /// settlements, in case one of them is the cause of the failure.
    pub(super) async fn settle_again(
        &self,
        settlements: Vec<Settlement>,
        stop: watch::Receiver<bool>,
    ) {
        let lapsed = Instant::now() + self.limits.lease;
        let (mut groups, mut failures) = (vec![settlements], 0);
        while let Some(group) = groups.pop() {
            let settled = self.ledger.settle(group.clone()).await;
            let may_pass = settled.as_ref().err().map(Error::is_retryable);
            logged("settling follow-ups", settled);
            match may_pass {
                Some(true) if *stop.borrow() || Instant::now() >= lapsed => return,
                Some(true) => {
                    failures += 1;
                    sleep(backoff(FIRST_PAUSE, failures).min(POLL)).await;
                    groups.push(group);
                }
                // The database may be refusing only one of them, so try each by itself.
                Some(false) if group.len() > 1 => {
                    groups.extend(group.into_iter().map(|settlement| vec![settlement]));
                }
                Some(false) | None => {}
            }
        }
    }
}
