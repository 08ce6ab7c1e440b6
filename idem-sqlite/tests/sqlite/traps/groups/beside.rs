//! Everything else that uses the file while groups form.

use std::cell::Cell;
use std::future::pending;
use std::sync::{Arc, Mutex, mpsc};

use futures_util::FutureExt;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
use tokio::runtime::Builder;

use super::*;

#[tokio::test]
async fn a_waiter_that_is_never_polled_does_not_stall_the_commit() {
    let mut scene = Scene::new().await;
    let answer = scene.in_a_group(async |scene| {
        let mut witness = pin!(scene.witness());
        let mut sleeper = pin!(place(&scene.shop.ledger, "S"));
        assert!(witness.as_mut().now_or_never().is_none());
        assert!(sleeper.as_mut().now_or_never().is_none());
        witness.await
    });
    assert_eq!(code(&answer.await), "first");
    scene.assert_stored(&["C"]);
}

#[tokio::test]
async fn begin_waits_for_the_open_group_and_has_its_own_commit() {
    let mut scene = Scene::new().await;
    let beginning = async |scene: &Scene| {
        let Begin::First(attempt) = scene.shop.ledger.begin(&id("B"), &5).await.unwrap() else {
            panic!("replayed")
        };
        assert!(scene.is_stored("C"));
        insert(&attempt, "B").unwrap();
        attempt.commit(&()).await.unwrap();
    };
    scene.in_a_group(async |scene| join(scene.witness(), beginning(scene)).await.0).await.unwrap();
    scene.assert_stored(&["B", "C"]);
}

#[tokio::test]
async fn a_transaction_waits_for_the_open_group_and_rolls_back_only_itself() {
    let mut scene = Scene::new().await;
    let undoing = async |scene: &Scene| {
        let tx = scene.store().transaction().await.unwrap();
        assert!(scene.is_stored("C"));
        tx.execute_batch("DELETE FROM orders; ROLLBACK").unwrap();
    };
    scene.in_a_group(async |scene| join(scene.witness(), undoing(scene)).await.0).await.unwrap();
    scene.assert_stored(&["C"]);
}

#[tokio::test]
async fn upkeep_waits_for_the_open_group() {
    let mut scene = Scene::new().await;
    let voiding = async |scene: &Scene| {
        scene.twin.void(&id("G4")).await.unwrap();
        assert!(scene.is_stored("C"));
    };
    scene.in_a_group(async |scene| join(scene.witness(), voiding(scene)).await.0).await.unwrap();
    scene.assert_stored(&["C"]);
    assert_eq!(code(&place(&scene.twin, "G4").await), "replay");
}

#[tokio::test]
async fn sharing_can_be_turned_off() {
    let mut scene = Scene::new().await;
    assert!(scene.shares_within(TRIES).await);
    scene.shop.ledger = scene.shop.ledger.clone().with_shared_commits(false);
    assert!(!scene.shares_within(10).await);
}

#[tokio::test]
async fn dropping_the_store_after_a_group_closes_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    for round in 0..10 {
        let ledger = open(&path).await;
        warm_up(&ledger, &id("warm"), WARM).await;
        let writer = ledger.store().transaction().await.unwrap();
        let ids = [1, 2, 3, 4].map(|place| id(&format!("{round}-{place}")));
        let requests = ids.iter().map(|id| ledger.execute(id, &5, async |_| Handled::Ok(())));
        let (answers, ()) = join(join_all(requests), async { drop(writer) }).await;
        assert!(answers.iter().all(Result::is_ok));
        drop(ledger);
        assert!(!path.with_extension("db-wal").exists());
    }
}

#[test]
fn a_runtime_that_shuts_down_leaves_its_open_group_committed() {
    let runtime = || Builder::new_current_thread().enable_time().max_blocking_threads(1).build();
    let survivor = runtime().unwrap();
    let mut scene = survivor.block_on(Scene::new());
    for _ in 0..TRIES {
        scene.forget_judgements();
        survivor.block_on(scene.prepare());
        // With its one thread taken, the runtime cannot start the committer before it shuts down.
        let (doomed, (release, blocked)) = (runtime().unwrap(), mpsc::channel::<()>());
        doomed.spawn_blocking(move || blocked.recv());
        doomed.block_on(async {
            let mut queue = Box::pin(scene.queue(scene.culprit(async |_| pending().await)));
            for _ in 0..10 {
                assert!(queue.as_mut().now_or_never().is_none());
                yield_now().await;
            }
        });
        doomed.shutdown_background();
        drop(release);
        drop(survivor.block_on(scene.store().transaction()).unwrap());
        if scene.shared() {
            assert_eq!(keys(&scene.shop.raw, "orders"), ["G0", "G1", "G2", "G3", "G4"]);
            assert_eq!(scene.shop.rows(), (5, 5));
            return;
        }
    }
    panic!("no group formed");
}

#[tokio::test]
async fn another_connection_gets_the_write_lock_under_a_saturated_ledger() {
    let scene = Scene::new().await;
    scene.prepare().await;
    let (placed, done) = (Cell::new(0), Cell::new(false));
    let client = async |client: usize| {
        while !done.get() {
            let key = format!("{client}-{}", placed.replace(placed.get() + 1));
            let handler = async |tx: &mut Tx<SqliteStore>| {
                if !scene.shared() && client == 8 {
                    scene.neighbours.replace(scene.uncommitted(tx));
                }
                insert(tx, &key)
            };
            scene.shop.ledger.execute(&id(&key), &5, handler).await.unwrap();
        }
    };
    let outsider = async {
        until("a group has formed", async || scene.shared()).await;
        let connection = Connection::open(&scene.shop.path).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        let write = "BEGIN IMMEDIATE; INSERT INTO orders (key) VALUES ('outsider'); COMMIT";
        tokio::task::spawn_blocking(move || connection.execute_batch(write))
            .await
            .unwrap()
            .unwrap();
        done.set(true);
    };
    join(join_all((0..16).map(&client)), outsider).await;
    assert_eq!(scene.shop.rows(), (placed.get() + 1, placed.get()));
}

/// The sizes that threads of this name report. Other tests form groups too.
struct Sizes(Mutex<Vec<f64>>);
const MEASURED: &str = "measured";

impl metrics::HistogramFn for Sizes {
    fn record(&self, size: f64) {
        if std::thread::current().name() == Some(MEASURED) {
            self.0.lock().unwrap().push(size);
        }
    }
}

struct Recorder(Arc<Sizes>);

impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        match key.name() {
            "idem_shared_commit_size" => Histogram::from_arc(self.0.clone()),
            _ => Histogram::noop(),
        }
    }
}

#[test]
fn the_size_of_each_group_is_reported() {
    let sizes = Arc::new(Sizes(Mutex::default()));
    assert!(metrics::set_global_recorder(Recorder(sizes.clone())).is_ok());
    let runtime = Builder::new_current_thread().enable_time().thread_name(MEASURED).build();
    runtime.unwrap().block_on(async {
        let mut scene = Scene::new().await;
        let last_of_its_group = scene.in_a_group(async |scene| {
            sizes.0.lock().unwrap().clear();
            scene.sending("PRAGMA defer_foreign_keys = ON").await
        });
        last_of_its_group.await.unwrap();
        let (sizes, size) = (sizes.0.lock().unwrap(), scene.neighbours.borrow().len() + 1);
        assert!(sizes.contains(&(size as f64)), "{size} is not in {sizes:?}");
        assert!(sizes.iter().sum::<f64>() <= 11.0, "{sizes:?}");
    });
}
