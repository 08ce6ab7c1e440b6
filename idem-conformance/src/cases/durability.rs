//! What was answered survives a crash, and what was not leaves nothing.

use super::prelude::*;

cases!(required durability for Fixture {
    an_answered_order_survives_a_crash needs Crash,
    a_void_survives_a_crash needs Crash,
    a_crash_undoes_an_open_attempt_and_frees_its_key needs Crash,
});

/// Nothing comes between the last commit and the crash, since a later call might flush it.
async fn an_answered_order_survives_a_crash(mut shop: Shop<impl Fixture>) {
    let mut numbers = Vec::new();
    for id in ["K1", "K2", "K3"].map(key) {
        let number = shop.order(&id).await.first();
        numbers.push(number);
        shop = shop.crash(()).await;

        assert!(shop.read(&id).await.record.is_some(), "the crash lost a commit");
        assert_eq!(shop.order(&id).await.replay(), number);
        shop.rows().await.are(&numbers, numbers.len());
    }
}

/// A database may skip the flush for a transaction in which the handler wrote nothing.
async fn a_void_survives_a_crash(shop: Shop<impl Fixture>) {
    shop.ledger.void(&key("K1")).await.unwrap();
    let shop = shop.crash(()).await;
    shop.order(&key("K1")).await.is("voided");
    shop.rows().await.are(&[], 1);
}

async fn a_crash_undoes_an_open_attempt_and_frees_its_key(shop: Shop<impl Fixture>) {
    let open = shop.uncommitted(&key("K1")).await;
    shop.crash(open).await.assert_nothing_happened(&key("K1")).await;
}
