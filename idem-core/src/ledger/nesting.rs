//! Notices a write through the ledger from inside a handler. It would commit apart from that
//! handler's transaction, and again on each retry, or else wait for the handler's own locks.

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

fn handlers() -> Vec<Running> {
    HANDLERS.try_with(Vec::clone).unwrap_or_default()
}

fn handlers_of<S>(ledger: &Ledger<S>) -> impl Iterator<Item = Running> {
    handlers().into_iter().filter(|outer| outer.ledger == ledger.address())
}

pub(super) fn inside<S, F: Future>(
    ledger: &Ledger<S>,
    ids: Arc<[RequestId]>,
    owner: Owner,
    handler: F,
) -> impl Future<Output = F::Output> + use<S, F> {
    let mut handlers = handlers();
    handlers.push(Running { ledger: ledger.address(), ids, owner });
    HANDLERS.scope(handlers, handler)
}

/// How many handlers of any ledger the running future is inside of.
pub(super) fn depth() -> usize {
    handlers().len()
}

/// Refuses a write in a transaction of the ledger's own, if it comes from inside one of that
/// ledger's handlers. The error names `id`, or else the handler's request.
pub(crate) fn check_write<S>(ledger: &Ledger<S>, id: Option<&RequestId>) -> Result<(), Error> {
    match handlers_of(ledger).find_map(|outer| id.or(outer.ids.first()).cloned()) {
        Some(id) => Err(Error::Nested { id }),
        None => Ok(()),
    }
}

/// Checks an `execute_in` that may come from inside a handler. That is allowed, since it may be on
/// the handler's own transaction. It is refused for the handler's own id, and inside a single
/// writer's `execute`, whose write lock it would wait for.
pub(super) fn check_join<S: IdempotencyStore>(
    ledger: &Ledger<S>,
    id: &RequestId,
) -> Result<(), Error> {
    let blocks = |outer: Running| {
        outer.ids.binary_search(id).is_ok() || S::SINGLE_WRITER && outer.owner == Owner::Ledger
    };
    if handlers_of(ledger).any(blocks) { Err(Error::Nested { id: id.clone() }) } else { Ok(()) }
}
