//! How often each fault was made and each rare branch reached.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use super::lock::lock;
use super::messages::{Act, Attempt, Backend, Bulk, Errand, Kind, Mode, Reply, Route, Twist};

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
    Explicit,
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
    EndedInBegin,
    EndedInCallers,
    EndedInBatch,
    EndedInStep,
    EscapedUnheld,
    Started,
    Woken,
    TakenOver,
    PileShared,
    Announced,
    LeasedAhead,
    ResumedInBulk,
    RetriedInBulk,
    SkippedInBulk,
    ErasedInBulk,
    Voided,
    Erased,
    Forgotten,
    Upgraded,
    Copied,
}

const EVERYWHERE: &[Backend] = &BACKENDS;
const POSTGRES: &[Backend] = &[Backend::TokioPostgres, Backend::Sqlx];

/// With the backends on which a run has to reach it.
const BRANCHES: [(Branch, &str, &[Backend]); 54] = [
    (Branch::First, "first answer to a single attempt", EVERYWHERE),
    (Branch::Shared, "request that shared its commit", &[Backend::Sqlite]),
    (Branch::Replay, "replay to a single attempt", EVERYWHERE),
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
    (Branch::Explicit, "first answer through begin", EVERYWHERE),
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
    (Branch::EndedInBegin, "the same, through begin", EVERYWHERE),
    (Branch::EndedInCallers, "the same, in the caller's transaction", EVERYWHERE),
    (Branch::EndedInBatch, "the same, in a batch", EVERYWHERE),
    (Branch::EndedInStep, "the same, in a job's step", EVERYWHERE),
    (Branch::EscapedUnheld, "write escaped in execute_in, and a fault left its key free", &[]),
    (Branch::Started, "job started by a request", EVERYWHERE),
    (Branch::Woken, "job that found no news, and went on after its webhook", EVERYWHERE),
    (Branch::TakenOver, "started job taken over by another worker", EVERYWHERE),
    (Branch::PileShared, "jobs of one commit shared among several workers", EVERYWHERE),
    (Branch::Announced, "job's failure announced", EVERYWHERE),
    (Branch::LeasedAhead, "follow-up delivered after its relay lost it unsent", EVERYWHERE),
    (Branch::ResumedInBulk, "jobs resumed in bulk", EVERYWHERE),
    (Branch::RetriedInBulk, "follow-ups retried in bulk", EVERYWHERE),
    (Branch::SkippedInBulk, "follow-ups skipped in bulk", EVERYWHERE),
    (Branch::ErasedInBulk, "user erased, with unsettled follow-ups", EVERYWHERE),
    (Branch::Voided, "voided", EVERYWHERE),
    (Branch::Erased, "erased", EVERYWHERE),
    (Branch::Forgotten, "forgotten", EVERYWHERE),
    (Branch::Upgraded, "key of format 1 replayed", EVERYWHERE),
    (Branch::Copied, "table that its subscriber agrees on", POSTGRES),
];

impl Branch {
    pub fn of_escape(mode: Mode) -> Self {
        match mode {
            Mode::Execute => Self::Ended,
            Mode::Begin => Self::EndedInBegin,
            Mode::Joined => Self::EndedInCallers,
            Mode::Batch => Self::EndedInBatch,
            Mode::Step => Self::EndedInStep,
        }
    }

    pub fn of_bulk(action: Bulk) -> Self {
        match action {
            Bulk::Resume => Self::ResumedInBulk,
            Bulk::Retry => Self::RetriedInBulk,
            Bulk::Skip => Self::SkippedInBulk,
            Bulk::Erase => Self::ErasedInBulk,
        }
    }
}

/// How far a run is to go.
#[derive(Clone, Copy)]
pub struct Goal {
    /// Single attempts: orders that are sent by themselves, and not in a batch.
    pub singles: u64,
    pub faults: u64,
    /// How many faults a run makes anyway, to have one of each kind.
    pub fewest_faults: u64,
}

impl Goal {
    pub fn is_reached(self) -> bool {
        TALLY.singles() >= self.singles && TALLY.faults() >= self.faults
    }

    /// Whichever is ahead eases off, which leaves the processor to the other.
    pub fn requests_are_ahead(self) -> bool {
        TALLY.singles() >= self.singles || self.lead_of_requests() > 0.01
    }

    pub fn faults_are_ahead(self) -> bool {
        TALLY.faults() >= self.faults || self.lead_of_requests() < -0.01
    }

    fn lead_of_requests(self) -> f64 {
        let share = |made: u64, of: u64| if made >= of { 1.0 } else { made as f64 / of as f64 };
        share(TALLY.singles(), self.singles)
            - share(TALLY.faults(), self.faults.max(self.fewest_faults))
    }
}

pub struct Tally {
    singles: AtomicU64,
    batched: AtomicU64,
    faults: Mutex<BTreeMap<(String, Backend), u64>>,
    branches: [[AtomicU64; BACKENDS.len()]; BRANCHES.len()],
}

impl Default for Tally {
    fn default() -> Self {
        let branches = std::array::from_fn(|_| Default::default());
        Self { singles: 0.into(), batched: 0.into(), faults: Mutex::default(), branches }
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
        let (kind, reach) = (attempt.order.kind, |branch| self.reach(backend, branch));
        if batched {
            self.batched.fetch_add(1, Relaxed);
        } else if !matches!(attempt.twist, Twist::Operator(_)) {
            self.singles.fetch_add(1, Relaxed);
        }
        branch(attempt, batched, reply).into_iter().for_each(reach);
        if matches!(reply, Reply::Answer { replayed: false, .. }) {
            let ways = [
                (!batched && kind == Kind::Joined, Branch::Joined),
                (!batched && kind == Kind::Explicit, Branch::Explicit),
                (route == Route::Pooled, Branch::Pooled),
                (route == Route::Serializable, Branch::Serializable),
                (matches!(attempt.order.errand, Some(Errand::Start(_))), Branch::Started),
            ];
            ways.into_iter().filter(|(taken, _)| *taken).for_each(|(_, branch)| reach(branch));
        }
    }

    pub fn count_fault(&self, backend: Backend, name: String) {
        *lock(&self.faults).entry((name, backend)).or_default() += 1;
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

    pub fn singles(&self) -> u64 {
        self.singles.load(Relaxed)
    }

    pub fn batched(&self) -> u64 {
        self.batched.load(Relaxed)
    }

    pub fn faults(&self) -> u64 {
        lock(&self.faults).values().sum()
    }

    pub fn clear(&self) {
        self.singles.store(0, Relaxed);
        self.batched.store(0, Relaxed);
        lock(&self.faults).clear();
        self.branches.iter().flatten().for_each(|count| count.store(0, Relaxed));
    }

    /// Prints the counts, and returns what should have happened and never did. `kinds` names each
    /// fault, with the backends that it suits. Only a `whole` run has to reach anything.
    pub fn print(&self, kinds: &[(String, Vec<Backend>)], whole: bool) -> Vec<String> {
        let mut missed = Vec::new();
        let heading =
            |name| println!("\n{name:<62}{:>9}{:>16}{:>9}", "SQLite", "tokio-postgres", "sqlx");
        let mut row = |name: &str, of: &dyn Fn(Backend) -> (u64, bool)| {
            let [sqlite, tokio, sqlx] = BACKENDS.map(|backend| match of(backend) {
                (0, true) if whole => {
                    missed.push(format!("{name} ({backend:?})"));
                    "NEVER".into()
                }
                (0, _) => "-".into(),
                (count, _) => count.to_string(),
            });
            println!("{name:<62}{sqlite:>9}{tokio:>16}{sqlx:>9}");
        };
        heading("fault");
        let faults = lock(&self.faults);
        for (name, suited) in kinds {
            let count = |backend| faults.get(&(name.clone(), backend)).copied().unwrap_or(0);
            row(name, &|backend| (count(backend), suited.contains(&backend)));
        }
        heading("branch");
        for (branch, name, required) in BRANCHES {
            let count = |backend| self.reached(backend, branch);
            row(name, &|backend| (count(backend), required.contains(&backend)));
        }
        missed
    }
}

fn branch(attempt: &Attempt, batched: bool, reply: &Reply) -> Option<Branch> {
    let kind = attempt.order.kind;
    Some(match reply {
        Reply::Answer { replayed: false, .. } if batched => Branch::Batched,
        Reply::Answer { replayed: false, .. } => Branch::First,
        Reply::Answer { replayed: true, .. } if !batched => Branch::Replay,
        Reply::Counted(1..) => match attempt.twist {
            Twist::Operator(Act::Bulk(action)) => Branch::of_bulk(action),
            _ => return None,
        },
        Reply::Accepted => Branch::Accepted,
        Reply::Mismatch => Branch::Mismatch,
        Reply::Expired => Branch::Expired,
        Reply::Silence => Branch::Silence,
        Reply::Voided => Branch::Voided,
        Reply::Held if kind == Kind::HeldJob => Branch::JobHeld,
        Reply::Resolved { call_again: true } if kind == Kind::HeldJob => Branch::CalledAgain,
        Reply::Cancelled { in_doubt: false, .. } => Branch::Cancelled,
        Reply::Cancelled { in_doubt: true, .. } => Branch::CancelledInCall,
        Reply::Ended => Branch::of_escape(kind.mode()),
        Reply::Erased => Branch::Erased,
        Reply::Forgotten => Branch::Forgotten,
        Reply::NotDone { code, .. } => match code.as_str() {
            "refused" => Branch::Refused,
            "rolled_back" => Branch::CallerRolledBack,
            // The tripwire ended the session, so the commit was rejected.
            "commit_rejected" if attempt.twist == Twist::Careless => Branch::of_escape(kind.mode()),
            "in_progress" => Branch::InProgress,
            "store_busy" => Branch::StoreBusy,
            "held_too_long" => Branch::HeldTooLong,
            _ => return None,
        },
        _ => return None,
    })
}
