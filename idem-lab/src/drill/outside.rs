//! The payment provider and the warehouse. They live in the drill's process, and so outlive faults.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::audit::Delivery;
use super::lock;
use super::messages::{Backend, Call, Charge, Pick, Point, now};
use super::process::Process;
use super::tally::{Branch, TALLY};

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
    arrivals: HashMap<String, u32>,
    repeated: HashSet<i64>,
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

    pub fn charges(&self) -> Vec<Charge> {
        lock(&self.records).charges.values().cloned().collect()
    }

    pub fn calls(&self) -> HashMap<i64, usize> {
        lock(&self.records).calls.clone()
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        lock(&self.records).deliveries.clone()
    }

    /// Whether one of the request's follow-ups has arrived twice.
    pub fn had_repeat(&self, request: i64) -> bool {
        lock(&self.records).repeated.contains(&request)
    }

    pub async fn answer(&self, call: Call, worker: &Arc<Process>) -> bool {
        match call {
            Call::Reached(request, point) => self.pass(request, point, worker).await,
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
            Call::Deliver { pick, attempt: 1, .. } if pick.request % 7 == 0 => {
                self.reach(Branch::DeliveryRefused);
                false
            }
            Call::Deliver { id, pick, .. } => {
                self.receive(id, pick);
                self.pass(pick.request, Point::Delivered, worker).await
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

    fn receive(&self, id: String, pick: Pick) {
        let mut records = lock(&self.records);
        records.deliveries.push(Delivery { id: id.clone(), pick, at: now() });
        pick.line.inspect(|_| self.reach(Branch::DeliveredInLine));
        pick.delayed_at.inspect(|_| self.reach(Branch::DeliveredLater));
        let arrivals = records.arrivals.entry(id).or_default();
        *arrivals += 1;
        if *arrivals > 1 {
            records.repeated.insert(pick.request);
            self.reach(Branch::DeliveredAgain);
        }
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
