//! Notices a call made from inside a handler that would wait for that same handler.

use super::Ledger;
use crate::model::{Error, RequestId};
use crate::store::IdempotencyStore;

tokio::task_local! {
    /// The handlers that the running future is inside of, each with its ledger's address.
    static HANDLERS: Vec<(usize, RequestId)>;
}

pub(crate) fn inside<F: Future>(
    ledger: usize,
    id: &RequestId,
    handler: F,
) -> impl Future<Output = F::Output> + use<F> {
    let mut handlers = HANDLERS.try_with(Vec::clone).unwrap_or_default();
    handlers.push((ledger, id.clone()));
    HANDLERS.scope(handlers, handler)
}

pub(crate) fn would_wait_for_itself(ledger: usize, id: &RequestId, single_writer: bool) -> bool {
    let blocks =
        |(outer, held): &(usize, RequestId)| *outer == ledger && (single_writer || held == id);
    HANDLERS.try_with(|handlers| handlers.iter().any(blocks)).unwrap_or(false)
}

/// For a write that needs no request's lock, and so waits only on a single writer.
pub(crate) fn check_write<S: IdempotencyStore>(ledger: &Ledger<S>) -> Result<(), Error> {
    let holder = |handlers: &Vec<(usize, RequestId)>| {
        handlers.iter().find(|(outer, _)| *outer == ledger.address()).cloned()
    };
    match HANDLERS.try_with(holder) {
        Ok(Some((_, id))) if S::SINGLE_WRITER => Err(Error::Nested { id }),
        _ => Ok(()),
    }
}
