//! Where a request runs.

use futures_util::future::try_join_all;
use idem_core::{Begin, DeliveryError, Job, JobError, Message, Relay, Schedule, Steps, Worker};
use idem_postgres::tokio_postgres::IsolationLevel;

use super::*;

#[tokio::test]
#[ignore = "needs Citus"]
async fn one_accounts_request_commits_on_one_worker_in_one_phase() -> Result<()> {
    let shop = CitusShop::new().await?;
    shop.sql("SELECT recover_prepared_transactions()").await;
    let request = id("A7", "K1");
    let Begin::First(attempt) = shop.ledger.begin(&request, &5).await? else { panic!("replayed") };
    attempt.set_reference("order/1")?;
    attempt.enqueue_with("mail", "", Schedule::now().in_line("order/1"))?;
    let value = insert(&attempt, &request).await?;
    let busy = "run_command_on_workers($$SELECT count(*) FROM pg_stat_activity WHERE state = 'idle in transaction'$$)";
    assert_eq!(shop.count(&format!("{busy} WHERE result <> '0'")).await, 1);
    attempt.commit(&value).await?;

    let mut client = shop.ledger.store().pool().get().await?;
    let (mut tx, joined) = (client.transaction().await?, id("A7", "K2"));
    shop.ledger
        .execute_in(&mut tx, &joined, &5, async |tx| insert(tx.client(), &joined).await)
        .await?;
    tx.commit().await?;

    let batch = async |accounts: &[&str]| {
        let requests =
            Vec::from_iter(accounts.iter().map(|account| (id(account, &idem_core::new_key()), 5)));
        shop.ledger
            .execute_batch(&requests, async |_, fresh| Ok::<_, Error>(vec![(); fresh.len()]))
            .await
    };
    batch(&["A7", "A7"]).await?;
    assert_eq!(shop.count("pg_dist_transaction").await, 0);
    assert_eq!(shop.rows().await, (2, 4));
    batch(&["A1", "A2", "A3", "A4", "A5", "A6"]).await?;
    assert!(shop.count("pg_dist_transaction").await > 0, "two phases would not have shown");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn duplicates_through_different_nodes_make_one_order() -> Result<()> {
    let shop = CitusShop::new().await?;
    let mut entries = vec![shop.ledger.clone()];
    entries.extend(shop.schema.workers().await?.iter().map(|(_, url)| ledger(url)));
    for (number, first) in entries.iter().enumerate() {
        let request = id("A7", &format!("held-{number}"));
        let Begin::First(attempt) = first.begin(&request, &5).await? else { panic!("replayed") };
        let value = insert(&attempt, &request).await?;
        for entry in &entries {
            let answer = order(&entry.clone().with_wait(Duration::ZERO), &request).await;
            assert!(matches!(answer, Err(Error::InProgress { .. })), "{answer:?}");
        }
        let duplicates = try_join_all(entries.iter().map(|entry| order(entry, &request)));
        let (answers, _) = tokio::try_join!(duplicates, attempt.commit(&value))?;
        assert!(answers.iter().all(|answer| answer.replayed && answer.value == value));
    }
    for number in 0..100 {
        let request = id(&format!("A{number}"), "K1");
        let answers = try_join_all(entries.iter().map(|entry| order(entry, &request))).await?;
        assert_eq!(answers.iter().filter(|answer| !answer.replayed).count(), 1);
        assert!(answers.iter().all(|answer| answer.value == answers[0].value));
    }
    let orders = 100 + entries.len() as i64;
    assert_eq!(shop.rows().await, (orders, orders));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Citus"]
async fn a_request_that_could_not_be_atomic_is_refused() -> Result<()> {
    let (shop, request) = (CitusShop::new().await?, id("A7", "K1"));
    shop.sql("CREATE TABLE audit (note text)").await;
    let audited = async || {
        let handler = async |tx: &mut idem_core::Tx<PostgresStore>| {
            tx.batch_execute("INSERT INTO audit VALUES ('')").await.map_err(store_error)?;
            insert(tx, &request).await
        };
        shop.ledger.execute(&request, &5, handler).await
    };
    assert_refused(audited().await, "wrote to audit");

    let mut client = shop.ledger.store().pool().get().await?;
    let strict = client.build_transaction().isolation_level(IsolationLevel::RepeatableRead);
    let mut tx = strict.start().await?;
    let joined = shop.ledger.execute_in(&mut tx, &request, &5, async |_| Ok::<_, Error>(()));
    assert_refused(joined.await, "needs READ COMMITTED");
    tx.commit().await?;
    assert_eq!((shop.rows().await, shop.count("audit").await), ((0, 0), 0));

    shop.sql("SELECT citus_add_local_table_to_metadata('audit')").await;
    shop.sql("SELECT recover_prepared_transactions()").await;
    audited().await?;
    assert_eq!((shop.rows().await, shop.count("audit").await), ((1, 1), 1));
    assert!(shop.count("pg_dist_transaction").await > 0, "it did not take two phases");
    Ok(())
}

/// The receipt tells by the worker's transaction ids whether the handler left a savepoint open.
#[tokio::test]
#[ignore = "needs Citus"]
async fn a_savepoint_that_a_joined_handler_left_open_cannot_split_its_request() -> Result<()> {
    let shop = CitusShop::new().await?;
    let mut client = shop.ledger.store().pool().get().await?;
    let mut tx = client.transaction().await?;
    for (key, sql) in [("kept", ""), ("undone", "SAVEPOINT mine")] {
        let request = id("A7", key);
        tx.batch_execute("SAVEPOINT mine").await?;
        let order = shop.ledger.execute_in(&mut tx, &request, &5, async |tx| {
            tx.batch_execute(sql).await.map_err(store_error)?;
            insert(tx.client(), &request).await
        });
        order.await?;
    }
    tx.batch_execute("ROLLBACK TO mine").await?;
    tx.commit().await?;
    assert_eq!(shop.rows().await, (1, 1));
    Ok(())
}

/// A worker logs the text of a statement that fails.
#[tokio::test]
#[ignore = "needs Citus"]
async fn nothing_that_is_stored_is_in_the_text_of_a_workers_statement() -> Result<()> {
    const SECRET: &str = "secret";
    async fn steps(mut steps: Steps<PostgresStore>, secret: String) -> Result<String, JobError> {
        steps.local("one", async |_| Ok(secret.clone())).await?;
        steps.local("two", async |_| Ok(secret)).await
    }
    let secret = || Ok::<_, Error>(SECRET.to_owned());
    let shop = CitusShop::new().await?;
    for table in ["idem_requests", "idem_follow_ups", "idem_checkpoints"] {
        let unseen = format!("strpos(current_query(), encode('{SECRET}', 'hex')) = 0");
        shop.sql(&format!("ALTER TABLE {table} ADD CHECK ({unseen})")).await;
    }
    let keeping = shop.ledger.clone().with_payload_kept("create_order");
    // A worker ends a job with no local step in a statement of its own.
    let quick = Job::new("quick", async |_: Steps<PostgresStore>, secret: String| Ok(secret));
    // PostgreSQL plans a statement in another way from its sixth run.
    for round in 0..8 {
        let id = |key| id("A'7\\", &format!("{key}-{round}"));
        shop.ledger.execute(&id("plain"), SECRET, async |_| secret()).await?;
        let handler = async |tx: &mut idem_core::Tx<PostgresStore>| {
            tx.enqueue("mail", SECRET)?;
            tx.enqueue_with("mail", SECRET, Schedule::now().in_line("line")).and(secret())
        };
        keeping.execute(&id("kept"), SECRET, handler).await?;
        let batch = [(id("batch"), SECRET)];
        keeping.execute_batch(&batch, async |_, _| secret().map(|it| vec![it])).await?;
        keeping.run_job(&Job::new("create_order", steps), &id("job"), &secret()?).await?;

        let starting = async |tx: &mut idem_core::Tx<PostgresStore>| {
            tx.start_job(&Job::new("create_order", steps), &secret()?).and(secret())
        };
        keeping.execute(&id("starting"), SECRET, starting).await?;
        keeping
            .accept_job(
                &quick,
                &RequestId::new(id("job").scope().clone(), "quick", round.to_string())?,
                &secret()?,
            )
            .await?;

        let mut client = keeping.store().pool().get().await?;
        let mut tx = client.transaction().await?;
        keeping.execute_in(&mut tx, &id("joined"), SECRET, async |_| secret()).await?;
        tx.commit().await?;
    }
    let refuse = async |message: Message<String>| Err(DeliveryError::permanent(message.body));
    let dead = async || shop.count("idem_follow_ups WHERE state = 'dead'").await == 9;
    Relay::new(&keeping).topic("mail", refuse).run(until("the errors are stored", dead)).await;

    let ended = async || shop.count("idem_requests WHERE state = 'running'").await == 0;
    let worker = Worker::new(&keeping).job(&Job::new("create_order", steps)).job(&quick);
    worker.run(until("the jobs have ended", ended)).await;

    let json = format!("'\"{SECRET}\"'");
    assert_eq!(shop.count(&format!("idem_requests WHERE result = {json}")).await, 64);
    assert_eq!(shop.count(&format!("idem_follow_ups WHERE body = {json}")).await, 16);
    Ok(())
}
