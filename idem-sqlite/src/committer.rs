//! The task that commits a group, and tells its members.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use idem_core::Error;

use crate::group::{Group, State, UNDO, lost};
use crate::queue::{Queue, Turn};

const LONGEST: Duration = Duration::from_millis(5);

/// A new group. Its committer depends on no caller's future, and on no runtime's timers.
pub(crate) fn start(queue: Arc<Queue>) -> Group {
    let (_asleep, closed) = mpsc::channel();
    let committer = move || {
        let _ = closed.recv_timeout(LONGEST);
        commit(queue.jump());
    };
    // A runtime that is shutting down drops the task without running it. The group then commits on
    // a plain thread.
    let committer = scopeguard::guard(committer, |committer| {
        let _ = std::thread::Builder::new().spawn(committer);
    });
    tokio::task::spawn_blocking(|| scopeguard::ScopeGuard::into_inner(committer)());
    Group { state: State::Open { _asleep }, members: 0, listeners: Vec::new(), empty_log: false }
}

/// Commits the writer's group, and answers its members. It blocks the thread.
fn commit(mut turn: Turn) {
    let writer = &mut *turn.writer;
    let Some(group) = writer.group.take() else { return };
    writer.watch.with(|watch| watch.empty_log = group.empty_log);
    let mut answers = Vec::new();
    let verdict = match group.state {
        State::Lost => Err(lost()),
        State::Open { .. } | State::Closed => writer.commit(),
        State::Suspect(suspect) => match writer.commit() {
            Err(refusal @ Error::CommitRejected { retryable: false, .. })
                if writer.run(UNDO).is_ok() =>
            {
                let without_it = writer.commit();
                answers.push((suspect, Err(if without_it.is_ok() { refusal } else { lost() })));
                without_it
            }
            verdict => {
                answers.push((suspect, copy(&verdict)));
                verdict
            }
        },
    };
    writer.end(true);
    metrics::histogram!("idem_shared_commit_size").record(group.members);
    answers.extend(group.listeners.into_iter().map(|listener| (listener, copy(&verdict))));
    // The turn keeps the connection open. Drop it before anyone is answered, so that a caller who
    // then drops the store does close the file.
    drop(turn);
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
