//! Running a handler under a request's key.

use http::{HeaderMap, Method, StatusCode, Uri};
use idem_core::store::{IdempotencyStore, JobStore};
use idem_core::{Error, Job, Ledger, RequestId, Scope, Tx};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Answer, Problem, Reply, Request, header};

/// A request's `Idempotency-Key`, with its method, path and query. In axum it is an extractor.
#[derive(Clone)]
pub struct Idempotency {
    key: String,
    request: Request<()>,
}

/// Keeps the ledger's errors apart from the handler's.
enum Failure<E> {
    Ledger(Error),
    Handler(E),
}

impl<E> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        Self::Ledger(error)
    }
}

impl Idempotency {
    /// For other frameworks. `uri` is the one that the client sent, before any routing.
    ///
    /// # Errors
    /// A 400 if the header is missing, malformed or sent twice.
    pub fn new(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<Self, Problem> {
        Ok(Self { key: header::key(headers)?, request: Request::new(method, uri) })
    }

    /// [`Ledger::execute`] under this key. Authenticate and authorise first, on every attempt, and
    /// take `scope` from that.
    ///
    /// # Errors
    /// Only the handler's own, which rolls back and leaves the key free. The ledger's errors are
    /// answers.
    pub async fn execute<S: IdempotencyStore, P: Serialize + ?Sized, E>(
        &self,
        ledger: &Ledger<S>,
        scope: Scope,
        operation: &str,
        payload: &P,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<Reply, E>,
    ) -> Result<Answer, E> {
        let id = match RequestId::new(scope, operation, &self.key) {
            Ok(id) => id,
            Err(error) => return Ok(error.into()),
        };
        let handler = async |tx: &mut Tx<S>| handler(tx).await.map_err(Failure::Handler);
        match ledger.execute(&id, &self.request.with(payload), handler).await {
            Ok(outcome) => Ok(Answer::reply(outcome.value, outcome.replayed)),
            Err(Failure::Ledger(error)) => Ok(error.into()),
            Err(Failure::Handler(error)) => Err(error),
        }
    }

    /// [`Ledger::accept_job`] under this key. Until the job has ended the answer is 202, whose
    /// `Location` is `lookup_path` with `?key=…`; serve that with [`Answer::lookup`].
    pub async fn accept<S: JobStore, P: Serialize + DeserializeOwned>(
        &self,
        ledger: &Ledger<S>,
        scope: Scope,
        job: &Job<S, Request<P>, Reply>,
        payload: P,
        lookup_path: &str,
    ) -> Answer {
        let accepting = async {
            let id = RequestId::new(scope, job.operation(), &self.key)?;
            let outcome = ledger.accept_job(job, &id, &self.request.with(payload)).await?;
            let reply = outcome.value.map_or_else(|| self.accepted(lookup_path), Ok)?;
            Ok::<_, Error>(Answer::reply(reply, outcome.replayed))
        };
        accepting.await.unwrap_or_else(Answer::from)
    }

    fn accepted(&self, lookup_path: &str) -> Result<Reply, Error> {
        let joint = if lookup_path.contains('?') { '&' } else { '?' };
        let url =
            format!("{lookup_path}{joint}key={}", utf8_percent_encode(&self.key, NON_ALPHANUMERIC));
        let body = serde_json::json!({ "state": "running", "lookup": url });
        Ok(Reply::new(StatusCode::ACCEPTED, &body)?.with_location(url))
    }
}

impl std::fmt::Debug for Idempotency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Idempotency").field("key", &self.key).finish_non_exhaustive()
    }
}
