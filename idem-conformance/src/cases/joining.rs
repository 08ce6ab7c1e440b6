//! A request in the caller's transaction commits with it, whole or not at all.

use std::pin::pin;

use super::prelude::*;
use super::warehouse::{Schedule, line};

cases!(optional joining for JoinFixture {
    a_mismatch_leaves_the_transaction_usable,
    a_rollback_leaves_nothing_and_frees_the_key,
    an_error_undoes_the_handlers_writes_and_not_the_callers,
    a_database_error_undoes_the_handlers_writes_and_not_the_callers needs FailedStatement,
    a_commit_after_a_panic_says_whether_the_callers_writes_stand,
    after_a_handlers_rollback_the_key_is_held_and_only_a_rollback_succeeds needs HandlerRollback,
    a_key_replays_in_its_own_transaction_and_nobody_else_sees_it,
    each_key_of_a_transaction_has_its_own_reference_and_follow_ups,
    joined_follow_ups_keep_their_lines_and_delays needs Clock,
    execute_waits_for_the_callers_commit_or_rollback,
    a_joined_request_waits_for_execute,
});

impl<F: JoinFixture> Shop<F> {
    /// Writes an order in the caller's transaction, and gives its number.
    pub(super) async fn write_in(&self, tx: &mut F::Transaction<'_>) -> i64 {
        let number = self.next_number();
        F::insert_joined(tx, number).await.expect("JoinFixture::insert_joined");
        number
    }

    /// [Places](Self::place) an order in the caller's transaction.
    pub(super) async fn join(&self, tx: &mut F::Transaction<'_>, id: &RequestId) -> Answer {
        let reference = Reference(format!("order/{}", self.writes() + 1));
        self.send_in(tx, Order::new(id, [Write, reference])).await
    }

    /// Joins a new transaction, and commits it whatever the answer.
    pub(super) async fn join_and_commit(&self, id: &RequestId) -> Answer {
        self.through(Mode::execute_in()).order(id).await
    }
}

fn another_payload(id: &RequestId) -> Order {
    Order { quantity: QUANTITY + 1, ..Order::new(id, [Write]) }
}

async fn a_mismatch_leaves_the_transaction_usable<F: JoinFixture>(shop: Shop<F>) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let number = shop.join_and_commit(&id).await.first();

    let mut tx = F::begin(&mut connection).await.unwrap();
    let before = shop.write_in(&mut tx).await;
    shop.send_in(&mut tx, another_payload(&id)).await.is("request_key_reused");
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
        shop.send_in(&mut tx, Order::new(id, [Write, Fail])).await.is(HANDLER_ERROR);
    }
    let number = shop.join(&mut tx, &retried).await.first();
    let after = shop.write_in(&mut tx).await;
    F::commit(tx).await.unwrap();

    shop.rows().await.are(&[before, number, after], 1);
    assert!(!shop.ledger.confirm(&failed).await.unwrap(), "a failure was confirmed");
    shop.order(&failed).await.first();
    assert_eq!(shop.follow_ups("K1").await, [], "a follow-up was left");
}

async fn a_database_error_undoes_the_handlers_writes_and_not_the_callers<F: JoinFixture>(
    shop: Shop<F>,
) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let before = shop.write_in(&mut tx).await;
    let order = Order::new(&id, [Write, Inject(Fault::FailStatement), Fail]);
    shop.send_in(&mut tx, order).await.is(HANDLER_ERROR);
    let after = shop.write_in(&mut tx).await;
    F::commit(tx).await.unwrap();
    shop.rows().await.are(&[before, after], 0);
}

/// A store may undo the request, or make the commit fail.
async fn a_commit_after_a_panic_says_whether_the_callers_writes_stand<F: JoinFixture>(
    shop: Shop<F>,
) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let own = shop.write_in(&mut tx).await;
    shop.send_in(&mut tx, Order::new(&id, [Write, Panic])).await.is("panicked");
    let stored = F::commit(tx).await.map(|()| own);
    shop.rows().await.are(&Vec::from_iter(stored), 0);
}

/// The caller's earlier writes are gone, so its commit must not say that they are stored.
async fn after_a_handlers_rollback_the_key_is_held_and_only_a_rollback_succeeds<F: JoinFixture>(
    shop: Shop<F>,
) {
    for (ending, commits) in
        [Fault::Rollback, Fault::Restart].map(|it| [(it, true), (it, false)]).concat()
    {
        let (id, mut connection) = (key(&format!("{ending:?} {commits}")), shop.connect().await);
        let mut tx = F::begin(&mut connection).await.unwrap();
        shop.write_in(&mut tx).await;
        let order = Order::new(&id, [Write, Inject(ending)]);
        shop.send_in(&mut tx, order).await.is("transaction_ended");
        if commits {
            assert!(F::commit(tx).await.is_err(), "the commit of a lost transaction succeeded");
        } else {
            F::rollback(tx).await.unwrap();
        }
        shop.order(&id).await.is("needs_reconciliation");
        assert_eq!(shop.contents(&id).await, [true, false, false], "the hold has no fingerprint");
    }
    shop.rows().await.are(&[], 4);
}

async fn a_key_replays_in_its_own_transaction_and_nobody_else_sees_it<F: JoinFixture>(
    shop: Shop<F>,
) {
    let (id, mut connection) = (key("K1"), shop.connect().await);
    let mut tx = F::begin(&mut connection).await.unwrap();
    let number = shop.join(&mut tx, &id).await.first();
    assert_eq!(shop.join(&mut tx, &id).await.replay(), number);
    shop.send_in(&mut tx, another_payload(&id)).await.is("request_key_reused");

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
    let open = shop.uncommitted(&id).await;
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
