//! How often each fault was made and each rare branch reached.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use super::faults::Fault;
use super::lock;
use super::messages::{Attempt, Backend, Kind, Reply, Route};

pub const BACKENDS: [Backend; 3] = [Backend::Sqlite, Backend::TokioPostgres, Backend::Sqlx];

pub static TALLY: LazyLock<Tally> = LazyLock::new(Tally::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    First,
    Shared,
    Replay,
    Mismatch,
    Refused,
    InProgress,
    StoreBusy,
    HeldTooLong,
    Expired,
    Swept,
    Silence,
    UnknownThenReplayed,
    UnknownThenRan,
    Accepted,
    ChargeRepeated,
    ProbeFound,
    ProbeFoundNothing,
    DeliveryRefused,
    DeliveredAgain,
    AnswerLost,
    ChargeForgotten,
    Batched,
    Joined,
    CallerRolledBack,
    Pooled,
    Serializable,
    DeliveredInLine,
    DeliveredLater,
    JobHeld,
    CalledAgain,
    Cancelled,
    CancelledInCall,
    Ended,
    Voided,
    Erased,
    Forgotten,
    Upgraded,
    Copied,
}

const EVERYWHERE: &[Backend] = &BACKENDS;
const POSTGRES: &[Backend] = &[Backend::TokioPostgres, Backend::Sqlx];

/// With the backends on which a run has to reach it.
const BRANCHES: [(Branch, &str, &[Backend]); 38] = [
    (Branch::First, "first answer", EVERYWHERE),
    (Branch::Shared, "request that shared its commit", &[Backend::Sqlite]),
    (Branch::Replay, "replay", EVERYWHERE),
    (Branch::Mismatch, "changed payload refused", EVERYWHERE),
    (Branch::Refused, "handler's error rolled back", EVERYWHERE),
    (Branch::InProgress, "in progress", EVERYWHERE),
    (Branch::StoreBusy, "store busy", &[Backend::Sqlite]),
    (Branch::HeldTooLong, "held too long", EVERYWHERE),
    (Branch::Expired, "expired", EVERYWHERE),
    (Branch::Swept, "swept to a tombstone", EVERYWHERE),
    (Branch::Silence, "worker died before replying", EVERYWHERE),
    (Branch::UnknownThenReplayed, "commit unknown, and the retry replayed it", POSTGRES),
    (Branch::UnknownThenRan, "commit unknown, and the retry ran it", POSTGRES),
    (Branch::Accepted, "job accepted for a worker", EVERYWHERE),
    (Branch::ChargeRepeated, "charge in doubt repeated under its key", EVERYWHERE),
    (Branch::ProbeFound, "charge in doubt found by the probe", EVERYWHERE),
    (Branch::ProbeFoundNothing, "charge in doubt not found by the probe", EVERYWHERE),
    (Branch::DeliveryRefused, "follow-up refused by the warehouse", EVERYWHERE),
    (Branch::DeliveredAgain, "follow-up delivered again", EVERYWHERE),
    (Branch::AnswerLost, "first answer lost with an asynchronous standby", POSTGRES),
    (Branch::ChargeForgotten, "charge forgotten with an asynchronous standby", POSTGRES),
    (Branch::Batched, "first answer in a batch", EVERYWHERE),
    (Branch::Joined, "first answer in the caller's transaction", EVERYWHERE),
    (Branch::CallerRolledBack, "caller rolled back", EVERYWHERE),
    (Branch::Pooled, "first answer through PgBouncer", POSTGRES),
    (Branch::Serializable, "first answer at SERIALIZABLE", POSTGRES),
    (Branch::DeliveredInLine, "follow-up delivered in a named line", EVERYWHERE),
    (Branch::DeliveredLater, "follow-up delivered after its delay", EVERYWHERE),
    (Branch::JobHeld, "job held for an operator", EVERYWHERE),
    (Branch::CalledAgain, "held job's charge found not to have happened", EVERYWHERE),
    (Branch::Cancelled, "job cancelled between steps", EVERYWHERE),
    (Branch::CancelledInCall, "job cancelled during its charge", EVERYWHERE),
    (Branch::Ended, "handler ended its transaction", EVERYWHERE),
    (Branch::Voided, "voided", EVERYWHERE),
    (Branch::Erased, "erased", EVERYWHERE),
    (Branch::Forgotten, "forgotten", EVERYWHERE),
    (Branch::Upgraded, "key of format 1 replayed", EVERYWHERE),
    (Branch::Copied, "table that its subscriber agrees on", POSTGRES),
];

/// The fewest faults that a run makes.
static ONE_OF_EACH: LazyLock<u64> = LazyLock::new(|| {
    let on = |backend| Fault::all().into_iter().filter(|fault| fault.suits(backend)).count() as u64;
    BACKENDS.map(on).iter().sum()
});

/// How far a run is to go.
#[derive(Clone, Copy)]
pub struct Goal {
    pub requests: u64,
    pub faults: u64,
}

impl Goal {
    pub fn is_reached(self) -> bool {
        TALLY.requests() >= self.requests && TALLY.faults() >= self.faults
    }

    /// Whichever is ahead eases off, which leaves the processor to the other.
    pub fn requests_are_ahead(self) -> bool {
        TALLY.requests() >= self.requests || self.lead_of_requests() > 0.01
    }

    pub fn faults_are_ahead(self) -> bool {
        TALLY.faults() >= self.faults || self.lead_of_requests() < -0.01
    }

    fn lead_of_requests(self) -> f64 {
        let share = |made: u64, of: u64| if made >= of { 1.0 } else { made as f64 / of as f64 };
        share(TALLY.requests(), self.requests)
            - share(TALLY.faults(), self.faults.max(*ONE_OF_EACH))
    }
}

pub struct Tally {
    requests: AtomicU64,
    faults: Mutex<BTreeMap<(String, Backend), u64>>,
    branches: [[AtomicU64; BACKENDS.len()]; BRANCHES.len()],
}

impl Default for Tally {
    fn default() -> Self {
        let branches = std::array::from_fn(|_| Default::default());
        Self { requests: 0.into(), faults: Mutex::default(), branches }
    }
}

impl Tally {
    pub fn count_reply(
        &self,
        backend: Backend,
        route: Route,
        batched: bool,
        attempt: &Attempt,
        reply: &Reply,
    ) {
        self.requests.fetch_add(1, Relaxed);
        let (kind, reach) = (attempt.order.kind, |branch| self.reach(backend, branch));
        branch(kind, reply).into_iter().for_each(reach);
        if matches!(reply, Reply::Answer { replayed: false, .. }) {
            let ways = [
                (batched, Branch::Batched),
                (!batched && kind == Kind::Joined, Branch::Joined),
                (route == Route::Pooled, Branch::Pooled),
                (route == Route::Serializable, Branch::Serializable),
            ];
            ways.into_iter().filter(|(taken, _)| *taken).for_each(|(_, branch)| reach(branch));
        }
    }

    pub fn count_fault(&self, backend: Backend, fault: Fault) {
        *lock(&self.faults).entry((fault.to_string(), backend)).or_default() += 1;
    }

    pub fn reach(&self, backend: Backend, branch: Branch) {
        self.reach_many(backend, branch, 1);
    }

    pub fn reach_many(&self, backend: Backend, branch: Branch, times: usize) {
        self.branches[branch as usize][backend as usize].fetch_add(times as u64, Relaxed);
    }

    pub fn reached(&self, backend: Backend, branch: Branch) -> u64 {
        self.branches[branch as usize][backend as usize].load(Relaxed)
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn faults(&self) -> u64 {
        lock(&self.faults).values().sum()
    }

    pub fn clear(&self) {
        self.requests.store(0, Relaxed);
        lock(&self.faults).clear();
        self.branches.iter().flatten().for_each(|count| count.store(0, Relaxed));
    }

    /// Prints the counts, and returns what should have happened and never did.
    pub fn print(&self) -> Vec<String> {
        let mut missed = Vec::new();
        let heading =
            |name| println!("\n{name:<62}{:>9}{:>16}{:>9}", "SQLite", "tokio-postgres", "sqlx");
        let mut line = |name: &str, of: &dyn Fn(Backend) -> (u64, bool)| {
            let [sqlite, tokio, sqlx] = BACKENDS.map(|backend| match of(backend) {
                (0, false) => "-".into(),
                (0, true) => {
                    missed.push(format!("{name} ({backend:?})"));
                    "NEVER".into()
                }
                (count, _) => count.to_string(),
            });
            println!("{name:<62}{sqlite:>9}{tokio:>16}{sqlx:>9}");
        };
        heading("fault");
        let faults = lock(&self.faults);
        for fault in Fault::all() {
            let count = |backend| faults.get(&(fault.to_string(), backend)).copied().unwrap_or(0);
            line(&fault.to_string(), &|backend| (count(backend), fault.suits(backend)));
        }
        heading("branch");
        for (branch, name, required) in BRANCHES {
            let count = |backend| self.reached(backend, branch);
            line(name, &|backend| (count(backend), required.contains(&backend)));
        }
        missed
    }
}

fn branch(kind: Kind, reply: &Reply) -> Option<Branch> {
    Some(match reply {
        Reply::Answer { replayed: false, .. } => Branch::First,
        Reply::Answer { replayed: true, .. } => Branch::Replay,
        Reply::Accepted => Branch::Accepted,
        Reply::Mismatch => Branch::Mismatch,
        Reply::Expired => Branch::Expired,
        Reply::Silence => Branch::Silence,
        Reply::Voided => Branch::Voided,
        Reply::Held if kind == Kind::HeldJob => Branch::JobHeld,
        Reply::Resolved { call_again: true } if kind == Kind::HeldJob => Branch::CalledAgain,
        Reply::Cancelled { in_doubt: false, .. } => Branch::Cancelled,
        Reply::Cancelled { in_doubt: true, .. } => Branch::CancelledInCall,
        Reply::Ended => Branch::Ended,
        Reply::Erased => Branch::Erased,
        Reply::Forgotten => Branch::Forgotten,
        Reply::NotDone { code, .. } => match code.as_str() {
            "refused" => Branch::Refused,
            "rolled_back" => Branch::CallerRolledBack,
            // The server ended the session.
            "commit_rejected" if kind == Kind::Escaping => Branch::Ended,
            "in_progress" => Branch::InProgress,
            "store_busy" => Branch::StoreBusy,
            "held_too_long" => Branch::HeldTooLong,
            _ => return None,
        },
        _ => return None,
    })
}
