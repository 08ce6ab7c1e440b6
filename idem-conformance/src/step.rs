//! Says which step of a case failed. `#[track_caller]` does nothing for an `async fn`, so a helper
//! that can fail is a plain function with that attribute, which returns its body through [`step`].

use std::any::Any;
use std::panic::{AssertUnwindSafe, Location, resume_unwind};

use futures_util::FutureExt;

/// Adds the caller's file and line to the message of any panic in `work`.
#[track_caller]
pub(crate) fn step<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    AssertUnwindSafe(work).catch_unwind().map(move |outcome| {
        outcome.unwrap_or_else(|panic| {
            resume_unwind(Box::new(format!("{}\n  in the step at {caller}", message(&*panic))))
        })
    })
}

pub(crate) fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("the case panicked")
}
