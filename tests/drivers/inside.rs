//! A handler that calls the ledger for a write, which would commit even if the handler then fails.

use std::time::Duration;

use anyhow::{Result, bail};
use idem::http::caller::{Caller, Supplier};
use idem::store::{BatchStore, JobStore, RecordStore};
use idem::{Error, Job, Ledger, RequestId, Scope, State};
use idem_test_shop::id;
use sqlx::{Connection, Executor};
use tokio::net::TcpListener;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, NOTE, PAYLOAD, code, with_ledger};

on_drivers! { every_write_inside_a_joined_handler_is_refused }

/// What `refuse_every_write` expects to find.
async fn prepare<S: JobStore + BatchStore>(ledger: &Ledger<S>) -> Result<()> {
    ledger.accept_job(&payout(), &id("accepted"), &5).await?;
    ledger.execute(&id("done"), PAYLOAD, async |tx| tx.enqueue("mail", "")).await?;
    Ok(())
}

fn payout<S: JobStore>() -> Job<S, u32, ()> {
    Job::new("create_order", async |_, _| Ok(()))
}

async fn refuse_every_write<S>(ledger: Ledger<S>) -> Result<()>
where
    S: JobStore + BatchStore + RecordStore,
{
    let (new, done, accepted, job) = (id("new"), id("done"), id("accepted"), payout());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let supplier = Supplier::new(format!("http://{}/", listener.local_addr()?), Duration::MAX);
    let caller = Caller::new(&ledger, "buy", supplier, reqwest::Client::builder())?;
    let purchase = RequestId::new(Scope::account("A7"), "buy", "K1")?;
    let follow_up = ledger.lookup(&done).await?.follow_ups.remove(0);
    let batches = [[(done.clone(), PAYLOAD)], [(new.clone(), PAYLOAD)]];
    let batch = |n: usize| ledger.execute_batch(&batches[n], async |_, _| Ok::<_, Error>(vec![()]));

    for answer in [
        ledger.accept_job(&job, &new, &5).await.map(drop),
        ledger.run_job(&job, &new, &5).await.map(drop),
        ledger.run_job(&job, &accepted, &5).await.map(drop),
        ledger.execute(&new, PAYLOAD, async |_| Ok(())).await.map(drop),
        ledger.begin::<_, ()>(&new, PAYLOAD).await.map(drop),
        batch(1).await.map(drop),
        ledger.void(&new).await.map(drop),
        ledger.cancel_job(&accepted, "ana", "no").await.map(drop),
        ledger.skip_follow_up(&follow_up.id).await.map(drop),
        ledger.erase(&done).await.map(drop),
        caller.send(&purchase, &5).await.map(drop),
    ] {
        assert!(answer.as_ref().is_err_and(|error| error.to_string().contains("follow-up")));
        assert_eq!(code(answer), "nested_request");
    }
    assert!(ledger.execute(&done, PAYLOAD, async |_| Ok::<_, Error>(())).await?.replayed);
    assert!(ledger.accept_job(&job, &accepted, &5).await?.replayed);
    assert!(batch(0).await?.remove(0)?.replayed);
    assert_eq!(ledger.lookup(&accepted).await?.state, State::Running);
    bail!("declined")
}

impl DriverShop {
    async fn assert_only_prepared(&self) -> Result<()> {
        assert_eq!(self.count("idem_requests").await, 2);
        assert_eq!(self.count("idem_requests WHERE state IN ('running', 'completed')").await, 2);
        assert_eq!(self.count("idem_follow_ups WHERE state = 'pending'").await, 1);
        Ok(())
    }
}

async fn every_write_inside_a_joined_handler_is_refused(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    with_ledger!(shop, ledger => prepare(ledger).await?);
    let inner = shop.clone();
    let failed = shop.transaction(body!(tx => {
        let order = tx.order_and("outer", body!(_ => {
            with_ledger!(inner, ledger => refuse_every_write(ledger.clone()).await?)
        }));
        order.await?
    }));
    assert_eq!(failed.await.unwrap_err().to_string(), "declined");
    shop.assert_only_prepared().await
}

#[tokio::test]
async fn every_write_inside_the_ledgers_own_transaction_is_refused() -> Result<()> {
    for driver in [Driver::Sqlx, Driver::Deadpool, Driver::Sqlite] {
        let (shop, outer) = (DriverShop::open(driver).await?, [(id("outer"), PAYLOAD)]);
        let failures = with_ledger!(shop, ledger => {
            prepare(ledger).await?;
            let writes = || Box::pin(refuse_every_write(ledger.clone()));
            [
                ledger.execute(&outer[0].0, PAYLOAD, async |_| writes().await).await.map(drop),
                ledger.execute_batch(&outer, async |_, _| writes().await.map(|()| vec![()])).await.map(drop),
            ]
        });
        assert_eq!(failures.map(|failed| failed.unwrap_err().to_string()), ["declined"; 2]);
        shop.assert_only_prepared().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_handler_can_join_its_own_transaction_and_no_other() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let (ledger, [outer, inner]) = (shop.on_sqlx(), ["outer", "inner"].map(id));
    shop.order("done").await?;
    let order = ledger.execute(&outer, PAYLOAD, async |tx| {
        assert_eq!(code(shop.order("other").await), "nested_request");
        assert!(shop.order("done").await?);
        let mut own = tx.begin().await?;
        ledger.execute_in(&mut own, &inner, PAYLOAD, async |_| anyhow::Ok(())).await?;
        anyhow::Ok(own.commit().await?)
    });
    order.await?;
    assert!(!shop.has("other").await?);
    assert_eq!(shop.count("idem_requests").await, 3);
    Ok(())
}

#[tokio::test]
async fn a_joined_handler_with_savepoints_can_be_spawned() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let ledger = shop.on_sqlx().clone();
    let spawned = tokio::spawn(async move {
        let (mut tx, id) = (ledger.store().pool().begin().await?, id("K1"));
        let order = ledger.execute_in(&mut tx, &id, PAYLOAD, async |tx| {
            tx.savepoint(async |tx| anyhow::Ok(tx.execute(NOTE).await?)).await?;
            tx.decline_if(|_| true, async |tx| anyhow::Ok(tx.execute(NOTE).await?)).await?;
            anyhow::Ok(())
        });
        order.await?;
        anyhow::Ok(tx.commit().await?)
    });
    spawned.await??;
    assert_eq!(shop.count("notes").await, 1);
    Ok(())
}
