//! `confirm`, and the synchronous standby.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, bail};
use idem::{Message, Relay};
use idem_test_servers::{Cluster, Replication, until};
use idem_test_shop::postgres;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::driver::Driver::{self, Deadpool, Diesel, SeaOrm, SeaOrmClosure, Sqlx, TokioPostgres};
use crate::shop::{DriverShop, LONG, code, with_ledger};

on_drivers! { confirm_says_no_only_when_no_commit_can_follow }

async fn confirm_says_no_only_when_no_commit_can_follow(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    assert!(!shop.confirm("K1").await? && !shop.has("K1").await?);

    let open = shop.begin_order("K1").await?;
    let unknown = if driver == Driver::Sqlite { "store_busy" } else { "in_progress" };
    assert_eq!(code(shop.impatient().confirm("K1").await), unknown);
    let (confirmed, committed) = tokio::join!(shop.confirm("K1"), open.commit());
    committed?;
    assert!(confirmed? && shop.has("K1").await?);
    Ok(())
}

#[tokio::test]
async fn confirm_wakes_the_relay() -> Result<()> {
    for driver in [Sqlx, Deadpool, Driver::Sqlite] {
        let shop = DriverShop::open(driver).await?;
        let (deliver, mut delivered) = mpsc::unbounded_channel();
        let deliver = move |message: Message<String>| {
            std::future::ready(deliver.send(message.body).map_err(Into::into))
        };
        shop.order("K0").await?;
        let hour = Duration::from_secs(3600);
        let relay = with_ledger!(shop, ledger => {
            tokio::spawn(Relay::new(ledger).with_poll(hour).topic("mail", deliver.clone()).topic("warehouse", deliver).run(pending::<()>()))
        });
        // A relay that is still busy with one order may find the next without being woken. Four
        // orders make it unlikely to find them all that way.
        for key in ["K0", "K1", "K2", "K3"] {
            shop.order(key).await?;
            assert!(shop.confirm(key).await?);
            for _ in 0..2 {
                assert_eq!(timeout(LONG, delivered.recv()).await?.as_deref(), Some(key));
            }
            let unsettled = "idem_follow_ups WHERE settled_since IS NULL";
            until("both are settled", async || shop.count(unsettled).await == 0).await;
        }
        relay.abort();
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL's binaries, to start servers of its own"]
async fn a_replays_commit_and_confirm_wait_for_the_standby() -> Result<()> {
    // Autovacuum's commits would wait too.
    let primary = Cluster::start(&[("autovacuum", "off")])?;
    let shop =
        DriverShop::on_postgres(Sqlx, postgres::Shop::at(primary.url()).await.migrated().await)
            .await?;
    let standby = primary.standby(Replication::Synchronous)?;
    shop.order("K1").await?;
    assert!(shop.confirm("K1").await?);
    standby.crash()?;

    for driver in [Sqlx, TokioPostgres, Deadpool, SeaOrm, SeaOrmClosure, Diesel] {
        let mut caller = shop.through(primary.url(), 1)?;
        caller.driver = driver;
        let mut replay = std::pin::pin!(caller.order("K1"));
        tokio::select! {
            answer = &mut replay => bail!("{driver:?} did not wait: {answer:?}"),
            () = shop.until_waiting("SyncRep") => {}
        }
        // A cancelled wait looks like success to the caller. Only `confirm` can tell.
        shop.sql(
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'",
        )
        .await;
        assert!(replay.await?);
        assert_eq!(code(caller.impatient().confirm("K1").await), "commit_unknown");
    }
    assert!(shop.has("K1").await?);
    assert_eq!(shop.count("idem_barriers WHERE slot < 0").await, 0);
    Ok(())
}
