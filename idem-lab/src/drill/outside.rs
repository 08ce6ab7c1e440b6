//! The payment provider and the warehouse. They live in the drill's process, and so outlive faults.

use std::collections::{HashMap, HashSet};
use std::mem::replace;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::oneshot;

use super::evidence::{Delivery, Evidence};
use super::lock::lock;
use super::messages::{Backend, Call, Charge, Notice, Pick, Point, now};
use super::process::{Process, World};
use super::tally::{Branch, TALLY};

/// How many messages of a mailing have arrived at [`Point::Buffered`].
const WELL_UNDER_WAY: i64 = 30;

pub struct Outside {
    backend: Backend,
    records: Mutex<Records>,
    traps: Mutex<HashMap<(i64, Point), oneshot::Sender<Caught>>>,
}

#[derive(Default)]
struct Records {
    /// By the caller's key, which the provider honours.
    charges: HashMap<String, Charge>,
    /// How many calls each request has made.
    calls: HashMap<i64, usize>,
    deliveries: Vec<Delivery>,
    tries: Vec<(String, u32)>,
    notices: Vec<Notice>,
    /// The ids of the messages that have arrived.
    arrived: HashSet<String>,
    /// Of the requests that something has happened to.
    progress: HashMap<i64, Progress>,
    /// The users whose outage is over, by service.
    restored: HashSet<(u32, Service)>,
}

/// What has been seen of one request's follow-ups and jobs.
#[derive(Clone, Default)]
pub struct Progress {
    /// One of its follow-ups has arrived twice.
    pub repeated: bool,
    /// How many messages of its mailing have arrived.
    pub mailed: i64,
    /// One of those came first on a later attempt, so a relay had leased it and never sent it.
    pub orphaned: bool,
    /// Its refund has finished its last step.
    pub refunded: bool,
    /// The worker that first ran its refund.
    pub begun_by: Option<Weak<Process>>,
    paused: bool,
    was_careless: bool,
}

/// A user is refused by both of these, until each is restored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Service {
    Provider,
    Warehouse,
}

/// A worker that is waiting at a point. Unless it is released, its call is lost.
pub struct Caught {
    pub worker: Arc<Process>,
    release: oneshot::Sender<()>,
}

pub fn loses_first_reply(request: i64) -> bool {
    request % 5 == 0
}

impl Caught {
    pub fn release(self) {
        let _ = self.release.send(());
    }
}

impl Outside {
    pub fn new(backend: Backend) -> Arc<Self> {
        Arc::new(Self { backend, records: Mutex::default(), traps: Mutex::default() })
    }

    /// Catches the next worker that brings `request` to `point`.
    pub fn trap(&self, request: i64, point: Point) -> oneshot::Receiver<Caught> {
        let (trap, sprung) = oneshot::channel();
        lock(&self.traps).insert((request, point), trap);
        sprung
    }

    /// Its own part of the evidence.
    pub fn evidence(&self) -> Evidence {
        let records = lock(&self.records);
        Evidence {
            charges: records.charges.values().cloned().collect(),
            calls: records.calls.clone(),
            deliveries: records.deliveries.clone(),
            tries: records.tries.clone(),
            notices: records.notices.clone(),
            ..Evidence::default()
        }
    }

    pub fn progress(&self, request: i64) -> Progress {
        lock(&self.records).progress.get(&request).cloned().unwrap_or_default()
    }

    pub fn restore(&self, user: u32, service: Service) {
        lock(&self.records).restored.insert((user, service));
    }

    fn serves(&self, user: Option<u32>, service: Service) -> bool {
        user.is_none_or(|user| lock(&self.records).restored.contains(&(user, service)))
    }

    fn follow_refund(&self, request: i64, point: Point, worker: &Arc<Process>) {
        let mut records = lock(&self.records);
        let (progress, worker) =
            (records.progress.entry(request).or_default(), Arc::downgrade(worker));
        let moved = !progress.begun_by.get_or_insert(worker.clone()).ptr_eq(&worker);
        progress.paused |= point == Point::NoNews;
        if point == Point::Refunded && !replace(&mut progress.refunded, true) {
            if progress.paused {
                self.reach(Branch::Woken);
            } else if moved {
                self.reach(Branch::TakenOver);
            }
        }
    }

    /// Says whether the reply gets back.
    fn charge(&self, charge: Charge) -> bool {
        let (mut records, request) = (lock(&self.records), charge.request);
        if records.charges.contains_key(&charge.key) {
            self.reach(Branch::ChargeRepeated);
        }
        records.charges.entry(charge.key.clone()).or_insert(charge);
        let calls = records.calls.entry(request).or_default();
        *calls += 1;
        *calls > 1 || !loses_first_reply(request)
    }

    /// Gives the point that the delivery has come to, or `None` if the warehouse refuses it.
    fn receive(&self, id: String, pick: Pick, attempt: u32) -> Option<Point> {
        self.serves(pick.user, Service::Warehouse).then_some(())?;
        let mut records = lock(&self.records);
        if pick.user.is_none() {
            records.tries.push((id.clone(), attempt));
            if attempt == 1 && pick.request % 7 == 0 && !pick.unordered {
                self.reach(Branch::DeliveryRefused);
                return None;
            }
        }
        records.deliveries.push(Delivery { id: id.clone(), pick, at: now() });
        pick.line.inspect(|_| self.reach(Branch::DeliveredInLine));
        pick.delayed_at.inspect(|_| self.reach(Branch::DeliveredLater));
        if !records.arrived.insert(id) {
            records.progress.entry(pick.request).or_default().repeated = true;
            self.reach(Branch::DeliveredAgain);
        } else if pick.unordered {
            let progress = records.progress.entry(pick.request).or_default();
            progress.mailed += 1;
            if attempt > 1 {
                progress.orphaned = true;
                self.reach(Branch::LeasedAhead);
            }
            if progress.mailed == WELL_UNDER_WAY {
                return Some(Point::Buffered);
            }
        }
        Some(Point::Delivered)
    }

    async fn pass(&self, request: i64, point: Point, worker: &Arc<Process>) -> bool {
        let Some(trap) = lock(&self.traps).remove(&(request, point)) else { return true };
        let (release, released) = oneshot::channel();
        trap.send(Caught { worker: worker.clone(), release }).is_err() || released.await.is_ok()
    }

    fn reach(&self, branch: Branch) {
        TALLY.reach(self.backend, branch);
    }
}

impl World for Outside {
    async fn answer(&self, call: Call, worker: &Arc<Process>) -> bool {
        match call {
            Call::Reached(request, point) => {
                if matches!(point, Point::Begun | Point::NoNews | Point::Refunded) {
                    self.follow_refund(request, point, worker);
                }
                self.pass(request, point, worker).await
            }
            Call::Charge(charge) => {
                let request = charge.request;
                if !self.pass(request, Point::BeforeCharge, worker).await {
                    return false;
                }
                let replied = self.charge(charge);
                self.pass(request, Point::AfterCharge, worker).await && replied
            }
            Call::Probe(key) => {
                let found = lock(&self.records).charges.contains_key(&key);
                self.reach(if found { Branch::ProbeFound } else { Branch::ProbeFoundNothing });
                found
            }
            Call::Ask(key) => lock(&self.records).charges.contains_key(&key),
            Call::Deliver { id, pick, attempt } => match self.receive(id, pick, attempt) {
                Some(point) => self.pass(pick.request, point, worker).await,
                None => false,
            },
            Call::Failed(notice) => {
                lock(&self.records).notices.push(notice);
                self.reach(Branch::Announced);
                true
            }
            Call::IsCareless(request) => {
                let mut records = lock(&self.records);
                let was =
                    replace(&mut records.progress.entry(request).or_default().was_careless, true);
                if !was {
                    self.reach(Branch::EndedInStep);
                }
                !was
            }
            Call::IsUp(user) => self.serves(user, Service::Provider),
        }
    }
}
