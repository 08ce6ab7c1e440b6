//! PostgreSQL's errors as the ledger's.

use idem_core::{Error, RequestId};

use crate::words;

const READ_ONLY: &str = "25006";

/// What PostgreSQL said, as the source of an `idem::Error`. It has the server's own words only
/// where those are known to quote no value.
///
/// Those are the English messages that quote only names, such as `relation "orders" does not exist`.
/// Any other, a trigger's too, is described by its class, and is in the server's log. The ledger's own
/// errors follow the same rule, except at login and in `migrate()`.
#[derive(thiserror::Error)]
#[error("{message} (SQLSTATE {code})")]
#[non_exhaustive]
pub struct ServerError {
    /// The SQLSTATE.
    pub code: String,
    /// The primary message, or a description of it if it could contain a value.
    pub message: String,
    /// The constraint that was violated, if any.
    pub constraint: Option<String>,
    /// The server's own message, if `message` is only a description of it. `Debug` and `Display`
    /// never show it.
    withheld: Option<String>,
    ends_session: bool,
    waited_for_row: bool,
}

/// How a call to a driver failed.
#[derive(Debug)]
pub enum Failure {
    Server(ServerError),
    /// There was no verdict from the server.
    Connection(Box<dyn std::error::Error + Send + Sync>),
    /// The pool's own wait ran out.
    PoolBusy,
    /// The pool is closed, or wrongly set up.
    PoolUnusable(Box<dyn std::error::Error + Send + Sync>),
    /// The handler left one of the driver's nested transactions open.
    NestedTransaction,
    /// The last statement failed, so nothing was committed.
    BeforeCommit(Box<Failure>),
}

impl Failure {
    pub(crate) fn connection(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Connection(error.into())
    }

    pub(crate) fn code(&self) -> &str {
        match self {
            Self::Server(error) => &error.code,
            _ => "",
        }
    }

    /// Whether the server takes no writes, as a standby does.
    pub(crate) fn is_read_only(&self) -> bool {
        self.code() == READ_ONLY
    }

    /// Whether a statement found no transaction, or not the savepoint or cursor that it named.
    pub(crate) fn is_out_of_transaction(&self) -> bool {
        ["25P01", "3B001", "34000"].contains(&self.code())
    }

    /// For a failure to connect. No value has been sent yet, so the server's words are kept.
    pub(crate) fn at_login(mut self) -> Self {
        if let Self::Server(error) = &mut self {
            error.restore_words();
        }
        self
    }

    /// A standby refuses `READ WRITE` as a feature that it does not support.
    pub(crate) fn at_begin(self) -> Self {
        match self.code() {
            "0A000" => Self::Server(ServerError::new(READ_ONLY, "", None, false)),
            _ => self,
        }
    }

    /// For a failure of a claim. A lock timeout on a row means that a batch has the request, since
    /// a batch's claims take no advisory lock to queue on.
    pub(crate) fn at_claim(self, id: &RequestId) -> Error {
        match self {
            Self::Server(error) if error.code == "55P03" && error.waited_for_row => {
                Error::InProgress { id: id.clone() }
            }
            other => other.into(),
        }
    }

    /// For a statement that had `COMMIT` queued behind it.
    #[cfg(feature = "tokio-postgres")]
    pub(crate) fn ahead_of_commit(self) -> Self {
        match &self {
            Self::Server(error) if error.is_verdict() => Self::BeforeCommit(Box::new(self)),
            _ => self,
        }
    }

    /// For a failure of the application's own statement, where a missing table is not the ledger's.
    pub(crate) fn in_handler(self) -> Error {
        match self {
            Self::Server(error) if error.code == "ID001" => Error::TransactionEnded,
            // This is the tripwire, which ends the session when a handler ends the transaction.
            Self::Server(error) if error.code == "22P05" && error.ends_session => {
                Error::TransactionEnded
            }
            Self::Server(error) => Error::Store { retryable: error.passes(), source: error.into() },
            other => other.into(),
        }
    }

    /// For a failure of the receipt, or of the `COMMIT` behind it.
    pub(crate) fn at_commit(self) -> Error {
        match self {
            Self::Server(error) if error.code == "ID001" => Error::TransactionEnded,
            Self::Server(error) if !error.is_verdict() => Error::CommitUnknown { source: error.into() },
            Self::Server(error) if error.code == "42883" && error.withheld.as_ref().unwrap_or(&error.message).contains("idem_") => Error::CommitRejected {
                retryable: false,
                source: "the handler took the ledger's schema off the search path; keep it there".into(),
            },
            Self::Server(error) if error.code == "25P02" => Error::CommitRejected {
                retryable: false,
                source: "a statement failed and the handler went on; pass on its error, or use a savepoint".into(),
            },
            Self::Server(error) => Error::CommitRejected { retryable: error.passes(), source: error.into() },
            Self::Connection(source) => Error::CommitUnknown { source },
            Self::BeforeCommit(failure) if failure.is_out_of_transaction() => Error::TransactionEnded,
            Self::BeforeCommit(failure) => match failure.at_commit() {
                Error::CommitUnknown { source } => Error::CommitRejected { retryable: true, source },
                certain => certain,
            },
            unsent => unsent.into(),
        }
    }
}

impl ServerError {
    pub(crate) fn new(
        code: &str,
        message: &str,
        constraint: Option<&str>,
        ends_session: bool,
    ) -> Self {
        let replacement = words::replacement(code, message, constraint);
        Self {
            code: code.into(),
            withheld: replacement.is_some().then(|| message.into()),
            message: replacement.unwrap_or_else(|| message.into()),
            constraint: constraint.map(Into::into),
            ends_session,
            waited_for_row: false,
        }
    }

    /// Notes whether the statement was waiting for a row. The error's context then starts with a
    /// sentence that has the row's address, such as `(0,1)`, in every language.
    pub(crate) fn within(self, context: Option<&str>) -> Self {
        let first = context.and_then(|context| context.lines().next()).unwrap_or_default();
        let address = first.split(['(', ')']).nth(1).and_then(|address| address.split_once(','));
        Self {
            waited_for_row: address.is_some_and(|(page, _)| page.parse::<u32>().is_ok()),
            ..self
        }
    }

    /// Puts the server's own message back. Call it only for a statement that carried no value.
    pub(crate) fn restore_words(&mut self) {
        if let Some(words) = self.withheld.take() {
            self.message = words;
        }
    }

    fn class(&self) -> &str {
        self.code.get(..2).unwrap_or_default()
    }

    /// Whether it shows for certain that nothing was committed. A dying session, or a pooler that
    /// lost its server, cannot say how far `COMMIT` got.
    fn is_verdict(&self) -> bool {
        !self.ends_session && !["08", "58", "XX"].contains(&self.class())
    }

    /// Whether the failure is transient. Such are lost connections, conflicts, shortages,
    /// shutdowns, timeouts, lost statements, and a standby after a failover.
    ///
    /// An internal error, `XX000`, is one too. Citus gives that for a worker node that died during a
    /// statement. Supavisor and Neon give it for a full pool, or a server that is waking.
    fn passes(&self) -> bool {
        ["08", "40", "53", "57", "58"].contains(&self.class())
            || [READ_ONLY, "25P03", "25P04", "26000", "55P03", "XX000"]
                .contains(&self.code.as_str())
    }
}

impl std::fmt::Debug for ServerError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerError")
            .field("code", &self.code)
            .field("message", &self.message)
            .field("constraint", &self.constraint)
            .finish_non_exhaustive()
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Server(mut error) => match error.code.as_str() {
                READ_ONLY => {
                    error.withheld = None;
                    error.message = "the server is read-only, or a standby that may lack the latest requests; connect to the primary".into();
                    Self::Store { retryable: true, source: error.into() }
                }
                "42501" if error.message.contains("row-level security") => Self::Schema {
                    problem: format!(
                        "{}, which could hide a key from the ledger; turn row-level security off for the ledger's tables, and limit them by grants",
                        error.message
                    ),
                },
                "ID004" => not_canonical(),
                "ID005" => Self::Schema { problem: error.message },
                // lock_timeout, and the application's own statement_timeout.
                "55P03" | "57014" => Self::StoreBusy,
                "42883" | "42P01" => missing(),
                _ => Self::Store { retryable: error.passes(), source: error.into() },
            },
            Failure::Connection(source) => Self::Store { retryable: true, source },
            Failure::PoolBusy => Self::StoreBusy,
            Failure::PoolUnusable(source) => Self::Store { retryable: false, source },
            Failure::NestedTransaction => Self::CommitRejected {
                retryable: false,
                source: "the handler left a nested transaction open; commit it or drop it".into(),
            },
            Failure::BeforeCommit(failure) => (*failure).into(),
        }
    }
}

pub(crate) fn not_canonical() -> Error {
    let reason =
        "the ledger is distributed by a bigint or uuid, and this is not one in its canonical form";
    Error::InvalidId { part: "account", reason }
}

pub(crate) fn missing() -> Error {
    let problem = "the ledger's tables are not on this connection's search path; if they do not exist yet, call migrate() on the store, run `idem migrate`, or apply idem::postgres::SCHEMA";
    Error::Schema { problem: problem.into() }
}
