//! Requests that share one commit.
//!
//! Each runs under a savepoint, leaves the transaction open for the next, and waits for the
//! verdict. SQLite syncs before it publishes a commit, so nobody sees a group that is not on disk.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use idem_core::Error;
use rusqlite::Connection;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use crate::writer::Writer;

/// With a comment, so that a handler cannot take these from the statement cache, past the authorizer.
pub(crate) const SAVE: &str = "SAVEPOINT idem_member /* idem */";
pub(crate) const RELEASE: &str = "RELEASE idem_member /* idem */";
pub(crate) const UNDO: &str = "ROLLBACK TO idem_member /* idem */";

const MOST_MEMBERS: u32 = 128;
const LONGEST: Duration = Duration::from_millis(5);

type Listener = oneshot::Sender<Result<(), Error>>;
pub(crate) type Verdict = oneshot::Receiver<Result<(), Error>>;

/// The finished requests in the writer's open transaction. Only its committer ends it.
pub(crate) struct Group {
    members: u32,
    listeners: Vec<Listener>,
    /// A member whose savepoint is still open, since it alone may have violated a deferred key.
    suspect: Option<Listener>,
    /// Dropping this wakes the committer.
    open: Option<mpsc::Sender<()>>,
    lost: bool,
}

impl Group {
    /// Starts its committer, which depends on no caller's future and on no runtime's timers.
    pub fn open(writer: Arc<Mutex<Writer>>) -> Self {
        let (open, closed) = mpsc::channel();
        let opened = Instant::now();
        let committer = move || {
            let _ = closed.recv_timeout(LONGEST);
            commit(writer.blocking_lock_owned(), opened);
        };
        // A runtime that is shutting down drops the task without running it.
        let committer = scopeguard::guard(committer, |committer| {
            let _ = std::thread::Builder::new().spawn(committer);
        });
        tokio::task::spawn_blocking(|| scopeguard::ScopeGuard::into_inner(committer)());
        Self { members: 0, listeners: Vec::new(), suspect: None, open: Some(open), lost: false }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    /// Its writes are gone, or may have a stranger's among them.
    pub fn lose(&mut self) {
        self.lost = true;
        self.close();
    }

    /// Listens for the verdict, without being a member.
    pub fn verdict(&mut self) -> Verdict {
        let (listener, verdict) = oneshot::channel();
        self.listeners.push(listener);
        verdict
    }

    pub fn join(&mut self, suspect: bool) -> Verdict {
        self.members += 1;
        if suspect || self.members >= MOST_MEMBERS {
            self.close();
        }
        let verdict = self.verdict();
        if suspect {
            self.suspect = self.listeners.pop();
        }
        verdict
    }
}

pub(crate) fn lost() -> Error {
    let cause = "the transaction that it shared with other requests was rolled back";
    Error::CommitRejected { retryable: true, source: cause.into() }
}

/// Blocks the thread.
fn commit(mut writer: OwnedMutexGuard<Writer>, opened: Instant) {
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
    let resting = (answers.len() > 1).then(|| writer.rest.clone().blocking_lock_owned());
    // Before anyone is answered, so that dropping the store then closes the file.
    drop(writer);
    answers.into_iter().for_each(|(listener, answer)| drop(listener.send(answer)));
    if resting.is_some() {
        // Another connection finds the write lock only by trying it, so leave it free for a share
        // of the time. Meanwhile those who were just answered can queue for the next group.
        std::thread::sleep((opened.elapsed() / 8).min(LONGEST));
    }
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

/// Whether one request's fault can be kept from the others. A deferred key fails only at the
/// commit, and `ROLLBACK` in a trigger or a constraint ends the whole transaction.
pub(crate) fn schema_allows_sharing(connection: &Connection) -> rusqlite::Result<bool> {
    let sql = "SELECT NOT EXISTS (
        SELECT 1 FROM (SELECT sql FROM sqlite_schema UNION ALL SELECT sql FROM sqlite_temp_schema)
        WHERE sql LIKE '%rollback%' OR sql LIKE '%initially%deferred%'
        UNION ALL SELECT 1 FROM pragma_database_list WHERE name NOT IN ('main', 'temp'))";
    connection.query_row(sql, [], |row| row.get(0))
}
