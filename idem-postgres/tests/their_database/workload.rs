//! Every kind of statement that the store sends.

use std::time::Duration;

use idem_conformance::Result;
use idem_core::store::OutboxStore;
use idem_core::{
    Delivery, Error, Forget, Job, JobError, Ledger, Message, Relay, RequestId, Resolution, Scope,
    State, Steps, Tx, Worker,
};
use idem_postgres::{PostgresStore, store_error};
use idem_test_shop::until_lookup;
use tokio::time::Instant;

/// UUIDv7 keys from 2020, which `forget` can put below a horizon.
const KEYS: [&str; 2] =
    ["016f5e66-e800-7000-8000-000000000001", "016f5e66-e800-7000-8000-000000000002"];
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Leaves two orders, a horizon and a voided key. `level` is also the operation's name.
pub async fn run(store: PostgresStore, level: &str) -> Result {
    let isolation = store.pool().get().await?.query_one("SHOW transaction_isolation", &[]).await?;
    assert_eq!(isolation.get::<_, &str>(0), level);

    let (ledger, scope) =
        (Ledger::new(store).with_wait(Duration::from_secs(60)), Scope::account("A7"));
    let [request, job] = KEYS.map(|key| RequestId::new(scope.clone(), level, key).unwrap());
    let order = async || ledger.execute(&request, &5, async |tx| place(tx).await).await;
    assert_eq!((order().await?.replayed, order().await?.replayed), (false, true));
    assert_eq!(ledger.search(&scope, "order/1", None, 9).await?[0].id, request);

    run_job(&ledger, &job).await?;
    deliver(&ledger, &request, &job).await?;

    assert_eq!(ledger.erase(&job).await?.requests, 1);
    assert_eq!(ledger.clone().with_retention(Duration::ZERO).stamp().await?, 1);
    assert_eq!(ledger.sweep().await?, 1);
    assert_eq!(ledger.list(&scope, Some(State::Expired), None, 9).await?.len(), 2);
    assert_eq!(ledger.forget(Forget::older_than(DAY)).await?.refused, 2);
    assert!(matches!(order().await, Err(Error::Expired { created_at: None, .. })));

    assert_eq!(ledger.void(&RequestId::new(scope, level, "K1")?).await?.state, State::Voided);
    Ok(())
}

async fn place(tx: &mut Tx<PostgresStore>) -> std::result::Result<(), Error> {
    tx.batch_execute("INSERT INTO orders DEFAULT VALUES").await.map_err(store_error)?;
    tx.set_reference("order/1")?;
    tx.enqueue("warehouse", &1)
}

async fn run_job(ledger: &Ledger<PostgresStore>, id: &RequestId) -> Result {
    let job = Job::new(id.operation(), async |mut steps: Steps<PostgresStore>, (): ()| {
        steps.local("place", async |tx| Ok(place(tx).await?)).await?;
        let charge: u32 = steps.remote("charge", async |_| Err(JobError::hold("unknown"))).await?;
        let confirm = steps.local("confirm", async |tx| {
            tx.set_reference("order/2")?;
            Ok(tx.enqueue("warehouse", &2)?)
        });
        confirm.await.map(|()| charge)
    });
    assert!(matches!(ledger.run_job(&job, id, &()).await, Err(Error::NeedsReconciliation { .. })));
    let held = ledger.jobs(Some(State::Held), None, 9).await?;
    ledger.resolve(&held[0], Resolution::Happened("81".into()), "on call", "seen").await?;
    Worker::new(ledger)
        .job(&job)
        .run(until_lookup(ledger, id, |it| it.state == State::Completed))
        .await;
    assert_eq!(ledger.run_job(&job, id, &()).await?.value, 81);
    Ok(())
}

async fn deliver(ledger: &Ledger<PostgresStore>, request: &RequestId, job: &RequestId) -> Result {
    assert_eq!(ledger.backlog().await?[0].pending, 3);
    let pending = ledger.follow_ups(Some(Delivery::Pending), None, 9).await?;
    let first = pending.iter().find(|it| it.request == *request).ok_or("it is not listed")?;
    assert!(ledger.skip_follow_up(&first.id).await?);
    Relay::new(ledger)
        .topic("warehouse", async |_: Message<u32>| Ok(()))
        .run(until_lookup(ledger, job, |it| it.follow_ups[1].state == Delivery::Delivered))
        .await;
    // A relay only logs a failure to clean up.
    let deadline = Instant::now() + Duration::from_secs(60);
    assert_eq!(ledger.store().clean("warehouse", Duration::ZERO, 1, deadline).await?, 1);
    Ok(())
}
