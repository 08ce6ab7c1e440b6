//! Shared commits. Each test queues a culprit among ten good requests.

mod beside;
mod harmless;
mod losing;
mod schema;

use std::cell::RefCell;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::{join, join_all, join4};
use idem_core::Tx;
use idem_test_shop::id_of;
use tokio::task::{unconstrained, yield_now};

use super::*;

/// On a busy machine a queue may form no group, so a test queues its requests up to this often.
const TRIES: usize = 100;
/// An operation shares commits only after some quick runs. A new one needs fewer than this.
const WARM: usize = 24;
/// So many quick runs let an operation share again, whatever it did before.
const FORGIVEN: usize = 1000;

const REFUSE_RECEIPT: &str = "CREATE TRIGGER refuse BEFORE INSERT ON idem_requests
    WHEN EXISTS (SELECT 1 FROM orders WHERE note = 'doomed') BEGIN SELECT raise(abort, 'no'); END";
const DOOM_RECEIPT: &str = "UPDATE orders SET note = 'doomed' WHERE key = 'C'";

type Handled = Result<(), AnyError>;
type Answer = Result<Outcome<()>, AnyError>;

struct Scene {
    shop: Shop,
    /// On the same store, so that its duplicates meet the others only there.
    twin: Ledger<SqliteStore>,
    /// The uncommitted orders that the culprit saw.
    neighbours: RefCell<Vec<String>>,
    /// The good requests that were told to try again.
    lost: RefCell<Vec<String>>,
}

impl Scene {
    async fn new() -> Self {
        let orders =
            "CREATE TABLE orders (key TEXT PRIMARY KEY, note BLOB, parent REFERENCES orders)";
        let shop = Shop::with_tables(orders).await;
        let twin = shop.ledger.clone();
        Self { shop, twin, neighbours: RefCell::default(), lost: RefCell::default() }
    }

    fn store(&self) -> &SqliteStore {
        self.shop.ledger.store()
    }

    /// Starts again with ledgers that have judged no operation.
    fn forget_judgements(&mut self) {
        let new = || Ledger::new(self.store().clone()).with_wait(Duration::from_secs(60));
        (self.shop.ledger, self.twin) = (new(), new());
    }

    /// Empties the tables, and gives each operation some quick runs.
    async fn prepare(&self) {
        let tx = self.store().transaction().await.unwrap();
        tx.execute_batch("DELETE FROM orders; DELETE FROM idem_requests").unwrap();
        tx.commit().await.unwrap();
        self.neighbours.take();
        self.lost.take();
        warm_up(&self.shop.ledger, &id("warm"), WARM).await;
        warm_up(&self.shop.ledger, &culprit_id(), WARM).await;
        warm_up(&self.twin, &id("warm"), WARM).await;
    }

    /// Queues `G0` to `G4`, `culprit`, and `G5` to `G9` behind a transaction, and then ends that.
    async fn queue<T>(&self, culprit: impl Future<Output = T>) -> T {
        let writer = self.store().transaction().await.unwrap();
        let good = |places: Range<u8>| join_all(places.map(|place| self.good(format!("G{place}"))));
        let all = join4(good(0..5), Box::pin(culprit), good(5..10), async { drop(writer) });
        unconstrained(all).await.1
    }

    /// Queues `culprit` until it shares a transaction with `G4`.
    async fn in_a_group<T>(&mut self, culprit: impl AsyncFn(&Self) -> T) -> T {
        for _ in 0..TRIES {
            self.forget_judgements();
            self.prepare().await;
            let answer = self.queue(culprit(self)).await;
            if self.shared() {
                return answer;
            }
        }
        panic!("no group formed");
    }

    /// Whether a harmless culprit gets into a group, as the operations are judged now.
    async fn shares_within(&self, tries: usize) -> bool {
        for _ in 0..tries {
            self.prepare().await;
            self.queue(self.witness()).await.unwrap();
            self.assert_stored(&["C"]);
            if self.shared() {
                return true;
            }
        }
        false
    }

    async fn assert_runs_alone_for_a_while(&self) {
        warm_up(&self.shop.ledger, &id("warm"), FORGIVEN).await;
        assert!(!self.shares_within(5).await, "the operation still shares");
        warm_up(&self.shop.ledger, &culprit_id(), FORGIVEN).await;
        assert!(self.shares_within(TRIES).await, "the judgement never wore off");
    }

    fn shared(&self) -> bool {
        !self.neighbours.borrow().is_empty()
    }

    /// Places an order, and checks its answer against the rows as soon as it has one.
    async fn good(&self, key: String) {
        let answer = place(&self.shop.ledger, &key).await;
        assert_eq!(self.is_stored(&key), answer.is_ok(), "{key}: {answer:?}");
        match answer {
            Ok(outcome) => assert!(!outcome.replayed),
            Err(_) => {
                assert_lost(answer);
                self.lost.borrow_mut().push(key);
            }
        }
    }

    /// Places the order `C`, and goes on to `rest` only if it is in a group.
    async fn culprit(&self, rest: impl AsyncFnOnce(&mut Tx<SqliteStore>) -> Handled) -> Answer {
        self.culprit_on(&self.shop.ledger, rest).await
    }

    async fn culprit_on(
        &self,
        ledger: &Ledger<SqliteStore>,
        rest: impl AsyncFnOnce(&mut Tx<SqliteStore>) -> Handled,
    ) -> Answer {
        let handler = async |tx: &mut Tx<SqliteStore>| {
            self.neighbours.replace(self.uncommitted(tx));
            insert(tx, "C")?;
            if self.shared() { rest(tx).await } else { Ok(()) }
        };
        ledger.execute(&culprit_id(), &5, handler).await
    }

    /// A culprit that does no harm, and so only shows that there was a group.
    async fn witness(&self) -> Answer {
        self.culprit(async |_| Ok(())).await
    }

    /// A culprit that runs `sql`, and returns its error.
    async fn sending(&self, sql: &str) -> Answer {
        self.culprit(async |tx| Ok(tx.execute_batch(sql)?)).await
    }

    fn uncommitted(&self, tx: &Connection) -> Vec<String> {
        let committed = keys(&self.shop.raw, "orders");
        keys(tx, "orders").into_iter().filter(|key| !committed.contains(key)).collect()
    }

    fn is_stored(&self, key: &str) -> bool {
        keys(&self.shop.raw, "idem_requests").iter().any(|stored| stored == key)
    }

    /// Asserts that all ten good requests are stored, and only `others` beside them.
    #[track_caller]
    fn assert_stored(&self, others: &[&str]) {
        assert_eq!(*self.lost.borrow(), [""; 0]);
        self.assert_rows(others);
    }

    /// Asserts that the culprit's group is gone, and that every other good request is stored.
    #[track_caller]
    fn assert_group_lost(&self) {
        self.lost.borrow_mut().sort();
        assert_eq!(self.lost, self.neighbours);
        self.assert_rows(&[]);
    }

    #[track_caller]
    fn assert_rows(&self, others: &[&str]) {
        let good = (0..10).map(|place| format!("G{place}"));
        let mut expected = Vec::from_iter(good.filter(|key| !self.lost.borrow().contains(key)));
        expected.extend(others.iter().map(ToString::to_string));
        expected.sort();
        assert_eq!(keys(&self.shop.raw, "orders"), expected);
        assert_eq!(keys(&self.shop.raw, "idem_requests"), expected);
    }
}

fn culprit_id() -> RequestId {
    id_of("A7", "culprit", "C")
}

fn keys(connection: &Connection, table: &str) -> Vec<String> {
    let sql = format!("SELECT key FROM {table} ORDER BY key");
    let mut select = connection.prepare_cached(&sql).unwrap();
    select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

fn insert(tx: &Connection, key: &str) -> Handled {
    tx.prepare_cached("INSERT INTO orders (key) VALUES (?1)")?.execute([key])?;
    Ok(())
}

async fn place(ledger: &Ledger<SqliteStore>, key: &str) -> Answer {
    ledger.execute(&id(key), &5, async |tx| insert(tx, key)).await
}

/// Gives the operation quick runs. They are refusals, which need no sync.
async fn warm_up(ledger: &Ledger<SqliteStore>, id: &RequestId, runs: usize) {
    let id = id_of("A7", id.operation(), "warm");
    for _ in 0..runs {
        let answer: Answer = ledger.execute(&id, &5, async |_| Err("refused".into())).await;
        assert_eq!(code(&answer), "handler");
    }
}

fn code(answer: &Answer) -> &'static str {
    match answer {
        Ok(Outcome { replayed: true, .. }) => "replay",
        Ok(_) => "first",
        Err(error) => error.downcast_ref().map_or("handler", Error::code),
    }
}

#[track_caller]
fn assert_lost(answer: Answer) {
    let error = answer.unwrap_err();
    let rejected = error.downcast_ref();
    assert!(matches!(rejected, Some(Error::CommitRejected { retryable: true, .. })), "{error:?}");
}

/// Drops `future` at the first await where `now` gives true. Gives its output if it ends before that.
async fn drop_when<T>(future: impl Future<Output = T>, now: impl Fn() -> bool) -> Option<T> {
    let mut future = pin!(future);
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Pending if now() => Poll::Ready(None),
        polled => polled.map(Some),
    })
    .await
}
