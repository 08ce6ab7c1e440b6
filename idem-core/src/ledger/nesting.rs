//! Notices a call made from inside a handler that would wait for that same handler.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Error, RequestId};
use crate::store::IdempotencyStore;

/// A running handler: its ledger's address, and its requests' ids, sorted.
type Running = (usize, Arc<[RequestId]>);

tokio::task_local! {
    /// The handlers that the running future is inside of.
    static HANDLERS: Vec<Running>;
}

pub(crate) fn inside<F: Future>(
    ledger: usize,
    ids: Arc<[RequestId]>,
    handler: F,
) -> impl Future<Output = F::Output> + use<F> {
    let mut handlers = HANDLERS.try_with(Vec::clone).unwrap_or_default();
    handlers.push((ledger, ids));
    HANDLERS.scope(handlers, handler)
}

pub(crate) fn depth() -> usize {
    HANDLERS.try_with(Vec::len).unwrap_or(0)
}

pub(crate) fn would_wait_for_itself(ledger: usize, id: &RequestId, single_writer: bool) -> bool {
    let blocks = |(outer, ids): &Running| {
        *outer == ledger && (single_writer || ids.binary_search(id).is_ok())
    };
    HANDLERS.try_with(|handlers| handlers.iter().any(blocks)).unwrap_or(false)
}

/// For a write that needs no request's lock, and so waits only on a single writer.
pub(crate) fn check_write<S: IdempotencyStore>(ledger: &Ledger<S>) -> Result<(), Error> {
    let holder = |handlers: &Vec<Running>| {
        handlers.iter().find(|(outer, _)| *outer == ledger.address())?.1.first().cloned()
    };
    match HANDLERS.try_with(holder) {
        Ok(Some(id)) if S::SINGLE_WRITER => Err(Error::Nested { id }),
        _ => Ok(()),
    }
}
