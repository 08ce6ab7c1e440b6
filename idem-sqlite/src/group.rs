//! Requests that share one commit.
//!
//! Each runs under a savepoint, leaves the transaction open for the next, and waits for the
//! verdict. SQLite syncs before it publishes a commit, so nobody sees a group that is not on disk.

use std::sync::mpsc;

use idem_core::Error;
use rusqlite::Connection;
use tokio::sync::oneshot;

/// These three have a comment so that no handler's statement has the same text. It would come from
/// the statement cache, and the authorizer would not see it.
pub(crate) const SAVE: &str = "SAVEPOINT idem_member /* idem */";
pub(crate) const RELEASE: &str = "RELEASE idem_member /* idem */";
pub(crate) const UNDO: &str = "ROLLBACK TO idem_member /* idem */";

const MOST_MEMBERS: u32 = 128;

type Listener = oneshot::Sender<Result<(), Error>>;
pub(crate) type Verdict = oneshot::Receiver<Result<(), Error>>;

/// The finished requests in the writer's open transaction. Only its committer ends it.
pub(crate) struct Group {
    pub state: State,
    pub members: u32,
    pub listeners: Vec<Listener>,
    /// A member has deleted something that must leave the log too.
    pub empty_log: bool,
}

pub(crate) enum State {
    /// It takes more members. Dropping the sender wakes the committer.
    Open { _asleep: mpsc::Sender<()> },
    /// It waits for its commit.
    Closed,
    /// Closed behind a member whose savepoint is still open, since it may have violated a deferred
    /// foreign key. If the commit is refused, that member is undone and the rest commit.
    Suspect(Listener),
    /// Its writes are gone, or include some of a failed request's that could not be undone.
    Lost,
}

impl Group {
    pub fn close(&mut self) {
        if let State::Open { .. } = self.state {
            self.state = State::Closed;
        }
    }

    /// Listens for the verdict, without being a member.
    pub fn verdict(&mut self) -> Verdict {
        let (listener, verdict) = oneshot::channel();
        self.listeners.push(listener);
        verdict
    }

    pub fn join(&mut self, suspect: bool) -> Verdict {
        self.members += 1;
        if suspect {
            let (listener, verdict) = oneshot::channel();
            self.state = State::Suspect(listener);
            return verdict;
        }
        if self.members >= MOST_MEMBERS {
            self.close();
        }
        self.verdict()
    }
}

pub(crate) fn lost() -> Error {
    let cause = "the transaction that it shared with other requests was rolled back";
    Error::CommitRejected { retryable: true, source: cause.into() }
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
