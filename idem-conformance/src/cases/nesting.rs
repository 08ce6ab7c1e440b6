//! A handler that calls the ledger gets an answer or an error, and never waits for itself.

use super::prelude::*;

cases!(required nesting for Fixture {
    the_same_key_inside_its_handler_is_refused,
    another_key_inside_a_handler_is_refused_only_by_a_single_writer,
    a_finished_key_replays_inside_a_handler,
});

async fn the_same_key_inside_its_handler_is_refused(shop: Shop<impl Fixture>) {
    let rest = async |_: &mut _, number| {
        shop.order(&key("K1")).await.is("nested_request");
        Ok(number)
    };
    let number = shop.order_then(&key("K1"), rest).await.first();
    shop.rows().await.are(&[number], 1);
}

async fn another_key_inside_a_handler_is_refused_only_by_a_single_writer<F: Fixture>(
    shop: Shop<F>,
) {
    let mut numbers = Vec::new();
    for round in 0..RETRIES {
        let rest = async |_: &mut _, number| {
            let inner = shop.order(&key(&format!("inner {round}"))).await;
            if F::Store::SINGLE_WRITER {
                inner.is("nested_request");
            } else if aborted(&inner) {
                inner?;
            } else {
                numbers.push(inner.first());
            }
            Ok(number)
        };
        let outer = shop.order_then(&key("outer"), rest).await;
        if !aborted(&outer) {
            numbers.push(outer.first());
            return shop.rows().await.are(&numbers, numbers.len());
        }
    }
    panic!("the database aborted the request {RETRIES} times");
}

async fn a_finished_key_replays_inside_a_handler(shop: Shop<impl Fixture>) {
    let done = shop.order(&key("K1")).await.first();
    let rest = async |_: &mut _, number| {
        assert_eq!(shop.order(&key("K1")).await.replay(), done);
        Ok(number)
    };
    let number = shop.order_then(&key("K2"), rest).await.first();
    shop.rows().await.are(&[done, number], 2);
}
