//! Holding a key for an operator, when its handler may have written outside the transaction.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Ledger;
use super::open_claim::OpenClaim;
use super::settings::bounded;
use crate::fingerprint::Fingerprint;
use crate::model::{Error, RequestId, State};
use crate::store::{Claim, Claimed, IdempotencyStore, Receipt};

const PAUSE: Duration = Duration::from_millis(200);

/// Stores the request as held, unless another attempt has recorded it first.
pub(crate) async fn hold_request<S: IdempotencyStore>(
    ledger: Ledger<S>,
    id: RequestId,
    fingerprint: Fingerprint,
) {
    let deadlines = ledger.settings.deadlines(Instant::now() + ledger.settings.hold);
    let claim = Claim::new(&id, None, deadlines);
    let holding = || async {
        let transaction = match bounded(deadlines.store, ledger.store().claim(&claim)).await? {
            Claimed::Won(transaction, _) => transaction,
            Claimed::Found(reading) => {
                return Ok(reading.record.is_some_and(|record| record.header.state == State::Held));
            }
        };
        let fingerprint = Some(fingerprint.stored().into());
        let receipt = Receipt { fingerprint, ..Receipt::new(&id, State::Held) };
        OpenClaim::new(&ledger, &id, transaction, None).commit(receipt).await.map(|()| true)
    };
    persist(&ledger, &id, holding).await;
}

/// Tries `holding`, which says whether the key is now held, for up to the hold limit.
pub(crate) async fn persist<S, F: Future<Output = Result<bool, Error>>>(
    ledger: &Ledger<S>,
    id: &RequestId,
    holding: impl Fn() -> F,
) {
    let until = Instant::now() + ledger.settings.hold;
    let held = loop {
        match holding().await {
            Err(error) if error.is_retryable() && Instant::now() < until => sleep(PAUSE).await,
            done => break done.unwrap_or(false),
        }
    };
    let [account, user, operation, key] = id.parts();
    tracing::error!(
        operation,
        account,
        user,
        key,
        held,
        "a handler ended its transaction, and may have written outside it"
    );
}
