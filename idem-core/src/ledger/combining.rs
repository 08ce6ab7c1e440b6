//! Ending many jobs in one commit.
//!
//! A run that gets a turn commits every write that is waiting, so a lone job waits for nobody. If a
//! write is not known to have committed, its run makes it again alone, under the record's lock and
//! after checking its fence.

use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout_at;

use super::settings::{GRACE, bounded};
use super::{Ledger, lock};
use crate::store::{JobStore, JobWrite};

/// How many of these commits may be under way at once. With two, one can gather its writes while
/// the other waits for its answer.
const TURNS: usize = 2;
const MOST_WRITES: usize = 256;

pub(super) struct Combiner {
    waiting: Mutex<Vec<(JobWrite, oneshot::Sender<bool>)>>,
    turns: Arc<Semaphore>,
}

impl Default for Combiner {
    fn default() -> Self {
        Self { waiting: Mutex::default(), turns: Semaphore::new(TURNS).into() }
    }
}

impl<S: JobStore> Ledger<S> {
    /// Gives `true` once the write has committed. After `false` it may or may not have.
    pub(crate) async fn write_with_others(&self, write: JobWrite) -> bool {
        let (combiner, (answer, mut answered)) = (&self.shared.combiner, oneshot::channel());
        lock(&combiner.waiting).push((write, answer));
        let writing = async {
            tokio::select! {
                biased;
                made = &mut answered => return made,
                turn = combiner.turns.clone().acquire_owned() => {
                    // On a task of its own, since it carries other callers' writes.
                    let ledger = self.clone();
                    tokio::spawn(async move {
                        ledger.write_waiting().await;
                        drop(turn);
                    });
                }
            }
            answered.await
        };
        timeout_at(self.settings.patience() + GRACE, writing).await == Ok(Ok(true))
    }

    async fn write_waiting(&self) {
        let mut waiting = std::mem::take(&mut *lock(&self.shared.combiner.waiting));
        waiting.retain(|(_, answer)| !answer.is_closed());
        while !waiting.is_empty() {
            let (writes, answers): (Vec<_>, Vec<_>) =
                waiting.drain(..waiting.len().min(MOST_WRITES)).unzip();
            let deadline = self.settings.patience();
            let made = bounded(deadline, self.store().write_jobs(&writes, deadline)).await;
            for (answer, made) in answers.into_iter().zip(made.unwrap_or_default()) {
                let _ = answer.send(made);
            }
        }
    }
}
