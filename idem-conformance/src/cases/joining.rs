//! A request in the caller's transaction commits with it, whole or not at all.

use std::future::ready;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;

use futures_util::FutureExt;
use tokio::task::yield_now;

use super::prelude::*;
use super::warehouse::{Pending, Schedule, line};

cases!(optional joining for JoinFixture {
    a_key_replays_whether_it_was_joined_or_executed,
    a_mismatch_leaves_the_transaction_usable,
    a_rollback_leaves_nothing_and_frees_the_key,
    an_error_undoes_the_handlers_writes_and_not_the_callers,
    a_commit_after_a_panic_stores_none_of_the_request,
    a_commit_after_a_drop_at_any_await_stores_all_or_nothing,
    a_key_replays_in_its_own_transaction_and_nobody_else_sees_it,
    each_key_of_a_transaction_has_its_own_reference_and_follow_ups,
    joined_follow_ups_keep_their_lines_and_delays needs Clock,
    execute_waits_for_the_callers_commit_or_rollback,
    a_joined_request_waits_for_execute,
    a_retry_at_the_deadline_is_expired needs Clock,
});

impl<F: JoinFixture> Shop<F> {
    pub(super) async fn connect(&self) -> F::Connection {
        self.fixture.connect().await.expect("JoinFixture::connect")
    }

    /// Writes an order in the caller's transaction, and gives its number.
    pub(super) async fn write_in(&self, tx: &mut F::Transaction<'_>) -> i64 {
        let number = self.next_number();
        F::insert_joined(tx, number).await.expect("JoinFixture::insert_joined");
        number
    }

    /// [Places](Self::place) an order with two follow-ups. The handler ends with `rest`.
    async fn join_then(
        &self,
        tx: &mut F::Transaction<'_>,
        id: &RequestId,
        quantity: u32,
        rest: impl Future<Output = Result> + Send,
    ) -> Answer {
        let order =
            self.ledger.execute_in::<_, (), _, _, _, _>(tx, id, &quantity, async move |tx| {
                let number = self.next_number();
                F::insert_joined(tx, number).await?;
                tx.set_reference(format!("order/{number}"))?;
                tx.enqueue("pick", id.key())?;
                tx.enqueue("ship", id.key())?;
                rest.await.map(|()| number)
            });
        order.await
    }

    pub(super) async fn join(&self, tx: &mut F::Transaction<'_>, id: &RequestId) -> Answer {
        self.join_then(tx, id, QUANTITY, ready(Ok(()))).await
    }

    /// Joins a new transaction, and commits it whatever the answer.
    pub(super) async fn join_and_commit(&self, id: &RequestId) -> Answer {
        let mut connection = self.connect().await;
        let mut tx = F::begin(&mut connection).await?;
        let answer = self.join(&mut tx, id).await;
        F::commit(tx).await.and(answer)
    }
}

async fn a_key_replays_whether_it_was_joined_or_executed(shop: Shop<impl JoinFixture>) {
    let (joined, executed) = (key("K1"), key("K2"));
    let numbers =
        [shop.join_and_commit(&joined).await.first(), shop.order(&executed).await.first()];
    let shop = shop.reopen().await;
    for (id, number) in [joined, executed].iter().zip(numbers) {
        assert_eq!(shop.join_and_commit(id).await.replay(), number);
        assert_eq!(shop.order(id).await.replay(), number);
        assert!(shop.ledger.confirm(id).await.unwrap(), "a commit was not confirmed");
    }
    assert_eq!(shop.deliveries("K1").await, [Pending; 2], "the wrong follow-ups are stored");
    shop.rows().await.are(&numbers, 2);
}

async fn a_mismatch_leaves_the_transaction_usable<F: JoinFixture>(shop: Shop<F>) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let number = shop.join_and_commit(&id).await.first();
    shop.order_of(&id, &6).await.is("request_key_reused");

    let mut tx = F::begin(&mut connection).await.unwrap();
    let before = shop.write_in(&mut tx).await;
    shop.join_then(&mut tx, &id, 6, ready(Ok(()))).await.is("request_key_reused");
    let after = shop.write_in(&mut tx).await;
    F::commit(tx).await.unwrap();
    shop.rows().await.are(&[number, before, after], 1);
}

async fn a_rollback_leaves_nothing_and_frees_the_key<F: JoinFixture>(shop: Shop<F>) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    shop.join(&mut tx, &id).await.first();
    F::rollback(tx).await.unwrap();

    shop.assert_nothing_happened(&id).await;
    assert_eq!(shop.follow_ups("K1").await, [], "a follow-up was left");
}

async fn an_error_undoes_the_handlers_writes_and_not_the_callers<F: JoinFixture>(shop: Shop<F>) {
    let ([failed, retried], mut connection) = (["K1", "K2"].map(key), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let before = shop.write_in(&mut tx).await;
    for id in [&failed, &retried] {
        let failure = ready(Err("out of stock".into()));
        shop.join_then(&mut tx, id, QUANTITY, failure).await.is(HANDLER_ERROR);
    }
    let number = shop.join(&mut tx, &retried).await.first();
    let after = shop.write_in(&mut tx).await;
    F::commit(tx).await.unwrap();

    shop.rows().await.are(&[before, number, after], 1);
    assert!(!shop.ledger.confirm(&failed).await.unwrap(), "a failure was confirmed");
    shop.order(&failed).await.first();
    assert_eq!(shop.follow_ups("K1").await, [], "a follow-up was left");
}

/// Commits after a request was cut short, which may fail, and retries it. Adds what should
/// then be stored to `orders`, and says whether the request was. `own` is the caller's own order.
#[track_caller]
fn commit_anyway<F: JoinFixture>(
    shop: &Shop<F>,
    tx: F::Transaction<'_>,
    (id, own): (&RequestId, i64),
    orders: &mut Vec<i64>,
) -> impl Future<Output = bool> {
    step(async move {
        let committed = F::commit(tx).await.is_ok();
        let retry = shop.order(id).await.one_of(&["first", "replay"]).unwrap();
        let stored = shop.rows().await.orders;
        // PostgreSQL answers the commit of a failed transaction with a rollback, and no error.
        let kept = retry.replayed || committed && stored.contains(&own);
        orders.extend(kept.then_some(own).into_iter().chain([retry.value]));
        let follow_ups = shop.follow_ups(id.key()).await.len();
        assert_eq!(follow_ups, if retry.replayed { 2 } else { 0 }, "wrong follow-ups");
        retry.replayed
    })
}

async fn a_commit_after_a_panic_stores_none_of_the_request<F: JoinFixture>(shop: Shop<F>) {
    let (id, mut connection, mut orders) = (key("K1"), shop.connect().await, Vec::new());
    let mut tx = F::begin(&mut connection).await.unwrap();
    let own = shop.write_in(&mut tx).await;
    let order = shop.join_then(&mut tx, &id, QUANTITY, async { resume_unwind(Box::new(())) });
    assert!(AssertUnwindSafe(order).catch_unwind().await.is_err(), "the panic was swallowed");

    assert!(!commit_anyway(&shop, tx, (&id, own), &mut orders).await, "a panic was stored");
    shop.rows().await.are(&orders, 1);
}

async fn a_commit_after_a_drop_at_any_await_stores_all_or_nothing<F: JoinFixture>(shop: Shop<F>) {
    let (mut orders, mut requests) = (Vec::new(), 0);
    for when in [When::AtOnce, When::OnceWoken] {
        for polls in 1.. {
            requests += 1;
            // A backend may refuse the commit by closing the connection.
            let (id, mut connection) = (key(&format!("K{requests}")), shop.connect().await);
            let mut tx = F::begin(&mut connection).await.unwrap();
            let own = shop.write_in(&mut tx).await;
            let order = shop.join_then(&mut tx, &id, QUANTITY, yield_now().map(Ok));
            let finished = drop_after(polls, when, order).await.map(Expect::first);

            let whole = commit_anyway(&shop, tx, (&id, own), &mut orders).await;
            shop.rows().await.are(&orders, requests);
            if finished.is_some() {
                assert!(whole, "a finished order ran again");
                break;
            }
        }
    }
}

async fn a_key_replays_in_its_own_transaction_and_nobody_else_sees_it<F: JoinFixture>(
    shop: Shop<F>,
) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let number = shop.join(&mut tx, &id).await.first();
    assert_eq!(shop.join(&mut tx, &id).await.replay(), number);
    shop.join_then(&mut tx, &id, 6, ready(Ok(()))).await.is("request_key_reused");

    let early = shop.ledger.clone().with_wait(Duration::ZERO).confirm(&id).await;
    assert!(early.is_err_and(|error| error.is_retryable()), "an open transaction had a verdict");
    shop.rows().await.are(&[], 0);
    F::commit(tx).await.unwrap();
    assert!(shop.ledger.confirm(&id).await.unwrap(), "a commit was not confirmed");
    shop.rows().await.are(&[number], 1);
}

async fn each_key_of_a_transaction_has_its_own_reference_and_follow_ups<F: JoinFixture>(
    shop: Shop<F>,
) {
    let (ids, mut connection) = (["K1", "K2"].map(key), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let numbers =
        [shop.join(&mut tx, &ids[0]).await.first(), shop.join(&mut tx, &ids[1]).await.first()];
    F::commit(tx).await.unwrap();

    for (id, number) in ids.iter().zip(numbers) {
        let found = shop.lookup(id).await;
        assert_eq!(found.value().unwrap(), Some(number));
        assert_eq!(found.reference, Some(format!("order/{number}")), "the wrong reference");
        let topics = Vec::from_iter(found.follow_ups.iter().map(|follow_up| &*follow_up.topic));
        assert_eq!(topics, ["pick", "ship"], "the wrong follow-ups are stored");
    }
    shop.lease("ship", []).await;
    shop.lease("pick", ["K1", "K2"]).await;
    shop.rows().await.are(&numbers, 2);
}

async fn execute_waits_for_the_callers_commit_or_rollback<F: JoinFixture>(shop: Shop<F>) {
    let ([kept, undone], mut connection) = (["K1", "K2"].map(key), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let number = shop.join(&mut tx, &kept).await.first();
    let waiter = shop.waiter(&kept, QUANTITY).await;
    F::commit(tx).await.unwrap();
    assert_eq!(waiter.await.unwrap().replay(), number);

    let mut tx = F::begin(&mut connection).await.unwrap();
    shop.join(&mut tx, &undone).await.first();
    shop.join(&mut tx, &undone).await.replay();
    let waiter = shop.waiter(&undone, QUANTITY).await;
    F::rollback(tx).await.unwrap();
    let next = waiter.await.unwrap().first();
    shop.rows().await.are(&[number, next], 2);
}

async fn a_joined_request_waits_for_execute<F: JoinFixture>(shop: Shop<F>) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let open = shop.hold(&id).await;
    let mut tx = F::begin(&mut connection).await.unwrap();
    let (number, answer) = {
        let mut waiter = pin!(shop.join(&mut tx, &id));
        let early = ends_at_once(waiter.as_mut()).await;
        let number = open.commit().await.first();
        (number, if let Some(answer) = early { answer } else { waiter.await })
    };
    // A transaction whose snapshot is older than that commit cannot read it.
    if let Ok(replay) = answer.one_of(&["replay", "retry_transaction"]) {
        assert_eq!(replay.value, number);
    }
    F::rollback(tx).await.unwrap();
    assert_eq!(shop.join_and_commit(&id).await.replay(), number);
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[number], 1);
}

async fn a_retry_at_the_deadline_is_expired(shop: Shop<impl JoinFixture>) {
    let (shop, id) = (shop.keeping(DAY), key("K1"));
    shop.set_clock(day(0)).await;
    let number = shop.join_and_commit(&id).await.first();
    assert_eq!(shop.contents(&id).await, [true; 3], "the payload was not kept");
    shop.set_clock(day(1) - MILLISECOND).await;
    assert_eq!(shop.join_and_commit(&id).await.replay(), number);

    shop.set_clock(day(1)).await;
    shop.join_and_commit(&id).await.is("expired");
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    shop.rows().await.are(&[number], 1);
}

async fn joined_follow_ups_keep_their_lines_and_delays<F: JoinFixture>(shop: Shop<F>) {
    shop.set_clock(day(0)).await;
    let mut connection = shop.connect().await;
    let mut tx = F::begin(&mut connection).await.unwrap();
    for name in ["K2", "K1"] {
        let id = key(name);
        let order =
            shop.ledger.execute_in::<_, (), _, _, _, _>(&mut tx, &id, &QUANTITY, async move |tx| {
                tx.enqueue_with("mail", name, Schedule::after(DAY))?;
                tx.enqueue_with("pick", name, line("L"))?;
                tx.enqueue("ship", name)
            });
        order.await.unwrap();
    }
    F::commit(tx).await.unwrap();
    shop.deliver_in_turn(&["K2", "K1"]).await;
    shop.lease("ship", ["K1", "K2"]).await;
    shop.lease("mail", []).await;
    shop.set_clock(day(1)).await;
    shop.lease("mail", ["K1", "K2"]).await;
}
