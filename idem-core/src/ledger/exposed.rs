//! The requests in this process whose handlers could write outside their transactions.
//!
//! A handler that ends its transaction also frees its key, until the ledger holds it. An attempt that
//! wins such a key meanwhile has to give it back. It finds that out here, after its claim, since a
//! wait before the claim would hide deadlocks from the database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::lock;
use super::settings::{GRACE, LONGEST};
use crate::model::{Error, RequestId};

/// How long to wait after a rival has been dropped. It can only send the statement that holds its
/// key, and cannot wait for that to commit.
const HOLD_UNDER_WAY: Duration = Duration::from_millis(250);

/// For each exposed request, the time after which its attempt counts as frozen, and others stop
/// waiting for it.
#[derive(Default)]
pub(crate) struct Exposed(Mutex<HashMap<RequestId, watch::Receiver<Instant>>>);

/// An attempt's entry, removed on drop.
pub(crate) struct Exposure {
    exposed: Arc<Exposed>,
    ids: Arc<[RequestId]>,
    frozen_at: watch::Sender<Instant>,
}

/// An attempt that has lost its lock, and may yet have its key held.
pub(crate) struct Rival(RequestId, watch::Receiver<Instant>);

impl Exposed {
    /// For a handler whose hold limit passes at `until`.
    pub fn enter(self: &Arc<Self>, ids: Arc<[RequestId]>, until: Instant) -> Exposure {
        // The handler's timer fires a moment after its limit.
        let frozen_at = watch::Sender::new(until + GRACE);
        lock(&self.0).extend(ids.iter().map(|id| (id.clone(), frozen_at.subscribe())));
        Exposure { exposed: self.clone(), ids, frozen_at }
    }

    /// An earlier attempt at one of these ids that is still exposed. The ids have just been
    /// claimed, so that attempt has lost its lock.
    pub fn rival<'a>(&self, ids: impl IntoIterator<Item = &'a RequestId>) -> Option<Rival> {
        let exposed = lock(&self.0);
        ids.into_iter().find_map(|id| {
            let mut frozen_at = exposed.get(id)?.clone();
            let is_live = Instant::now() < *frozen_at.borrow_and_update();
            is_live.then(|| Rival(id.clone(), frozen_at))
        })
    }
}

impl Exposure {
    /// Keeps other attempts waiting even past the hold limit. Call it once the attempt starts to
    /// commit or roll back, which has time limits of its own.
    pub fn keep_until_dropped(&self) {
        self.frozen_at.send_replace(Instant::now() + LONGEST);
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        let (mut exposed, ours) = (lock(&self.exposed.0), self.frozen_at.subscribe());
        for id in self.ids.iter() {
            // If this attempt was frozen, a later one may have replaced its entry, and that has to
            // stay.
            if exposed.get(id).is_some_and(|entry| entry.same_channel(&ours)) {
                exposed.remove(id);
            }
        }
    }
}

impl Rival {
    /// Returns when it is worth claiming again.
    pub async fn outlast(self, deadline: Instant) -> Result<(), Error> {
        let Self(id, mut frozen_at) = self;
        let until = deadline.min(*frozen_at.borrow());
        let ending = async {
            if frozen_at.changed().await.is_err() {
                sleep(HOLD_UNDER_WAY).await;
            }
        };
        match timeout_at(until, ending).await {
            Err(_) if until == deadline => Err(Error::InProgress { id }),
            _ => Ok(()),
        }
    }
}
