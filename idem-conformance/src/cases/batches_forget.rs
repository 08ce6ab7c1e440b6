//! A forgotten key does not run in a batch either.

use super::batches::{assert_kinds, usual};
use super::prelude::*;

cases!(optional batches_forget for BatchFixture<Store: RecordStore> {
    a_forgotten_key_fails_only_itself_and_leaves_no_row needs Clock,
});

async fn a_forgotten_key_fails_only_itself_and_leaves_no_row(
    shop: Shop<impl BatchFixture + Records>,
) {
    shop.set_clock(day(9)).await;
    shop.ledger.store().raise_horizon("create_order", day(5), patience()).await.unwrap();
    let [old, new] = [4, 6].map(|number| uuid(day(number)));
    assert_kinds(shop.batch(&usual([&old])).await, ["expired"]);
    shop.rows().await.are(&[], 0);
    assert_kinds(shop.batch(&usual([&old, &new, &old])).await, ["expired", "first", "expired"]);
    shop.rows().await.are(&[1], 1);
}
