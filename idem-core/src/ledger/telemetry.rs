//! The span and the metrics of one request. Payloads and results never come here, and ids stay out
//! of labels.

use tokio::time::Instant;
use tracing::Span;

use super::Outcome;
use super::drive::Stopped;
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

    /// Passes `answer` on. `first` is the outcome of one that was not replayed.
    pub fn report<T>(
        mut self,
        first: &'static str,
        answer: Result<Outcome<T>, Error>,
    ) -> Result<Outcome<T>, Error> {
        self.outcome = match &answer {
            Ok(outcome) if outcome.replayed => "replayed",
            Ok(_) => first,
            Err(error) => failure(error),
        };
        answer
    }

    pub fn fail(mut self, error: Error) -> Error {
        self.outcome = failure(&error);
        error
    }

    pub fn stop<E>(mut self, stopped: &Stopped<E>) {
        self.outcome = match stopped {
            Stopped::Handler(_) => "handler_error",
            Stopped::Ledger(error) => failure(error),
        };
    }
}

fn failure(error: &Error) -> &'static str {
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
