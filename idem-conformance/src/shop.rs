//! The application that the cases drive: one process that takes orders through a ledger.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use idem_core::store::{
    Deadlines, IdempotencyStore, JobStore, Purpose, Reading, Receipt, Savepoints,
};
use idem_core::{Attempt, Begin, Error, Job, Ledger, Lookup, RequestId, Scope, State, Tx};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::Barrier;
use tokio::task::JoinHandle;

use crate::expect::{Answer, Expect, Rows};
use crate::modes::{Act, Call, Gate, Mode, Order, Process, QUANTITY, Transaction};
use crate::polling::{PATIENCE, patience, spawn_waiting};
use crate::step::step;
use crate::{Fault, Fixture, Result};

/// The bounds for a lock that is to wait its turn.
pub(crate) fn patient() -> Deadlines {
    Deadlines::new(patience(), patience(), HOLD_LIMIT)
}

/// Longer than any case takes, so that no transaction is ended for its age.
pub(crate) const HOLD_LIMIT: Duration = Duration::from_secs(10 * 60);

pub(crate) fn key(key: &str) -> RequestId {
    id(["A7", "", "create_order", key])
}

/// Account, user (empty for none), operation and key.
pub(crate) fn id([account, user, operation, key]: [&str; 4]) -> RequestId {
    let scope = if user.is_empty() { Scope::account(account) } else { Scope::user(account, user) };
    RequestId::new(scope, operation, key).expect("a valid id")
}

/// A process and its mode. Clones share a ledger, whose duplicates queue in memory, so a race
/// reaches the backend only through [`Shop::another`].
pub(crate) struct Shop<F: Fixture> {
    process: Process<F>,
    /// How [`Shop::send`] reaches the ledger, and so every helper that takes no closure.
    pub mode: Mode<F>,
}

impl<F: Fixture> Deref for Shop<F> {
    type Target = Process<F>;

    fn deref(&self) -> &Process<F> {
        &self.process
    }
}

impl<F: Fixture> Clone for Shop<F> {
    fn clone(&self) -> Self {
        self.with(|ledger| ledger)
    }
}

impl<F: Fixture> Shop<F> {
    /// What a duplicate from another store gets when its wait runs out.
    pub const BUSY: &str = if F::Store::SINGLE_WRITER { "store_busy" } else { "in_progress" };

    pub async fn new(fixture: F, mode: Mode<F>) -> Self {
        Self::open(Arc::new(fixture), mode, Arc::default()).await
    }

    #[track_caller]
    fn open(fixture: Arc<F>, mode: Mode<F>, writes: Arc<AtomicI64>) -> impl Future<Output = Self> {
        step(async move {
            let store = fixture.open().await.expect("Fixture::open");
            let ledger = Ledger::new(store).with_wait(PATIENCE);
            let shop = Self { process: Process::new(ledger, fixture, writes), mode };
            // Connects now, so that a short wait is not spent on it.
            shop.read(&key("unused")).await;
            shop
        })
    }

    /// A second process: its own store and ledger, on the same database.
    #[track_caller]
    pub fn another(&self) -> impl Future<Output = Self> {
        Self::open(self.fixture.clone(), self.mode.clone(), self.writes.clone())
    }

    /// Closes the store, then opens a new one.
    #[track_caller]
    pub fn reopen(self) -> impl Future<Output = Self> {
        let Self { process: Process { ledger, fixture, writes, .. }, mode } = self;
        drop(ledger);
        Self::open(fixture, mode, writes)
    }

    /// Crashes the database under this store and `others`, then opens a new store on what is left.
    #[track_caller]
    pub fn crash(self, others: impl Sized) -> impl Future<Output = Self> {
        step(async move {
            self.fixture.crash().await.expect("Fixture::crash");
            drop(others);
            self.reopen().await
        })
    }

    /// The same process, with other settings.
    pub fn with(&self, set: impl FnOnce(Ledger<F::Store>) -> Ledger<F::Store>) -> Self {
        let mut process = self.process.clone();
        process.ledger = set(process.ledger);
        Self { process, mode: self.mode.clone() }
    }

    /// The same process, in another mode.
    pub fn through(&self, mode: Mode<F>) -> Self {
        Self { mode, ..self.clone() }
    }

    /// The same process, whose handlers may use savepoints.
    pub fn saving(mut self) -> Self
    where
        Transaction<F>: Savepoints,
    {
        self.process.allow_savepoints();
        self
    }

    /// The same process, whose handlers may start this job, and wake any.
    pub fn starting(mut self, job: &Job<F::Store, u32, u32>) -> Self
    where
        F::Store: JobStore,
    {
        self.process.allow_starting(job);
        self
    }

    #[track_caller]
    pub fn inject(&self, tx: &mut Tx<F::Store>, fault: Fault) -> impl Future<Output = ()> {
        step(async move {
            self.fixture.inject(tx, fault).await.expect("Fixture::inject");
        })
    }

    #[track_caller]
    pub fn rows(&self) -> impl Future<Output = Rows> {
        step(async move {
            let orders = self.fixture.orders().await.expect("Fixture::orders");
            Rows { orders, records: self.fixture.records().await.expect("Fixture::records") }
        })
    }

    #[track_caller]
    pub fn read(&self, id: &RequestId) -> impl Future<Output = Reading> {
        step(async move {
            self.ledger.store().read(id, Purpose::Answer, patience()).await.expect("a reading")
        })
    }

    #[track_caller]
    pub fn lookup(&self, id: &RequestId) -> impl Future<Output = Lookup> {
        step(async move { self.ledger.lookup(id).await.expect("a lookup") })
    }

    /// Locks the id with a call straight to the store.
    #[track_caller]
    pub fn lock(&self, id: &RequestId) -> impl Future<Output = Transaction<F>> {
        step(async move { self.ledger.store().lock(id, patient()).await.expect("a lock") })
    }

    /// Stores the receipt as it is, with calls straight to the store.
    #[track_caller]
    pub fn record(&self, receipt: Receipt) -> impl Future<Output = ()> {
        step(async move {
            let transaction = self.lock(&receipt.id).await;
            self.ledger.store().commit(transaction, receipt).await.expect("a commit");
        })
    }

    /// Calls `stage` on a transaction that is then rolled back, and on one that is dropped. After
    /// each, it commits a bare receipt under the same id and reads it back. Nothing that was staged
    /// may show in those readings.
    #[track_caller]
    pub fn commit_after_abandoning(
        &self,
        stage: impl Fn(&mut Transaction<F>),
    ) -> impl Future<Output = Vec<Reading>> {
        step(async move {
            let mut readings = Vec::new();
            for (id, rolls_back) in [(key("rolled back"), true), (key("dropped"), false)] {
                let mut transaction = self.lock(&id).await;
                stage(&mut transaction);
                if rolls_back {
                    self.ledger.store().rollback(transaction).await.expect("a rollback");
                } else {
                    drop(transaction);
                }
                self.record(Receipt::new(&id, State::Voided)).await;
                readings.push(self.read(&id).await);
            }
            readings
        })
    }

    pub async fn send(&self, order: Order) -> Answer {
        (self.mode.send)(self, order).await
    }

    /// Places the usual order.
    pub async fn order(&self, id: &RequestId) -> Answer {
        self.order_for(id, QUANTITY).await
    }

    /// Places an order for another quantity.
    pub async fn order_for(&self, id: &RequestId, quantity: u32) -> Answer {
        self.send(Order { quantity, ..Order::new(id, [Act::Write]) }).await
    }

    /// Places the usual order, with this handler.
    pub async fn order_with(&self, id: &RequestId, acts: impl Into<Vec<Act>>) -> Answer {
        self.send(Order::new(id, acts)).await
    }

    /// Places an order with any payload, through `execute`.
    pub async fn order_of(&self, id: &RequestId, payload: &(impl Serialize + ?Sized)) -> Answer {
        self.ledger.execute(id, payload, async |tx| self.write(tx).await).await
    }

    /// Places the usual order through `execute`, and lets `rest` finish the handler after the write.
    pub async fn order_then<T: Serialize + DeserializeOwned>(
        &self,
        id: &RequestId,
        rest: impl AsyncFnOnce(&mut Tx<F::Store>, i64) -> Result<T>,
    ) -> Answer<T> {
        let handler = async |tx: &mut Tx<F::Store>| {
            let number = self.write(tx).await?;
            rest(tx, number).await
        };
        self.ledger.execute(id, &QUANTITY, handler).await
    }

    /// Places the usual order with a short wait. A loaded machine alone can make a store busy for
    /// that long, so unless `expected` says so, a busy store is tried a few more times.
    #[track_caller]
    pub fn order_within(
        &self,
        wait: Duration,
        id: &RequestId,
        expected: &str,
    ) -> impl Future<Output = Answer> {
        step(async move {
            let hurried = self.with(|ledger| ledger.with_wait(wait));
            let mut answer = hurried.order(id).await;
            for _ in 0..8 {
                if answer.kind() == "store_busy" && expected != "store_busy" {
                    answer = hurried.order(id).await;
                }
            }
            answer.one_of(&[expected])
        })
    }

    /// Starts the usual order on its own task, and returns once its handler has written and paused.
    #[track_caller]
    pub fn pause(&self, id: &RequestId) -> impl Future<Output = Paused> {
        step(async move {
            let (shop, gate) = (self.clone(), Arc::<Gate>::default());
            let order = Order::new(id, [Act::Write, Act::Pause(gate.clone())]);
            let mut task = tokio::spawn(async move { shop.send(order).await });
            tokio::select! {
                () = gate.reached.notified() => Paused { gate, task },
                early = &mut task => panic!("expected first, got {}", early.unwrap().kind()),
            }
        })
    }

    /// Claims the usual order through `begin` and writes it, then stays in its transaction.
    #[track_caller]
    pub fn uncommitted(&self, id: &RequestId) -> impl Future<Output = Uncommitted<F>> {
        step(async move {
            let Begin::First(mut attempt) =
                self.ledger.begin(id, &QUANTITY).await.expect("a claim")
            else {
                panic!("expected first, got replay");
            };
            let number = self.write(&mut attempt).await.expect("a write");
            Uncommitted { attempt, number }
        })
    }

    /// Starts an order on its own task, and asserts that it waits.
    #[track_caller]
    #[expect(clippy::async_yields_async, reason = "the case awaits the task later")]
    pub fn waiter(
        &self,
        id: &RequestId,
        quantity: u32,
    ) -> impl Future<Output = JoinHandle<Answer>> {
        step(async move {
            let (shop, id) = (self.clone(), id.clone());
            spawn_waiting(async move { shop.order_for(&id, quantity).await }).await.unwrap_or_else(
                |answer| panic!("expected the duplicate to wait, got {}", answer.kind()),
            )
        })
    }

    /// Sends all these orders at once, each from its own process, and retries those [`aborted`].
    #[track_caller]
    pub fn race(
        &self,
        orders: impl IntoIterator<Item = (RequestId, u32)>,
    ) -> impl Future<Output = Vec<Answer>> {
        step(async move {
            let orders = Vec::from_iter(orders);
            let start = Arc::new(Barrier::new(orders.len()));
            let mut tasks = Vec::new();
            for (id, quantity) in orders {
                let (shop, start) = (self.another().await, start.clone());
                tasks.push(tokio::spawn(async move {
                    start.wait().await;
                    let mut answer = shop.order_for(&id, quantity).await;
                    for _ in 0..RETRIES {
                        if aborted(&answer) {
                            answer = shop.order_for(&id, quantity).await;
                        }
                    }
                    answer
                }));
            }
            futures_util::future::try_join_all(tasks).await.unwrap()
        })
    }

    /// Asserts that nothing of `id` is stored, and that this store can still place and replay it.
    #[track_caller]
    pub fn assert_nothing_happened(&self, id: &RequestId) -> impl Future<Output = ()> {
        step(async move {
            // A job is recorded before its first step.
            self.rows().await.are(&[], usize::from(self.mode.call == Call::JobStep));
            let number = self.order(id).await.first();
            assert_eq!(self.order(id).await.replay(), number);
            self.rows().await.are(&[number], 1);
            self.assert_follow_ups(id).await;
        })
    }

    /// Asserts that `id` has the follow-ups of exactly one order in this mode.
    #[track_caller]
    pub fn assert_follow_ups(&self, id: &RequestId) -> impl Future<Output = ()> {
        step(async move {
            let follow_ups = self.lookup(id).await.follow_ups;
            let topics = Vec::from_iter(follow_ups.iter().map(|follow_up| &*follow_up.topic));
            assert_eq!(topics, self.mode.topics(), "the wrong follow-ups are stored");
        })
    }
}

/// How often a case sends an [`aborted`] request again.
pub(crate) const RETRIES: usize = 20;

/// Whether the database gave up on a transaction for a passing reason, as a serialisable one may
/// when two overlap.
pub(crate) fn aborted<T>(answer: &Answer<T>) -> bool {
    answer.error().is_some_and(|error| {
        use Error::{CommitRejected, RetryTransaction, Store};
        error.is_retryable() && matches!(error, CommitRejected { .. } | Store { .. })
            || matches!(error, RetryTransaction { .. })
    })
}

/// An attempt that has written its order and not committed. Dropping it rolls back.
pub(crate) struct Uncommitted<F: Fixture> {
    pub attempt: Attempt<F::Store, i64>,
    pub number: i64,
}

impl<F: Fixture> Uncommitted<F> {
    pub async fn commit(self) -> Answer {
        Ok(self.attempt.commit(&self.number).await?)
    }
}

/// An order whose handler has written, and waits to go on.
pub(crate) struct Paused {
    gate: Arc<Gate>,
    task: JoinHandle<Answer>,
}

impl Paused {
    pub async fn finish(self) -> Answer {
        self.gate.opened.notify_one();
        self.task.await.unwrap()
    }

    /// Drops the order, as when its client hangs up.
    pub async fn abandon(self) {
        self.task.abort();
        assert!(self.task.await.is_err_and(|error| error.is_cancelled()));
    }
}
