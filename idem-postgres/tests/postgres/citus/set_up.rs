//! Distributing a ledger, and what is refused.

use idem_core::store::OutboxStore;
use idem_core::{Forget, Job, State};

use super::*;

const UUIDS: [&str; 2] =
    ["0190a000-0000-7000-8000-00000000000a", "f190a000-0000-7000-8000-00000000000b"];

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_ledger_with_rows_keeps_them_and_works_beside_each_type_of_tenant() -> Result<()> {
    let types = [
        ("text", ["A7", "b7"], None),
        ("text COLLATE \"en-x-icu\"", ["a7", "B7"], None),
        ("bigint", ["7", "-10"], Some("007")),
        ("uuid", UUIDS, Some("0190A000-0000-7000-8000-00000000000A")),
    ];
    for (tenant_type, [old, new], miswritten) in types {
        let shop = CitusShop::undistributed(tenant_type).await?;
        let ledger = &shop.ledger;
        let noted = async |account| {
            let id = id(account, &idem_core::new_key());
            let handler = async |tx: &mut idem_core::Tx<PostgresStore>| {
                tx.set_reference("order/1")?;
                tx.enqueue_with("mail", "", idem_core::Schedule::now().in_line("order/1"))?;
                insert(tx, &id).await
            };
            ledger.execute(&id, &5, handler).await.map(|outcome| (id.clone(), outcome.value))
        };
        let before = noted(old).await?;
        assert!(ledger.store().distribute("orders").await?);
        assert!(!ledger.store().distribute("orders").await?);
        let after = noted(new).await?;
        assert!(ledger.lookup(&before.0).await?.created_at.unwrap() <= ledger.now().await?);

        for (id, value) in [&before, &after] {
            assert_eq!(&order(ledger, id).await?.value, value, "{tenant_type}");
            assert_eq!(ledger.lookup(id).await?.follow_ups.len(), 1);
            assert_eq!(&ledger.search(id.scope(), "order/1", None, 9).await?[0].id, id);
            assert_eq!(ledger.list(id.scope(), None, None, 9).await?.len(), 1);
        }
        let leased =
            ledger.store().lease("mail", 9, MOMENT, tokio::time::Instant::now() + 99 * MOMENT);
        assert_eq!(leased.await?.len(), 2);
        for follow_up in ledger.follow_ups(None, None, 9).await? {
            assert!(ledger.skip_follow_up(&follow_up.id).await?);
        }
        if let Some(account) = miswritten {
            assert_refused(order(ledger, &id(account, "K1")).await, "canonical");
            assert_refused(ledger.lookup(&id("x", "K1")).await, "canonical");
        }
        assert_eq!(shop.rows().await, (2, 2));

        let forgetful = ledger.clone().with_retention(Duration::ZERO);
        assert_eq!(forgetful.sweep().await?, 0);
        for (id, _) in [&before, &after] {
            ledger.erase(id).await?;
        }
        forgetful.forget(Forget::older_than(Duration::ZERO)).await?;
        assert_eq!(shop.rows().await, (2, 0));
        assert!(matches!(order(ledger, &before.0).await, Err(Error::Expired { .. })));

        let job = Job::<PostgresStore, _, _>::new("create_order", |mut steps, ()| async move {
            steps.local("one", async |tx| Ok(tx.enqueue("mail", "")?)).await
        });
        ledger.accept_job(&job, &id(old, "J1"), &()).await?;
        assert_eq!(ledger.jobs(None, None, 9).await?.len(), 1);
        assert_eq!(
            ledger.list(&Scope::account(old), Some(State::Running), None, 9).await?.len(),
            1
        );
        ledger.run_job(&job, &id(new, "J2"), &()).await?;

        let ids = [(id(old, "B1"), 5), (id(new, "B1"), 5), (id(new, "B1"), 5)];
        let batch = ledger.execute_batch(&ids, async |tx, fresh| {
            let mut results = Vec::new();
            for request in fresh {
                request.enqueue("mail", "")?;
                results.push(insert(tx, request.id).await?);
            }
            Ok::<_, Error>(results)
        });
        let replayed = batch.await?.into_iter().map(|answer| answer.unwrap().replayed);
        assert_eq!(Vec::from_iter(replayed), [false, false, true]);
        assert_eq!(shop.rows().await, (4, 4));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_set_up_that_cannot_keep_the_promises_is_refused_by_name() -> Result<()> {
    let shop = CitusShop::undistributed("bigint").await?;
    let store = shop.ledger.store();
    shop.ledger.void(&id("007", "K1")).await?;
    let tables = "CREATE TABLE invoices (tenant integer); CREATE TABLE names (tenant text)";
    shop.sql(tables).await;
    assert_refused(store.distribute("nothing").await, "no table 'nothing'");
    assert_refused(store.distribute("invoices").await, "invoices is not distributed");
    assert_refused(store.distribute("orders").await, "a write to invoices, names");

    shop.raw
        .batch_execute(
            "CREATE TABLE twice (tenant text);
             SELECT create_distributed_table('invoices', 'tenant');
             SET LOCAL citus.shard_replication_factor = 2;
             SELECT create_distributed_table('twice', 'tenant')",
        )
        .await?;
    shop.sql("SELECT citus_add_local_table_to_metadata('names')").await;
    assert_refused(store.distribute("invoices").await, "of type integer");
    assert_refused(store.distribute("twice").await, "replication factor");
    assert_refused(store.distribute("orders").await, "'007', which is not a canonical bigint");
    let strict =
        "SET LOCAL default_transaction_isolation = serializable; SELECT idem_distribute('orders')";
    let said = shop.raw.batch_execute(strict).await.unwrap_err();
    assert!(format!("{said:?}").contains("needs READ COMMITTED"));
    assert_eq!(shop.rows().await, (0, 1));

    shop.sql("DELETE FROM idem_requests; SELECT idem_distribute('orders')").await;
    assert_refused(store.distribute("invoices").await, "already distributed");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn the_functions_of_a_distributed_ledger_can_be_replaced() -> Result<()> {
    let shop = CitusShop::new().await?;
    shop.sql(idem_postgres::upgrade_from(3).unwrap()).await;
    for (_, url) in shop.schema.workers().await? {
        order(&ledger(&url), &id("A7", "K1")).await?;
    }
    assert_eq!(shop.rows().await, (1, 1));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_ledger_in_a_schema_of_its_own_with_a_quoted_name_is_distributed_twice() -> Result<()> {
    let shop = CitusShop::undistributed("text").await?;
    let path = r#"CREATE SCHEMA "Idem Test"; SELECT set_config('search_path', '"Idem Test", ' || current_schema(), false)"#;
    shop.sql(path).await;
    let distributed = async {
        shop.raw.batch_execute(idem_postgres::SCHEMA).await?;
        let moved = "idem_distribute('orders') moved WHERE moved = 1";
        // It must not panic before the schema is dropped.
        let count = async || shop.raw.query_typed(&format!("SELECT FROM {moved}"), &[]).await;
        anyhow::Ok([count().await?.len(), count().await?.len()])
    }
    .await;
    shop.sql(r#"DROP SCHEMA "Idem Test" CASCADE"#).await;
    assert_eq!(distributed?, [1, 0]);
    Ok(())
}

#[cfg(feature = "testing")]
#[tokio::test]
#[ignore = "needs Citus"]
async fn a_test_can_move_the_clock() -> Result<()> {
    let (shop, day) = (CitusShop::new().await?, Duration::from_secs(24 * 60 * 60));
    let (ledger, request) = (shop.ledger.clone().with_retention(day), id("A7", "K1"));
    order(&ledger, &request).await?;
    idem_core::testing::advance(&ledger, day).await?;
    assert!(matches!(order(&ledger, &request).await, Err(Error::Expired { .. })));
    assert_eq!(ledger.sweep().await?, 1);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_distributed_ledger_of_format_2_is_upgraded_although_it_has_lost_functions() -> Result<()>
{
    let shop = CitusShop::empty().await?;
    let name = shop.text("SELECT current_schema()::text").await;
    let dump = include_str!("../../../../tests/formats/2/postgres.sql");
    let dump = dump.replace("public.", &format!("{name}."));
    // Plain PostgreSQL made it, and Citus has not seen its functions.
    shop.connect()
        .await
        .batch_execute(&format!("SET citus.enable_ddl_propagation = off; {dump}"))
        .await?;
    for sql in [
        "CREATE TABLE orders (tenant text, key text)",
        "SELECT create_distributed_table('orders', 'tenant', shard_count => 4)",
        "SELECT idem_distribute('orders')",
        "SELECT alter_distributed_table('orders', shard_count => 3, cascade_to_colocated => true)",
    ] {
        shop.sql(sql).await;
    }
    let (_, records) = shop.rows().await;

    shop.ledger.store().migrate().await?;
    let first = order(&shop.ledger, &id("A7", "after the upgrade")).await?.value;
    for (_, url) in shop.schema.workers().await? {
        assert_eq!(order(&ledger(&url), &id("A7", "after the upgrade")).await?.value, first);
    }
    assert!(records > 0 && shop.rows().await == (1, records + 1));
    Ok(())
}
