//! The same crash, against three providers.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt::Display, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use idem::sqlite::{SqliteStore, rusqlite::Connection};
use idem::{Error, Job, Ledger, RequestId, Resolution, Scope, State, Worker};
use tokio::sync::Notify;

use crate::provider::{Offers, Provider};
use crate::{Basket, Paid, TABLES, checkout};

pub async fn tell(path: &Path) -> Result<()> {
    let ledger = Ledger::new(SqliteStore::open(path).await?);
    let db = ledger.store().transaction().await?;
    db.execute_batch(TABLES)?;
    let account = fresh_account(&db, "B3")?;
    db.execute("INSERT INTO example_stock VALUES (?1, 'FILTER-5', 20)", [&account])?;
    db.commit().await?;
    // A worker takes every job of its operations, so each run has an operation of its own.
    let operation = format!("example-checkout/{account}");
    let basket = Basket { sku: "FILTER-5".into(), quantity: 5, cents: 4500 };
    let mut story = Story { ledger, account, operation, basket, offers: Offers::Keys };
    line("attempt", "answer", ["reserved", "calls", "charges", "confirmed"])?;

    story.scene(Offers::Keys, "Reserve the stock, charge the card, confirm the order")?;
    story.attempt("K1", "5 of FILTER-5").await?;
    story.attempt("K1", "again").await?;

    story.scene(Offers::Keys, "A provider with keys is called again, under the same key")?;
    story.crash_after_the_charge("K2").await?;
    story.attempt("K2", "again, at once").await?;
    story.recover("K2").await?;
    story.attempt("K2", "again").await?;

    story.scene(Offers::Lookup, "A provider with a lookup is asked what it did")?;
    story.crash_after_the_charge("K3").await?;
    story.recover("K3").await?;

    story.scene(Offers::Neither, "With neither, the job is held until a person has found out")?;
    story.crash_after_the_charge("K4").await?;
    story.recover("K4").await?;
    story.attempt("K4", "again").await?;
    story.resolve("K4").await?;
    story.work("K4", "a worker goes on").await?;
    story.attempt("K4", "again").await?;

    story.scene(Offers::Keys, "A job that fails for good replays its failure")?;
    story.attempt("K5", "with the stock gone").await?;
    story.attempt("K5", "again").await
}

struct Story {
    ledger: Ledger<SqliteStore>,
    account: String,
    operation: String,
    basket: Basket,
    offers: Offers,
}

impl Story {
    fn scene(&mut self, offers: Offers, title: &str) -> io::Result<()> {
        self.offers = offers;
        writeln!(io::stdout(), "\n{title}")
    }

    fn id(&self, key: &str) -> Result<RequestId> {
        Ok(RequestId::new(Scope::account(&self.account), &self.operation, key)?)
    }

    fn job(&self, silent: Option<Arc<Notify>>) -> Job<SqliteStore, Basket, Paid> {
        let provider = Provider { store: self.ledger.store().clone(), offers: self.offers, silent };
        Job::new(&self.operation, move |steps, basket| checkout(steps, basket, provider.clone()))
    }

    async fn attempt(&self, key: &str, how: &str) -> Result<()> {
        let answer = match self.ledger.run_job(&self.job(None), &self.id(key)?, &self.basket).await
        {
            Ok(outcome) if outcome.replayed => format!("replayed {}", outcome.value),
            Ok(outcome) => format!("paid {}", outcome.value),
            Err(Error::InProgress { .. }) => "InProgress".into(),
            Err(Error::NeedsReconciliation { .. }) => "NeedsReconciliation".into(),
            Err(Error::JobFailed { reason, .. }) => format!("JobFailed: {reason}"),
            Err(error) => return Err(error.into()),
        };
        self.row(key, how, &answer).await
    }

    /// A job that is dropped gets to write nothing more, just as if its process had been killed.
    async fn crash_after_the_charge(&self, key: &str) -> Result<()> {
        let (id, charged) = (self.id(key)?, Arc::new(Notify::new()));
        let job = self.job(Some(charged.clone()));
        tokio::select! {
            () = charged.notified() => {}
            ended = self.ledger.run_job(&job, &id, &self.basket) => {
                bail!("the job ended as {} before it could crash", ended?.value)
            }
        }
        self.look_up(key, "crashing after the charge").await
    }

    async fn recover(&self, key: &str) -> Result<()> {
        // Stands in for the 30 seconds that the crashed owner's lease has left.
        let lapse = "UPDATE idem_requests SET due_from = created_at
            WHERE account = ?1 AND operation = ?2 AND key = ?3 AND state = 'running'";
        let db = self.ledger.store().transaction().await?;
        db.execute(lapse, [&self.account, &self.operation, key])?;
        db.commit().await?;
        self.work(key, "a worker takes over").await
    }

    /// A service runs its worker all the time. This one stops when the job does.
    async fn work(&self, key: &str, how: &str) -> Result<()> {
        let (id, mut waited) = (self.id(key)?, Ok(()));
        let stopped = async || Ok(self.ledger.lookup(&id).await?.state != State::Running);
        let worker = Worker::new(&self.ledger).job(&self.job(None));
        worker.run(async { waited = until(stopped).await }).await;
        waited?;
        self.look_up(key, how).await
    }

    /// As `idem resolve --happened` does it.
    async fn resolve(&self, key: &str) -> Result<()> {
        let held = self.ledger.lookup(&self.id(key)?).await?;
        let statement = "SELECT id FROM example_charges WHERE 'order/' || order_id = ?1";
        let db = self.ledger.store().transaction().await?;
        let charge: i64 = db.query_one(statement, [&held.reference], |row| row.get(0))?;
        drop(db);
        let happened = Resolution::Happened(charge.to_string());
        self.ledger.resolve(&held, happened, "support", "it is on the statement").await?;
        self.look_up(key, &format!("support finds charge {charge}")).await
    }

    async fn look_up(&self, key: &str, how: &str) -> Result<()> {
        let found = self.ledger.lookup(&self.id(key)?).await?;
        if let Some(paid) = found.value::<Paid>()? {
            return self.row(key, how, &format!("{}: {paid}", found.state)).await;
        }
        let job = found.job.as_ref().context("the job is gone")?;
        let step = job.steps.last().context("the job has no steps")?;
        let known = if job.key_in_doubt.is_some() { "in doubt" } else { "done" };
        self.row(key, how, &format!("{}: {step} {known}", found.state)).await
    }

    async fn row(&self, key: &str, how: &str, answer: &str) -> Result<()> {
        let sql = "WITH ours AS (SELECT id, charge FROM example_checkouts WHERE account = ?1)
            SELECT (SELECT count(*) FROM ours),
            (SELECT count(*) FROM example_calls WHERE order_id IN (SELECT id FROM ours)),
            (SELECT count(*) FROM example_charges WHERE order_id IN (SELECT id FROM ours)),
            (SELECT count(charge) FROM ours)";
        let db = self.ledger.store().transaction().await?;
        let counts: (i64, i64, i64, i64) =
            db.query_one(sql, [&self.account], |row| row.try_into())?;
        Ok(line(&format!("{} {key}, {how}", self.account), answer, <[_; 4]>::from(counts))?)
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

fn line(attempt: &str, answer: &str, [a, b, c, d]: [impl Display; 4]) -> io::Result<()> {
    writeln!(io::stdout(), "  {attempt:35}  {answer:30}  {a:>8}  {b:>5}  {c:>7}  {d:>9}")
}
