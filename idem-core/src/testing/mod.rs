//! For your own tests, on your real store: lose a reply, move time, run what is due, and play the
//! contract's five cases. Turn the feature `testing` on under `[dev-dependencies]` only.

mod cases;
mod clock;
mod due;

use crate::jobs::Call;
use crate::ledger::Ledger;
use crate::ledger::faults::Fault;
use crate::model::{RequestId, new_key};
use crate::outbox::Message;
pub use crate::store::Clock;
use crate::store::IdempotencyStore;
pub use cases::{FailedCase, five_cases};
pub use clock::advance;
pub use due::{Report, deliver_due, run_due_jobs};

/// Loses the reply to the next commit of `id` through `ledger` or a clone of it. The request
/// commits, and its caller gets [`Error::CommitUnknown`](crate::Error::CommitUnknown). So does a
/// whole batch that carries it out. Other requests' commits, and a relay's, are left alone.
///
/// It does not reach [`execute_in`](Ledger::execute_in), whose commit is your own.
pub fn lose_next_reply<S: IdempotencyStore>(ledger: &Ledger<S>, id: &RequestId) {
    ledger.faults().arm(id, Fault::LoseReply);
}

/// The first delivery of a new follow-up, to call a relay's function with. Its fields can be set.
pub fn message<T>(request: &RequestId, body: T) -> Message<T> {
    Message { id: new_key(), request: request.clone(), attempt: 1, body }
}

/// A first call under a new key, to call a remote step's function with. Its fields can be set.
pub fn call() -> Call {
    Call { key: new_key(), in_doubt: false }
}
