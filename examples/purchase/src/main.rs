//! A retried purchase makes one order and gets the original answer.
//!
//! ```text
//! cargo run -p example-purchase [-- --database <path or postgres:// URL>]
//! ```
//!
//! [`create_order`] is the part to copy. The rest calls it as an unlucky buyer would.

use std::{fmt, process::ExitCode};

use anyhow::{Result, bail, ensure};
use example_support::{AppError, Database, Sql, Store, Table, answer, fresh_account, overlap};
use idem::{Ledger, Outcome, RequestId, Scope};
use serde::{Deserialize, Serialize};

/// The payload: every field that changes what the request means.
#[derive(Serialize)]
struct Order {
    sku: String,
    quantity: i64,
}

impl Order {
    /// Checks what the buyer typed.
    fn parse(sku: &str, quantity: &str) -> Result<Self> {
        let sku = sku.trim().to_owned();
        ensure!(!sku.is_empty(), AppError("the SKU is empty"));
        match quantity.trim().parse() {
            Ok(quantity @ 1..) => Ok(Self { sku, quantity }),
            _ => bail!(AppError("not a positive whole quantity")),
        }
    }
}

/// The result, which is stored and replayed.
#[derive(Serialize, Deserialize)]
struct OrderId(i64);

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {}", self.0)
    }
}

/// The account comes from authentication, and the key from the buyer.
fn request_id(account: &str, key: &str) -> Result<RequestId, idem::Error> {
    RequestId::new(Scope::account(account), "create_order", key)
}

/// The order and its receipt commit together, so a retry finds both or neither.
async fn create_order(
    ledger: &Ledger<impl Store>,
    id: &RequestId,
    order: &Order,
) -> Result<Outcome<OrderId>> {
    ledger.execute(id, order, async |tx| insert_order(tx, id.account(), order).await).await
}

async fn insert_order(db: impl Sql, account: &str, order: &Order) -> Result<OrderId> {
    let sql =
        "INSERT INTO example_orders (account, sku, quantity) VALUES ($1, $2, $3) RETURNING id";
    Ok(OrderId(db.number(sql, &[&account, &order.sku, &order.quantity]).await?))
}

async fn create_tables<S: Store>(store: &S) -> Result<()> {
    let orders = format!(
        "CREATE TABLE IF NOT EXISTS example_orders
            (id {}, account TEXT NOT NULL, sku TEXT NOT NULL, quantity BIGINT NOT NULL)",
        S::SERIAL_KEY
    );
    store.run(&orders, &[]).await?;
    let keys = "CREATE TABLE IF NOT EXISTS example_broken_keys
        (account TEXT, key TEXT, PRIMARY KEY (account, key))";
    store.run(keys, &[]).await
}

fn main() -> ExitCode {
    example_support::run("A retried purchase makes one order.", tell, tell)
}

async fn tell<S: Store>(database: Database<S>) -> Result<Table> {
    let store = database.open().await?;
    create_tables(&store).await?;
    let mut story = Story {
        a7: fresh_account(&store, "A7").await?,
        a8: fresh_account(&store, "A8").await?,
        order: Order::parse("FILTER-5", "5")?,
        table: Table::new(&["orders", "receipts"]),
        ledger: Ledger::new(store),
        database,
    };
    story.lost_reply().await?;
    story.changed_payload().await?;
    story.other_requests().await?;
    story.two_at_once().await?;
    story.failure_half_way().await?;
    story.invalid_orders().await?;
    story.broken_key_after_the_order().await?;
    story.broken_receipt_deleted().await?;
    Ok(story.table)
}

struct Story<S> {
    database: Database<S>,
    ledger: Ledger<S>,
    a7: String,
    a8: String,
    order: Order,
    table: Table,
}

impl<S: Store> Story<S> {
    async fn lost_reply(&mut self) -> Result<()> {
        self.table.scene("The reply is lost, and the same key recovers it");
        let k1 = request_id(&self.a7, "K1")?;
        let _lost = create_order(&self.ledger, &k1, &self.order).await?;
        self.record(&k1, "5 of FILTER-5", "(never arrives)").await?;
        self.attempt(&k1, "again").await
    }

    async fn changed_payload(&mut self) -> Result<()> {
        self.table.scene("A key never answers for another payload");
        let k1 = request_id(&self.a7, "K1")?;
        let result = create_order(&self.ledger, &k1, &Order::parse("FILTER-5", "6")?).await;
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
        let other_server = Ledger::new(self.database.open().await?);
        let (first, second) = overlap(
            async |pause| {
                let slow = self.ledger.execute(&k3, order, async |tx| {
                    let order_id = insert_order(tx, k3.account(), order).await?;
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
        self.table.scene("A failure after the order insert leaves nothing");
        let k4 = request_id(&self.a7, "K4")?;
        let failing = self.ledger.execute(&k4, &self.order, async |tx| {
            insert_order(tx, k4.account(), &self.order).await?;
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

    /// Broken on purpose: the failure that left nothing above now leaves an order without its key.
    async fn broken_key_after_the_order(&mut self) -> Result<()> {
        self.table
            .scene("BROKEN ON PURPOSE: no ledger, a unique key inserted after the order commits");
        let (k6, store) = (request_id(&self.a7, "K6")?, self.ledger.store().clone());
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

    /// Broken on purpose: the receipt is all that tells a retry from a new request.
    async fn broken_receipt_deleted(&mut self) -> Result<()> {
        self.table.scene("BROKEN ON PURPOSE: a receipt deleted by hand lets its key order again");
        let k1 = request_id(&self.a7, "K1")?;
        let delete = "DELETE FROM idem_requests
            WHERE account = $1 AND user_id = $2 AND operation = $3 AND key = $4";
        self.ledger
            .store()
            .run(delete, &[&k1.account(), &k1.user(), &k1.operation(), &k1.key()])
            .await?;
        self.record(&k1, "its row deleted", "-").await?;
        self.attempt(&k1, "again").await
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
        for table in ["example_orders", "idem_requests"] {
            let count = format!("SELECT count(*) FROM {table} WHERE account IN ($1, $2)");
            counts.push(self.ledger.store().number(&count, &[&self.a7, &self.a8]).await?);
        }
        self.table.row(&format!("{} {}, {how}", id.account(), id.key()), answer, &counts);
        Ok(())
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
