//! What the drill and its workers say to each other, as lines of JSON on the workers' pipes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Request `n` has account `n % ACCOUNTS` and key `n / ACCOUNTS`, so every account uses every key.
pub const ACCOUNTS: i64 = 4;

/// Of a delayed follow-up.
pub const DELAY: Duration = Duration::from_millis(600);

/// The machine's time in microseconds, which the drill's steps of the ledger's clock leave alone.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// Padded, so that the proxy can tell it from the other bytes of an exchange.
pub fn key(request: i64) -> String {
    format!("{:012}", request / ACCOUNTS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    Sqlite,
    TokioPostgres,
    Sqlx,
}

/// How a worker uses PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    Direct,
    Pooled,
    Serializable,
}

/// What a worker is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetUp {
    pub backend: Backend,
    /// A path or a URL.
    pub database: String,
    pub route: Route,
    /// Whether it starts by upgrading the ledger.
    pub upgrades: bool,
    /// Whether it also relays, resumes jobs and sweeps.
    pub background: bool,
    pub flaw: Option<super::flaws::Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Order,
    /// An order that comes in a crowd. It has an operation of its own and is never held in its
    /// handler, which would keep that operation out of shared commits.
    Rush,
    /// An order whose result soon expires.
    Brief,
    /// A job that repeats a charge in doubt.
    RepeatingJob,
    /// A job that asks the provider about a charge in doubt.
    ProbingJob,
    /// A job that leaves a charge in doubt to an operator.
    HeldJob,
    /// A repeating job that an operator cancels.
    CancelledJob,
    /// An order in the caller's own transaction.
    Joined,
    /// An order that first comes in a batch.
    Batched,
    /// An order whose handler first ends its transaction.
    Escaping,
    Voided,
    Erased,
    /// An order under a UUIDv7 key, which is erased and then forgotten.
    Forgotten,
}

impl Kind {
    pub fn operation(self) -> &'static str {
        match self {
            Self::Rush => "rush",
            Self::Brief => "brief",
            Self::Escaping => "escape",
            Self::RepeatingJob | Self::ProbingJob | Self::HeldJob | Self::CancelledJob => {
                "checkout"
            }
            _ => "order",
        }
    }

    pub fn is_job(self) -> bool {
        self.operation() == "checkout"
    }
}

/// The payload.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    pub request: i64,
    pub kind: Kind,
    pub quantity: i64,
    pub follow_ups: i64,
    /// The account's line that its follow-ups are in.
    pub line: Option<u32>,
    pub delayed: bool,
}

/// What one attempt does differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Twist {
    None,
    /// The handler writes, then returns an error.
    Refuse,
    /// It stops to report [`Point::Handler`] and [`Point::Committed`].
    Report,
    /// The job is only stored, for any worker to run.
    Accept,
    LargeRow,
    LargeResult,
    /// The caller rolls back the transaction that the request has joined.
    RollBack,
    /// The handler sends `COMMIT`, and then writes.
    EndByCommit,
    /// The handler sends `ROLLBACK`, and then writes.
    EndByRollback,
    /// No order is sent: an operator acts on its key.
    Operator(Act),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Act {
    Void,
    Erase,
    Forget,
    Cancel,
    /// Settles a held job as the provider says, and fails a held request.
    Resolve,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// Unique. It is the mark of the row that this attempt writes, unless that is a job's.
    pub number: i64,
    pub order: Order,
    pub twist: Twist,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The result: the mark of the request's last row, and its quantity.
    Answer {
        mark: i64,
        quantity: i64,
        replayed: bool,
    },
    Accepted,
    Mismatch,
    Expired,
    Voided,
    Held,
    Failed,
    /// The ledger saw the handler end its transaction.
    Ended,
    Erased,
    Forgotten,
    Cancelled {
        /// By [`now`], once the cancellation had committed.
        at: i64,
        in_doubt: bool,
        /// Its owner had yet to stop, so it completes if it has no step left.
        still_running: bool,
    },
    Resolved {
        /// Whether the operator let the call be made again.
        call_again: bool,
    },
    /// The operator came too late.
    Unchanged,
    CommitUnknown,
    /// This attempt stored no order, and may be sent again.
    NotDone {
        code: String,
        text: String,
    },
    /// An error that says not to try again.
    Fatal(String),
    /// The worker was killed first.
    Silence,
}

/// Where the drill can hold a request, to strike its worker there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Point {
    /// In the handler, after its write.
    Handler,
    /// After the commit, before the reply.
    Committed,
    /// In a job's last local step, after its write.
    Step,
    /// The call is on its way to the provider.
    BeforeCharge,
    /// The provider's reply is on its way back.
    AfterCharge,
    /// The warehouse's reply is on its way back.
    Delivered,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub request: i64,
    pub key: String,
    pub amount: i64,
    /// When the call was made, by [`now`].
    pub at: i64,
}

/// A follow-up's body: the row that it came with, and its place among that row's follow-ups.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pick {
    pub request: i64,
    pub mark: i64,
    pub position: i64,
    pub line: Option<u32>,
    /// If it is delayed, a time by [`now`] before it was stored.
    pub delayed_at: Option<i64>,
}

/// A worker's call to the world outside its database. The answer is yes or no.
#[derive(Serialize, Deserialize)]
pub enum Call {
    Reached(i64, Point),
    Charge(Charge),
    Probe(String),
    /// The same question, from an operator.
    Ask(String),
    Deliver {
        id: String,
        pick: Pick,
        attempt: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    Attempt(Attempt),
    /// The first one's twist is the whole batch's.
    Batch(Vec<Attempt>),
    Answer(u64, bool),
    /// Stops the SQLite file from growing, or lets it grow again.
    Full(bool),
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    /// To the attempt of this number, or to each in the batch that it leads.
    Replies(i64, Vec<Reply>),
    Call(u64, Call),
    /// This many requests shared a commit.
    Shared(usize),
}
