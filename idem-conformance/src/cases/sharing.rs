//! Requests that share a commit: none is harmed by its neighbour, and none is answered before it.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;
use futures_util::future::{join, join_all, join3, join4};
use idem_core::Tx;
use tokio::sync::Notify;
use tokio::task::{unconstrained, yield_now};

use super::prelude::*;

cases!(optional sharing for Fixture {
    nothing_is_answered_or_read_before_the_commit,
    a_refusal_and_a_duplicate_wait_for_the_commit,
    a_panic_harms_no_neighbour,
    a_dropped_handler_harms_no_neighbour,
    a_failed_statement_harms_no_neighbour needs FailedStatement,
    a_failed_receipt_costs_a_neighbour_at_most_a_retry needs FailedReceipt,
    a_rejected_commit_harms_no_neighbour needs RejectedCommit,
    a_handlers_commit_harms_no_neighbour needs HandlerCommit,
});

/// How many queues a case tries. On a busy machine, the requests of any one may all commit alone.
const TRIES: usize = 100;

/// One queue of ten good orders, with a culprit in the middle.
struct Queue<F: Fixture> {
    shop: Shop<F>,
    round: usize,
    /// The numbers of the orders that have been answered.
    answered: RefCell<Vec<i64>>,
    shared: Cell<bool>,
    /// Whether the culprit may take its whole group with it.
    may_be_lost: Cell<bool>,
}

impl<F: Fixture> Queue<F> {
    fn id(&self, place: usize) -> RequestId {
        key(&format!("{}-{place}", self.round))
    }

    /// The order just ahead of the culprit.
    fn neighbour(&self) -> RequestId {
        self.id(4)
    }

    async fn is_stored(&self, id: &RequestId) -> bool {
        self.shop.read(id).await.record.is_some()
    }

    async fn good(&self, place: usize) {
        let mut answer = self.shop.order(&self.id(place)).await;
        if self.may_be_lost.get() && answer.kind() == "commit_rejected" {
            answer = self.shop.order(&self.id(place)).await;
        }
        let number = answer.first();
        assert!(self.is_stored(&self.id(place)).await, "answered before the commit");
        self.answered.borrow_mut().push(number);
    }

    /// Writes an order, and runs `rest` if it is in its neighbour's transaction. Then it refuses,
    /// unless `rest` gave `true`.
    async fn culprit(&self, rest: impl AsyncFnOnce(&mut Tx<F::Store>) -> bool) -> Answer {
        let handler = async |tx: &mut Tx<F::Store>, number| {
            self.shared.set(!self.is_stored(&self.neighbour()).await);
            if self.shared.get() && rest(tx).await { Ok(number) } else { Err("refused".into()) }
        };
        self.shop.order_then(&self.id(10), handler).await
    }
}

/// Runs the operation many times, since the ledger shares commits only for one that has been quick.
async fn warm_up(shop: &Shop<impl Fixture>) {
    for _ in 0..24 {
        let refuse = async |_: &mut _| -> Result<i64> { Err("refused".into()) };
        shop.ledger.execute(&key("warm"), &QUANTITY, refuse).await.is(HANDLER_ERROR);
    }
}

/// Queues `culprit` until it shares a transaction. Only the good orders may be stored.
async fn among_ten<F: Fixture, T>(shop: &Shop<F>, culprit: impl AsyncFn(&Queue<F>) -> T) -> T {
    let mut stored = Vec::new();
    for round in 0..TRIES {
        let shop = shop.another().await;
        warm_up(&shop).await;
        let ahead = shop.uncommitted(&key("ahead")).await;
        let (answered, shared, may_be_lost) = Default::default();
        let queue = Queue { shop, round, answered, shared, may_be_lost };
        let good = |places: std::ops::Range<usize>| join_all(places.map(|place| queue.good(place)));
        let release = async { drop(ahead) };
        let all = join4(good(0..5), Box::pin(culprit(&queue)), good(5..10), release);
        let (_, answer, ..) = unconstrained(all).await;
        stored.extend(queue.answered.take());
        queue.shop.rows().await.are(&stored, stored.len());
        if queue.shared.get() {
            return answer;
        }
    }
    panic!("no requests shared a commit in {TRIES} queues");
}

async fn nothing_is_answered_or_read_before_the_commit(shop: Shop<impl Fixture>) {
    let answer = among_ten(&shop, async |queue| {
        let look = async |_: &mut _| {
            let before = queue.shop.rows().await;
            for _ in 0..10 {
                yield_now().await;
            }
            let neighbours = queue.shop.writes() - 1;
            assert!(!before.orders.contains(&neighbours), "another connection saw the write");
            assert!(!queue.answered.borrow().contains(&neighbours), "answered before the commit");
            assert!(!queue.is_stored(&queue.neighbour()).await, "read before the commit");
            queue.shop.rows().await.are(&before.orders, before.orders.len());
            false
        };
        queue.culprit(look).await
    });
    answer.await.is(HANDLER_ERROR);
}

async fn a_refusal_and_a_duplicate_wait_for_the_commit(shop: Shop<impl Fixture>) {
    let answers = among_ten(&shop, async |queue| {
        let (refused_id, neighbour) = (queue.id(11), queue.neighbour());
        let refuse = async |_: &mut _, _| -> Result<i64> { Err("refused".into()) };
        let after_the_commit = async |answer: Answer| {
            assert!(queue.is_stored(&neighbour).await, "{} before the commit", answer.kind());
            answer
        };
        join3(
            queue.shop.order_then(&refused_id, refuse).then(&after_the_commit),
            queue.shop.order(&neighbour).then(&after_the_commit),
            queue.culprit(async |_| yield_now().map(|()| false).await),
        )
        .await
    });
    let (refusal, duplicate, _) = answers.await;
    refusal.is(HANDLER_ERROR);
    duplicate.replay();
}

async fn a_panic_harms_no_neighbour(shop: Shop<impl Fixture>) {
    let answer = among_ten(&shop, async |queue| {
        let panicking = queue.culprit(async |_| resume_unwind(Box::new("a bug")));
        AssertUnwindSafe(panicking).catch_unwind().await
    });
    assert_eq!(answer.await.unwrap_err().downcast_ref(), Some(&"a bug"));
}

async fn a_dropped_handler_harms_no_neighbour(shop: Shop<impl Fixture>) {
    let dropped = among_ten(&shop, async |queue| {
        let stuck = Notify::new();
        let stick = async |_: &mut _| join(async { stuck.notify_one() }, pending()).await.1;
        tokio::select! {
            _ = queue.culprit(stick) => false,
            () = stuck.notified() => true,
        }
    });
    assert!(dropped.await);
}

async fn with_fault(shop: Shop<impl Fixture>, fault: Fault, goes_on: bool) -> Answer {
    let answer = among_ten(&shop, async |queue| {
        queue.culprit(async |tx| queue.shop.inject(tx, fault).map(|()| goes_on).await).await
    });
    answer.await
}

async fn a_failed_statement_harms_no_neighbour(shop: Shop<impl Fixture>) {
    with_fault(shop, Fault::FailStatement, false).await.is(HANDLER_ERROR);
}

async fn a_failed_receipt_costs_a_neighbour_at_most_a_retry(shop: Shop<impl Fixture>) {
    let answer = among_ten(&shop, async |queue| {
        queue.may_be_lost.set(true);
        let fail = Fault::FailReceipt;
        queue.culprit(async |tx| queue.shop.inject(tx, fail).map(|()| true).await).await
    });
    answer.await.is("commit_rejected");
}

async fn a_rejected_commit_harms_no_neighbour(shop: Shop<impl Fixture>) {
    with_fault(shop, Fault::RejectCommit, true).await.is("commit_rejected");
}

async fn a_handlers_commit_harms_no_neighbour(shop: Shop<impl Fixture>) {
    with_fault(shop, Fault::Commit, true).await.is("transaction_ended");
}
