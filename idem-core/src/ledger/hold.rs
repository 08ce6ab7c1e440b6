//! Holding a key for an operator, when its handler may have written outside the transaction.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::Ledger;
use super::open_claim::OpenClaim;
use super::settings::bounded;
use crate::model::{Error, RequestId, State};
use crate::store::{Claim, Claimed, IdempotencyStore, Receipt, async_trait};

const PAUSE: Duration = Duration::from_millis(200);

/// What is held if a write escapes from the ledger's own transaction.
#[async_trait]
pub(crate) trait Stake<S>: Send + Sync {
    /// Holds it for an operator. It gives `TransactionEnded` if that worked, and `KeyNotHeld` if
    /// not.
    async fn hold(&self, ledger: &Ledger<S>) -> Error;
}

/// The held receipts of a request, or of a batch.
#[async_trait]
impl<S: IdempotencyStore> Stake<S> for Vec<Receipt> {
    async fn hold(&self, ledger: &Ledger<S>) -> Error {
        // All at the same time, since each may keep trying for as long as the hold limit.
        let errors = join_all(self.iter().map(|held| async move {
            let mut tries = Tries::new(ledger, &held.id);
            loop {
                let tried = store(ledger, held, tries.until).await;
                if let Some(error) = tries.end(tried).await {
                    return error;
                }
            }
        }));
        let not_held = |error: &Error| matches!(error, Error::KeyNotHeld { .. });
        errors.await.into_iter().find(not_held).unwrap_or(Error::TransactionEnded)
    }
}

async fn store<S: IdempotencyStore>(
    ledger: &Ledger<S>,
    held: &Receipt,
    deadline: Instant,
) -> Result<bool, Error> {
    let claim = Claim::new(&held.id, None, ledger.settings.deadlines(deadline));
    match bounded(claim.deadlines.store, ledger.store().claim(&claim)).await? {
        Claimed::Won(transaction, _) => {
            let open = OpenClaim::new(ledger, [held.id.clone()], transaction);
            open.commit(held.clone()).await.map(|()| true)
        }
        Claimed::Found(reading) => {
            Ok(reading.record.is_some_and(|record| record.header.state == State::Held))
        }
    }
}

/// The tries at holding one key, which go on for up to the hold limit. It logs the escape on drop,
/// so also for a call that is cut short.
pub(crate) struct Tries<'a> {
    id: &'a RequestId,
    until: Instant,
    held: bool,
}

impl<'a> Tries<'a> {
    pub fn new<S>(ledger: &Ledger<S>, id: &'a RequestId) -> Self {
        Self { id, until: Instant::now() + ledger.settings.hold_limit, held: false }
    }

    /// Ends one try, whose result says whether the key is now held. It gives the error to report,
    /// or pauses and gives `None` if another try is worth making.
    pub async fn end(&mut self, tried: Result<bool, Error>) -> Option<Error> {
        let not_held = |source| Error::KeyNotHeld { id: self.id.clone(), source };
        self.held = matches!(tried, Ok(true));
        Some(match tried {
            Ok(true) => Error::TransactionEnded,
            Ok(false) => not_held("another attempt has recorded it since".into()),
            Err(error) if error.is_retryable() && Instant::now() < self.until => {
                sleep(PAUSE).await;
                return None;
            }
            Err(error) => not_held(error.into()),
        })
    }
}

impl Drop for Tries<'_> {
    fn drop(&mut self) {
        let [account, user, operation, key] = self.id.parts();
        tracing::error!(
            operation,
            account,
            user,
            key,
            held = self.held,
            "a handler ended its transaction, and may have written outside it"
        );
    }
}
