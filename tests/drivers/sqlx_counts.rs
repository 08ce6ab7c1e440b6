//! What the backends assume of sqlx's transaction manager, which is exempt from semver. None of it
//! depends on how often a dropped `begin` rolls back.

use anyhow::Result;
use futures_util::FutureExt;
use idem_test_servers::{Proxy, TestDatabase};
use sqlx::postgres::PgTransactionManager as Postgres;
use sqlx::sqlite::SqliteTransactionManager as Sqlite;
use sqlx::{Connection, Executor, PgConnection, SqlSafeStr, SqliteConnection};
use sqlx_core::transaction::TransactionManager;

const TABLE: &str = "CREATE TABLE notes (n bigint)";
const COUNT: &str = "SELECT count(*) FROM notes";
const NOTE: &str = "INSERT INTO notes VALUES (1)";

async fn connect() -> Result<(TestDatabase, Proxy, PgConnection)> {
    let database = TestDatabase::new().await;
    let proxy = Proxy::start(database.url()).await;
    let mut connection = PgConnection::connect(proxy.url()).await?;
    connection.execute(TABLE).await?;
    Ok((database, proxy, connection))
}

async fn notes(connection: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar(COUNT).fetch_one(connection).await?)
}

#[tokio::test]
async fn the_manager_keeps_the_count_that_a_nested_begin_goes_by() -> Result<()> {
    let (_database, _proxy, mut connection) = connect().await?;
    Postgres::begin(&mut connection, Some("BEGIN; SELECT 1".into_sql_str())).await?;
    connection.execute(NOTE).await?;
    let nested = connection.begin().await?;
    assert_eq!(Postgres::get_transaction_depth(&nested), 2);
    nested.rollback().await?;
    Postgres::commit(&mut connection).await?;
    assert_eq!(
        (Postgres::get_transaction_depth(&connection), notes(&mut connection).await?),
        (0, 1)
    );
    Ok(())
}

#[tokio::test]
async fn start_rollback_counts_at_once_and_shows_in_should_flush_until_it_is_sent() -> Result<()> {
    let (_database, _proxy, mut connection) = connect().await?;
    Postgres::begin(&mut connection, None).await?;
    connection.execute(NOTE).await?;
    assert!(!connection.should_flush());
    Postgres::start_rollback(&mut connection);
    assert_eq!(
        (Postgres::get_transaction_depth(&connection), connection.should_flush()),
        (0, true)
    );
    assert_eq!((notes(&mut connection).await?, connection.should_flush()), (0, false));
    Ok(())
}

#[tokio::test]
async fn one_poll_of_begin_queues_its_statement_and_counts_it() -> Result<()> {
    let (_database, proxy, mut connection) = connect().await?;
    proxy.pause_replies_after(0);
    let statement = "BEGIN; INSERT INTO notes VALUES (1)".into_sql_str();
    let mut beginning = Box::pin(Postgres::begin(&mut connection, Some(statement)));
    assert!(beginning.as_mut().now_or_never().is_none());
    std::mem::forget(beginning);
    proxy.release_replies();
    assert_eq!(
        (Postgres::get_transaction_depth(&connection), notes(&mut connection).await?),
        (1, 1)
    );
    Ok(())
}

#[tokio::test]
async fn a_begin_that_is_dropped_after_one_poll_passes_its_error_to_the_next_statement()
-> Result<()> {
    let (_database, proxy, mut connection) = connect().await?;
    proxy.pause_replies_after(0);
    let failing = Postgres::begin(&mut connection, Some("SELECT 1 / 0".into_sql_str()));
    assert!(failing.now_or_never().is_none());
    proxy.release_replies();
    assert!(notes(&mut connection).await.is_err());
    Ok(())
}

#[tokio::test]
async fn ping_reports_an_unread_error_and_then_the_connection_is_in_step() -> Result<()> {
    let (_database, proxy, mut connection) = connect().await?;
    proxy.pause_replies_after(0);
    assert!(connection.execute("SELECT 1 / 0").now_or_never().is_none());
    proxy.release_replies();
    assert!(matches!(connection.ping().await, Err(sqlx::Error::Database(_))));
    connection.ping().await?;
    assert_eq!(notes(&mut connection).await?, 0);
    Ok(())
}

#[tokio::test]
async fn on_sqlite_ping_settles_the_count_and_only_the_manager_changes_it() -> Result<()> {
    let mut connection = SqliteConnection::connect("sqlite::memory:").await?;
    Sqlite::begin(&mut connection, None).await?;
    Sqlite::begin(&mut connection, None).await?;
    Sqlite::start_rollback(&mut connection);
    connection.ping().await?;
    assert_eq!(Sqlite::get_transaction_depth(&connection), 1);
    connection.execute("ROLLBACK").await?;
    assert_eq!(Sqlite::get_transaction_depth(&connection), 1);
    assert!(Sqlite::commit(&mut connection).await.is_err());
    Ok(())
}
