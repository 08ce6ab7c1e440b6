//! A savepoint undoes its own writes, and the request goes on. Orders are numbered from 1.

use idem_core::store::Savepoints;

use super::prelude::*;

cases!(optional savepoints for Fixture<Store: IdempotencyStore<Transaction: Savepoints>> {}
in [execute, begin, execute_in, job_step] {
    an_error_undoes_only_its_own_savepoint,
    an_outer_error_undoes_the_savepoints_inside_it,
    a_finished_savepoint_rolls_back_with_its_request,
    a_savepoint_recovers_from_a_database_error needs FailedStatement,
    a_reference_is_undone_with_its_savepoint,
    a_refusal_replays_and_leaves_none_of_its_writes,
    what_is_not_declined_commits_or_fails_as_usual,
} in [execute, begin, execute_in] {
    a_savepoint_dropped_half_way_never_commits,
    a_savepoint_that_cannot_be_undone_never_commits needs AbortedTransaction,
} in [execute, begin] {
    the_handlers_error_survives_a_savepoint_that_cannot_be_undone needs AbortedTransaction,
});

trait Saving: Fixture<Store: IdempotencyStore<Transaction: Savepoints>> {}
impl<F: Fixture<Store: IdempotencyStore<Transaction: Savepoints>>> Saving for F {}

/// A savepoint that writes an order, does `inside`, and fails. The handler goes on.
fn undone<const N: usize>(inside: [Act; N]) -> Act {
    Failing(vec![Savepoint([&[Write][..], &inside, &[Fail]].concat())])
}

async fn order<const N: usize>(shop: &Shop<impl Saving>, acts: [Act; N]) -> Answer {
    shop.clone().saving().order_with(&key("K1"), acts).await
}

async fn an_error_undoes_only_its_own_savepoint(shop: Shop<impl Saving>) {
    order(&shop, [Write, Savepoint(vec![Write, undone([])]), Write]).await.first();
    shop.rows().await.are(&[1, 2, 4], 1);
}

async fn an_outer_error_undoes_the_savepoints_inside_it(shop: Shop<impl Saving>) {
    order(&shop, [Write, undone([Savepoint(vec![Write]), undone([])])]).await.first();
    shop.rows().await.are(&[1], 1);
}

async fn a_finished_savepoint_rolls_back_with_its_request(shop: Shop<impl Saving>) {
    order(&shop, [Savepoint(vec![Write]), Fail]).await.is(HANDLER_ERROR);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_savepoint_recovers_from_a_database_error(shop: Shop<impl Saving>) {
    order(&shop, [Write, undone([Inject(Fault::FailStatement)]), Write]).await.first();
    shop.rows().await.are(&[1, 3], 1);
}

async fn a_savepoint_dropped_half_way_never_commits(shop: Shop<impl Saving>) {
    let gate = Arc::<Gate>::default();
    let part = Savepoint(vec![Write, Pause(gate.clone())]);
    order(&shop, [Write, DroppedAt(gate, vec![part])]).await.is("commit_rejected");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn the_handlers_error_survives_a_savepoint_that_cannot_be_undone(shop: Shop<impl Saving>) {
    let part = Savepoint(vec![Write, Inject(Fault::Abort), Fail]);
    order(&shop, [Write, part]).await.is(HANDLER_ERROR);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_savepoint_that_cannot_be_undone_never_commits(shop: Shop<impl Saving>) {
    let part = Savepoint(vec![Write, Inject(Fault::Abort), Fail]);
    let answer = order(&shop, [Write, Failing(vec![part])]).await;
    drop(answer.one_of(&["commit_rejected", "transaction_ended", "retry_transaction"]));
    assert!(shop.rows().await.orders.is_empty(), "a part of the request is stored");
}

async fn a_reference_is_undone_with_its_savepoint(shop: Shop<impl Saving>) {
    let [kept, lost] = ["kept", "undone"].map(|name| Reference(name.into()));
    order(&shop, [Write, Savepoint(vec![kept]), undone([lost])]).await.first();
    assert_eq!(shop.lookup(&key("K1")).await.reference.as_deref(), Some("kept"));
    shop.rows().await.are(&[1], 1);
}

async fn a_refusal_replays_and_leaves_none_of_its_writes(shop: Shop<impl Saving>) {
    let refusal = DeclineIf(true, vec![Write, Reference("undone".into())]);
    assert_eq!(order(&shop, [refusal, Write]).await.first(), 1, "the refusal is not the answer");
    assert_eq!(shop.order(&key("K1")).await.replay(), 1);
    assert_eq!(shop.lookup(&key("K1")).await.reference, None);
    shop.rows().await.are(&[2], 1);
}

async fn what_is_not_declined_commits_or_fails_as_usual(shop: Shop<impl Saving>) {
    let failed = Failing(vec![DeclineIf(false, vec![Write, Fail])]);
    order(&shop, [Write, failed, DeclineIf(false, vec![Write])]).await.first();
    shop.rows().await.are(&[1, 3], 1);
}
