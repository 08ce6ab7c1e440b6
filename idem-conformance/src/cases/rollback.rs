//! A request that fails leaves nothing behind, and a store that still works.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures_util::FutureExt;

use super::prelude::*;

cases!(required rollback for Fixture {
    an_error_leaves_nothing,
    the_key_is_free_as_soon_as_the_error_returns,
    a_panic_leaves_nothing,
    a_dropped_guard_leaves_nothing,
    many_failures_use_up_no_connections,
    a_handler_past_the_hold_limit_leaves_nothing,
    a_guard_past_the_hold_limit_cannot_commit,
    a_failed_receipt_takes_the_order_with_it needs FailedReceipt,
    a_rejected_commit_is_reported_and_leaves_nothing needs RejectedCommit,
    a_database_error_stays_the_handlers_own needs FailedStatement,
    an_ignored_database_error_leaves_all_or_nothing needs FailedStatement,
    a_handler_that_commits_is_reported needs EndedTransaction,
    a_handler_that_rolls_back_is_reported needs EndedTransaction,
    a_handler_that_starts_a_new_transaction_is_reported needs EndedTransaction,
    an_ended_transaction_cannot_overwrite_a_later_receipt needs EndedTransaction,
});

#[track_caller]
fn decline(shop: &Shop<impl Fixture>, name: &str) -> impl Future<Output = ()> {
    step(async move {
        let answer: Answer = shop.order_then(&key(name), async |_, _| Err("declined".into())).await;
        assert_eq!(answer.one_of(&[HANDLER_ERROR]).unwrap_err().to_string(), "declined");
    })
}

/// Places an order whose handler meets `fault` after its write, and returns `Ok`.
#[track_caller]
fn order_with(shop: &Shop<impl Fixture>, fault: Fault) -> impl Future<Output = Answer> {
    step(async move {
        let rest = async |tx: &mut _, number| {
            shop.inject(tx, fault).await;
            Ok(number)
        };
        shop.order_then(&key("K1"), rest).await
    })
}

async fn an_error_leaves_nothing(shop: Shop<impl Fixture>) {
    decline(&shop, "K1").await;
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn the_key_is_free_as_soon_as_the_error_returns(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let mut numbers = Vec::new();
    for round in 0..10 {
        let (name, retrier) = (format!("K{round}"), [&other, &shop][round % 2]);
        decline(&shop, &name).await;
        numbers.push(retrier.order_within(Duration::ZERO, &key(&name), "first").await.first());
    }
    shop.rows().await.are(&numbers, 10);
}

async fn a_panic_leaves_nothing(shop: Shop<impl Fixture>) {
    let id = key("K1");
    // Unlike `panic!`, this prints nothing.
    let order = shop.order_then::<()>(&id, async |_, _| resume_unwind(Box::new("a bug")));
    let panic = AssertUnwindSafe(order).catch_unwind().await.expect_err("the handler's panic");
    assert_eq!(panic.downcast_ref(), Some(&"a bug"));
    shop.assert_nothing_happened(&id).await;
}

async fn a_dropped_guard_leaves_nothing(shop: Shop<impl Fixture>) {
    drop(shop.hold(&key("K1")).await);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn many_failures_use_up_no_connections(shop: Shop<impl Fixture>) {
    for _ in 0..40 {
        decline(&shop, "K1").await;
        drop(shop.hold(&key("K1")).await);
    }
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_handler_past_the_hold_limit_leaves_nothing(shop: Shop<impl Fixture>) {
    let strict = shop.with(|ledger| ledger.with_hold_limit(MOMENT));
    let stuck = async |_: &mut _, _| std::future::pending::<Result>().await;
    strict.order_then(&key("K1"), stuck).await.is("held_too_long");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_guard_past_the_hold_limit_cannot_commit(shop: Shop<impl Fixture>) {
    let strict = shop.with(|ledger| ledger.with_hold_limit(MOMENT));
    let begun = strict.ledger.begin(&key("K1"), &QUANTITY).await.unwrap();
    let idem_core::Begin::First(mut attempt) = begun else { panic!("expected first, got replay") };
    // On a loaded machine the limit may have passed already, and the write may fail.
    let number = shop.write(&mut attempt).await.ok();
    // The hold limit runs on the monotonic clock, which no fixture can move.
    tokio::time::sleep(MOMENT).await;

    attempt.commit(&number).await.map_err(Into::into).is("held_too_long");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_failed_receipt_takes_the_order_with_it(shop: Shop<impl Fixture>) {
    order_with(&shop, Fault::FailReceipt).await.is("commit_rejected");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_rejected_commit_is_reported_and_leaves_nothing(shop: Shop<impl Fixture>) {
    let answer = order_with(&shop, Fault::RejectCommit).await.one_of(&["commit_rejected"]);
    assert!(!aborted(&answer), "a lasting refusal was called retryable");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_database_error_stays_the_handlers_own(shop: Shop<impl Fixture>) {
    let rest = async |tx: &mut _, _| -> Result {
        shop.inject(tx, Fault::FailStatement).await;
        Err("a constraint failed".into())
    };
    shop.order_then(&key("K1"), rest).await.is(HANDLER_ERROR);
    shop.assert_nothing_happened(&key("K1")).await;
}

/// Some databases undo only the failed statement. Others abort, and then accept a `COMMIT`.
async fn an_ignored_database_error_leaves_all_or_nothing(shop: Shop<impl Fixture>) {
    let answer = order_with(&shop, Fault::FailStatement).await;
    match answer.one_of(&["first", "commit_rejected"]) {
        Ok(first) => {
            assert_eq!(shop.order(&key("K1")).await.replay(), first.value);
            shop.rows().await.are(&[first.value], 1);
        }
        Err(_) => shop.assert_nothing_happened(&key("K1")).await,
    }
}

async fn a_handler_that_commits_is_reported(shop: Shop<impl Fixture>) {
    assert_ending_is_reported(shop, Fault::Commit).await;
}

async fn a_handler_that_rolls_back_is_reported(shop: Shop<impl Fixture>) {
    assert_ending_is_reported(shop, Fault::Rollback).await;
}

async fn a_handler_that_starts_a_new_transaction_is_reported(shop: Shop<impl Fixture>) {
    assert_ending_is_reported(shop, Fault::Restart).await;
}

/// The handler writes, ends the transaction, may write again, and returns `Ok` or `Err`.
#[track_caller]
fn assert_ending_is_reported<F: Fixture>(shop: Shop<F>, ending: Fault) -> impl Future<Output = ()> {
    step(async move {
        let mut orders = Vec::new();
        let handlers = [(false, false), (true, false), (false, true), (true, true)];
        for (done, (writes_again, fails)) in handlers.into_iter().enumerate() {
            let (id, mut late) = (key(&format!("K{done}")), None);
            let rest = async |tx: &mut _, number| {
                shop.inject(tx, ending).await;
                if writes_again {
                    late = shop.write(tx).await.ok();
                }
                if fails { Err("declined".into()) } else { Ok(number) }
            };
            let answer = shop.order_then(&id, rest).await;

            let rows = shop.rows().await;
            let escaped = late.filter(|late| F::LATE_WRITES_ESCAPE && rows.orders.contains(late));
            let mut allowed = vec!["transaction_ended"];
            if escaped.is_none() {
                allowed.extend(fails.then_some(HANDLER_ERROR));
                // What stops a late write can look like a failed statement, or a lost connection.
                if F::LATE_WRITES_ESCAPE && ending != Fault::Rollback {
                    allowed.extend(["commit_rejected", "commit_unknown"]);
                }
            }
            drop(answer.one_of(&allowed));
            orders.extend(escaped);

            let held = shop.lookup(&id).await.state == State::Held;
            assert!(held || escaped.is_none(), "a write escaped, and its key is not held");
            assert!(F::LATE_WRITES_ESCAPE || !held, "a key is held, though no write can escape");
            rows.are(&orders, done + usize::from(held));
            if held {
                shop.order(&id).await.is("needs_reconciliation");
                assert_eq!(shop.ledger.void(&id).await.unwrap().state, State::Held);
            } else {
                orders.push(shop.order(&id).await.first());
            }
            shop.rows().await.are(&orders, done + 1);
        }
    })
}

async fn an_ended_transaction_cannot_overwrite_a_later_receipt(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let mut numbers = Vec::new();
    for ending in [Fault::Rollback, Fault::Restart] {
        let id = key(&format!("{ending:?}"));
        let mut open = shop.hold(&id).await;
        shop.inject(&mut open.attempt, ending).await;
        let number = other.order(&id).await.first();

        open.commit().await.is("transaction_ended");
        assert_eq!(shop.order(&id).await.replay(), number);
        numbers.push(number);
    }
    shop.rows().await.are(&numbers, 2);
}
