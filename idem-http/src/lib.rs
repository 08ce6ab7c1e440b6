//! idem over HTTP.
//!
//! A server takes an [`Idempotency`] from the request, has it run a handler that gives a [`Reply`],
//! and sends the [`Answer`]. These need only the `http` crate's types; with the feature `axum` they
//! are an extractor and responses.

mod answer;
#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "reqwest")]
pub mod caller;
mod header;
mod idempotency;
mod problem;
mod reply;
mod request;
mod response;

pub use answer::Answer;
pub use idempotency::Idempotency;
pub use problem::Problem;
pub use reply::Reply;
pub use request::Request;
