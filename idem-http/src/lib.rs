//! idem over HTTP.
//!
//! A server takes an [`Idempotency`] from the request, has it run a handler that gives a [`Reply`],
//! and sends the [`Answer`]. These need only the `http` crate's types; with the feature `axum` or
//! `actix` they are an extractor and responses, and `AsSent` makes the body the payload.

#[cfg(feature = "actix")]
mod actix;
mod answer;
#[cfg(any(feature = "actix", feature = "axum"))]
mod as_sent;
#[cfg(feature = "axum")]
mod axum;
#[cfg(any(feature = "actix", feature = "axum"))]
mod body;
#[cfg(feature = "reqwest")]
pub mod caller;
#[cfg(feature = "axum")]
mod completion;
mod header;
mod idempotency;
#[cfg(any(feature = "actix", feature = "axum"))]
mod multipart;
mod problem;
mod reply;
mod request;
mod response;

pub use answer::Answer;
#[cfg(any(feature = "actix", feature = "axum"))]
pub use as_sent::AsSent;
#[cfg(feature = "axum")]
pub use completion::run_to_completion;
/// The status that [`Reply`] and [`Problem`] take. actix-web's own is another type.
#[doc(no_inline)]
pub use http::StatusCode;
pub use idempotency::Idempotency;
pub use problem::Problem;
pub use reply::Reply;
pub use request::Request;
