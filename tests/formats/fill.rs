//! Makes the rows of a dump, through the public API. Each key is named for its state.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use idem::store::{JobStore, OutboxStore, RecordStore};
use idem::{Delivery, DeliveryError, Error, Forget, Ledger, Message, Relay, Resolution};
use idem_test_shop::until_lookup;

use crate::shop::{DAY, FORGOTTEN, Provider, checkout, id, order, post};

/// Returns the crashed job's owner, which names this machine.
pub async fn every_state<S: RecordStore + JobStore + OutboxStore>(store: S) -> Result<String> {
    let ledger = Ledger::new(store).with_retention(30 * DAY).with_payload_kept("create_order");
    requests(&ledger).await?;
    follow_ups(&ledger).await?;
    crate::format_2::fill(&ledger).await?;
    jobs(&ledger).await
}

async fn requests<S: RecordStore + JobStore>(ledger: &Ledger<S>) -> Result<()> {
    let minute = Duration::from_secs(60);
    let windows = [
        ("completed", Some(30 * DAY)),
        ("for ever", None),
        ("lapsed", Some(minute)),
        ("erased", None),
        (FORGOTTEN, None),
    ];
    for (key, window) in windows {
        let (ledger, id) = (ledger.clone().with_retention(window), id("create_order", key));
        ledger
            .execute(&id, &order(5), async |tx| {
                tx.set_reference(format!("order/{key}")).map(|()| (u64::MAX, 0.1))
            })
            .await?;
    }
    ledger.erase(&id("create_order", "erased")).await?;
    ledger.erase(&id("create_order", FORGOTTEN)).await?;
    ledger.forget(Forget::older_than(DAY)).await?;
    ledger.void(&id("create_order", "voided")).await?;
    post(ledger, 17).await?;
    Ok(())
}

async fn follow_ups<S: RecordStore + JobStore + OutboxStore>(ledger: &Ledger<S>) -> Result<()> {
    let enqueue = async |key, bodies: &[&str]| {
        let id = id("ship", key);
        ledger
            .execute(&id, &(), async |tx| {
                bodies.iter().try_for_each(|body| tx.enqueue("warehouse", body))
            })
            .await?;
        anyhow::Ok(ledger.lookup(&id).await?.follow_ups)
    };
    let stuck = enqueue("stuck", &["skipped", "delivered", "dead", "behind"]).await?;
    ledger.skip_follow_up(&stuck[0].id).await?;
    Relay::new(ledger)
        .topic("warehouse", async |message: Message<String>| match &*message.body {
            "dead" => Err(DeliveryError::permanent("no such shelf")),
            _ => Ok(()),
        })
        .run(until_lookup(ledger, &id("ship", "stuck"), |it| {
            it.follow_ups[2].state == Delivery::Dead
        }))
        .await;
    enqueue("due", &["due"]).await.map(drop)
}

async fn jobs<S: RecordStore + JobStore>(ledger: &Ledger<S>) -> Result<String> {
    let run = async |key, provider| {
        ledger.run_job(&checkout(17, provider).0, &id("checkout", key), &order(5)).await
    };
    run("completed", Provider::Charges).await?;
    assert!(matches!(run("failed", Provider::Declines).await, Err(Error::JobFailed { .. })));
    for key in ["held", "resolved"] {
        let held = run(key, Provider::Confuses).await;
        assert!(matches!(held, Err(Error::NeedsReconciliation { .. })));
    }
    let held = ledger.lookup(&id("checkout", "resolved")).await?;
    let happened = Resolution::Happened(r#""ch_81""#.into());
    ledger.resolve(&held, happened, "on call", "it is on the statement").await?;

    let ((job, mut calls), payload) = (checkout(17, Provider::Hangs), order(5));
    ledger.accept_job(&job, &id("checkout", "accepted"), &payload).await?;
    let crashed = id("checkout", "crashed");
    tokio::select! {
        ended = ledger.run_job(&job, &crashed, &payload) => bail!("the job ended: {ended:?}"),
        _ = calls.recv() => {}
    }
    ledger.lookup(&crashed).await?.job.and_then(|job| job.owner).context("the job has no owner")
}
