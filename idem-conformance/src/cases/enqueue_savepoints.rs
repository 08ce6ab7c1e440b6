//! A savepoint undoes the follow-ups that were added in it.

use idem_core::store::{OutboxStore, Savepoints};

use super::prelude::*;

cases!(optional enqueue_savepoints for Fixture<Store: OutboxStore<Transaction: Savepoints>> {
    an_undone_savepoint_adds_none,
});

trait Nested: Fixture<Store: OutboxStore<Transaction: Savepoints>> {}
impl<F: Fixture<Store: OutboxStore<Transaction: Savepoints>>> Nested for F {}

async fn an_undone_savepoint_adds_none(shop: Shop<impl Nested>) {
    let mut open = shop.uncommitted(&key("K1")).await;
    open.attempt.enqueue("before", "").unwrap();
    let undone = open.attempt.savepoint(async |tx| -> Result {
        tx.savepoint(async |tx| tx.enqueue("inner", "")).await?;
        tx.enqueue("undone", "")?;
        Err("out of stock".into())
    });
    undone.await.unwrap_err();
    open.attempt.decline_if(|()| true, async |tx| tx.enqueue("declined", "")).await.unwrap();
    open.attempt.savepoint(async |tx| tx.enqueue("kept", "")).await.unwrap();
    open.commit().await.first();

    let topics = Vec::from_iter(shop.follow_ups("K1").await.into_iter().map(|found| found.topic));
    assert_eq!(topics, ["before", "kept"]);
}
