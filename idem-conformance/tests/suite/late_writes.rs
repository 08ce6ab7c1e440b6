//! A handler ends its transaction, which frees the key, writes again, and then passes the hold limit.
//! The store cannot stop that late write, so the key must be held before any retry can run.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use idem_core::store::{
    Deadlines, IdempotencyStore, Instant, Purpose, Reading, Receipt, async_trait,
};
use idem_core::{Attempt, Begin, Error, Ledger, Outcome, RequestId, Scope};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::memory::{Database, Store, Transaction, Write};

const LIMIT: Duration = Duration::from_millis(300);
const MINUTE: Duration = Duration::from_secs(60);

/// Each rollback after a write waits to be let through, and finds that the transaction had been ended.
struct Autocommitting {
    store: Store,
    rolling_back: Notify,
    let_through: Notify,
}

#[async_trait]
impl IdempotencyStore for Autocommitting {
    type Transaction = Box<Transaction>;
    const SINGLE_WRITER: bool = false;

    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Self::Transaction, Error> {
        self.store.lock(id, deadlines).await
    }

    async fn read(&self, id: &RequestId, why: Purpose, by: Instant) -> Result<Reading, Error> {
        self.store.read(id, why, by).await
    }

    async fn commit(&self, transaction: Self::Transaction, receipt: Receipt) -> Result<(), Error> {
        self.store.commit(transaction, receipt).await
    }

    async fn rollback(&self, mut transaction: Self::Transaction) -> Result<(), Error> {
        if transaction.writes.pop().is_none() {
            return Ok(());
        }
        self.rolling_back.notify_one();
        self.let_through.notified().await;
        Err(Error::TransactionEnded)
    }

    fn is_fenced(_: &Self::Transaction) -> bool {
        false
    }
}

fn ledger() -> Ledger<Autocommitting> {
    let store = Store(Arc::new(Database::new(None)));
    let store = Autocommitting { store, rolling_back: Notify::new(), let_through: Notify::new() };
    Ledger::new(store).with_wait(MINUTE).with_hold_limit(LIMIT)
}

fn id() -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", "K1").unwrap()
}

async fn retry(ledger: &Ledger<Autocommitting>, wait: Duration) -> Result<Outcome<u8>, Error> {
    let ledger = ledger.clone().with_wait(wait).with_hold_limit(MINUTE);
    ledger.execute(&id(), &5, async |_| Ok(1)).await
}

async fn overdue_attempt(ledger: &Ledger<Autocommitting>) -> Attempt<Autocommitting, u8> {
    let Begin::First(mut attempt) = ledger.begin(&id(), &5).await.unwrap() else { panic!() };
    attempt.end();
    attempt.writes.push(Write::Insert(1));
    sleep(LIMIT).await;
    attempt
}

async fn assert_retries_wait_for_the_hold(ledger: &Ledger<Autocommitting>) {
    ledger.store().rolling_back.notified().await;
    let early = retry(ledger, Duration::ZERO).await;
    assert!(matches!(early, Err(Error::InProgress { .. })), "{early:?}");
    ledger.store().let_through.notify_one();
    let late = retry(ledger, MINUTE).await;
    assert!(matches!(late, Err(Error::NeedsReconciliation { .. })), "{late:?}");
}

#[tokio::test]
async fn no_retry_beats_the_hold_of_an_attempt_that_commits_late() {
    let ledger = ledger();
    let attempt = overdue_attempt(&ledger).await;
    let (answer, ()) = tokio::join!(attempt.commit(&1), assert_retries_wait_for_the_hold(&ledger));
    assert!(matches!(answer, Err(Error::TransactionEnded)), "{answer:?}");
}

#[tokio::test]
async fn no_retry_beats_the_hold_of_an_attempt_that_is_dropped_late() {
    let ledger = ledger();
    drop(overdue_attempt(&ledger).await);
    assert_retries_wait_for_the_hold(&ledger).await;
}

#[tokio::test]
async fn no_retry_beats_the_hold_of_a_handler_whose_timer_is_about_to_fire() {
    // A future that goes unpolled for two seconds counts as frozen, so start again after a stall.
    loop {
        let (ledger, id, ended, started) = (ledger(), id(), Notify::new(), Instant::now());
        let mut running = pin!(ledger.execute(&id, &5, async |tx| {
            tx.end();
            tx.writes.push(Write::Insert(1));
            ended.notify_one();
            pending::<Result<u8, Error>>().await
        }));
        tokio::select! {
            answer = &mut running => panic!("{answer:?}"),
            () = ended.notified() => {}
        }
        sleep(LIMIT).await;
        let early = retry(&ledger, Duration::ZERO).await;
        if started.elapsed() < Duration::from_secs(2) {
            assert!(matches!(early, Err(Error::InProgress { .. })), "{early:?}");
            let (answer, ()) = tokio::join!(running, assert_retries_wait_for_the_hold(&ledger));
            assert!(matches!(answer, Err(Error::TransactionEnded)), "{answer:?}");
            break;
        }
    }
}

#[tokio::test]
async fn a_frozen_attempt_still_loses_its_turn() {
    let ledger = ledger();
    let _frozen = overdue_attempt(&ledger).await;
    assert!(!retry(&ledger, MINUTE).await.unwrap().replayed);
}
