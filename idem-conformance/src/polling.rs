//! How cases wait. They move a future by polls, or look until something has happened, so that they
//! know how far it has come however busy the machine is.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, sleep, timeout};

use crate::step::step;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);

/// A wait that a sound store never uses up, even on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

/// The deadline for a call straight to a store.
pub(crate) fn patience() -> Instant {
    Instant::now() + PATIENCE
}

/// Calls `look` until it gives `Ok`. If that takes longer than [`PATIENCE`], the case fails with the
/// last error.
#[track_caller]
pub(crate) fn until<Complaint: std::fmt::Display>(
    mut look: impl AsyncFnMut() -> Result<(), Complaint>,
) -> impl Future<Output = ()> {
    step(async move {
        let give_up = patience();
        while let Err(complaint) = look().await {
            assert!(Instant::now() < give_up, "{complaint}");
            sleep(5 * MILLISECOND).await;
        }
    })
}

/// A wait that a case lets run out.
pub(crate) const MOMENT: Duration = Duration::from_millis(300);

/// More polls than any store needs to reach its lock.
pub(crate) const ENOUGH_POLLS: usize = 10;

/// Where a future was left.
pub(crate) enum Progress<T> {
    Done(T),
    /// It has asked to be polled again.
    Woken,
    /// A whole [`MOMENT`] has passed, and it has not asked to be polled again.
    Asleep,
}

struct Alarm(Notify);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `future` once, and waits for it to be woken.
pub(crate) async fn advance<F: Future>(future: Pin<&mut F>) -> Progress<F::Output> {
    // Renews the task's budget, without which the future could not move.
    yield_now().await;
    let alarm = Arc::new(Alarm(Notify::new()));
    if let Poll::Ready(output) = future.poll(&mut Context::from_waker(&Waker::from(alarm.clone())))
    {
        return Progress::Done(output);
    }
    timeout(MOMENT, alarm.0.notified()).await.map_or(Progress::Asleep, |()| Progress::Woken)
}

/// Runs `future` until it is asleep, or has kept trying for a moment. Gives its output if it ends.
pub(crate) async fn ends_at_once<F: Future>(mut future: Pin<&mut F>) -> Option<F::Output> {
    let (started, mut polls) = (Instant::now(), 0);
    while polls < ENOUGH_POLLS || started.elapsed() < MOMENT {
        match advance(future.as_mut()).await {
            Progress::Done(output) => return Some(output),
            Progress::Woken => polls += 1,
            Progress::Asleep => break,
        }
    }
    None
}

/// Gives `future` a task of its own once it is waiting, or gives its output if it does not wait.
pub(crate) async fn spawn_waiting<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> Result<JoinHandle<T>, T> {
    let mut future = Box::pin(future);
    ends_at_once(future.as_mut()).await.map_or_else(|| Ok(tokio::spawn(future)), Err)
}

/// When a future is dropped, after its last poll.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    /// While what it awaits is still under way.
    AtOnce,
    /// After what it awaits has happened, but before the poll that would tell it so.
    OnceWoken,
}

/// Polls `future` up to `polls` times. `None` means that it was dropped unfinished.
pub(crate) async fn drop_after<T>(
    mut polls: usize,
    when: When,
    future: impl Future<Output = T>,
) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| {
        if polls == 0 {
            return Poll::Ready(None);
        }
        polls -= 1;
        match future.as_mut().poll(context) {
            Poll::Pending if polls == 0 && when == When::AtOnce => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
