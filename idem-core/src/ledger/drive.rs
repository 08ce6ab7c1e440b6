//! Running a handler, and what is known afterwards, in whichever transaction it runs.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::Ledger;
use super::nesting::{self, Owner};
use crate::model::{Error, RequestId};

/// Why a handler gave no result.
pub(crate) enum Stopped<E> {
    Handler(E),
    Ledger(Error),
}

impl<E> From<Error> for Stopped<E> {
    fn from(error: Error) -> Self {
        Self::Ledger(error)
    }
}

impl<E: From<Error>> Stopped<E> {
    pub fn into_error(self) -> E {
        match self {
            Self::Handler(error) => error,
            Self::Ledger(error) => error.into(),
        }
    }
}

/// What came of undoing a handler's writes.
pub(crate) enum Undone {
    Clean,
    /// The transaction had ended under the handler. Only in this case is the key held for an
    /// operator.
    Escaped,
    /// The store failed, or did not answer.
    Unknown(Error),
}

impl From<Result<(), Error>> for Undone {
    fn from(undone: Result<(), Error>) -> Self {
        match undone {
            Ok(()) => Self::Clean,
            Err(Error::TransactionEnded) => Self::Escaped,
            Err(error) => Self::Unknown(error),
        }
    }
}

impl<S> Ledger<S> {
    /// Runs the handler of these requests, which are sorted, until the hold limit passes.
    pub(super) async fn handle<T, E>(
        &self,
        ids: Arc<[RequestId]>,
        owner: Owner,
        until: Instant,
        handling: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Stopped<E>> {
        let handled = timeout_at(until, nesting::inside(self, ids, owner, handling)).await;
        // A store interrupts a statement at the limit, and the handler then returns that as its own
        // error. So the limit is checked first, to report the real cause.
        self.check_hold_limit(until)?;
        handled.map_err(|_| self.held_too_long())?.map_err(Stopped::Handler)
    }

    pub(super) fn check_hold_limit(&self, until: Instant) -> Result<(), Error> {
        if Instant::now() < until { Ok(()) } else { Err(self.held_too_long()) }
    }

    fn held_too_long(&self) -> Error {
        Error::HeldTooLong { limit: self.settings.hold_limit }
    }
}
