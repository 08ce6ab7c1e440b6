//! How often each fault was made and each rare branch reached.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use super::faults::Fault;
use super::lock;
use super::messages::Backend;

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
}

const EVERYWHERE: &[Backend] = &BACKENDS;
const POSTGRES: &[Backend] = &[Backend::TokioPostgres, Backend::Sqlx];

/// With the backends on which a run has to reach it.
const BRANCHES: [(Branch, &str, &[Backend]); 21] = [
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
];

#[derive(Default)]
pub struct Tally {
    requests: AtomicU64,
    faults: Mutex<BTreeMap<(String, Backend), u64>>,
    branches: [[AtomicU64; BACKENDS.len()]; BRANCHES.len()],
}

impl Tally {
    pub fn count_request(&self) {
        self.requests.fetch_add(1, Relaxed);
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
