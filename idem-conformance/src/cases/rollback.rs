//! A request that fails leaves nothing behind, and a store that still works.

use idem_core::Ledger;

use super::prelude::*;
use crate::modes::DECLINED;
use crate::polling::PATIENCE;

cases!(required rollback for Fixture {
    a_guard_past_the_hold_limit_cannot_commit,
} in [execute, begin, execute_in, execute_batch, job_step] {
    an_error_leaves_nothing,
    a_panic_leaves_nothing,
    a_database_error_stays_the_handlers_own needs FailedStatement,
} in [execute, begin, execute_in, execute_batch] {
    a_handler_dropped_half_way_leaves_nothing,
    a_failed_receipt_takes_the_order_with_it needs FailedReceipt,
    an_ignored_database_error_leaves_all_or_nothing needs FailedStatement,
} in [execute, begin, execute_batch] {
    many_failures_use_up_no_connections,
    a_rejected_commit_is_reported_and_leaves_nothing needs RejectedCommit,
    a_commit_whose_reply_is_lost_is_unknown_and_its_retry_replays needs LostReply,
} in [execute, execute_in, execute_batch] {
    a_handler_past_the_hold_limit_leaves_nothing,
} in [execute, execute_batch] {
    the_key_is_free_as_soon_as_the_error_returns,
});

#[track_caller]
fn decline(shop: &Shop<impl Fixture>, name: &str) -> impl Future<Output = ()> {
    step(async move {
        let answer = shop.order_with(&key(name), [Write, Fail]).await;
        assert_eq!(answer.one_of(&[HANDLER_ERROR]).unwrap_err().to_string(), DECLINED);
    })
}

/// Places an order whose handler meets `fault` after its write, and returns `Ok`.
async fn order_with(shop: &Shop<impl Fixture>, fault: Fault) -> Answer {
    shop.order_with(&key("K1"), [Write, Inject(fault)]).await
}

async fn an_error_leaves_nothing(shop: Shop<impl Fixture>) {
    decline(&shop, "K1").await;
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn the_key_is_free_as_soon_as_the_error_returns(shop: Shop<impl Fixture>) {
    // A batch waits for the key even with a short wait, so it cannot show that the key is free.
    let retriers = [&shop.another().await, &shop].map(|shop| shop.through(Mode::execute()));
    let mut numbers = Vec::new();
    for round in 0..10 {
        let (name, retrier) = (format!("K{round}"), &retriers[round % 2]);
        decline(&shop, &name).await;
        numbers.push(retrier.order_within(Duration::ZERO, &key(&name), "first").await.first());
    }
    shop.rows().await.are(&numbers, 10);
}

async fn a_panic_leaves_nothing(shop: Shop<impl Fixture>) {
    // A job catches its own panics.
    let expected = if shop.mode.call == Call::JobStep { "job_interrupted" } else { "panicked" };
    shop.order_with(&key("K1"), [Write, Panic]).await.is(expected);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_handler_dropped_half_way_leaves_nothing(shop: Shop<impl Fixture>) {
    shop.pause(&key("K1")).await.abandon().await;
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn many_failures_use_up_no_connections(shop: Shop<impl Fixture>) {
    for _ in 0..40 {
        decline(&shop, "K1").await;
        shop.pause(&key("K1")).await.abandon().await;
    }
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_handler_past_the_hold_limit_leaves_nothing(shop: Shop<impl Fixture>) {
    let strict = shop.with(|ledger| ledger.with_hold_limit(MOMENT));
    let answer = strict.order_with(&key("K1"), [Write, Pause(Arc::default())]).await;
    // On a busy machine the write may still be running, and a caller is then told to roll back.
    if shop.mode.call != Call::ExecuteIn || answer.kind() != "retry_transaction" {
        answer.is("held_too_long");
    }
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

async fn a_commit_whose_reply_is_lost_is_unknown_and_its_retry_replays(shop: Shop<impl Fixture>) {
    let store = shop.fixture.open_lossy().await.expect("Fixture::open_lossy");
    let shop = shop.with(|_| Ledger::new(store).with_wait(PATIENCE));
    order_with(&shop, Fault::LoseReply).await.is("commit_unknown");
    assert_eq!(shop.order(&key("K1")).await.replay(), 1);
    shop.assert_follow_ups(&key("K1")).await;
    shop.rows().await.are(&[1], 1);
}

async fn a_database_error_stays_the_handlers_own(shop: Shop<impl Fixture>) {
    let acts = [Write, Inject(Fault::FailStatement), Fail];
    shop.order_with(&key("K1"), acts).await.is(HANDLER_ERROR);
    shop.assert_nothing_happened(&key("K1")).await;
}

/// Some databases undo only the failed statement. Others abort, and then accept a `COMMIT`.
async fn an_ignored_database_error_leaves_all_or_nothing(shop: Shop<impl Fixture>) {
    let answer = order_with(&shop, Fault::FailStatement).await;
    assert!(!aborted(&answer), "a lasting refusal was called retryable");
    match answer.one_of(&["first", "commit_rejected"]) {
        Ok(first) => {
            assert_eq!(shop.order(&key("K1")).await.replay(), first.value);
            shop.rows().await.are(&[first.value], 1);
        }
        Err(_) => shop.assert_nothing_happened(&key("K1")).await,
    }
}
