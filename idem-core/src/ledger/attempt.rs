//! An attempt that holds its claim, from the handler's first write to the commit.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::{Serialize, de::DeserializeOwned};
use tracing::Instrument;

use super::open_claim::OpenClaim;
use super::telemetry::Observer;
use super::{Tx, escape};
use crate::encoding;
use crate::fingerprint::Fingerprint;
use crate::model::{Content, Error};
use crate::store::IdempotencyStore;

/// A request's answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the handler returned, the first time.
    pub value: T,
    /// Whether an earlier attempt did the work.
    pub replayed: bool,
}

/// What [`Ledger::begin`](crate::Ledger::begin) found.
#[must_use = "dropping a first attempt rolls it back"]
#[allow(
    clippy::large_enum_variant,
    reason = "it is matched at once, and a box would be in every caller's way"
)]
pub enum Begin<S: IdempotencyStore, T> {
    /// The request already happened, with this answer.
    Replay(Outcome<T>),
    /// The request is yours to carry out.
    First(Attempt<S, T>),
}

/// A claimed request. It derefs to its [`Tx`], and rolls back if dropped before
/// [`commit`](Self::commit).
#[must_use = "dropping an attempt rolls it back"]
pub struct Attempt<S: IdempotencyStore, T> {
    open: OpenClaim<S>,
    observer: Observer,
    fingerprint: Fingerprint,
    payload: Option<Vec<u8>>,
    result: PhantomData<fn(T) -> T>,
}

impl<S: IdempotencyStore, T: Serialize + DeserializeOwned> Attempt<S, T> {
    pub(crate) fn new(
        mut open: OpenClaim<S>,
        mut observer: Observer,
        fingerprint: Fingerprint,
        payload: Option<Vec<u8>>,
    ) -> Self {
        observer.claimed();
        open.on_escape(move |ledger, id| escape::hold_request(ledger, id, fingerprint));
        Self { open, observer, fingerprint, payload, result: PhantomData }
    }

    /// Stores `result` and commits it with everything written through this attempt.
    ///
    /// # Errors
    /// [`Error::CommitUnknown`] if the verdict was lost. After any other error this attempt stored
    /// nothing: the result was refused, the hold limit passed, the database rejected the commit, or
    /// the transaction had [ended](Error::TransactionEnded).
    pub fn commit(self, result: &T) -> impl Future<Output = Result<Outcome<T>, Error>> + use<S, T> {
        // Encoding before the first await keeps `&T` out of the future, so `T` need not be `Sync`.
        let Self { open, observer, fingerprint, payload, .. } = self;
        let encoded = encoding::round_trip(result, Content::Result, open.ledger.settings.size);
        let span = observer.span.clone();
        let committing = async move {
            let (bytes, value) = match encoded {
                Ok(encoded) => encoded,
                Err(error) => return Err(observer.fail(open.give_up(error).await)),
            };
            let receipt = open.ledger.receipt(&open.id, fingerprint, payload, bytes);
            observer.end_with("created", open.commit(receipt).await)?;
            Ok(Outcome { value, replayed: false })
        };
        committing.instrument(span)
    }

    pub(crate) async fn run<E: From<Error>>(
        self,
        handler: impl AsyncFnOnce(&mut Tx<S>) -> Result<T, E>,
    ) -> Result<Outcome<T>, E> {
        let (ledger, id) = (self.open.ledger.clone(), self.open.id.clone());
        let handler = async move |tx: &mut Tx<S>| match ledger.sharing() {
            Some(sharing) => sharing.judge(id.operation(), async { handler(tx).await }).await,
            None => handler(tx).await,
        };
        match self.open.run(handler).instrument(self.observer.span.clone()).await {
            Ok((open, result)) => Ok(Self { open, ..self }.commit(&result).await?),
            Err(stopped) => Err(stopped.report(self.observer)),
        }
    }
}

impl<S: IdempotencyStore, T> Deref for Attempt<S, T> {
    type Target = Tx<S>;

    fn deref(&self) -> &Tx<S> {
        &self.open.tx
    }
}

impl<S: IdempotencyStore, T> DerefMut for Attempt<S, T> {
    fn deref_mut(&mut self) -> &mut Tx<S> {
        &mut self.open.tx
    }
}
