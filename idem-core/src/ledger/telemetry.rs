//! The span and the metrics of one request. Payloads and results never come here, and ids stay out
//! of labels.

use tokio::time::Instant;
use tracing::Span;

use crate::model::{Error, RequestId};

/// Reports on drop, so that a request that is dropped or panics is counted too.
pub(crate) struct Observer {
    pub span: Span,
    id: RequestId,
    started: Instant,
    claimed: Option<Instant>,
    outcome: &'static str,
}

impl Observer {
    pub fn start(id: &RequestId) -> Self {
        let span = tracing::info_span!(
            "idem.request",
            operation = id.operation(),
            account = id.account(),
            user = id.user(),
            key = id.key(),
            outcome = tracing::field::Empty,
        );
        Self { span, id: id.clone(), started: Instant::now(), claimed: None, outcome: "abandoned" }
    }

    pub fn claimed(&mut self) {
        self.claimed = Some(Instant::now());
    }

    pub fn end(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }

    pub fn fail(self, error: Error) -> Error {
        self.end(outcome(&error));
        error
    }

    /// Passes `result` on, ending as its error or else as `success`.
    pub fn end_with<T>(self, success: &'static str, result: Result<T, Error>) -> Result<T, Error> {
        self.end(result.as_ref().err().map_or(success, outcome));
        result
    }
}

pub(crate) fn outcome(error: &Error) -> &'static str {
    match error {
        Error::PayloadMismatch { .. } => "mismatch",
        other => other.code(),
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        let operation = metrics::Label::new("operation", self.id.operation().to_owned());
        let labels = [operation, metrics::Label::new("outcome", self.outcome)];
        let waited = self.claimed.unwrap_or_else(Instant::now) - self.started;
        metrics::counter!("idem_requests_total", labels.iter()).increment(1);
        metrics::histogram!("idem_wait_seconds", labels.iter()).record(waited);
        if let Some(claimed) = self.claimed {
            metrics::histogram!("idem_hold_seconds", labels.iter()).record(claimed.elapsed());
        }
    }
}
