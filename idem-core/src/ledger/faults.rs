//! The faults that a test has aimed at commits. Only the feature `testing` compiles this.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt};

use super::{Ledger, Tx, lock};
use crate::model::{Error, RequestId};
use crate::store::IdempotencyStore;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    LoseReply,
    RollBack,
}

#[derive(Default)]
pub(crate) struct Faults(Mutex<HashMap<RequestId, Fault>>);

impl Faults {
    pub fn arm(&self, id: &RequestId, fault: Fault) {
        lock(&self.0).insert(id.clone(), fault);
    }

    pub fn disarm(&self, id: &RequestId) {
        lock(&self.0).remove(id);
    }

    /// Fails if one of these requests, which are sorted, is to be rolled back.
    pub fn before_commit(&self, ids: &[RequestId]) -> Result<(), Error> {
        if self.take(ids, Fault::RollBack) {
            let source = "a test rolled it back".into();
            return Err(Error::CommitRejected { retryable: true, source });
        }
        Ok(())
    }

    fn take(&self, ids: &[RequestId], fault: Fault) -> bool {
        let mut armed = lock(&self.0);
        let before = armed.len();
        armed.retain(|id, armed| *armed != fault || ids.binary_search(id).is_err());
        armed.len() < before
    }
}

impl<S> Ledger<S> {
    pub(crate) fn faults(&self) -> &Faults {
        &self.shared.faults
    }
}

/// `commit`, with any fault that is aimed at one of `ids`.
pub(super) fn around<
    S: IdempotencyStore,
    F: Future<Output = Result<bool, Error>> + Send + 'static,
>(
    ids: Arc<[RequestId]>,
    commit: impl FnOnce(Ledger<S>, Tx<S>) -> F + Send + 'static,
) -> impl FnOnce(Ledger<S>, Tx<S>) -> BoxFuture<'static, Result<bool, Error>> + Send {
    move |ledger, tx| {
        let committing = async move {
            if let Err(rejected) = ledger.faults().before_commit(&ids) {
                return ledger.store().rollback(tx.transaction).await.and(Err(rejected));
            }
            let enqueued = commit(ledger.clone(), tx).await?;
            if ledger.faults().take(&ids, Fault::LoseReply) {
                return Err(Error::CommitUnknown { source: "a test lost the reply".into() });
            }
            Ok(enqueued)
        };
        committing.boxed()
    }
}
