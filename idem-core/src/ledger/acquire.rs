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
        if let Err(nested) = nesting::check_write(self, Some(id)) {
            return self.read_or(id, deadline, nested).await;
        }
        let in_progress = || Error::InProgress { id: id.clone() };
        let (mut place, waited) = self.shared.duplicates.join(id, deadline).await;
        match waited {
            Waited::Turn => {}
            Waited::Seen(reading) => return Ok(Acquired::Lost(reading)),
            Waited::BehindClaim => return Err(in_progress()),
            // The attempt ahead of this one was still queueing for the single writer. So the
            // database is busy, and the request is not in progress.
            Waited::BehindUnknown if S::SINGLE_WRITER && !self.settings.wait.is_zero() => {
                return self.read_or(id, deadline, Error::StoreBusy).await;
            }
            Waited::BehindUnknown => return self.read_or(id, deadline, in_progress()).await,
        }
        loop {
            let deadlines = self.settings.deadlines(deadline);
            let claim = Claim { may_share, ..Claim::new(id, keep, deadlines) };
            let (transaction, reading) =
                match bounded(deadlines.store, self.store().claim(&claim)).await? {
                    Claimed::Won(transaction, reading) => (transaction, reading),
                    Claimed::Found(reading) => return Ok(Acquired::Lost(place.share(reading))),
                };
            let mut open = OpenClaim::new(self, [id.clone()], transaction);
            if let Err(expired) = decision::check_horizon(id, &reading) {
                // `Expired` is final, so it must rest on a horizon that a standby has too. The
                // claim did not wait for that, and this read does.
                return self.read_or(id, deadline, open.give_up(expired).await).await;
            }
            if let Some(rival) = self.exposed().rival([id]) {
                open.roll_back().await?;
                rival.outlast(deadline).await?;
                continue;
            }
            open.keep(place);
            if may_share {
                open.share();
            }
            return Ok(Acquired::Won(open));
        }
    }

    /// For an attempt that cannot claim. It gives the id's record if there is one, `Expired` if the
    /// key may have been forgotten, and else `otherwise`.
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
            None => decision::check_horizon(id, &reading).and(Err(otherwise)),
        }
    }
}
