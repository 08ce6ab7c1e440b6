//! What the examples rely on, and their own stories would not notice.

use anyhow::Result;
use example_support::{Database, Sql, Store, overlap};
use idem::{Ledger, RequestId, Scope, Tx};

#[tokio::test]
async fn parameters_bind_by_number_in_a_spawned_handler_on_sqlite() -> Result<()> {
    let folder = tempfile::tempdir()?;
    parameters_bind_by_number_in_a_spawned_handler(Database::sqlite(folder.path().join("a.db")))
        .await
}

#[tokio::test]
async fn parameters_bind_by_number_in_a_spawned_handler_on_postgres() -> Result<()> {
    let database = idem_test_servers::TestDatabase::new().await;
    parameters_bind_by_number_in_a_spawned_handler(Database::postgres(database.url())?).await
}

async fn parameters_bind_by_number_in_a_spawned_handler(
    database: Database<impl Store>,
) -> Result<()> {
    const TEXT: &str = "it's $1; --";
    async fn write(tx: &mut Tx<impl Store>) -> Result<i64> {
        tx.run("INSERT INTO notes VALUES ($2, $1, NULL)", &[&TEXT, &i64::MAX]).await?;
        tx.number("SELECT count(*) FROM notes", &[]).await
    }

    let rows = tokio::spawn(async move {
        let ledger = Ledger::new(database.open().await?);
        ledger.store().run("CREATE TABLE notes (id BIGINT, body TEXT, extra TEXT)", &[]).await?;
        let id = RequestId::new(Scope::account("A7"), "write", "K1")?;
        assert_eq!(ledger.execute(&id, &(), async |tx| write(tx).await).await?.value, 1);
        ledger.store().rows::<(i64, String, Option<String>)>("SELECT * FROM notes", &[]).await
    });
    assert_eq!(rows.await??, [(i64::MAX, TEXT.to_owned(), None)]);
    Ok(())
}

#[tokio::test]
async fn attempts_that_did_not_overlap_are_an_error() {
    let never_pauses = overlap(async |_| Ok(()), async { Ok(()) }).await;
    assert!(never_pauses.unwrap_err().to_string().contains("finished before"));

    let never_waits = overlap(
        async |pause| {
            pause.until_the_other_waits().await;
            Ok(())
        },
        async { Ok(()) },
    );
    assert!(never_waits.await.unwrap_err().to_string().contains("did not wait"));
}
