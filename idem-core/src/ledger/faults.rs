//! The faults that a test has set for requests. Without the feature `testing` there are none.

use std::collections::HashMap;
use std::sync::Mutex;

use super::lock;
use crate::model::{Error, RequestId};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    LoseReply,
    RollBack,
    /// It only watches. It is met when the ledger refuses the request with this code.
    Refusal(&'static str),
}

#[derive(Default)]
pub(crate) struct Faults(Mutex<HashMap<RequestId, Fault>>);

impl Faults {
    #[cfg(feature = "testing")]
    pub fn arm(&self, id: &RequestId, fault: Fault) {
        lock(&self.0).insert(id.clone(), fault);
    }

    /// Says whether the request had met its fault.
    #[cfg(feature = "testing")]
    pub fn disarm(&self, id: &RequestId) -> bool {
        lock(&self.0).remove(id).is_none()
    }

    /// Whether the request has a fault. Its job must then commit alone, since a commit of many jobs
    /// does not check for faults.
    pub fn is_aimed_at(&self, id: &RequestId) -> bool {
        cfg!(feature = "testing") && lock(&self.0).contains_key(id)
    }

    pub fn before_commit(&self, ids: &[RequestId]) -> Result<(), Error> {
        if self.meet(ids, Fault::RollBack) {
            let source = "a test rolled it back".into();
            return Err(Error::CommitRejected { retryable: true, source });
        }
        Ok(())
    }

    pub fn after_commit(&self, ids: &[RequestId]) -> Result<(), Error> {
        if self.meet(ids, Fault::LoseReply) {
            return Err(Error::CommitUnknown { source: "a test lost the reply".into() });
        }
        Ok(())
    }

    pub fn saw(&self, id: &RequestId, refusal: &Error) {
        self.meet(std::slice::from_ref(id), Fault::Refusal(refusal.code()));
    }

    /// Removes `fault` from these requests, which are sorted, and says whether any had it.
    fn meet(&self, ids: &[RequestId], fault: Fault) -> bool {
        if !cfg!(feature = "testing") {
            return false;
        }
        let mut armed = lock(&self.0);
        let before = armed.len();
        armed.retain(|id, armed| *armed != fault || ids.binary_search(id).is_err());
        armed.len() < before
    }
}
