//! A key belongs to one payload.

use super::prelude::*;

cases!(required mismatch for Fixture {} in [execute, begin, execute_in, execute_batch, job_step] {
    another_payload_is_refused_and_the_first_order_stands,
    a_new_key_with_the_same_payload_is_a_second_order,
} in [execute, begin, execute_in, execute_batch] {
    another_payload_that_waited_is_refused,
    another_payload_that_waited_takes_a_freed_key,
    racing_payloads_leave_one_order,
});

const REUSED: &str = "request_key_reused";

async fn another_payload_is_refused_and_the_first_order_stands(shop: Shop<impl Fixture>) {
    let number = shop.order_for(&key("K1"), 5).await.first();
    shop.order_for(&key("K1"), 6).await.is(REUSED);
    let shop = shop.reopen().await;
    shop.order_for(&key("K1"), 6).await.is(REUSED);

    assert_eq!(shop.order_for(&key("K1"), 5).await.replay(), number);
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[number], 1);
}

async fn another_payload_that_waited_is_refused(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let open = shop.pause(&key("K1")).await;
    let waiter = other.waiter(&key("K1"), QUANTITY + 1).await;
    let number = open.finish().await.first();

    waiter.await.unwrap().is(REUSED);
    assert_eq!(other.order(&key("K1")).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}

async fn another_payload_that_waited_takes_a_freed_key(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let open = shop.pause(&key("K1")).await;
    let waiter = other.waiter(&key("K1"), QUANTITY + 1).await;
    open.abandon().await;

    let number = waiter.await.unwrap().first();
    shop.order(&key("K1")).await.is(REUSED);
    assert_eq!(shop.order_for(&key("K1"), QUANTITY + 1).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}

async fn racing_payloads_leave_one_order(shop: Shop<impl Fixture>) {
    let quantities = [5, 6, 5, 6, 5, 6];
    let mut answers = shop.race(quantities.map(|quantity| (key("K1"), quantity))).await;
    let winner = answers.iter().position(|answer| answer.kind() == "first").expect("a winner");
    let number = answers.remove(winner).first();

    let losers = quantities.iter().enumerate().filter(|&(index, _)| index != winner);
    for (answer, (_, &quantity)) in answers.into_iter().zip(losers) {
        if quantity == quantities[winner] {
            assert_eq!(answer.replay(), number);
        } else {
            answer.is(REUSED);
        }
    }
    shop.rows().await.are(&[number], 1);
}

async fn a_new_key_with_the_same_payload_is_a_second_order(shop: Shop<impl Fixture>) {
    let one = shop.order(&key("K1")).await.first();
    let two = shop.order(&key("K2")).await.first();
    assert_eq!(shop.order(&key("K1")).await.replay(), one);
    assert_eq!(shop.order(&key("K2")).await.replay(), two);
    shop.rows().await.are(&[one, two], 2);
}
