//! A transaction that ends under its handler leaves nothing, or a key that is held.

use super::prelude::*;

cases!(required escapes for Fixture {
    an_ended_transaction_cannot_overwrite_a_later_receipt needs HandlerRollback,
} in [execute, begin, execute_in, execute_batch, job_step] {
    a_handler_that_commits_makes_no_second_order needs HandlerCommit,
    a_handler_that_rolls_back_makes_no_second_order needs HandlerRollback,
    a_handler_that_starts_a_new_transaction_makes_no_second_order needs HandlerRollback,
    a_handler_that_outlives_an_abort_makes_no_second_order needs AbortedTransaction,
} in [execute, execute_batch, job_step] {
    the_handlers_error_survives_an_abort needs AbortedTransaction,
});

/// A store may stop a late write by failing the statement or by ending the connection, so the
/// request can get any of these answers.
const NOT_COMMITTED: [&str; 3] = ["transaction_ended", "commit_rejected", "commit_unknown"];

async fn a_handler_that_commits_makes_no_second_order(shop: Shop<impl Fixture>) {
    assert_ending_is_safe(shop, Fault::Commit).await;
}

async fn a_handler_that_rolls_back_makes_no_second_order(shop: Shop<impl Fixture>) {
    assert_ending_is_safe(shop, Fault::Rollback).await;
}

async fn a_handler_that_starts_a_new_transaction_makes_no_second_order(shop: Shop<impl Fixture>) {
    assert_ending_is_safe(shop, Fault::Restart).await;
}

async fn a_handler_that_outlives_an_abort_makes_no_second_order(shop: Shop<impl Fixture>) {
    assert_ending_is_safe(shop, Fault::Abort).await;
}

/// The handler writes, meets `ending`, may write again, and returns `Ok` or `Err`. Three outcomes
/// are safe: the statement was refused and the request is whole, nothing is stored and the key is
/// free, or the key is held.
#[track_caller]
fn assert_ending_is_safe<F: Fixture>(shop: Shop<F>, ending: Fault) -> impl Future<Output = ()> {
    step(async move {
        let call = shop.mode.call;
        // No store can stop late writes on a connection that is the caller's.
        let may_escape = F::LATE_WRITES_ESCAPE || call == Call::ExecuteIn;
        let may_hold = may_escape || ending == Fault::Commit || call == Call::JobStep;
        let mut orders = Vec::new();
        let handlers = [(false, false), (true, false), (false, true), (true, true)];
        for (done, (writes_again, fails)) in handlers.into_iter().enumerate() {
            let (id, early) = (key(&format!("K{done}")), shop.writes() + 1);
            let mut acts = vec![Write, Inject(ending)];
            acts.extend(writes_again.then(|| Careless(vec![Write])));
            acts.extend(fails.then_some(Fail));
            let answer = shop.order_with(&id, acts).await.one_of(&answers(call, fails));
            let written = early..=shop.writes();

            let retry = shop.order(&id).await;
            let rows = shop.rows().await;
            let stored = Vec::from_iter(written.clone().filter(|it| rows.orders.contains(it)));
            if let Ok(first) = answer {
                assert_eq!(retry.replay(), first.value);
                orders.extend(written);
            } else if let Ok(first) = retry.one_of(&["first", "needs_reconciliation"]) {
                assert!(stored.is_empty(), "a write escaped, and its key is not held");
                orders.push(first.value);
            } else {
                assert!(may_hold, "a key is held, though no write can escape");
                assert!(may_escape || stored.iter().all(|&it| it == early), "a late write escaped");
                // An attempt from `begin` that fails is dropped, so it has no answer to say this in.
                if call != Call::JobStep && !(call == Call::Begin && fails) {
                    answer.is("transaction_ended");
                }
                assert_eq!(shop.ledger.void(&id).await.unwrap().state, State::Held);
                orders.extend(stored);
            }
            rows.are(&orders, done + 1);
        }
    })
}

/// What a request may answer when its transaction has been told to end.
fn answers(call: Call, fails: bool) -> Vec<&'static str> {
    let mut answers = vec![if fails { HANDLER_ERROR } else { "first" }];
    match call {
        Call::JobStep => answers.extend(["job_interrupted", "needs_reconciliation"]),
        Call::ExecuteIn => {
            answers.extend(["transaction_ended", "commit_rejected", "retry_transaction"])
        }
        Call::Execute | Call::Begin | Call::ExecuteBatch => answers.extend(NOT_COMMITTED),
    }
    answers
}

/// The rollback fails or finds nothing to undo. The handler's error says whether to retry, and a
/// key that was held after every deadlock would need an operator.
async fn the_handlers_error_survives_an_abort(shop: Shop<impl Fixture>) {
    shop.order_with(&key("K1"), [Write, Inject(Fault::Abort), Fail]).await.is(HANDLER_ERROR);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn an_ended_transaction_cannot_overwrite_a_later_receipt(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let mut numbers = Vec::new();
    for ending in [Fault::Rollback, Fault::Restart] {
        let id = key(&format!("{ending:?}"));
        let mut open = shop.uncommitted(&id).await;
        shop.inject(&mut open.attempt, ending).await;
        let rival = spawn_waiting({
            let (other, id) = (other.clone(), id.clone());
            async move { other.order(&id).await }
        });
        let rival = rival.await;
        let answer = open.commit().await;
        let rival = match rival {
            Ok(waiting) => waiting.await.unwrap(),
            Err(answer) => answer,
        };

        match rival.one_of(&["first", "replay", "needs_reconciliation"]) {
            // The store refused the statement, so the key was never free.
            Ok(replay) if replay.replayed => numbers.push(answer.first()),
            Ok(first) => {
                drop(answer.one_of(&[&NOT_COMMITTED[..], &["key_not_held"]].concat()));
                assert_eq!(shop.order(&id).await.replay(), first.value);
                numbers.push(first.value);
            }
            // The rival was so slow that the key was held first.
            Err(_) => answer.is("transaction_ended"),
        }
    }
    shop.rows().await.are(&numbers, 2);
}
