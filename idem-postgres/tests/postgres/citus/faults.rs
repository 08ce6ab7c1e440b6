//! Workers that crash, and shards that move.

use futures_util::future::try_join_all;
use idem_core::store::{Instant, OutboxStore};
use idem_core::{Begin, Delivery, State};

use super::*;

/// The worker of account A7.
struct Worker(String);

impl Worker {
    async fn of(shop: &CitusShop) -> Result<Self> {
        let (_, port) = shop.shard_of("A7").await?;
        let workers = shop.schema.workers().await?;
        Ok(Self(workers.into_iter().find(|worker| worker.0 == port).unwrap().1))
    }

    async fn connect(&self) -> Result<Client> {
        idem_test_servers::connect(&self.0).await
    }

    /// When one of its processes is killed, PostgreSQL ends them all and recovers from its log.
    async fn crash(&self) -> Result<()> {
        let (witness, victim) = (self.connect().await?, self.connect().await?);
        let pid: i32 = victim.query_typed_one("SELECT pg_backend_pid()", &[]).await?.get(0);
        victim
            .batch_execute(&format!("COPY (SELECT) TO PROGRAM 'kill -9 {pid}'"))
            .await
            .unwrap_err();
        until("it has crashed", async || witness.is_closed()).await;
        until("it has recovered", async || self.connect().await.is_ok()).await;
        Ok(())
    }

    async fn crash_in_a_commit(&self) -> Result<()> {
        let (client, waiting) =
            (self.connect().await?, "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        until("a commit waits", async || {
            !client.query_typed(waiting, &[]).await.unwrap().is_empty()
        })
        .await;
        self.crash().await
    }

    /// With a name, commits are written and then wait for a standby that never comes.
    async fn await_standby(&self, name: &str) -> Result<()> {
        let client = self.connect().await?;
        client
            .batch_execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"))
            .await?;
        client.batch_execute("SELECT pg_reload_conf()").await?;
        // Commits go by what the checkpointer has read.
        client.batch_execute("CHECKPOINT; CHECKPOINT").await?;
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_worker_that_crashes_during_a_request_leaves_nothing() -> Result<()> {
    let shop = CitusShop::new().await?;
    let worker = Worker::of(&shop).await?;
    for (orders, writes_first) in [(0, false), (1, true)] {
        let request = id("A7", &format!("K{orders}"));
        let handler = async |tx: &mut idem_core::Tx<PostgresStore>| {
            let written = if writes_first { Some(insert(tx, &request).await?) } else { None };
            worker.crash().await.unwrap();
            if let Some(value) = written { Ok(value) } else { insert(tx, &request).await }
        };
        let error: Error = shop.ledger.execute(&request, &5, handler).await.unwrap_err();
        assert!(error.is_retryable(), "{error:#}");
        let both = "SELECT count(*) FROM orders; SELECT count(*) FROM idem_requests";
        until("the worker is back", async || shop.raw.batch_execute(both).await.is_ok()).await;
        assert_eq!(shop.rows().await, (orders, orders));
        assert!(!insist(&shop.ledger, &request).await?.replayed);
    }
    assert_eq!(shop.rows().await, (2, 2));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_worker_that_crashes_at_commit_is_doubt_until_its_standby_agrees() -> Result<()> {
    let (shop, request) = (CitusShop::new().await?, id("A7", "K1"));
    let worker = Worker::of(&shop).await?;
    let Begin::First(attempt) = shop.ledger.begin(&request, &5).await? else { panic!("replayed") };
    let value = insert(&attempt, &request).await?;
    worker.await_standby("nobody").await?;
    let (committed, crashed) = tokio::join!(attempt.commit(&value), worker.crash_in_a_commit());
    // The record shows now, and a failover would lose it.
    let unconfirmed = order(&ledger(shop.schema.url()), &request).await;
    worker.await_standby("").await?;

    crashed?;
    assert!(matches!(committed, Err(Error::CommitUnknown { .. })), "{committed:?}");
    let error = unconfirmed.unwrap_err();
    assert!(format!("{error:#}").contains("no standby is connected"), "{error:#}");
    let replay = insist(&shop.ledger, &request).await?;
    assert!(replay.replayed && replay.value == value);
    assert_eq!(shop.rows().await, (1, 1));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_worker_that_crashes_in_the_barrier_confirms_nothing() -> Result<()> {
    let (shop, request) = (CitusShop::new().await?, id("A7", "K1"));
    let worker = Worker::of(&shop).await?;
    order(&shop.ledger, &request).await?;
    // As if the standby were connected, and stalled.
    let connected =
        "CREATE OR REPLACE FUNCTION idem_require_standby() RETURNS void LANGUAGE sql AS ''";
    shop.sql(connected).await;
    worker.await_standby("nobody").await?;
    let (replay, crashed) = tokio::join!(order(&shop.ledger, &request), worker.crash_in_a_commit());
    worker.await_standby("").await?;

    crashed?;
    assert!(matches!(replay, Err(Error::CommitUnknown { .. })), "{replay:?}");
    assert!(insist(&shop.ledger, &request).await?.replayed);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn shards_move_under_duplicates_and_each_key_has_one_order() -> Result<()> {
    let (shop, moving) = (CitusShop::new().await?, Cell::new(true));
    let workers = shop.schema.workers().await?;
    let mover = async {
        let client = shop.schema.connect().await?;
        for mode in ["force_logical", "block_writes", "force_logical", "block_writes"] {
            let (shard, from) = shop.shard_of("A7").await?;
            let to = workers.iter().find(|(port, _)| *port != from).unwrap().0;
            let node = |port| format!("(SELECT nodeid FROM pg_dist_node WHERE nodeport = {port})");
            let (from, to) = (node(from), node(to));
            let sql = format!("SELECT citus_move_shard_placement({shard}, {from}, {to}, '{mode}')");
            client.batch_execute(&sql).await?;
            client.batch_execute("CALL citus_cleanup_orphaned_resources()").await?;
        }
        moving.set(false);
        anyhow::Ok(())
    };
    let client = async |url: &str| {
        let (ledger, mut answers) = (ledger(url), Vec::new());
        while moving.get() && answers.len() < 100_000 {
            answers.push(insist(&ledger, &id("A7", &answers.len().to_string())).await?.value);
        }
        anyhow::Ok(answers)
    };
    let urls = workers.iter().map(|(_, url)| &**url).chain([shop.schema.url()]);
    let ((), answers) = tokio::try_join!(mover, try_join_all(urls.map(&client)))?;

    let most = answers.iter().max_by_key(|answers| answers.len()).unwrap();
    assert!(most.len() > 4 && answers.iter().all(|answers| most.starts_with(answers)));
    assert_eq!(shop.rows().await, (most.len() as i64, most.len() as i64));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn upkeep_survives_the_crash_of_a_worker_that_commits_lazily() -> Result<()> {
    let (shop, request) = (CitusShop::new().await?, id("A7", "K1"));
    let worker = Worker::of(&shop).await?;
    let configure = async |lazy, delay| {
        let client = worker.connect().await?;
        client.batch_execute(&format!("ALTER SYSTEM SET synchronous_commit = {lazy}")).await?;
        client.batch_execute(&format!("ALTER SYSTEM SET wal_writer_delay = {delay}")).await?;
        client.batch_execute("SELECT pg_reload_conf()").await?;
        worker.crash().await
    };
    let after_a_crash = async || {
        worker.crash().await?;
        anyhow::Ok(ledger(shop.schema.url()).lookup(&request).await?)
    };
    shop.ledger.execute(&request, &5, async |tx| tx.enqueue("mail", "")).await?;
    configure("off", "'10s'").await?;
    let found = async {
        let fresh = || ledger(shop.schema.url());
        let leased = fresh().store().lease("mail", 1, MOMENT, Instant::now() + 99 * MOMENT).await?;
        let attempts = after_a_crash().await?.follow_ups[0].attempts;
        fresh().skip_follow_up(&leased[0].follow_up.id).await?;
        let settled = after_a_crash().await?.follow_ups[0].state;
        fresh().erase(&request).await?;
        anyhow::Ok((attempts, settled, after_a_crash().await?.state))
    }
    .await;
    configure("DEFAULT", "DEFAULT").await?;
    assert_eq!(found?, (1, Delivery::Skipped, State::Expired));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn open_connections_go_on_working_through_a_change_of_the_shard_count() -> Result<()> {
    let shop = CitusShop::new().await?;
    let ledger = &shop.ledger;
    let job =
        idem_core::Job::<PostgresStore, _, _>::new("create_order", |mut steps, ()| async move {
            steps.local("one", async |tx| Ok(tx.enqueue("mail", "")?)).await
        });
    let first = order(ledger, &id("A7", "K1")).await?.value;
    for shards in [4, 7, 2] {
        if shards != 4 {
            let reshard = format!(
                "SELECT alter_distributed_table('orders', shard_count => {shards}, cascade_to_colocated => true)"
            );
            shop.sql(&reshard).await;
        }
        let [plain, batched, run] =
            ["P", "B", "J"].map(|kind| id("A7", &format!("{kind}{shards}")));
        assert_eq!(order(ledger, &id("A7", "K1")).await?.value, first);
        assert!(!order(ledger, &plain).await?.replayed);
        let batch = [(plain, 5), (batched, 5)];
        let batch = ledger.execute_batch(&batch, async |_, _| Ok::<_, Error>(vec![String::new()]));
        assert_eq!(
            Vec::from_iter(batch.await?.into_iter().map(|it| it.unwrap().replayed)),
            [true, false]
        );
        ledger.run_job(&job, &run, &()).await?;
        let leased =
            ledger.store().lease("mail", 9, 99 * MOMENT, Instant::now() + 99 * MOMENT).await?;
        assert!(leased.len() == 1 && ledger.skip_follow_up(&leased[0].follow_up.id).await?);
        assert_eq!(ledger.erase(&run).await?.requests, 1);
        assert_eq!(ledger.lookup(&run).await?.follow_ups.len(), 1);
        assert!(!ledger.list(run.scope(), None, None, 9).await?.is_empty());
    }
    shop.sql("DROP FUNCTION idem_claim_key").await;
    ledger.store().migrate().await?;
    assert_eq!(order(ledger, &id("A7", "K1")).await?.value, first);
    assert!(!ledger.store().distribute("orders").await?);
    assert_eq!(shop.rows().await, (4, 10));
    Ok(())
}
