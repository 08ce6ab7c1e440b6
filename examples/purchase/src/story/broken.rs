//! Two controls, which show the duplicates that the other scenes avoid.

use anyhow::{Result, ensure};
use example_support::{AppError, Sql, Store};
use idem::RequestId;

use super::Story;
use crate::{Order, OrderId, insert_order, request_id};

impl<S: Store> Story<S> {
    /// The failure that left nothing under the ledger now leaves an order without its key.
    pub async fn broken_key_after_the_order(&mut self) -> Result<()> {
        self.table
            .scene("BROKEN ON PURPOSE: no ledger, a unique key inserted after the order commits");
        let (k6, store) = (request_id(&self.a7, "K6")?, self.ledger.store().clone());
        let keys = "CREATE TABLE IF NOT EXISTS example_broken_keys
            (account TEXT, key TEXT, PRIMARY KEY (account, key))";
        store.run(keys, &[]).await?;
        for (how, fails) in [("failing", true), ("again", false)] {
            let result = broken_create_order(&store, &k6, &self.order, fails).await;
            let answer = match result {
                Ok(order_id) => format!("created {order_id}"),
                Err(error) => format!("error: {}", error.downcast::<AppError>()?),
            };
            self.record(&k6, how, &answer).await?;
        }
        Ok(())
    }

    /// K2 has no purchase order, so its receipt is all that tells a retry from a new request.
    pub async fn broken_receipt_deleted(&mut self) -> Result<()> {
        self.table.scene("BROKEN ON PURPOSE: with no such reference, a deleted key orders again");
        let k2 = request_id(&self.a7, "K2")?;
        self.delete_by_hand(&k2).await?;
        self.attempt(&k2, "again").await?;
        self.run_relay(&k2).await
    }
}

/// Broken on purpose, so do not copy it: the order and its key commit separately.
async fn broken_create_order(
    store: &impl Store,
    id: &RequestId,
    order: &Order,
    fails: bool,
) -> Result<OrderId> {
    let (account, key) = (id.account(), id.key());
    let seen = "SELECT count(*) FROM example_broken_keys WHERE account = $1 AND key = $2";
    ensure!(store.number(seen, &[&account, &key]).await? == 0, AppError("already ordered"));
    let order_id = insert_order(store, account, order).await?;
    ensure!(!fails, AppError("failed after the insert"));
    store.run("INSERT INTO example_broken_keys VALUES ($1, $2)", &[&account, &key]).await?;
    Ok(order_id)
}
