//! Finishing a request in axum after its client has gone.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use tracing::Instrument;

use crate::header::KEY;

/// A middleware that finishes a request with an `Idempotency-Key` even if its client hangs up, so
/// that the retry gets its answer. Without it axum drops the handler, and a client that is less
/// patient than the handler is slow never succeeds.
///
/// What it wraps runs in a task of its own, under the current span. So put layers that set a
/// task-local, or limit time or concurrency, inside it. A graceful shutdown does not wait for a
/// request whose client has gone; that request is then stored whole or not at all.
///
/// # Example
///
/// ```
/// use axum::{Router, middleware::from_fn, routing::post};
///
/// # async fn create_order() {}
/// let app: Router = Router::new()
///     .route("/orders", post(create_order))
///     .layer(from_fn(idem::http::run_to_completion));
/// ```
pub async fn run_to_completion(request: Request, next: Next) -> Response {
    if !request.headers().contains_key(KEY) {
        return next.run(request).await;
    }
    match tokio::spawn(next.run(request).in_current_span()).await {
        Ok(response) => response,
        Err(error) => match error.try_into_panic() {
            // The handler's own panic, for the layers outside to see as they would have.
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        },
    }
}
