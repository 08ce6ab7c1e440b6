//! What keeps the ledger fit for Citus, checked without it.

use idem_core::{Job, Schedule};

use super::*;

/// Each table that has an account becomes four partitions by its hash. At every commit, a trigger
/// notes how many partitions of each table the transaction has locked. A plan that is made for the
/// values locks only those that it needs, as Citus does.
const PARTITION: &str = "
    CREATE TABLE locked (partitioned regclass, partitions bigint);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO locked SELECT inhparent, count(DISTINCT inhrelid) FROM pg_locks JOIN pg_inherits ON inhrelid = relation
        JOIN pg_class c ON c.oid = inhrelid WHERE pid = pg_backend_pid() AND relkind = 'r' GROUP BY inhparent;
        RETURN NULL;
    END $$;
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT table_name FROM information_schema.columns WHERE column_name = 'account' AND table_name LIKE 'idem%' LOOP
            EXECUTE format('ALTER TABLE %s RENAME TO old_%1$s', name);
            EXECUTE format('CREATE TABLE %s (LIKE old_%1$s INCLUDING ALL) PARTITION BY HASH (account)', name);
            FOR part IN 0 .. 3 LOOP
                EXECUTE format('CREATE TABLE %s_%s PARTITION OF %1$s FOR VALUES WITH (MODULUS 4, REMAINDER %2$s)', name, part);
            END LOOP;
            EXECUTE format('DROP TABLE old_%s CASCADE', name);
        END LOOP;
    END $$;
    CREATE CONSTRAINT TRIGGER note AFTER UPDATE ON idem_requests INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()";

#[tokio::test]
async fn a_request_locks_one_partition_of_each_table() {
    let shop = Shop::new().await;
    shop.sql(PARTITION).await;
    shop.sql(idem_postgres::upgrade_from(3).unwrap()).await;
    shop.set("plan_cache_mode", "force_custom_plan").await;
    let ledger = shop.ledger();

    order(&ledger, "plain").await.unwrap();
    let (attempt, number) = begin_order(&ledger, "noted").await;
    attempt.set_reference("order/1").unwrap();
    attempt.enqueue("mail", "").unwrap();
    attempt.enqueue_with("mail", "", Schedule::now().in_line("order/1")).unwrap();
    attempt.commit(&number).await.unwrap();

    let mut client = ledger.store().pool().get().await.unwrap();
    let mut tx = client.transaction().await.unwrap();
    for _first_and_replay in 0..2 {
        ledger
            .execute_in(&mut tx, &id("joined"), &5, async |tx| tx.enqueue("mail", ""))
            .await
            .unwrap();
    }
    tx.commit().await.unwrap();

    let job = Job::<PostgresStore, _, _>::new("create_order", |mut steps, ()| async move {
        for name in ["one", "two"] {
            steps
                .local(name, async |tx| Ok(tx.set_reference(name).and(tx.enqueue("mail", ""))?))
                .await?;
        }
        Ok(())
    });
    ledger.run_job(&job, &id("job"), &()).await.unwrap();

    assert_eq!(shop.rows().await, (2, 4));
    assert_eq!(shop.number("SELECT count(DISTINCT partitioned) FROM locked").await, 5);
    assert_eq!(shop.number("SELECT max(partitions) FROM locked").await, 1);

    let requests = [(id("plain"), 5), (id("batched"), 5)];
    let batch = ledger.execute_batch(&requests, async |_, _| Ok::<_, Error>(vec![7]));
    let replayed = batch.await.unwrap().into_iter().map(|answer| answer.unwrap().replayed);
    assert_eq!((Vec::from_iter(replayed), shop.rows().await), (vec![true, false], (2, 5)));
}

#[tokio::test]
async fn distributing_without_the_extension_is_refused_by_name() {
    let shop = Shop::new().await;
    let error = shop.store().distribute("orders").await.unwrap_err();
    assert!(error.to_string().contains("extension citus"), "{error}");
    assert!(!order(&shop.ledger(), "K1").await.unwrap().replayed);
}

#[tokio::test]
async fn an_account_is_taken_only_in_its_types_canonical_form() {
    let shop = Shop::new().await;
    shop.sql("SELECT idem_overlay()").await;
    let uuid = "0190a000-0000-7000-8000-00000000000a";
    let taken = async |account: &str, like: &str| {
        let sql = format!("SELECT idem_account('{account}', NULL::{like})::text");
        let row = shop.raw.query_one(&sql, &[]).await;
        row.map(|row| row.get::<_, String>(0))
            .map_err(|error| error.code().unwrap().code().to_owned())
    };
    for (account, like) in
        [("007", "text"), ("0", "bigint"), ("-9223372036854775808", "bigint"), (uuid, "uuid")]
    {
        assert_eq!(taken(account, like).await.as_deref(), Ok(account));
    }
    for account in ["007", "+7", "-0", " 7", "7\n", "1_0", "9223372036854775808", "A7"] {
        assert_eq!(taken(account, "bigint").await, Err("ID004".into()), "{account:?}");
    }
    for account in [uuid.to_uppercase(), uuid.replace('-', ""), format!("{{{uuid}}}")] {
        assert_eq!(taken(&account, "uuid").await, Err("ID004".into()), "{account:?}");
    }
}

#[tokio::test]
async fn the_overlay_adds_no_function_that_would_lack_its_grants() {
    let shop = Shop::new().await;
    let functions = "SELECT count(*) FROM pg_proc WHERE proname LIKE 'idem%'";
    let before = shop.number(functions).await;
    shop.sql("SELECT idem_overlay()").await;
    assert_eq!(shop.number(functions).await, before);
}
