//! The part of idem that knows no SQL and no HTTP: request ids, fingerprints, the [`Ledger`] and
//! the [`store`] traits that a backend implements.
//!
//! Applications depend on `idem-ledger`, which re-exports all of this beside the backends.

mod attempt;
mod background;
mod canonical;
mod decision;
mod duplicates;
mod erasure;
mod error;
mod escape;
mod fingerprint;
mod follow_ups;
mod forget;
mod hold;
mod id;
mod job;
mod key;
mod ledger;
mod listing;
mod lookup;
mod nesting;
mod relay;
mod result;
mod retention;
mod settings;
mod state;
pub mod store;
mod telemetry;
mod tx;
mod walk;

pub use attempt::{Attempt, Begin, Outcome};
pub use erasure::Erased;
pub use error::{Content, Error};
pub use fingerprint::{Fingerprint, canonical_json, canonical_json_within, fingerprint};
pub use follow_ups::{Backlog, FollowUp};
pub use forget::{Forget, Forgotten};
pub use id::{RequestId, Scope};
pub use job::{Call, Job, JobError, JobStatus, Remote, Resolution, Resolved, Steps, Worker};
pub use key::new_key;
pub use ledger::Ledger;
pub use listing::Summary;
pub use lookup::Lookup;
pub use relay::{DeliveryError, Message, Relay};
pub use state::{Delivery, State};
pub use tx::Tx;

/// Locks data that is valid at every point where a panic could have poisoned it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
