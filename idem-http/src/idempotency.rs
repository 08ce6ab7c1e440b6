//! Running a handler under a request's key.

use http::{HeaderMap, Method, StatusCode, Uri};
use idem_core::store::{IdempotencyStore, JobStore, JoinStore};
use idem_core::{Content, Error, Handler, Job, Joined, Ledger, RequestId, Scope, Submission};
use idem_core::{Outcome, Tx, canonical_json_within};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Answer, Problem, Reply, Request, header};

/// A request's `Idempotency-Key`, with its method, path and query. In axum and actix-web it is an
/// extractor, and `Option<Idempotency>` is `None` only if the header is absent.
///
/// A key is 1 to 255 printable ASCII characters, and case counts. Quotes are optional, so `"K1"` means `K1`.
/// An opening quote needs its closing one, and between them the only escapes are `\"` and `\\`. A key with a
/// comma should be quoted, or it may be refused as a repeated header that a proxy has joined.
///
/// The method, path and query are part of the fingerprint. The path is the client's, before a nested router
/// strips it. A retry's query may differ in percent-encoding and in the order of its names, but not in the
/// order of a repeated name's values.
///
/// # Example: make an axum handler safe to retry
///
/// ```
/// use axum::{Extension, Json, Router, extract::State, routing::post};
/// use idem::http::{Answer, AsSent, Idempotency, Problem, Reply};
/// use idem::sqlite::{SqliteStore, store_error};
/// use idem::{Ledger, Scope};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let ledger = idem::Ledger::new(store);
/// async fn create_order(
///     State(ledger): State<Ledger<SqliteStore>>,
///     Extension(scope): Extension<Scope>, // from your authentication layer
///     key: Idempotency,
///     sku: AsSent<Json<String>>,
/// ) -> Result<Answer, Problem> {
///     key.execute(&ledger, scope, "create_order", &sku, async |tx| {
///         tx.execute("INSERT INTO orders (sku) VALUES (?1)", [sku.as_str()]).map_err(store_error)?;
///         Ok(Reply::created(&tx.last_insert_rowid())?)
///     }).await
/// }
///
/// let app: Router = Router::new().route("/orders", post(create_order)).with_state(ledger);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Idempotency {
    pub(crate) key: header::Key,
    pub(crate) request: Request<()>,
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
    ///
    /// # Example: protect a handler in another framework
    ///
    /// ```
    /// use idem::Scope;
    /// use idem::http::{Idempotency, Problem, Reply};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
    /// # let ledger = idem::Ledger::new(store);
    /// let request = http::Request::post("/orders").header("Idempotency-Key", "K1").body("FILTER-5")?;
    ///
    /// let key = Idempotency::new(request.method(), request.uri(), request.headers())?;
    /// let answer = key.execute(&ledger, Scope::account("A7"), "create_order", request.body(), async |_| {
    ///     Ok::<_, Problem>(Reply::created(&1042)?)
    /// }).await?;
    ///
    /// let response = http::Response::<String>::from(answer);
    /// assert_eq!((response.status().as_u16(), response.body().as_str()), (201, "1042"));
    /// # Ok(()) }
    /// ```
    pub fn new(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<Self, Problem> {
        let values = headers.get_all(header::KEY).iter().map(|value| value.to_str().ok());
        let key = header::key(values)?.map_err(Problem::invalid_key)?;
        let request = Request::new(method.as_str(), uri.path(), uri.query().unwrap_or_default());
        Ok(Self { key: Ok(key), request })
    }

    /// A new key, for a request that came without one: `key.unwrap_or_else(Idempotency::fresh)`.
    /// The handler runs and is recorded as any other, and a retry runs it again.
    pub fn fresh() -> Self {
        Self { key: Ok(idem_core::new_key()), request: Request::new("", "", "") }
    }

    /// The key, without its quotes. In actix-web a malformed key reaches the handler: it is then
    /// empty here, and every other method refuses it.
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or_default()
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
        let id = match self.id(scope, operation) {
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

    /// [`Ledger::execute_in`] under this key. Send the answer only once your transaction has committed.
    ///
    /// # Errors
    /// The handler's error or the ledger's, so that you can tell when to
    /// [retry the transaction](Error::RetryTransaction). A [`Problem`] gives each its status.
    pub fn execute_in<S, C, Via, P, E, F>(
        &self,
        ledger: &Ledger<S>,
        transaction: &mut C,
        scope: Scope,
        operation: &str,
        payload: &P,
        handler: F,
    ) -> impl Future<Output = Result<Answer, E>> + Send
    where
        S: JoinStore<C, Via>,
        C: Send,
        P: Serialize + Sync + ?Sized,
        E: From<Error> + Send,
        F: AsyncFnOnce(&mut Joined<'_, C>) -> Result<Reply, E> + Send,
        F: for<'a, 't> Handler<&'a mut Joined<'t, C>, Result<Reply, E>, Future: Send>,
    {
        let id = self.id(scope, operation);
        async move {
            let (id, request) = (id?, self.request.with(payload));
            let outcome = ledger.execute_in(transaction, &id, &request, handler).await?;
            Ok(Answer::reply(outcome.value, outcome.replayed))
        }
    }

    /// The id of the request under this key, as for [`Ledger::confirm`].
    ///
    /// # Errors
    /// As [`RequestId::new`].
    pub fn id(&self, scope: Scope, operation: &str) -> Result<RequestId, Error> {
        let key =
            self.key.as_deref().map_err(|&reason| Error::InvalidId { part: "key", reason })?;
        RequestId::new(scope, operation, key)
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
        let request = self.request.with(payload);
        self.accept_request(ledger, scope, job, &request, &request, lookup_path).await
    }

    /// [`accept`](Self::accept), with retries compared by the body [as it was sent](crate::AsSent).
    /// The job gets a copy of what was read from it: the `T` of a `Json<T>` or a `Form<T>`, a
    /// `String`, or a `Vec<u8>`. The copy is stored as JSON, so `T` has to serialise all that the job needs,
    /// with no field skipped or masked. A `Vec<u8>` takes up to four times its length.
    ///
    /// If you change `T`, it must still decode the bodies of the jobs that are waiting.
    #[cfg(any(feature = "actix", feature = "axum"))]
    pub async fn accept_as_sent<S, X, P>(
        &self,
        ledger: &Ledger<S>,
        scope: Scope,
        job: &Job<S, Request<P>, Reply>,
        body: &crate::AsSent<X>,
        lookup_path: &str,
    ) -> Answer
    where
        S: JobStore,
        X: std::ops::Deref<Target: ToOwned<Owned = P>>,
        P: Serialize + DeserializeOwned,
    {
        let request = self.request.with(X::deref(body).to_owned());
        let sent = self.request.with(body);
        self.accept_request(ledger, scope, job, &request, &sent, lookup_path).await
    }

    /// Runs the job now, and answers with its reply, as for a card charge. If the job has not ended
    /// within the ledger's [wait](Ledger::with_wait), the answer is 202, as from
    /// [`accept_as_sent`](Self::accept_as_sent), which also says what the job gets.
    ///
    /// The run has a task of its own, so neither that answer nor a client that hangs up stops it. Run a
    /// [`Worker`](idem_core::Worker) too, for the jobs that pause or whose process dies.
    ///
    /// Only the call that stored the job lacks the mark of a replay. So a reply that comes after a 202 has
    /// `Idempotent-Replayed: true`.
    #[cfg(any(feature = "actix", feature = "axum"))]
    pub async fn run_job<S, X, P>(
        &self,
        ledger: &Ledger<S>,
        scope: Scope,
        job: &Job<S, Request<P>, Reply>,
        body: &crate::AsSent<X>,
        lookup_path: &str,
    ) -> Answer
    where
        S: JobStore,
        X: std::ops::Deref<Target: ToOwned<Owned = P>>,
        P: Serialize + DeserializeOwned,
    {
        let request = self.request.with(X::deref(body).to_owned());
        let sent = self.request.with(body);
        let outcome = match self.id(scope, job.operation()) {
            Ok(id) => Submission::new(&request, &sent).run_or_accept(ledger, job, &id).await,
            Err(error) => Err(error),
        };
        self.answer(outcome.map_err(|error| blame(error, &request)), lookup_path)
    }

    async fn accept_request<S: JobStore, P: Serialize + DeserializeOwned, C: Serialize>(
        &self,
        ledger: &Ledger<S>,
        scope: Scope,
        job: &Job<S, Request<P>, Reply>,
        request: &Request<P>,
        compared: &Request<C>,
        lookup_path: &str,
    ) -> Answer {
        let outcome = match self.id(scope, job.operation()) {
            Ok(id) => Submission::new(request, compared).accept(ledger, job, &id).await,
            Err(error) => Err(error),
        };
        self.answer(outcome.map_err(|error| blame(error, request)), lookup_path)
    }

    /// The job's reply, or 202 until it has one.
    fn answer(&self, outcome: Result<Outcome<Option<Reply>>, Error>, lookup_path: &str) -> Answer {
        let answer = outcome.and_then(|outcome| {
            let reply = outcome.value.map_or_else(|| self.accepted(lookup_path), Ok)?;
            Ok(Answer::reply(reply, outcome.replayed))
        });
        answer.unwrap_or_else(Answer::from)
    }

    fn accepted(&self, lookup_path: &str) -> Result<Reply, Error> {
        let joint = if lookup_path.contains('?') { '&' } else { '?' };
        let url = format!(
            "{lookup_path}{joint}key={}",
            utf8_percent_encode(self.key(), NON_ALPHANUMERIC)
        );
        let body = serde_json::json!({ "state": "running", "lookup": url });
        Ok(Reply::new(StatusCode::ACCEPTED, &body)?.with_location(url))
    }
}

/// A value that JSON cannot express, such as a form's `NaN`, is the client's fault. A type that
/// does not come back from its JSON is the server's.
fn blame(error: Error, payload: &impl Serialize) -> Error {
    let Error::Unstorable { what: Content::Payload, .. } = error else { return error };
    // The array adds a level, since a stored payload may have only 127, and a canonical form 128.
    canonical_json_within(&[payload], usize::MAX).err().unwrap_or(error)
}

impl std::fmt::Debug for Idempotency {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Idempotency").field("key", &self.key()).finish_non_exhaustive()
    }
}
