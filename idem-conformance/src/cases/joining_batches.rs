//! Keys replay between a batch and the caller's transaction.

use super::batches::{assert_kinds, usual};
use super::prelude::*;

cases!(optional joining_batches for Both {
    a_key_replays_whether_it_was_joined_or_batched,
});

/// A fixture for both modes.
pub trait Both: JoinFixture + BatchFixture {}
impl<F: JoinFixture + BatchFixture> Both for F {}

async fn a_key_replays_whether_it_was_joined_or_batched(shop: Shop<impl Both>) {
    let joined = shop.join_and_commit(&key("K1")).await.first();
    let numbers = assert_kinds(shop.batch(&usual(["K1", "K2"])).await, ["replay", "first"]);
    assert_eq!(numbers, [joined, shop.join_and_commit(&key("K2")).await.replay()]);
    shop.rows().await.are(&numbers, 2);
}
