//! The part of idem that knows no SQL and no HTTP: request ids, fingerprints, the [`Ledger`] and
//! the [`store`] traits that a backend implements.
//!
//! Applications depend on `idem-ledger`, which re-exports all of this beside the backends.

mod attempt;
mod canonical;
mod decision;
mod duplicates;
mod error;
mod fingerprint;
mod id;
mod ledger;
mod nesting;
mod result;
mod settings;
pub mod store;
mod tx;

pub use attempt::{Attempt, Begin, Outcome};
pub use error::{Content, Error};
pub use fingerprint::{Fingerprint, canonical_json, fingerprint};
pub use id::{RequestId, Scope};
pub use ledger::Ledger;
pub use tx::Tx;

/// Locks data that is valid at every point where a panic could have poisoned it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
