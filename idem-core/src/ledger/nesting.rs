//! Notices a call made from inside a handler that would wait for that same handler.

use std::sync::Arc;

use super::Ledger;
use crate::model::{Error, RequestId};
use crate::store::IdempotencyStore;

/// A running handler.
#[derive(Clone)]
struct Running {
    ledger: usize,
    /// Its requests' ids, sorted.
    ids: Arc<[RequestId]>,
    owner: Owner,
}

/// Whose transaction a handler runs in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owner {
    Ledger,
    Caller,
}

tokio::task_local! {
    /// The handlers that the running future is inside of.
    static HANDLERS: Vec<Running>;
}

pub(crate) fn inside<F: Future>(
    ledger: usize,
    ids: Arc<[RequestId]>,
    owner: Owner,
    handler: F,
) -> impl Future<Output = F::Output> + use<F> {
    let mut handlers = HANDLERS.try_with(Vec::clone).unwrap_or_default();
    handlers.push(Running { ledger, ids, owner });
    HANDLERS.scope(handlers, handler)
}

pub(crate) fn depth() -> usize {
    HANDLERS.try_with(Vec::len).unwrap_or(0)
}

pub(crate) fn would_wait_for_itself(ledger: usize, id: &RequestId, single_writer: bool) -> bool {
    is_inside(ledger, |outer| single_writer || outer.ids.binary_search(id).is_ok())
}

/// A caller's transaction that already has a single writer's lock does not wait for it again.
pub(crate) fn would_join_itself(ledger: usize, id: &RequestId, single_writer: bool) -> bool {
    would_wait_for_itself(ledger, id, false)
        || is_inside(ledger, |outer| single_writer && outer.owner == Owner::Ledger)
}

fn is_inside(ledger: usize, blocks: impl Fn(&Running) -> bool) -> bool {
    let blocks = |outer: &Running| outer.ledger == ledger && blocks(outer);
    HANDLERS.try_with(|handlers| handlers.iter().any(blocks)).unwrap_or(false)
}

/// For a write that needs no request's lock, and so waits only on a single writer.
pub(crate) fn check_write<S: IdempotencyStore>(ledger: &Ledger<S>) -> Result<(), Error> {
    let holder = |handlers: &Vec<Running>| {
        handlers.iter().find(|outer| outer.ledger == ledger.address())?.ids.first().cloned()
    };
    match HANDLERS.try_with(holder) {
        Ok(Some(id)) if S::SINGLE_WRITER => Err(Error::Nested { id }),
        _ => Ok(()),
    }
}
