//! The test suite that every idem backend passes.
//!
//! Implement [`Fixture`] for a test database, and call [`suite!`] in a test file. That makes one
//! named `#[test]` for each case, and for each mode that it runs in: `execute`, `begin`,
//! `execute_in`, `execute_batch` and a job's local step.
//!
//! Every test gets a database of its own, checks both the answer and the rows left behind, and
//! fails if it takes over two minutes. A failure gives the file and line of the step that failed.
//!
//! What a backend cannot do shows as an ignored test with its reason, never as a pass.

#[macro_use]
mod suite;

#[doc(hidden)]
pub mod cases;
mod expect;
mod fixture;
mod history;
mod modes;
mod polling;
mod run;
mod shop;
mod step;

pub use async_trait::async_trait;
pub use fixture::{BatchFixture, Capability, Fault, Fixture, JoinFixture, Result};
