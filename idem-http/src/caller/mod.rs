//! The client's side: a request that is saved before it is sent, and keeps its key until it has an
//! answer.
//!
//! A [`Caller`] is a [`Job`] with one remote step, so workers, listings and resolutions work on it
//! as on any other. It gets https from your own dependency on `reqwest`, as [`Caller::new`] says.
//!
//! Resolving a request as `Happened` confirms it if the reply that you give is a 2xx. Cancelling it gives
//! `Rejected(None)`, unless the call had already happened. In that case the supplier's reply decides.

mod exchange;
mod form;
mod key;
mod placement;
mod secrets;
mod status;
mod supplier;
mod verdict;

use std::sync::Arc;
use std::time::Duration;

use idem_core::store::JobStore;
use idem_core::{Error, Job, Ledger, RequestId, Scope, State, Submission};
use reqwest::ClientBuilder;
use serde::Serialize;

use exchange::Exchange;
pub use status::{Received, Status};
pub use supplier::{SetupError, Supplier};
pub use verdict::Verdict;

/// With the default backoff these last a little over a day, which outlasts most outages and the
/// commonest window. A job's own default would give up after half a day.
const ATTEMPTS: u32 = 40;

/// Sends one kind of request to one [`Supplier`], once for each business reference and revision.
///
/// # Example: order from a supplier once, through lost replies and restarts
///
/// ```no_run
/// use std::time::Duration;
/// use idem::http::caller::{Caller, Status, Supplier};
/// use idem::{Scope, Worker};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let ledger = idem::Ledger::new(store);
/// # let shutdown = std::future::pending::<()>();
/// let keys_last = Duration::from_secs(24 * 60 * 60); // what the supplier promises
/// let supplier = Supplier::new("https://shop.example/orders", keys_last);
/// let caller = Caller::new(&ledger, "buy_from_shop", supplier, reqwest::Client::builder())?;
/// tokio::spawn(Worker::new(&ledger).job(caller.job()).run(shutdown)); // makes the later attempts
///
/// let id = caller.id(Scope::account("B1"), "PO-17", 1)?;
/// match caller.send(&id, &serde_json::json!({ "sku": "FILTER-5" })).await? {
///     Status::Confirmed(reply) => println!("ordered: {}", reply.body),
///     Status::Rejected(_) => println!("refused"),
///     Status::AwaitingConfirmation => println!("saved; ask caller.status(&id) later"),
///     Status::NeedsReconciliation => println!("someone has to ask the supplier"),
/// }
/// # Ok(()) }
/// ```
pub struct Caller<S> {
    ledger: Ledger<S>,
    job: Job<S, String, Received>,
    exchange: Arc<Exchange>,
}

impl<S: JobStore> Caller<S> {
    /// A caller whose requests are saved in `ledger` under `operation`. The supplier's URL is not
    /// saved with them, so give each supplier an operation of its own.
    ///
    /// `client` is usually `reqwest::Client::builder()`, with reqwest's default features or any
    /// other that gives it TLS. Its redirects and retries are turned off, and so is its proxy for a
    /// supplier on loopback.
    ///
    /// If reqwest's default features are off, name `native-tls`, or name `rustls-no-provider` and
    /// install a provider. Without TLS, an https URL is refused. The URL and its lookup must both
    /// be on loopback, or neither.
    ///
    /// # Errors
    /// A URL or the name of the key's header or field is unfit, or the client cannot be built.
    pub fn new(
        ledger: &Ledger<S>,
        operation: impl Into<String>,
        supplier: Supplier,
        client: ClientBuilder,
    ) -> Result<Self, SetupError> {
        // A run may make a lookup and two calls. Each waits for its credentials and then for its
        // reply, and the database needs time too.
        let time_limit = supplier.timeout * 6 + Duration::from_secs(60);
        let exchange = Arc::new(Exchange::new(supplier, client, ledger.size_limit())?);
        let sender = exchange.clone();
        let job = Job::new(operation, move |steps, body| sender.clone().run(steps, body));
        let job = job.with_attempts(ATTEMPTS).with_time_limit(time_limit);
        Ok(Self { ledger: ledger.clone(), job, exchange })
    }

    /// How many attempts may go unanswered before a request needs reconciliation: 40 by default,
    /// which take a little over a day.
    #[must_use]
    pub fn with_attempts(self, attempts: u32) -> Self {
        Self { job: self.job.with_attempts(attempts), ..self }
    }

    /// As [`Job::with_backoff`].
    #[must_use]
    pub fn with_backoff(self, first: Duration) -> Self {
        Self { job: self.job.with_backoff(first), ..self }
    }

    /// The job to give to a [`Worker`](idem_core::Worker), which makes the later attempts.
    pub fn job(&self) -> &Job<S, String, Received> {
        &self.job
    }

    /// Names one intent, such as revision 1 of purchase order `PO-17`. This id stays in your
    /// ledger: the supplier sees a random key, made when the request is first sent.
    ///
    /// The reference may be in any script, and is compared byte for byte. Its key in your ledger is
    /// `PO-17#1`, percent-encoded, and a long one ends in a hash.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the reference is empty, is over 4,096 bytes, contains a
    /// control character or has white space at an end, or as [`RequestId::new`].
    pub fn id(&self, scope: Scope, reference: &str, revision: u32) -> Result<RequestId, Error> {
        RequestId::new(scope, self.job.operation(), key::of(reference, revision)?)
    }

    /// Saves the request unless it is saved already, and makes one attempt if one is due. `body` is
    /// sent as serde_json writes it, and later attempts send those same bytes. Calling this again is
    /// always safe.
    ///
    /// # Errors
    /// [`Error::PayloadMismatch`] if the id was saved with another body, in which case that first
    /// request stands. [`Error::Expired`] or [`Error::Voided`] if your own ledger has only its
    /// tombstone. [`Error::InvalidArgument`] if a new body has no place for
    /// [the key's field](Supplier::with_key_field) or cannot be
    /// [a form](Supplier::with_form_body), or as [`Ledger::execute`].
    pub async fn send(
        &self,
        id: &RequestId,
        body: &(impl Serialize + ?Sized),
    ) -> Result<Status, Error> {
        // A saved request may have happened, so it is never refused for its body.
        if let Some(reason) = self.exchange.unfit(body)
            && self.status(id).await?.is_none()
        {
            return Err(Error::InvalidArgument { what: "request's body", reason });
        }
        match Submission::json(body).run(&self.ledger, &self.job, id).await {
            Ok(outcome) => Ok(Status::of(outcome.value)),
            Err(Error::JobInterrupted { .. }) => Ok(Status::AwaitingConfirmation),
            Err(Error::NeedsReconciliation { .. }) => Ok(Status::NeedsReconciliation),
            Err(error @ Error::JobFailed { .. }) => self.status(id).await?.ok_or(error),
            // The other attempt may not have committed, and may never. So the request is awaiting
            // confirmation only if it is found to be saved.
            Err(error @ Error::InProgress { .. }) => self.status(id).await?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    /// Deliberately makes a second request, as the revision after `earlier`, and gives its id. Two
    /// calls with the same `earlier` are one request.
    ///
    /// # Errors
    /// [`Error::InProgress`] or [`Error::NeedsReconciliation`] while `earlier` is unsettled,
    /// [`Error::InvalidArgument`] if it was never sent, or as [`send`](Self::send).
    pub async fn send_again(
        &self,
        earlier: &RequestId,
        body: &(impl Serialize + ?Sized),
    ) -> Result<(RequestId, Status), Error> {
        let key = key::after(earlier.key())?;
        let next = RequestId::new(earlier.scope().clone(), earlier.operation(), key)?;
        match self.ledger.lookup(earlier).await?.state {
            State::NotRecorded => {
                Err(Error::InvalidArgument { what: "earlier request", reason: "it was never sent" })
            }
            State::Running => Err(Error::InProgress { id: earlier.clone() }),
            State::Held => Err(Error::NeedsReconciliation { id: earlier.clone() }),
            _ => self.send(&next, body).await.map(|status| (next, status)),
        }
    }

    /// Where a request stands, or `None` if it is not saved. This sends and writes nothing.
    /// [`Ledger::lookup`] says why one is still waiting.
    ///
    /// # Errors
    /// [`Error::Expired`] or [`Error::Voided`] if your own ledger has only its tombstone,
    /// [`Error::UnreadableResult`] if a cancelled request was resolved with something that is no
    /// reply, or the database's failure.
    pub async fn status(&self, id: &RequestId) -> Result<Option<Status>, Error> {
        let found = self.ledger.lookup(id).await?;
        match found.state {
            State::NotRecorded => Ok(None),
            State::Running => Ok(Some(Status::AwaitingConfirmation)),
            State::Held => Ok(Some(Status::NeedsReconciliation)),
            State::Completed => Ok(found.value()?.map(Status::of)),
            // A cancel may have come too late for the call.
            State::Failed => {
                Ok(Some(found.last_step_value()?.map_or(Status::Rejected(None), Status::of)))
            }
            State::Voided => Err(Error::Voided { id: found.id }),
            _ => Err(Error::Expired {
                id: found.id,
                reference: found.reference,
                created_at: found.created_at,
                expired_at: found.expires_at,
            }),
        }
    }
}

impl<S> Clone for Caller<S> {
    fn clone(&self) -> Self {
        Self { ledger: self.ledger.clone(), job: self.job.clone(), exchange: self.exchange.clone() }
    }
}

impl<S> std::fmt::Debug for Caller<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Caller").finish_non_exhaustive()
    }
}
