//! The round trips that each mode waits for. They rest on the drivers' habits, which a new version can change.

use std::sync::Arc;

use anyhow::Result;
use idem::postgres::{Sql, SqlError};
use idem::store::{BatchStore, JobStore};
use idem::{Begin, Error, Job, Joined, Ledger, Steps};
use idem_test_servers::{Proxy, until};
use idem_test_shop::id;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, PAYLOAD};

/// Each mode runs once for each key, and its lowest count is taken. The first run also prepares
/// statements, and a late reply that nobody waited for can be counted in any other.
const KEYS: [&str; 5] = ["K1", "K2", "K3", "K4", "K5"];

macro_rules! fewest {
    ($proxy:expr, $settle:expr, |$key:ident| $work:expr) => {{
        let mut fewest = u64::MAX;
        for $key in KEYS {
            $settle;
            let before = $proxy.round_trips();
            $work;
            fewest = fewest.min($proxy.round_trips() - before);
        }
        fewest
    }};
}

on_drivers! { postgres: execute_in_adds_two }

async fn execute_in_adds_two(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let kept = Arc::new(Proxy::start(&shop.url).await);
    let proxy = kept.clone();
    let replay = if matches!(driver, Driver::SeaOrm | Driver::SeaOrmClosure) { 3 } else { 2 };
    let counted = shop.through(proxy.url(), 1)?;
    let ordering = counted.transaction(body!(tx => {
        let mut trips = Vec::new();
        for replayed in [false, true] {
            trips.push(fewest!(proxy, {}, |key| assert_eq!(tx.order(key).await?.replayed, replayed)));
        }
        assert_eq!(trips, [2 + 1, replay], "the handler has one statement");
    }));
    ordering.await??;
    assert!(shop.has("K5").await?);
    Ok(())
}

/// An application's adapter, with only the methods that are required.
struct Plain<'c>(sqlx::PgTransaction<'c>);

impl Sql for Plain<'_> {
    async fn batch(&mut self, sql: &str) -> Result<(), SqlError> {
        Sql::batch(&mut self.0, sql).await
    }

    async fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        Sql::call(&mut self.0, sql, argument).await
    }
}

#[tokio::test]
async fn execute_in_adds_three_through_a_plain_adapter() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let proxy = Proxy::start(&shop.url).await;
    let counted = shop.through(proxy.url(), 1)?;
    let ledger = counted.on_sqlx();
    let mut tx = Plain(ledger.store().pool().begin().await?);
    for replayed in [false, true] {
        let trips = fewest!(proxy, {}, |key| {
            let (id, handler) =
                (id(key), async |_: &mut Joined<'_, Plain<'_>>| anyhow::Ok(key.to_owned()));
            let outcome = ledger.execute_in(&mut tx, &id, PAYLOAD, handler).await?;
            assert_eq!((&*outcome.value, outcome.replayed), (key, replayed));
        });
        assert_eq!(trips, 3);
    }
    tx.0.commit().await?;
    assert_eq!(shop.count("idem_requests WHERE result IS NOT NULL").await, 5);
    Ok(())
}

/// The first attempt and the replay of `execute`, `begin` and `execute_batch`, and then a local step and
/// its job's replay. No handler sends anything.
async fn count<S: BatchStore + JobStore>(
    ledger: &Ledger<S>,
    proxy: Arc<Proxy>,
    settle: impl AsyncFn() -> Result<()>,
) -> Result<[[u64; 2]; 4]> {
    let mut trips = [[0; 2]; 4];
    for (attempt, replayed) in [false, true].into_iter().enumerate() {
        trips[0][attempt] = fewest!(proxy, settle().await?, |key| {
            let outcome = ledger.execute(&id(key), PAYLOAD, async |_| Ok::<_, Error>(())).await?;
            assert_eq!(outcome.replayed, replayed);
        });
        trips[1][attempt] = fewest!(proxy, settle().await?, |key| {
            let outcome = match ledger.begin(&id(&format!("begun {key}")), PAYLOAD).await? {
                Begin::First(attempt) => attempt.commit(&()).await?,
                Begin::Replay(outcome) => outcome,
            };
            assert_eq!(outcome.replayed, replayed);
        });
        trips[2][attempt] = fewest!(proxy, settle().await?, |key| {
            let requests = ["a", "b", "c"].map(|part| (id(&format!("{part} {key}")), PAYLOAD));
            let answers = ledger.execute_batch(&requests, async |_, _| Ok::<_, Error>(vec![(); 3]));
            assert_eq!(answers.await?.remove(0)?.replayed, replayed);
        });
    }
    let in_job = proxy.clone();
    let job = Job::new("create_order", move |mut steps: Steps<S>, (): ()| {
        let proxy = in_job.clone();
        async move { Ok(fewest!(proxy, {}, |key| steps.local(key, async |_| Ok(())).await?)) }
    });
    trips[3][0] = ledger.run_job(&job, &id("job"), &()).await?.value;
    trips[3][1] = fewest!(proxy, settle().await?, |_key| {
        assert!(ledger.run_job(&job, &id("job"), &()).await?.replayed);
    });
    Ok(trips)
}

#[tokio::test]
async fn on_tokio_postgres_the_claim_and_the_receipt_travel_with_begin_and_commit() -> Result<()> {
    let shop = DriverShop::open(Driver::Deadpool).await?;
    let proxy = Arc::new(Proxy::start(&shop.url).await);
    let counted = shop.through(proxy.url(), 1)?;
    let ledger = counted.on_deadpool();
    let settle = async || Ok(ledger.store().pool().get().await?.batch_execute("").await?);
    assert_eq!(count(ledger, proxy, settle).await?, [[2, 1], [2, 1], [2, 2], [2, 1]]);
    Ok(())
}

#[tokio::test]
async fn on_sqlx_each_statement_has_its_own() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let proxy = Arc::new(Proxy::start(&shop.url).await);
    let counted = shop.through(proxy.url(), 1)?;
    let (ledger, pool) = (counted.on_sqlx(), counted.on_sqlx().store().pool());
    // The pool pings a connection that it lends, which is counted, and one that it takes back.
    let settle = async || {
        until("the pool is idle", async || pool.num_idle() >= pool.size() as usize).await;
        Ok(())
    };
    assert_eq!(count(ledger, proxy, settle).await?, [[5, 3], [5, 3], [5, 5], [6, 3]]);
    Ok(())
}
