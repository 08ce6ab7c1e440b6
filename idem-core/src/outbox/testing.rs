//! A relay's steps, one at a time, for the feature `testing`.

use super::Relay;
use super::delivery::attempt;
use crate::ledger::settings::bounded;
use crate::model::Error;
use crate::store::{OutboxStore, Settlement};

impl<S: OutboxStore> Relay<S> {
    /// Tries one due follow-up, of the first topic by name that has any, and leaves it leased.
    pub(crate) async fn deliver_one(&self) -> Result<Option<(&str, Settlement)>, Error> {
        let mut topics = Vec::from_iter(&self.topics);
        topics.sort_unstable_by_key(|(topic, _)| *topic);
        for (topic, deliver) in topics {
            let deadline = self.ledger.settings.patience();
            let leasing = self.ledger.store().lease(topic, 1, self.limits.lease, deadline);
            if let Some(leased) = bounded(deadline, leasing).await?.pop() {
                return Ok(Some((topic, attempt(deliver.clone(), leased, self.limits).await)));
            }
        }
        Ok(None)
    }

    pub(crate) async fn settle_one(&self, settlement: Settlement) -> Result<(), Error> {
        self.ledger.settle(vec![settlement]).await.map(drop)
    }
}
