//! Two purchases, each with a lost reply and a restart.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt::Display, net::SocketAddr, path::Path};

use anyhow::{Context, Result, ensure};
use example_shop::{Options, Shop};
use idem::http::caller::{Caller, Status};
use idem::sqlite::{SqliteStore, rusqlite::Connection};
use idem::{Ledger, RequestId, Scope, Worker};

use crate::{Order, caller, link};

const FILTERS: Order = Order { sku: "FILTER-5", quantity: 5 };

pub async fn tell(path: &Path) -> Result<()> {
    let db = SqliteStore::open(path).await?.transaction().await?;
    let account = fresh_account(&db, "B1")?;
    db.commit().await?;
    // Each run has a new shop, which must not be sent what an earlier run left unfinished.
    let operation = format!("buy_for_{account}");

    let folder = tempfile::tempdir()?;
    let shop_file = folder.path().join("shop.db");
    let mut options = Options::new(shop_file.to_str().context("the temporary path is not UTF-8")?);
    options.keep_results = Some(Duration::from_secs(30 * 24 * 60 * 60));
    let shop = Shop::start(&options).await?;
    let bad_link = link::dropping_replies(shop.address()).await?;
    let story = Story { path, operation, books: Connection::open(shop_file)? };
    line("attempt", "answer", ["shop's orders", "shop's keys"])?;

    scene("The reply is lost, and the buyer restarts")?;
    let (_, buyer) = story.start(bad_link).await?;
    let first = buyer.id(Scope::account(account), "PO-17", 1)?;
    story.row("PO-17, five filters", buyer.send(&first, &FILTERS).await?)?;
    story.row("a double click", buyer.send(&first, &FILTERS).await?)?;
    drop(buyer);
    story.recover(shop.address(), &first).await?;

    scene("The shop keeps answers for 30 days, and the buyer is later than that")?;
    let (_, buyer) = story.start(bad_link).await?;
    let (second, status) = buyer.send_again(&first, &FILTERS).await?;
    story.row("PO-17, deliberately again", status)?;
    drop(buyer);
    // Stands in for a month's wait.
    story.books.execute("UPDATE idem_requests SET expires_at = created_at", [])?;
    let note = story.recover(shop.address(), &second).await?;

    scene(&format!("For the operator: {}", note.unwrap_or_default()))?;
    shop.stop().await
}

struct Story<'a> {
    path: &'a Path,
    operation: String,
    /// The shop's own database, which a real buyer could not see.
    books: Connection,
}

impl Story<'_> {
    /// A buyer with nothing in memory, as after a restart.
    async fn start(&self, shop: SocketAddr) -> Result<(Ledger<SqliteStore>, Caller<SqliteStore>)> {
        let ledger = Ledger::new(SqliteStore::open(self.path).await?);
        let buyer = caller(&ledger, &self.operation, shop)?;
        Ok((ledger, buyer.with_backoff(Duration::from_millis(100))))
    }

    /// Restarts on a good network, and gives the job's note once a worker has done what it can.
    async fn recover(&self, shop: SocketAddr, id: &RequestId) -> Result<Option<String>> {
        let (ledger, buyer) = self.start(shop).await?;
        let status = async || buyer.status(id).await?.context("the request was not saved");
        self.row("after the restart", status().await?)?;

        let settled = async || Ok(status().await? != Status::AwaitingConfirmation);
        let worker = Worker::new(&ledger).job(buyer.job()).with_poll(Duration::from_millis(20));
        let mut waited = Ok(());
        worker.run(async { waited = until(settled).await }).await;
        waited?;
        self.row("a worker sends it again", status().await?)?;
        self.row("another click", buyer.send(id, &FILTERS).await?)?;
        Ok(ledger.lookup(id).await?.job.and_then(|job| job.note))
    }

    fn row(&self, attempt: &str, status: Status) -> Result<()> {
        let answer = match &status {
            Status::Confirmed(reply) => {
                format!("{status}: {}", reply.location.as_deref().unwrap_or_default())
            }
            _ => status.to_string(),
        };
        let sql = "SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM idem_requests)";
        let (orders, keys): (i64, i64) = self.books.query_one(sql, [], |row| row.try_into())?;
        Ok(line(attempt, &answer, [orders, keys])?)
    }
}

/// `name`, or else the first of `name-2`, `name-3` and so on that nothing in the file has used.
fn fresh_account(db: &Connection, name: &str) -> Result<String> {
    db.execute_batch("CREATE TABLE IF NOT EXISTS example_accounts (name TEXT PRIMARY KEY)")?;
    let reserve = "INSERT OR IGNORE INTO example_accounts
        SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM idem_requests WHERE account = ?1)";
    let (mut account, mut number) = (name.to_owned(), 1);
    while db.execute(reserve, [&account])? == 0 {
        number += 1;
        account = format!("{name}-{number}");
    }
    Ok(account)
}

async fn until(done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done().await? {
        ensure!(
            started.elapsed() < Duration::from_secs(60),
            "the worker did not finish in a minute"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn scene(title: &str) -> io::Result<()> {
    writeln!(io::stdout(), "\n{title}")
}

fn line(attempt: &str, answer: &str, [a, b]: [impl Display; 2]) -> io::Result<()> {
    writeln!(io::stdout(), "  {attempt:25}  {answer:21}  {a:>13}  {b:>11}")
}
