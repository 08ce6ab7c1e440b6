//! Two purchases, each with a lost reply and a restart.

use std::time::Duration;

use anyhow::{Context, Result};
use example_shop::{Options, Shop};
use example_support::{Database, Sql, Store, Table, fresh_account, until};
use idem::http::caller::{Caller, Status};
use idem::{Ledger, RequestId, Scope, State, Worker, sqlite::SqliteStore};

use crate::{Order, caller, link};

const FILTERS: Order = Order { sku: "FILTER-5", quantity: 5 };
const RETENTION: Duration = Duration::from_millis(500);

struct Story<S> {
    database: Database<S>,
    operation: String,
    /// The shop's own ledger, which a real buyer could not see.
    books: Ledger<SqliteStore>,
    table: Table,
}

pub async fn tell<S: Store>(database: Database<S>) -> Result<Table> {
    let account = fresh_account(&database.open().await?, "B1").await?;
    // Each run has a new shop, which must not be sent what an earlier run left unfinished.
    let (operation, scope) = (format!("buy_for_{account}"), Scope::account(account));
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let path = folder.path().join("shop.db");
    let mut options = Options::new(path.to_str().context("the temporary path is not UTF-8")?);
    let shop = Shop::start(&options).await?;
    let books = Ledger::new(SqliteStore::open(path).await?);
    let mut story =
        Story { database, operation, books, table: Table::new(&["shop's orders", "shop's keys"]) };

    story.table.scene("The reply is lost, and the buyer restarts");
    let (_, buyer) = story.start(&shop, true).await?;
    let first = buyer.id(scope, "PO-17", 1)?;
    story.row("PO-17, five filters", buyer.send(&first, &FILTERS).await?).await?;
    story.row("a double click", buyer.send(&first, &FILTERS).await?).await?;
    drop(buyer);
    story.recover(&shop, &first).await?;
    shop.stop().await?;

    story
        .table
        .scene(&format!("The shop now keeps answers for {RETENTION:?}, and the buyer is late"));
    options.keep_results = Some(RETENTION);
    let shop = Shop::start(&options).await?;
    let (ledger, buyer) = story.start(&shop, true).await?;
    let (second, status) = buyer.send_again(&first, &FILTERS).await?;
    story.row("PO-17, deliberately again", status).await?;
    let key = ledger.lookup(&second).await?.job.and_then(|job| job.key_in_doubt);
    drop((ledger, buyer));
    let key = key.context("the request did not reach the shop")?;
    let there = RequestId::new(Scope::account("A7"), "create_order", key)?;
    let expired = async || Ok(story.books.lookup(&there).await?.state == State::Expired);
    until("the shop's answer to expire", expired).await?;
    let note = story.recover(&shop, &second).await?;
    shop.stop().await?;

    story.table.scene(&format!("For the operator: {}", note.unwrap_or_default()));
    Ok(story.table)
}

impl<S: Store> Story<S> {
    /// A buyer with nothing in memory, as after a restart.
    async fn start(&self, shop: &Shop, bad_link: bool) -> Result<(Ledger<S>, Caller<S>)> {
        let address = shop.address();
        let address = if bad_link { link::dropping_replies(address).await? } else { address };
        let ledger = Ledger::new(self.database.open().await?);
        let buyer =
            caller(&ledger, &self.operation, address)?.with_backoff(Duration::from_millis(100));
        Ok((ledger, buyer))
    }

    /// Restarts on a good network, and gives the job's note once a worker has done what it can.
    async fn recover(&mut self, shop: &Shop, id: &RequestId) -> Result<Option<String>> {
        let (ledger, buyer) = self.start(shop, false).await?;
        let status = async || buyer.status(id).await?.context("the request was not saved");
        self.row("after the restart", status().await?).await?;

        let settled = async || Ok(status().await? != Status::AwaitingConfirmation);
        let worker = Worker::new(&ledger).job(buyer.job()).with_poll(Duration::from_millis(20));
        let mut waited = Ok(());
        worker.run(async { waited = until("the worker", settled).await }).await;
        waited?;
        self.row("a worker sends it again", status().await?).await?;
        self.row("another click", buyer.send(id, &FILTERS).await?).await?;
        Ok(ledger.lookup(id).await?.job.and_then(|job| job.note))
    }

    async fn row(&mut self, attempt: &str, status: Status) -> Result<()> {
        let answer = match &status {
            Status::Confirmed(reply) => {
                format!("{status}: {}", reply.location.as_deref().unwrap_or_default())
            }
            _ => status.to_string(),
        };
        let store = self.books.store();
        let orders = store.number("SELECT count(*) FROM orders", &[]).await?;
        let keys = store.number("SELECT count(*) FROM idem_requests", &[]).await?;
        self.table.row(attempt, &answer, &[orders, keys]);
        Ok(())
    }
}
