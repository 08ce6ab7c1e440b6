//! The line of writers, served in order.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::group::{Group, State};
use crate::writer::Writer;

pub(crate) struct Queue {
    /// Apart from the writer's lock, so that a waiter which is never polled again cannot keep a
    /// group from its commit.
    line: Arc<Mutex<()>>,
    waiting: AtomicUsize,
    writer: Arc<Mutex<Writer>>,
}

pub(crate) struct Turn {
    // Declared first, so that the next in line finds it free.
    pub writer: OwnedMutexGuard<Writer>,
    _place: OwnedMutexGuard<()>,
    queue: Arc<Queue>,
}

impl Queue {
    pub fn new(writer: Writer) -> Arc<Self> {
        let writer = Arc::new(Mutex::new(writer));
        Arc::new(Self { line: Arc::default(), waiting: AtomicUsize::new(0), writer })
    }

    /// Waits for the writer. It comes with a group only if `may_share`, and the group is open.
    pub async fn turn(self: &Arc<Self>, may_share: bool) -> Turn {
        let _place = {
            self.waiting.fetch_add(1, Relaxed);
            scopeguard::defer! { self.waiting.fetch_sub(1, Relaxed); }
            self.line.clone().lock_owned().await
        };
        let mut writer = self.writer.clone().lock_owned().await;
        let admits = |group: &Group| may_share && matches!(group.state, State::Open { .. });
        if let Some(group) = writer.group.as_mut().filter(|group| !admits(group)) {
            group.close();
            let verdict = group.verdict();
            drop(writer);
            let _ = verdict.await;
            writer = self.writer.clone().lock_owned().await;
        }
        Turn { writer, _place, queue: self.clone() }
    }

    /// Runs `work` if nobody is using the writer, and it holds no uncommitted writes.
    pub fn if_idle<T>(&self, work: impl FnOnce(&Writer) -> T) -> Option<T> {
        let _place = self.line.try_lock().ok()?;
        let writer = self.writer.try_lock().ok().filter(|writer| writer.group.is_none())?;
        Some(work(&writer))
    }
}

impl Turn {
    pub fn others_wait(&self) -> bool {
        self.queue.waiting.load(Relaxed) > 0
    }
}
