//! Bounds that name an async closure's future.
//!
//! Where a handler's argument has a lifetime of its own, the compiler cannot prove a plain
//! `AsyncFnOnce`'s future to be `Send` under `tokio::spawn`. With these it is told so.

/// Names the future of an async closure, so that it can be required to be `Send`. Every async
/// closure has it.
pub trait Handler<A, R>:
    AsyncFnOnce(A) -> R + FnOnce(A) -> <Self as Handler<A, R>>::Future
{
    /// The closure's future.
    type Future: Future<Output = R>;
}

impl<F: AsyncFnOnce(A) -> R + FnOnce(A) -> U, A, R, U: Future<Output = R>> Handler<A, R> for F {
    type Future = U;
}

/// [`Handler`] for a closure of two arguments.
pub trait BatchHandler<A, B, R>:
    AsyncFnOnce(A, B) -> R + FnOnce(A, B) -> <Self as BatchHandler<A, B, R>>::Future
{
    /// The closure's future.
    type Future: Future<Output = R>;
}

impl<F, A, B, R, U> BatchHandler<A, B, R> for F
where
    F: AsyncFnOnce(A, B) -> R + FnOnce(A, B) -> U,
    U: Future<Output = R>,
{
    type Future = U;
}
