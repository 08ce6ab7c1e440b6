//! The first steps of a request: wait behind its duplicates, then claim it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::duplicates::Waited;
use super::open_claim::OpenClaim;
use super::settings::bounded;
use super::{Ledger, decision, nesting};
use crate::model::{Error, RequestId};
use crate::store::{Claim, Claimed, IdempotencyStore, Purpose, Reading};

/// How an attempt to claim came out.
#[expect(clippy::large_enum_variant, reason = "it is matched at once")]
pub(crate) enum Acquired<S: IdempotencyStore> {
    Won(OpenClaim<S>),
    /// The id has a record.
    Lost(Arc<Reading>),
}

impl<S: IdempotencyStore> Ledger<S> {
    /// Waits behind duplicates, then claims the id or reads what stands in the way.
    pub(crate) async fn acquire(
        &self,
        id: &RequestId,
        keep: Option<Duration>,
        may_share: bool,
    ) -> Result<Acquired<S>, Error> {
        let deadline = Instant::now() + self.settings.wait;
        if nesting::would_wait_for_itself(self.address(), id, S::SINGLE_WRITER) {
            return self.read_or(id, deadline, Error::Nested { id: id.clone() }).await;
        }
        let in_progress = || Error::InProgress { id: id.clone() };
        let (mut place, waited) = self.shared.duplicates.join(id, deadline).await;
        match waited {
            Waited::Turn => {}
            Waited::Seen(reading) => return Ok(Acquired::Lost(reading)),
            Waited::BehindHolder => return Err(in_progress()),
            // The attempt ahead has spent the whole wait in the store's one queue.
            Waited::BehindUnknown if S::SINGLE_WRITER && !self.settings.wait.is_zero() => {
                return self.read_or(id, deadline, Error::StoreBusy).await;
            }
            Waited::BehindUnknown => return self.read_or(id, deadline, in_progress()).await,
        }
        let deadlines = self.settings.deadlines(deadline);
        let claim = Claim { id, keep, deadlines, may_share };
        match bounded(deadlines.store, self.store().claim(&claim)).await? {
            Claimed::Won(transaction, reading)
                if decision::is_forgotten(id, reading.extras.horizon) =>
            {
                let open = OpenClaim::new(self, id, transaction, None);
                let expired = open.give_up(decision::expired(id, None)).await;
                // The refusal is final, and the claim read the horizon without waiting for a standby.
                self.read_or(id, deadline, expired).await
            }
            Claimed::Won(transaction, _) => {
                let mut open = OpenClaim::new(self, id, transaction, Some(place));
                open.may_share = may_share;
                Ok(Acquired::Won(open))
            }
            Claimed::Found(reading) => {
                let reading = Arc::new(reading);
                place.share(&reading);
                Ok(Acquired::Lost(reading))
            }
        }
    }

    /// For an attempt that cannot claim: what settles the id, if anything does.
    async fn read_or(
        &self,
        id: &RequestId,
        deadline: Instant,
        otherwise: Error,
    ) -> Result<Acquired<S>, Error> {
        let reading =
            self.read(id, Purpose::Answer, self.settings.deadlines(deadline).store).await?;
        match reading.record {
            Some(_) => Ok(Acquired::Lost(Arc::new(reading))),
            None if decision::is_forgotten(id, reading.extras.horizon) => {
                Err(decision::expired(id, None))
            }
            None => Err(otherwise),
        }
    }
}
