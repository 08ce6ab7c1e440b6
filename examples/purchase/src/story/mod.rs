//! The order of the scenes, and the ones in which a retry comes at once.

mod broken;
mod later;

use anyhow::{Result, bail};
use example_support::{
    AppError, Database, Sql, Store, Table, answer, drain, fresh_account, overlap,
};
use idem::{Delivery, Ledger, Outcome, RequestId, State};

use crate::{Order, OrderId, WINDOW, create_order, create_tables, place, request_id, warehouse};

pub async fn tell<S: Store>(database: Database<S>) -> Result<Table> {
    let store = database.open().await?;
    create_tables(&store).await?;
    let mut story = Story {
        a7: fresh_account(&store, "A7").await?,
        a8: fresh_account(&store, "A8").await?,
        first_order: Order {
            purchase_order: Some("PO-1001".into()),
            ..Order::parse("FILTER-5", "5")?
        },
        order: Order::parse("FILTER-5", "5")?,
        table: Table::new(&["orders", "receipts", "follow-ups", "picks"]),
        ledger: Ledger::new(store).with_retention(WINDOW),
        database,
    };
    story.lost_reply().await?;
    story.warehouse_told().await?;
    story.changed_payload().await?;
    story.other_requests().await?;
    story.two_at_once().await?;
    story.failure_half_way().await?;
    story.invalid_orders().await?;
    story.cancelled().await?;
    story.past_the_window().await?;
    story.second_guard().await?;
    story.broken_key_after_the_order().await?;
    story.broken_receipt_deleted().await?;
    Ok(story.table)
}

struct Story<S> {
    database: Database<S>,
    ledger: Ledger<S>,
    a7: String,
    a8: String,
    /// K1's payload.
    first_order: Order,
    /// Every other key's: the same goods, with no purchase order.
    order: Order,
    table: Table,
}

impl<S: Store> Story<S> {
    async fn lost_reply(&mut self) -> Result<()> {
        self.table.scene("The reply is lost, and the same key recovers it");
        let k1 = request_id(&self.a7, "K1")?;
        let _lost = create_order(&self.ledger, &k1, &self.first_order).await?;
        self.record(&k1, "5 of FILTER-5, PO-1001", "(never arrives)").await?;
        self.resend_k1("again").await
    }

    async fn warehouse_told(&mut self) -> Result<()> {
        self.table.scene("An accepted order reaches the warehouse when a relay delivers it");
        let k1 = request_id(&self.a7, "K1")?;
        self.look_up(&k1, "looked up").await?;
        self.run_relay(&k1).await
    }

    async fn changed_payload(&mut self) -> Result<()> {
        self.table.scene("A key never answers for another payload");
        let k1 = request_id(&self.a7, "K1")?;
        let six = Order { quantity: 6, ..self.first_order.clone() };
        let result = create_order(&self.ledger, &k1, &six).await;
        self.show(&k1, "quantity 6", result).await
    }

    async fn other_requests(&mut self) -> Result<()> {
        self.table.scene("A new key, or another account's, is a new order");
        self.attempt(&request_id(&self.a7, "K2")?, "the same goods").await?;
        self.attempt(&request_id(&self.a8, "K1")?, "the same goods").await
    }

    async fn two_at_once(&mut self) -> Result<()> {
        self.table.scene("Two attempts at once, on separate connections");
        let (k3, order) = (request_id(&self.a7, "K3")?, &self.order);
        let other_server = Ledger::new(self.database.open().await?).with_retention(WINDOW);
        let (first, second) = overlap(
            async |pause| {
                let slow = self.ledger.execute(&k3, order, async |tx| {
                    let order_id = place(tx, k3.account(), order).await?;
                    pause.until_the_other_waits().await;
                    Ok(order_id)
                });
                slow.await
            },
            create_order(&other_server, &k3, order),
        )
        .await?;
        self.show(&k3, "holding the key", first).await?;
        self.show(&k3, "waiting for it", second).await
    }

    async fn failure_half_way(&mut self) -> Result<()> {
        self.table.scene("A failure after the order insert leaves nothing, and tells no one");
        let k4 = request_id(&self.a7, "K4")?;
        let failing = self.ledger.execute(&k4, &self.order, async |tx| {
            place(tx, k4.account(), &self.order).await?;
            bail!(AppError("failed after the insert"))
        });
        let result = failing.await;
        self.show(&k4, "failing", result).await?;
        self.attempt(&k4, "again").await
    }

    async fn invalid_orders(&mut self) -> Result<()> {
        self.table.scene("An invalid order never reaches the ledger");
        let k5 = request_id(&self.a7, "K5")?;
        for (sku, quantity) in
            [("", "5"), ("FILTER-5", "0"), ("FILTER-5", "-5"), ("FILTER-5", "2.5")]
        {
            let buy =
                async { create_order(&self.ledger, &k5, &Order::parse(sku, quantity)?).await };
            let result = buy.await;
            self.show(&k5, &format!("{quantity} of {sku:?}"), result).await?;
        }
        Ok(())
    }

    /// Delivers all that this run has enqueued so far, and shows where `id` then stands.
    async fn run_relay(&mut self, id: &RequestId) -> Result<()> {
        let topics = [&self.a7, &self.a8].map(|account| warehouse::topic(account));
        drain(&self.ledger, warehouse::relay(&self.ledger, &topics), &topics).await?;
        self.look_up(id, "after a relay has run").await
    }

    async fn look_up(&mut self, id: &RequestId, how: &str) -> Result<()> {
        let found = self.ledger.lookup(id).await?;
        let status = match (found.state, found.follow_ups.last().map(|pick| pick.state)) {
            (State::Completed, Some(Delivery::Pending)) => "accepted, warehouse not yet told",
            (State::Completed, Some(Delivery::Delivered)) => "accepted, warehouse told",
            (state, pick) => bail!("the request is {state}, and its follow-up {pick:?}"),
        };
        self.record(id, how, status).await
    }

    async fn resend_k1(&mut self, how: &str) -> Result<()> {
        let k1 = request_id(&self.a7, "K1")?;
        let result = create_order(&self.ledger, &k1, &self.first_order).await;
        self.show(&k1, how, result).await
    }

    /// Sends the usual order, and shows what came of it.
    async fn attempt(&mut self, id: &RequestId, how: &str) -> Result<()> {
        let result = create_order(&self.ledger, id, &self.order).await;
        self.show(id, how, result).await
    }

    async fn show(
        &mut self,
        id: &RequestId,
        how: &str,
        result: Result<Outcome<OrderId>>,
    ) -> Result<()> {
        self.record(id, how, &answer(result, "created")?).await
    }

    async fn record(&mut self, id: &RequestId, how: &str, answer: &str) -> Result<()> {
        let mut counts = Vec::new();
        for table in ["example_orders", "idem_requests", "idem_follow_ups", "example_picks"] {
            let count = format!("SELECT count(*) FROM {table} WHERE account IN ($1, $2)");
            counts.push(self.ledger.store().number(&count, &[&self.a7, &self.a8]).await?);
        }
        self.table.row(&format!("{} {}, {how}", id.account(), id.key()), answer, &counts);
        Ok(())
    }
}
