//! Queues the attempts at one request within a process, so that only one of them uses a connection.
//! This spares the pool; safety never depends on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout_at};

use super::lock;
use crate::model::RequestId;
use crate::store::Reading;

#[derive(Default)]
pub(crate) struct Duplicates(Mutex<HashMap<RequestId, Queue>>);

#[derive(Default)]
struct Queue {
    turn: Arc<AsyncMutex<Option<Seen>>>,
    members: usize,
    last_ticket: u64,
    /// While the attempt whose turn it is has the claim, this is when its hold limit passes.
    claimed_until: Option<Instant>,
}

/// A record that one attempt read. The attempts that were already queueing when it began to read
/// can use it, and need not read again.
struct Seen {
    up_to_ticket: u64,
    reading: Arc<Reading>,
}

/// An attempt's place in the queue, given up on drop.
pub(crate) struct Place {
    duplicates: Arc<Duplicates>,
    id: RequestId,
    ticket: u64,
    /// The last ticket that was out when this attempt's turn began.
    speaks_for: u64,
    turn: Option<OwnedMutexGuard<Option<Seen>>>,
}

pub(crate) enum Waited {
    /// Go to the store.
    Turn,
    /// An attempt ahead read the record.
    Seen(Arc<Reading>),
    /// The deadline passed behind an attempt that has the claim.
    BehindClaim,
    /// The deadline passed behind an attempt that may only be replaying.
    BehindUnknown,
}

impl Duplicates {
    pub async fn join(self: &Arc<Self>, id: &RequestId, deadline: Instant) -> (Place, Waited) {
        let (turn, ticket, claimed_until) = {
            let mut queues = lock(&self.0);
            let queue = queues.entry(id.clone()).or_default();
            queue.members += 1;
            queue.last_ticket += 1;
            (queue.turn.clone(), queue.last_ticket, queue.claimed_until)
        };
        let mut place =
            Place { duplicates: self.clone(), id: id.clone(), ticket, speaks_for: 0, turn: None };
        // An `Attempt` that its caller keeps past the hold limit still has the turn, though the
        // store may have freed its key. So do not wait for it.
        if claimed_until.is_some_and(|until| until <= Instant::now()) {
            return (place, Waited::Turn);
        }
        // Try without awaiting first. Tokio makes a busy task yield even at a free lock, and a wait
        // of zero would then time out.
        place.turn = match turn.clone().try_lock_owned() {
            Ok(turn) => Some(turn),
            Err(_) => timeout_at(deadline, turn.lock_owned()).await.ok(),
        };
        let (last_ticket, is_claimed) = place
            .queue(|queue| (queue.last_ticket, queue.claimed_until.is_some()))
            .unwrap_or_default();
        place.speaks_for = last_ticket;
        let waited = match place.turn.as_deref() {
            Some(Some(seen)) if place.ticket <= seen.up_to_ticket => {
                Waited::Seen(seen.reading.clone())
            }
            Some(_) => Waited::Turn,
            None if is_claimed => Waited::BehindClaim,
            None => Waited::BehindUnknown,
        };
        (place, waited)
    }
}

impl Place {
    fn queue<T>(&self, visit: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        lock(&self.duplicates.0).get_mut(&self.id).map(visit)
    }

    pub fn claim_until(&self, until: Instant) {
        if self.turn.is_some() {
            self.queue(|queue| queue.claimed_until = Some(until));
        }
    }

    /// Passes what this attempt read to those behind it.
    pub fn share(&mut self, reading: Reading) -> Arc<Reading> {
        let reading = Arc::new(reading);
        if let Some(turn) = self.turn.as_deref_mut() {
            *turn = Some(Seen { up_to_ticket: self.speaks_for, reading: reading.clone() });
        }
        reading
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = lock(&self.duplicates.0);
        let Some(queue) = queues.get_mut(&self.id) else { return };
        if self.turn.is_some() {
            queue.claimed_until = None;
        }
        queue.members -= 1;
        if queue.members == 0 {
            queues.remove(&self.id);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::model::Scope;

    #[tokio::test]
    async fn a_reading_serves_only_those_who_joined_before_it_and_the_queue_is_then_freed() {
        let duplicates = Arc::<Duplicates>::default();
        let id = RequestId::new(Scope::account("A"), "op", "K").unwrap();
        let join = || Box::pin(duplicates.join(&id, Instant::now() + Duration::from_secs(60)));
        let enter = async |joining: &mut std::pin::Pin<Box<_>>| {
            tokio::select! { biased; _ = joining => panic!("got a turn that was taken"), () = async {} => {} }
        };

        let (first, _) = join().await;
        let (mut reader, mut early, mut late) = (join(), join(), join());
        enter(&mut reader).await;
        enter(&mut early).await;
        drop(first);
        let (mut reader, _) = reader.await;
        enter(&mut late).await;
        reader.share(Reading::new(None, SystemTime::UNIX_EPOCH));
        drop(reader);

        assert!(matches!(early.await.1, Waited::Seen(_)));
        assert!(matches!(late.await.1, Waited::Turn));
        assert!(lock(&duplicates.0).is_empty());
    }
}
