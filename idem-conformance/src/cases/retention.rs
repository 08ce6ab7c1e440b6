//! Past its window a key is refused, and never runs again.

use super::prelude::*;

cases!(required retention for Fixture {
    by_default_nothing_expires needs Clock,
    a_request_keeps_the_deadline_it_was_stored_with needs Clock,
} in [execute, begin, execute_in, execute_batch, job_step] {
    a_retry_at_the_deadline_is_expired_with_the_reference_and_times needs Clock,
    an_operations_window_overrides_the_ledgers needs Clock,
    expired_comes_before_mismatch needs Clock,
    the_shortest_and_longest_windows_can_be_stored needs Clock,
});

async fn by_default_nothing_expires(shop: Shop<impl Fixture>) {
    let number = shop.place(&key("K1")).await;
    shop.set_clock(day(100_000)).await;
    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    assert_eq!(shop.lookup(&key("K1")).await.expires_at, None);
    shop.rows().await.are(&[number], 1);
}

async fn a_retry_at_the_deadline_is_expired_with_the_reference_and_times(shop: Shop<impl Fixture>) {
    let (shop, id) = (shop.keeping(DAY), key("K1"));
    shop.set_clock(day(0)).await;
    let number = shop.place(&id).await;
    assert_eq!(shop.contents(&id).await, [true; 3], "the payload was not kept");
    shop.set_clock(day(1) - MILLISECOND).await;
    assert_eq!(shop.order(&id).await.replay(), number);

    shop.set_clock(day(1)).await;
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[number], 1);
}

async fn an_operations_window_overrides_the_ledgers(shop: Shop<impl Fixture>) {
    let shop = shop.with(|ledger| {
        let ledger = ledger.with_retention_for("quote", DAY).with_retention(DAY * 2);
        ledger.with_retention_for("pay", None)
    });
    let [quote, order, pay] = ["quote", "create_order", "pay"].map(|op| id(["A7", "", op, "K1"]));
    shop.set_clock(day(0)).await;
    let numbers = [shop.place(&quote).await, shop.place(&order).await, shop.place(&pay).await];

    shop.set_clock(day(1)).await;
    shop.assert_expired(&quote, numbers[0], [day(0), day(1)]).await;
    assert_eq!(shop.order(&order).await.replay(), numbers[1]);
    shop.set_clock(day(9)).await;
    shop.assert_expired(&order, numbers[1], [day(0), day(2)]).await;
    assert_eq!(shop.order(&pay).await.replay(), numbers[2]);
    shop.rows().await.are(&numbers, 3);
}

async fn a_request_keeps_the_deadline_it_was_stored_with(shop: Shop<impl Fixture>) {
    shop.set_clock(day(0)).await;
    let brief = shop.keeping(DAY).place(&key("K1")).await;
    let lasting = shop.place(&key("K2")).await;

    shop.set_clock(day(2)).await;
    for window in [Some(DAY * 30), None, Some(MILLISECOND)] {
        let shop = shop.keeping(window);
        shop.assert_expired(&key("K1"), brief, [day(0), day(1)]).await;
        assert_eq!(shop.order(&key("K2")).await.replay(), lasting);
    }
    shop.rows().await.are(&[brief, lasting], 2);
}

/// A sweep drops the fingerprint, and must change no answer.
async fn expired_comes_before_mismatch(shop: Shop<impl Fixture>) {
    shop.set_clock(day(0)).await;
    let number = shop.keeping(DAY).place(&key("K1")).await;
    shop.order_for(&key("K1"), 6).await.is("request_key_reused");
    shop.set_clock(day(1)).await;
    shop.order_for(&key("K1"), 6).await.is("expired");
    shop.rows().await.are(&[number], 1);
}

async fn the_shortest_and_longest_windows_can_be_stored(shop: Shop<impl Fixture>) {
    shop.set_clock(day(0)).await;
    let shortest = shop.keeping(Duration::ZERO).place(&key("K1")).await;
    let longest = shop.keeping(Duration::MAX).place(&key("K2")).await;
    shop.assert_expired(&key("K1"), shortest, [day(0), day(0)]).await;

    shop.set_clock(day(36_000)).await;
    assert_eq!(shop.order(&key("K2")).await.replay(), longest);
    shop.rows().await.are(&[shortest, longest], 2);
}
