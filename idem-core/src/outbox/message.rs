//! What a relay's function takes and gives.

use std::time::Duration;

use crate::ledger::settings::LONGEST;
use crate::model::{RequestId, Source};

/// A follow-up on its way. The same one may come again, so pass its id on as an idempotency key.
#[non_exhaustive]
pub struct Message<T> {
    /// A UUIDv7 that is the same on every delivery.
    pub id: String,
    /// The request that enqueued it.
    pub request: RequestId,
    /// Which delivery this is, from 1.
    pub attempt: u32,
    /// What was enqueued.
    pub body: T,
}

/// Why a delivery failed. `?` makes one from any error, and the message is then tried again. The
/// text is stored for operators, and never logged.
#[derive(Debug)]
pub struct DeliveryError {
    pub(super) source: Source,
    pub(super) permanent: bool,
    pub(super) pause: Duration,
}

impl DeliveryError {
    /// A failure that trying again cannot mend. The follow-up is dead at once.
    pub fn permanent(error: impl Into<Source>) -> Self {
        Self { source: error.into(), permanent: true, pause: Duration::ZERO }
    }

    /// Tries again no sooner than `pause` from now, a day at most, as a receiver's `Retry-After`
    /// asks. The attempt still counts.
    #[must_use]
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { pause: pause.min(LONGEST), ..self }
    }
}

impl<E: Into<Source>> From<E> for DeliveryError {
    fn from(error: E) -> Self {
        Self { source: error.into(), permanent: false, pause: Duration::ZERO }
    }
}
