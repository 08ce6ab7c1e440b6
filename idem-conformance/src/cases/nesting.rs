//! A handler that calls the ledger gets an answer or an error, and never commits by itself.

use super::prelude::*;

cases!(required nesting for Fixture {
    the_same_key_inside_its_handler_is_refused,
    another_key_inside_a_handler_is_refused,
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

async fn another_key_inside_a_handler_is_refused(shop: Shop<impl Fixture>) {
    let rest = async |_: &mut _, number| {
        shop.order(&key("inner")).await.is("nested_request");
        assert_eq!(shop.ledger.void(&key("inner")).await.unwrap_err().code(), "nested_request");
        assert_eq!(shop.lookup(&key("inner")).await.state, State::NotRecorded);
        Ok(number)
    };
    let number = shop.order_then(&key("outer"), rest).await.first();
    shop.rows().await.are(&[number], 1);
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
