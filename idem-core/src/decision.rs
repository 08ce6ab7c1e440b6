//! What a stored record means for a new attempt. Backends decide none of this.

use crate::fingerprint::SCHEME;
use crate::store::Reading;
use crate::{Error, Fingerprint, RequestId};

/// The stored result to replay, or the reason not to.
pub(crate) fn replay<'a>(
    id: &RequestId,
    fingerprint: &Fingerprint,
    reading: &'a Reading,
) -> Result<&'a [u8], Error> {
    let Some(record) = &reading.record else {
        return Err(Error::InProgress { id: id.clone() });
    };
    let stored = record.fingerprint.as_deref().unwrap_or_default();
    if stored.first() != Some(&SCHEME) {
        let problem = "the stored fingerprint has a scheme that this version of idem does not know; upgrade idem";
        return Err(Error::Schema { problem: problem.into() });
    }
    if stored != fingerprint.stored() {
        return Err(Error::PayloadMismatch { id: id.clone() });
    }
    // Only a handler that got its own COMMIT past the store's guard leaves a claim with no result.
    record.result.as_deref().ok_or(Error::TransactionEnded)
}
