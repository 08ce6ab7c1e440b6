//! The job that the cases drive: reserve (local), charge (remote), confirm (local).

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use idem_core::{Call, Job, JobError, JobStatus, Lookup, Steps, Tx, Worker};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::cases::prelude::*;
use crate::modes::Transaction;

/// Longer than any case takes, so a lease lapses only when the case moves the database's clock.
pub(crate) const LEASE: Duration = Duration::from_secs(10 * 60);
/// For a run that waits out a call in doubt, which takes real time.
pub(crate) const SHORT_LEASE: Duration = MOMENT;
pub(crate) const WINDOW: Duration = DAY;
pub(crate) const HELD: &str = "needs_reconciliation";
pub(crate) const INTERRUPTED: &str = "job_interrupted";

/// The reservation's order number, the charge's number and the confirmation's order number.
pub(crate) type Sale = (i64, usize, i64);

type Stepped<T> = std::result::Result<T, JobError>;

/// What the payment provider offers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Provider {
    Keys,
    Probe,
    Neither,
}

/// Where a case can stop the job. `In` is after a local step's write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Point {
    BeforeReserve,
    InReserve,
    BeforeCharge,
    BeforeEffect,
    AfterEffect,
    InProbe,
    BeforeConfirm,
    InConfirm,
    BeforeEnd,
}

enum Trap {
    Error(JobError),
    Panic,
    Pause { reached: oneshot::Sender<()>, wake: oneshot::Receiver<()> },
}

/// What happened outside the ledger, and what is to go wrong next.
#[derive(Default)]
pub(crate) struct World {
    pub calls: Vec<Call>,
    /// The request and the key of each charge made.
    pub charges: Vec<(RequestId, String)>,
    traps: HashMap<Point, Trap>,
    elapsed: Duration,
}

pub(crate) struct Checkout<F: Fixture> {
    pub shop: Shop<F>,
    pub provider: Provider,
    pub lease: Duration,
    /// Called in each local step, with its name.
    pub announce: fn(&Tx<F::Store>, &str) -> Result,
    world: Arc<Mutex<World>>,
}

impl<F: Fixture> Clone for Checkout<F> {
    fn clone(&self) -> Self {
        Self { shop: self.shop.clone(), world: self.world.clone(), ..*self }
    }
}

/// A run that waits at a point.
pub(crate) struct Paused {
    task: JoinHandle<Answer<Sale>>,
    wake: oneshot::Sender<()>,
}

impl Paused {
    #[track_caller]
    pub fn wake(self) -> impl Future<Output = Answer<Sale>> {
        step(async move {
            self.wake.send(()).expect("the run ended while it was paused");
            self.task.await.unwrap()
        })
    }

    #[track_caller]
    pub fn crash(self) -> impl Future<Output = ()> {
        step(async move {
            self.task.abort();
            assert!(self.task.await.is_err_and(|error| error.is_cancelled()));
            drop(self.wake);
        })
    }

    /// Wakes it with an error.
    #[track_caller]
    pub fn fail(self) -> impl Future<Output = Answer<Sale>> {
        step(async move {
            drop(self.wake);
            self.task.await.unwrap()
        })
    }
}

impl<F: Jobs> Checkout<F> {
    #[track_caller]
    pub fn new(shop: Shop<F>, provider: Provider) -> impl Future<Output = Self> {
        step(async move {
            shop.set_clock(day(0)).await;
            Self { shop, provider, lease: LEASE, announce: |_, _| Ok(()), world: Arc::default() }
        })
    }

    #[track_caller]
    pub fn another(&self) -> impl Future<Output = Self> {
        step(async move { Self { shop: self.shop.another().await, ..self.clone() } })
    }

    pub fn with_lease(&self, lease: Duration) -> Self {
        Self { lease, ..self.clone() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// How many calls the provider has had, and how many charges it has made.
    pub fn sent(&self) -> (usize, usize) {
        let world = self.world();
        (world.calls.len(), world.charges.len())
    }

    pub fn now(&self) -> SystemTime {
        day(0) + self.world().elapsed
    }

    #[track_caller]
    pub fn pass(&self, time: Duration) -> impl Future<Output = ()> {
        step(async move {
            self.world().elapsed += time;
            self.shop.set_clock(self.now()).await;
        })
    }

    pub fn job(&self) -> Job<F::Store, u32, Sale> {
        let this = self.clone();
        let job = Job::new("create_order", move |steps, _| this.clone().work(steps));
        job.with_lease(self.lease).with_backoff(Duration::ZERO)
    }

    async fn work(self, mut steps: Steps<F::Store>) -> Stepped<Sale> {
        let id = steps.id().clone();
        self.reach(Point::BeforeReserve).await?;
        let reserve = steps.local("reserve", async |tx| {
            tx.set_reference(format!("sale/{}", id.key()))?;
            self.write(tx, "reserve", Point::InReserve).await
        });
        let reserved = reserve.await?;

        self.reach(Point::BeforeCharge).await?;
        let charge = steps.remote("charge", |call| self.charge(&id, call));
        let charge = match self.provider {
            Provider::Keys => charge.repeatable_for(WINDOW),
            Provider::Probe => charge.absent_after(Duration::ZERO).probe(async |call| {
                self.reach(Point::InProbe).await?;
                Ok(self.find(&call))
            }),
            Provider::Neither => charge,
        };
        let charge = charge.await?;

        self.reach(Point::BeforeConfirm).await?;
        let confirmed = steps
            .local("confirm", async |tx| self.write(tx, "confirm", Point::InConfirm).await)
            .await?;
        self.reach(Point::BeforeEnd).await?;
        Ok((reserved, charge, confirmed))
    }

    async fn write(&self, tx: &mut Tx<F::Store>, step: &str, point: Point) -> Stepped<i64> {
        let number = self.shop.write(tx).await?;
        (self.announce)(tx, step)?;
        self.reach(point).await.map(|()| number)
    }

    async fn charge(&self, id: &RequestId, call: Call) -> Stepped<usize> {
        self.world().calls.push(call.clone());
        self.reach(Point::BeforeEffect).await?;
        let known = self.find(&call).filter(|_| self.provider == Provider::Keys);
        let number = known.unwrap_or_else(|| {
            let charges = &mut self.world().charges;
            charges.push((id.clone(), call.key));
            charges.len() - 1
        });
        self.reach(Point::AfterEffect).await.map(|()| number)
    }

    fn find(&self, call: &Call) -> Option<usize> {
        self.world().charges.iter().position(|(_, key)| *key == call.key)
    }

    /// Every point is an await, at which the job's future can be dropped.
    pub async fn reach(&self, point: Point) -> Stepped<()> {
        let trap = self.world().traps.remove(&point);
        match trap {
            Some(Trap::Error(error)) => return Err(error),
            Some(Trap::Panic) => panic!("a panic that the case asked for"),
            Some(Trap::Pause { reached, wake }) => {
                let _ = reached.send(());
                wake.await?;
            }
            None => tokio::task::yield_now().await,
        }
        Ok(())
    }

    /// The next run to reach `point` gets this error there.
    pub fn fail_at(&self, point: Point, error: impl Into<JobError>) {
        self.world().traps.insert(point, Trap::Error(error.into()));
    }

    pub fn panic_at(&self, point: Point) {
        self.world().traps.insert(point, Trap::Panic);
    }

    /// The next run to reach `point` says so, and waits to be woken.
    pub fn gate(&self, point: Point) -> (oneshot::Receiver<()>, oneshot::Sender<()>) {
        let ((reached, arrival), (waker, wake)) = (oneshot::channel(), oneshot::channel());
        self.world().traps.insert(point, Trap::Pause { reached, wake });
        (arrival, waker)
    }

    pub async fn run(&self, id: &RequestId) -> Answer<Sale> {
        self.run_as(&self.job(), id).await
    }

    pub async fn run_as<T>(&self, job: &Job<F::Store, u32, T>, id: &RequestId) -> Answer<T>
    where
        T: serde::de::DeserializeOwned,
    {
        Ok(self.shop.ledger.run_job(job, id, &QUANTITY).await?)
    }

    pub async fn accept(&self, id: &RequestId) -> Answer<Option<Sale>> {
        Ok(self.shop.ledger.accept_job(&self.job(), id, &QUANTITY).await?)
    }

    pub fn spawn(&self, job: Job<F::Store, u32, Sale>, id: &RequestId) -> JoinHandle<Answer<Sale>> {
        let (this, id) = (self.clone(), id.clone());
        tokio::spawn(async move { this.run_as(&job, &id).await })
    }

    /// Starts a run on its own task, and asserts that it waits.
    #[track_caller]
    #[expect(clippy::async_yields_async, reason = "the case awaits the task later")]
    pub fn waiter(&self, id: &RequestId) -> impl Future<Output = JoinHandle<Answer<Sale>>> {
        step(async move {
            let (this, id) = (self.clone(), id.clone());
            let waiting = spawn_waiting(async move { this.run(&id).await });
            waiting.await.expect("a taker did not wait for the lock")
        })
    }

    /// Keeps every writer from the job, as a long handler does on a single writer.
    #[track_caller]
    pub fn lock_out(&self, id: &RequestId) -> impl Future<Output = (Transaction<F>, Shop<F>)> {
        step(async move {
            let rival = self.shop.another().await;
            (rival.lock(id).await, rival)
        })
    }

    #[track_caller]
    pub fn pause(&self, id: &RequestId, point: Point) -> impl Future<Output = Paused> {
        step(async move {
            let (reached, wake) = self.gate(point);
            let mut task = self.spawn(self.job(), id);
            tokio::select! {
                _ = reached => Paused { task, wake },
                answer = &mut task => panic!("got {:?} before {point:?}", answer.unwrap()),
            }
        })
    }

    /// Runs the job up to `point`, where its future is dropped.
    #[track_caller]
    pub fn crash(&self, id: &RequestId, point: Point) -> impl Future<Output = ()> {
        step(async move {
            self.pause(id, point).await.crash().await;
        })
    }

    /// Leaves a held job whose charge is in doubt at `point`.
    #[track_caller]
    pub fn held(&self, id: &RequestId, point: Point) -> impl Future<Output = Lookup> {
        step(async move {
            self.fail_at(point, "timed out");
            Self { provider: Provider::Neither, ..self.clone() }.run(id).await.is(HELD);
            self.shop.lookup(id).await
        })
    }

    pub fn worker(&self) -> Worker<F::Store> {
        Worker::new(&self.shop.ledger).job(&self.job()).with_poll(MILLISECOND * 20)
    }

    /// Waits for the job's record to be as `wanted`.
    #[track_caller]
    pub fn until(
        &self,
        id: &RequestId,
        wanted: impl Fn(&Lookup) -> bool,
    ) -> impl Future<Output = ()> {
        until(async move || {
            wanted(&self.shop.lookup(id).await).then_some(()).ok_or("the job did not get that far")
        })
    }

    /// Runs `worker` on a task of its own until the job has ended or is held.
    #[track_caller]
    pub fn work_off(
        &self,
        worker: Worker<F::Store>,
        id: &RequestId,
    ) -> impl Future<Output = Lookup> {
        step(async move {
            let (stop, stopped) = oneshot::channel::<()>();
            let working = tokio::spawn(worker.run(stopped));
            self.until(id, |found| found.state != State::Running).await;
            drop(stop);
            working.await.unwrap();
            self.shop.lookup(id).await
        })
    }

    /// Runs a worker until it has looked for jobs and dealt with all that were due. It adds two
    /// completed jobs to the ledger, and no order.
    #[track_caller]
    pub fn look_for_jobs(&self) -> impl Future<Output = ()> {
        step(async move {
            let this = self.clone();
            let job = Job::new("create_order", move |steps: Steps<F::Store>, _: u32| {
                let this = this.clone();
                async move {
                    if steps.id().key().starts_with("marker") {
                        Ok((0, 0, 0))
                    } else {
                        this.work(steps).await
                    }
                }
            });
            // The worker looks again, and finds the second, only when it has taken all that it
            // found with the first.
            let markers = async {
                for marker in ["marker 1", "marker 2"].map(key) {
                    self.shop.ledger.accept_job(&job, &marker, &QUANTITY).await.unwrap();
                    self.until(&marker, |found| found.state == State::Completed).await;
                }
            };
            self.worker().job(&job).run(markers).await;
        })
    }

    #[track_caller]
    pub fn status(&self, id: &RequestId) -> impl Future<Output = JobStatus> {
        step(async move { self.shop.lookup(id).await.job.expect("the lookup shows no job") })
    }

    #[track_caller]
    pub fn assert_note(&self, id: &RequestId, part: &str) -> impl Future<Output = ()> {
        step(async move {
            let note = self.status(id).await.note.unwrap_or_default();
            assert!(note.contains(part), "expected a note with {part:?}, got {note:?}");
        })
    }

    /// Asserts that this sale's two writes and one charge are all that has happened.
    #[track_caller]
    pub fn assert_only(&self, (reserved, charge, confirmed): Sale) -> impl Future<Output = ()> {
        step(async move {
            self.shop.rows().await.are(&[reserved, confirmed], 1);
            assert_eq!((charge, self.sent().1), (0, 1), "expected one charge");
            let calls = &self.world().calls;
            assert!(calls.iter().all(|call| call.key == calls[0].key), "the step's key changed");
        })
    }
}
