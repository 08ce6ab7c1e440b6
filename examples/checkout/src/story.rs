//! The same crash, against three providers.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use example_support::{Database, Sql, Store, Table, answer, fresh_account, until};
use idem::{Job, Ledger, Lookup, RequestId, Resolution, Scope, State, Worker};
use tokio::sync::Notify;

use crate::provider::{Offers, Provider};
use crate::{Basket, Paid, checkout, create_tables};

pub async fn tell<S: Store>(database: Database<S>) -> Result<Table> {
    let store = database.open().await?;
    create_tables(&store).await?;
    let account = fresh_account(&store, "B3").await?;
    store.run("INSERT INTO example_stock VALUES ($1, 'FILTER-5', 20)", &[&account]).await?;
    let mut story = Story {
        // A worker takes every job of its operations, so each run has an operation of its own.
        operation: format!("example-checkout/{account}"),
        account,
        basket: Basket { sku: "FILTER-5".into(), quantity: 5, cents: 4500 },
        offers: Offers::Keys,
        table: Table::new(&["reserved", "calls", "charges", "confirmed"]),
        ledger: Ledger::new(store),
    };

    story.scene(Offers::Keys, "Reserve the stock, charge the card, confirm the order");
    story.attempt("K1", "5 of FILTER-5").await?;
    story.attempt("K1", "again").await?;

    story.scene(Offers::Keys, "A provider with keys is called again, under the same key");
    story.crash_after_the_charge("K2").await?;
    story.attempt("K2", "again, at once").await?;
    story.recover("K2").await?;
    story.attempt("K2", "again").await?;

    story.scene(Offers::Lookup, "A provider with a lookup is asked what it did");
    story.crash_after_the_charge("K3").await?;
    story.recover("K3").await?;

    story.scene(Offers::Neither, "With neither, the job is held until a person has found out");
    story.crash_after_the_charge("K4").await?;
    story.recover("K4").await?;
    story.attempt("K4", "again").await?;
    story.resolve("K4").await?;
    story.work("K4", "a worker goes on").await?;
    story.attempt("K4", "again").await?;

    story.scene(Offers::Keys, "A job that fails for good replays its failure");
    story.attempt("K5", "with the stock gone").await?;
    story.attempt("K5", "again").await?;
    Ok(story.table)
}

struct Story<S> {
    ledger: Ledger<S>,
    account: String,
    operation: String,
    basket: Basket,
    offers: Offers,
    table: Table,
}

impl<S: Store> Story<S> {
    fn scene(&mut self, offers: Offers, title: &str) {
        self.offers = offers;
        self.table.scene(title);
    }

    fn id(&self, key: &str) -> Result<RequestId, idem::Error> {
        RequestId::new(Scope::account(&self.account), &self.operation, key)
    }

    fn job(&self, silent: Option<Arc<Notify>>) -> Job<S, Basket, Paid> {
        let provider = Provider { store: self.ledger.store().clone(), offers: self.offers, silent };
        Job::new(&self.operation, move |steps, basket| checkout(steps, basket, provider.clone()))
    }

    async fn attempt(&mut self, key: &str, how: &str) -> Result<()> {
        let result = self.ledger.run_job(&self.job(None), &self.id(key)?, &self.basket).await;
        self.record(key, how, &answer(result.map_err(Into::into), "paid")?).await
    }

    /// A job that is dropped gets to write nothing more, just as if its process had been killed.
    async fn crash_after_the_charge(&mut self, key: &str) -> Result<()> {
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

    async fn recover(&mut self, key: &str) -> Result<()> {
        // Stands in for the 30 seconds that the crashed owner's lease has left.
        let lapse = "UPDATE idem_requests SET due_from = created_at
            WHERE account = $1 AND operation = $2 AND key = $3 AND state = 'running'";
        self.ledger.store().run(lapse, &[&self.account, &self.operation, &key]).await?;
        self.work(key, "a worker takes over").await
    }

    /// A service runs its worker all the time. This one stops when the job does.
    async fn work(&mut self, key: &str, how: &str) -> Result<()> {
        let (id, mut waited) = (self.id(key)?, Ok(()));
        let stopped = async || Ok(self.ledger.lookup(&id).await?.state != State::Running);
        let worker = Worker::new(&self.ledger).job(&self.job(None));
        worker.run(async { waited = until("the job to stop", stopped).await }).await;
        waited?;
        self.look_up(key, how).await
    }

    /// As `idem resolve --happened` does it.
    async fn resolve(&mut self, key: &str) -> Result<()> {
        let held = self.ledger.lookup(&self.id(key)?).await?;
        let statement = "SELECT id FROM example_charges WHERE 'order/' || order_id = $1";
        let charge = self.ledger.store().number(statement, &[&held.reference]).await?;
        let happened = Resolution::Happened(charge.to_string());
        self.ledger
            .resolve(&held, happened, "support", "it is on the provider's statement")
            .await?;
        self.look_up(key, &format!("support finds charge {charge}")).await
    }

    async fn look_up(&mut self, key: &str, how: &str) -> Result<()> {
        let found = self.ledger.lookup(&self.id(key)?).await?;
        self.record(key, how, &status(&found)?).await
    }

    async fn record(&mut self, key: &str, how: &str, answer: &str) -> Result<()> {
        let mut counts = Vec::new();
        for rows in [
            "example_checkouts o",
            "example_checkouts o JOIN example_calls c ON c.order_id = o.id",
            "example_checkouts o JOIN example_charges c ON c.order_id = o.id",
            "example_checkouts o JOIN example_charges c ON c.id = o.charge",
        ] {
            let count = format!("SELECT count(*) FROM {rows} WHERE o.account = $1");
            counts.push(self.ledger.store().number(&count, &[&self.account]).await?);
        }
        self.table.row(&format!("{} {key}, {how}", self.account), answer, &counts);
        Ok(())
    }
}

fn status(found: &Lookup) -> Result<String> {
    if let Some(paid) = found.value::<Paid>()? {
        return Ok(format!("{}: {paid}", found.state));
    }
    let job = found.job.as_ref().context("the job is gone")?;
    let step = job.steps.last().context("the job has no steps")?;
    let known = if job.key_in_doubt.is_some() { "in doubt" } else { "done" };
    Ok(format!("{}: {step} {known}", found.state))
}
