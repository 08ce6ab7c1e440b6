//! What the drill and its workers say to each other, as lines of JSON on the workers' pipes.

use serde::{Deserialize, Serialize};

/// Request `n` has account `n % ACCOUNTS` and key `n / ACCOUNTS`, so every account uses every key.
pub const ACCOUNTS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    Sqlite,
    TokioPostgres,
    Sqlx,
}

/// What a worker is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetUp {
    pub backend: Backend,
    /// A path or a URL.
    pub database: String,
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
}

/// The payload.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    pub request: i64,
    pub kind: Kind,
    pub quantity: i64,
    pub follow_ups: i64,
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
}

/// A follow-up's body: the row that it came with, and its place among that row's follow-ups.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pick {
    pub request: i64,
    pub mark: i64,
    pub position: i64,
}

/// A worker's call to the world outside its database. The answer is yes or no.
#[derive(Serialize, Deserialize)]
pub enum Call {
    Reached(i64, Point),
    Charge(Charge),
    Probe(String),
    Deliver { id: String, pick: Pick, attempt: u32 },
}

#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    Attempt(Attempt),
    Answer(u64, bool),
    /// Stops the SQLite file from growing, or lets it grow again.
    Full(bool),
}

#[derive(Serialize, Deserialize)]
pub enum FromWorker {
    Reply(i64, Reply),
    Call(u64, Call),
    /// This many requests shared a commit.
    Shared(usize),
}
