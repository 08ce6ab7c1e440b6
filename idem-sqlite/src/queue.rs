//! The queue of writers, served in order.
//!
//! A fair mutex would hand the writer to a future that nobody polls, as in a `buffer_unordered`
//! whose consumer is busy. Here the first waiter is only woken with an offer, which lapses if it is
//! not polled in time.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::{Instant, timeout};

use crate::group::State;
use crate::writer::Writer;

/// How long the writer is kept for a future that has been woken to take it.
pub(crate) const OFFER_LASTS: Duration = Duration::from_millis(50);

/// A thread that sleeps for less than this oversleeps by about as much again.
const SHORTEST_SLEEP: Duration = Duration::from_micros(200);

pub(crate) struct Queue {
    waiters: Mutex<Waiters>,
    tickets: AtomicU64,
    /// Waiters only try this lock. A group's committer blocks on it, and so gets it ahead of them.
    writer: Arc<AsyncMutex<Writer>>,
}

#[derive(Default)]
struct Waiters {
    /// By ticket. One that is woken leaves, and comes back to the same place when it is polled.
    waiting: BTreeMap<u64, Waker>,
    /// Which ticket was woken to take the writer, and when.
    offer: Option<(u64, Instant)>,
}

/// A place in the queue, given up on drop.
pub(crate) struct Ticket<'q> {
    queue: &'q Arc<Queue>,
    number: u64,
}

pub(crate) struct Turn {
    // Declared first, so that it is unlocked before the next waiter is woken.
    pub writer: OwnedMutexGuard<Writer>,
    next: OfferOnDrop,
}

struct OfferOnDrop(Arc<Queue>);

impl Queue {
    pub fn new(writer: Writer) -> Arc<Self> {
        let writer = Arc::new(AsyncMutex::new(writer));
        Arc::new(Self { waiters: Mutex::default(), tickets: AtomicU64::new(0), writer })
    }

    pub fn ticket(self: &Arc<Self>) -> Ticket<'_> {
        Ticket { queue: self, number: self.tickets.fetch_add(1, Relaxed) }
    }

    /// Takes the writer ahead of the queue. It blocks the thread until the present turn ends.
    pub fn jump(self: Arc<Self>) -> Turn {
        Turn { writer: self.writer.clone().blocking_lock_owned(), next: OfferOnDrop(self) }
    }

    /// A turn, if nobody is using the writer or waits for it, and it has no uncommitted writes.
    pub fn if_idle(self: &Arc<Self>) -> Option<Turn> {
        if self.waiters().is_occupied() {
            return None;
        }
        let writer = self.writer.clone().try_lock_owned().ok()?;
        Some(Turn { writer, next: OfferOnDrop(self.clone()) })
            .filter(|it| it.writer.group.is_none())
    }

    fn waiters(&self) -> MutexGuard<'_, Waiters> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Waiters {
    fn is_occupied(&self) -> bool {
        self.offer.is_some() || !self.waiting.is_empty()
    }

    fn make_offer(&mut self) {
        if self.offer.is_none()
            && let Some((first, waker)) = self.waiting.pop_first()
        {
            self.offer = Some((first, Instant::now()));
            waker.wake();
        }
    }

    /// Whether `ticket` may try for the writer. That uses up the offer.
    fn lets_through(&mut self, ticket: u64) -> bool {
        match self.offer {
            None => return self.waiting.keys().next().is_none_or(|first| ticket < *first),
            Some((offered, _)) if offered == ticket => {}
            Some((_, at)) if at.elapsed() < OFFER_LASTS => return false,
            // The offer has lapsed. Wake every waiter, since each one that nobody polls would
            // otherwise let another offer lapse in turn.
            Some(_) => std::mem::take(&mut self.waiting).into_values().for_each(Waker::wake),
        }
        self.offer = None;
        true
    }
}

impl Ticket<'_> {
    /// Waits for the writer. It comes with a group only if `may_share`, and the group is open.
    pub async fn turn(&self, may_share: bool) -> Turn {
        loop {
            let taking = poll_fn(|context| self.poll_writer(may_share, context.waker()));
            // The timeout makes it look again, since nothing wakes it when an offer to another
            // waiter lapses.
            if let Ok(writer) = timeout(OFFER_LASTS, taking).await {
                return Turn { writer, next: OfferOnDrop(self.queue.clone()) };
            }
        }
    }

    fn poll_writer(&self, may_share: bool, waker: &Waker) -> Poll<OwnedMutexGuard<Writer>> {
        let mut waiters = self.queue.waiters();
        waiters.waiting.remove(&self.number);
        if waiters.lets_through(self.number)
            && let Ok(mut writer) = self.queue.writer.clone().try_lock_owned()
        {
            let rest = writer.rest();
            match &mut writer.group {
                Some(group) if may_share && matches!(group.state, State::Open { .. }) => {
                    return Poll::Ready(writer);
                }
                // This waiter cannot join the group, so have it commit. Its committer then makes
                // the next offer.
                Some(group) => group.close(),
                None if rest.is_zero() || rest >= SHORTEST_SLEEP => return Poll::Ready(writer),
                // The writer is resting for too short a time to sleep. Keep the offer, and yield
                // until that is over.
                None => {
                    waiters.offer = Some((self.number, Instant::now()));
                    waker.wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
        waiters.waiting.insert(self.number, waker.clone());
        Poll::Pending
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut waiters = self.queue.waiters();
        waiters.waiting.remove(&self.number);
        if waiters.offer.take_if(|(offered, _)| *offered == self.number).is_some() {
            waiters.make_offer();
        }
    }
}

impl Turn {
    pub fn queue(&self) -> &Arc<Queue> {
        &self.next.0
    }

    pub fn others_wait(&self) -> bool {
        self.queue().waiters().is_occupied()
    }
}

impl Drop for OfferOnDrop {
    fn drop(&mut self) {
        self.0.waiters().make_offer();
    }
}
