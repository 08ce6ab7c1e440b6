//! The entry point: claim a request, or replay it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;
use tracing::Instrument;

use crate::background::Signals;
use crate::duplicates::{Duplicates, Waited};
use crate::fingerprint::{Hashed, Taken};
use crate::hold::Hold;
use crate::settings::{LONGEST, Settings, bounded};
use crate::store::{Claim, Claimed, IdempotencyStore, Purpose, Reading};
use crate::telemetry::Observer;
use crate::{Attempt, Begin, Error, Outcome, RequestId, Tx, decision, nesting, result};

/// Runs each request once, and gives every retry the first answer.
///
/// Make one per database and clone it. Clones share the store and the line of duplicates in
/// flight, and each may have its own limits.
pub struct Ledger<S> {
    shared: Arc<Shared<S>>,
    pub(crate) settings: Arc<Settings>,
}

struct Shared<S> {
    store: S,
    duplicates: Arc<Duplicates>,
    signals: Signals,
}

/// How an attempt to claim came out.
pub(crate) enum Acquired<S: IdempotencyStore> {
    Won(Hold<S>),
    /// The id has a record.
    Lost(Arc<Reading>),
}

impl<S> Clone for Ledger<S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), settings: self.settings.clone() }
    }
}

impl<S> std::fmt::Debug for Ledger<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}

impl<S: IdempotencyStore> Ledger<S> {
    /// A ledger on `store`, with the default limits.
    pub fn new(store: S) -> Self {
        let shared =
            Arc::new(Shared { store, duplicates: Arc::default(), signals: Signals::default() });
        Self { shared, settings: Arc::default() }
    }

    /// How long an attempt waits for an earlier one, and for the database: 5 seconds by default, a
    /// day at most. With zero a duplicate is [`Error::InProgress`] at once. The database is always
    /// given 250 ms, so that distinct keys do not fail each other.
    #[must_use]
    pub fn with_wait(mut self, wait: Duration) -> Self {
        Arc::make_mut(&mut self.settings).wait = wait.min(LONGEST);
        self
    }

    /// How long a handler may hold its claim before it is rolled back: 60 seconds by default, a day
    /// at most. The commit then has as long again before it is [`Error::CommitUnknown`].
    #[must_use]
    pub fn with_hold_limit(mut self, limit: Duration) -> Self {
        Arc::make_mut(&mut self.settings).hold = limit.min(LONGEST);
        self
    }

    /// The largest payload, result or follow-up, in bytes of JSON: 8 MiB by default.
    #[must_use]
    pub fn with_size_limit(mut self, bytes: usize) -> Self {
        Arc::make_mut(&mut self.settings).size = bytes;
        self
    }

    /// Stores the canonical payload of this operation's requests beside their results, for
    /// [`lookup`](Self::lookup) to show. By default only its fingerprint is stored.
    #[must_use]
    pub fn with_payload_kept(mut self, operation: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.settings).payloads_kept.insert(operation.into());
        self
    }

    /// The [size limit](Self::with_size_limit), in bytes of JSON.
    pub fn size_limit(&self) -> usize {
        self.settings.size
    }

    /// The store.
    pub fn store(&self) -> &S {
        &self.shared.store
    }

    /// Runs `handler` and commits its writes with its result, or replays the stored result.
    ///
    /// If the handler returns `Err` or panics, nothing is stored and the key can be used again. To
    /// have a refusal replay, as a declined card should, make it part of the `Ok` value.
    ///
    /// Dropping the future leaves all of the request or none of it. It is `Send` if the handler, `T`
    /// and `E` are, so on a server box errors as `Box<dyn Error + Send + Sync>`.
    ///
    /// # Errors
    /// The handler's error, or one from [`begin`](Self::begin) or [`Attempt::commit`].
    pub async fn execute<P, T, E>(
        &self,
        id: &RequestId,
        payload: &P,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<Outcome<T>, E>
    where
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
        E: From<Error>,
    {
        match self.begin(id, payload).await? {
            Begin::Replay(outcome) => Ok(outcome),
            Begin::First(attempt) => attempt.run(handler).await,
        }
    }

    /// For where the closure of [`execute`](Self::execute) is awkward. It gives the stored answer, or
    /// an [`Attempt`] to write through and commit.
    ///
    /// # Errors
    /// [`Error::PayloadMismatch`] if the key belongs to another payload, [`Error::InProgress`] or
    /// [`Error::StoreBusy`] if the wait ran out, [`Error::UnreadableResult`] if the stored result
    /// is no `T`, [`Error::Expired`] or [`Error::Voided`] if the key is refused for good; or the
    /// payload was refused, or the database failed.
    pub async fn begin<P, T>(&self, id: &RequestId, payload: &P) -> Result<Begin<S, T>, Error>
    where
        P: Serialize + ?Sized,
        T: Serialize + DeserializeOwned,
    {
        let observer = Observer::start(id);
        let (payload, kept) = match self.fingerprint(id, payload, Taken::AsValue) {
            Ok(hashed) => hashed,
            Err(error) => return Err(observer.fail(error)),
        };
        let keep = self.settings.window(id.operation());
        match self.acquire(id, keep).instrument(observer.span.clone()).await {
            Ok(Acquired::Won(hold)) => {
                Ok(Begin::First(Attempt::new(hold, observer, payload.fingerprint, kept)))
            }
            Ok(Acquired::Lost(reading)) => {
                let value = decision::replay(id, &payload, &reading)
                    .and_then(|bytes| result::decode(id, bytes));
                Ok(Begin::Replay(Outcome {
                    value: observer.end_with("replayed", value)?,
                    replayed: true,
                }))
            }
            Err(error) => Err(observer.fail(error)),
        }
    }

    /// The payload's fingerprint, and its canonical form if the operation keeps that.
    pub(crate) fn fingerprint<'a, P: Serialize + ?Sized>(
        &self,
        id: &RequestId,
        payload: &'a P,
        taken: Taken,
    ) -> Result<(Hashed<'a, P>, Option<Vec<u8>>), Error> {
        let (hashed, canonical) = Hashed::new(payload, taken, self.settings.size)?;
        let kept = self.settings.payloads_kept.contains(id.operation());
        Ok((hashed, kept.then_some(canonical)))
    }

    /// Waits behind duplicates, then claims the id or reads what stands in the way.
    pub(crate) async fn acquire(
        &self,
        id: &RequestId,
        keep: Option<Duration>,
    ) -> Result<Acquired<S>, Error> {
        let deadline = Instant::now() + self.settings.wait;
        if nesting::would_wait_for_itself(self.address(), id, S::SINGLE_WRITER) {
            return self.read_or(id, deadline, Error::Nested { id: id.clone() }).await;
        }
        let in_progress = || Error::InProgress { id: id.clone() };
        let (mut place, waited) = self.shared.duplicates.join(id, deadline).await;
        match waited {
            Waited::Turn => {}
            Waited::Seen(reading) => return Ok(Acquired::Lost(reading)),
            Waited::BehindHolder => return Err(in_progress()),
            // The attempt ahead has spent the whole wait in the store's one queue.
            Waited::BehindUnknown if S::SINGLE_WRITER && !self.settings.wait.is_zero() => {
                return self.read_or(id, deadline, Error::StoreBusy).await;
            }
            Waited::BehindUnknown => return self.read_or(id, deadline, in_progress()).await,
        }
        let deadlines = self.settings.deadlines(deadline);
        match bounded(deadlines.store, self.store().claim(&Claim { id, keep, deadlines })).await? {
            Claimed::Won { transaction, horizon } if decision::is_forgotten(id, horizon) => {
                let hold = Hold::new(self, id, transaction, None);
                let expired = hold.give_up(decision::expired(id, None)).await;
                // The refusal is final, and a won claim does not vouch that its horizon is safe.
                self.read_or(id, deadline, expired).await
            }
            Claimed::Won { transaction, .. } => {
                Ok(Acquired::Won(Hold::new(self, id, transaction, Some(place))))
            }
            Claimed::InProgress => Err(in_progress()),
            Claimed::Found(reading) => {
                let reading = Arc::new(reading);
                place.share(&reading);
                Ok(Acquired::Lost(reading))
            }
        }
    }

    /// For an attempt that cannot claim: what settles the id, if anything does.
    async fn read_or(
        &self,
        id: &RequestId,
        deadline: Instant,
        otherwise: Error,
    ) -> Result<Acquired<S>, Error> {
        let reading =
            self.read(id, Purpose::Answer, self.settings.deadlines(deadline).store).await?;
        match reading.record {
            Some(_) => Ok(Acquired::Lost(Arc::new(reading))),
            None if decision::is_forgotten(id, reading.horizon) => Err(decision::expired(id, None)),
            None => Err(otherwise),
        }
    }

    pub(crate) async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        bounded(deadline, self.store().read(id, purpose, deadline)).await
    }

    pub(crate) fn signals(&self) -> &Signals {
        &self.shared.signals
    }

    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.shared).addr()
    }
}
