//! A forgotten key does not run in the caller's transaction either.

use super::prelude::*;

cases!(optional joining_forget for JoinFixture<Store: RecordStore> {
    a_forgotten_key_is_refused_and_leaves_no_row needs Clock,
});

async fn a_forgotten_key_is_refused_and_leaves_no_row<F: JoinFixture + Records>(shop: Shop<F>) {
    shop.set_clock(day(9)).await;
    shop.ledger.store().raise_horizon("create_order", day(5), patience()).await.unwrap();
    let mut connection = shop.connect().await;
    let mut tx = F::begin(&mut connection).await.unwrap();
    let own = shop.write_in(&mut tx).await;
    shop.join(&mut tx, &dated_key(day(4))).await.is("expired");
    let number = shop.join(&mut tx, &dated_key(day(6))).await.first();
    F::commit(tx).await.unwrap();
    shop.rows().await.are(&[own, number], 1);
}
