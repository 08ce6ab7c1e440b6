//! The task that commits a group, and tells its members.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use idem_core::Error;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::group::{Group, UNDO, lost};
use crate::writer::Writer;

const LONGEST: Duration = Duration::from_millis(5);

/// A new group. Its committer depends on no caller's future, and on no runtime's timers.
pub(crate) fn start(writer: Arc<Mutex<Writer>>) -> Group {
    let (open, closed) = mpsc::channel();
    let committer = move || {
        let _ = closed.recv_timeout(LONGEST);
        commit(writer.blocking_lock_owned());
    };
    // A runtime that is shutting down drops the task without running it.
    let committer = scopeguard::guard(committer, |committer| {
        let _ = std::thread::Builder::new().spawn(committer);
    });
    tokio::task::spawn_blocking(|| scopeguard::ScopeGuard::into_inner(committer)());
    Group::new(open)
}

/// Blocks the thread.
fn commit(mut writer: OwnedMutexGuard<Writer>) {
    let Some(mut group) = writer.group.take() else { return };
    let mut verdict = if group.lost { Err(lost()) } else { writer.commit() };
    let mut answers = Vec::new();
    if let Some(suspect) = group.suspect {
        let refused = matches!(verdict, Err(Error::CommitRejected { retryable: false, .. }));
        if refused && writer.run(UNDO).is_ok() {
            let refusal = std::mem::replace(&mut verdict, writer.commit());
            answers.push((suspect, if verdict.is_ok() { refusal } else { Err(lost()) }));
        } else {
            group.listeners.push(suspect);
        }
    }
    writer.end();
    metrics::histogram!("idem_shared_commit_size").record(group.members);
    answers.extend(group.listeners.into_iter().map(|listener| (listener, copy(&verdict))));
    writer.rest();
    // Before anyone is answered, so that dropping the store then closes the file.
    drop(writer);
    answers.into_iter().for_each(|(listener, answer)| drop(listener.send(answer)));
}

fn copy(verdict: &Result<(), Error>) -> Result<(), Error> {
    let cause =
        |error: &Error| std::error::Error::source(error).unwrap_or(error).to_string().into();
    verdict.as_ref().copied().map_err(|error| match error {
        Error::CommitRejected { retryable, .. } => {
            Error::CommitRejected { retryable: *retryable, source: cause(error) }
        }
        _ => Error::CommitUnknown { source: cause(error) },
    })
}
