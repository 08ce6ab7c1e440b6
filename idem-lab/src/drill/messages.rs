//! What the drill and its workers say to each other, as JSON on the workers' pipes.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Request `n` has account `n % ACCOUNTS` and key `n / ACCOUNTS`, so every account uses every key.
pub const ACCOUNTS: i64 = 4;

/// The variable that gives a worker its [`SetUp`]. Other users could read a URL's password from a
/// command line.
pub const SET_UP: &str = "IDEM_DRILL_WORKER";

/// How many orders a user who meets an outage has, and how many jobs. Each order has two follow-ups.
pub const STRANDED: i64 = 3;

/// The user whose outage no operator ever deals with.
pub const BYSTANDER: u32 = 0;

/// How long a delayed follow-up waits.
pub const DELAY: Duration = Duration::from_millis(600);

/// The machine's time in microseconds, which the drill's steps of the ledger's clock leave alone.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

pub fn account(request: i64) -> i64 {
    request % ACCOUNTS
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
    /// An order that comes in a crowd. It has an operation of its own, whose handler never pauses,
    /// since a slow handler keeps its operation out of shared commits.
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
    /// An order that goes through `begin` and `commit`.
    Explicit,
    /// A request whose handler, the first time, ends its transaction and then writes.
    Escaping(Mode),
    /// An order with many unordered follow-ups, for a relay that delivers one at a time.
    Mailing,
    /// An order whose follow-ups die in an outage.
    Stranded,
    /// A job that runs out of attempts in an outage.
    StrandedJob,
    Voided,
    Erased,
    /// An order under a UUIDv7 key, which is erased and then forgotten.
    Forgotten,
}

/// A way to run a handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Execute,
    Begin,
    Joined,
    Batch,
    Step,
}

pub const MODES: [Mode; 5] = [Mode::Execute, Mode::Begin, Mode::Joined, Mode::Batch, Mode::Step];

impl Kind {
    pub fn operation(self) -> &'static str {
        match self {
            Self::Rush => "rush",
            Self::Brief => "brief",
            Self::StrandedJob => "payout",
            _ if self.mode() == Mode::Step => "checkout",
            Self::Escaping(_) => "escape",
            _ => "order",
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Self::Escaping(mode) => mode,
            Self::Explicit => Mode::Begin,
            Self::Joined => Mode::Joined,
            Self::Batched => Mode::Batch,
            Self::RepeatingJob
            | Self::ProbingJob
            | Self::HeldJob
            | Self::CancelledJob
            | Self::StrandedJob => Mode::Step,
            _ => Mode::Execute,
        }
    }

    pub fn is_job(self) -> bool {
        self.mode() == Mode::Step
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
    /// Only those who meet an outage are users. Every other key belongs to a whole account.
    pub user: Option<u32>,
    pub errand: Option<Errand>,
}

impl Order {
    /// An order with two follow-ups for each of its rows.
    pub fn new(request: i64, kind: Kind) -> Self {
        let (line, user, errand) = (None, None, None);
        Self { request, kind, quantity: 5, follow_ups: 2, line, delayed: false, user, errand }
    }
}

/// What an order's handler does about a refund, which is a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Errand {
    Start(Refund),
    /// As a webhook would, it stores news for the refund that `request` started, and wakes that job.
    Wake {
        request: i64,
        job: [u8; 16],
    },
}

/// What a refund does after its first step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refund {
    Completes,
    /// It pauses for a day whenever it finds no news, so only a wake can complete it in time.
    Waits,
    Fails,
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
    /// The handler sends `COMMIT` or `ROLLBACK`, and then writes.
    Careless,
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
    /// Acts on everything of the order's user.
    Bulk(Bulk),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bulk {
    Resume,
    Retry,
    Skip,
    /// With the follow-ups that are not settled.
    Erase,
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
    /// The result: the mark of the request's last row, its quantity, and the key of its refund.
    Answer {
        mark: i64,
        quantity: i64,
        refund: Option<String>,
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
    /// A bulk action changed this many things.
    Counted(i64),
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

/// Where the drill can pause a request, to strike its worker there.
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
    /// The same, well into a mailing, when the relay has leased further messages ahead.
    Buffered,
    /// A refund is between its first step and its second.
    Begun,
    /// A refund has looked for its news in vain, and is about to pause.
    NoNews,
    /// A refund has finished its last step.
    Refunded,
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
    /// It is part of a mailing.
    pub unordered: bool,
    pub user: Option<u32>,
}

impl Pick {
    /// A follow-up of `order` that is not delayed.
    pub fn of(order: Order, mark: i64, position: i64) -> Self {
        let Order { request, line, user, kind, .. } = order;
        let unordered = kind == Kind::Mailing;
        Self { request, mark, position, line, delayed_at: None, unordered, user }
    }
}

/// The follow-up that says that a job has failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub id: String,
    pub job: JobName,
    /// The steps that stand.
    pub steps: Vec<String>,
    pub cancelled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JobName {
    /// By its request.
    Checkout(i64),
    /// By its key.
    Refund(String),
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
    Failed(Notice),
    /// Whether this run of the request's first step is to end its transaction.
    IsCareless(i64),
    /// Whether the provider is serving this user.
    IsUp(Option<u32>),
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
