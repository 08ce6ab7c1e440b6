//! Test databases, and the choice of their server.

use idem_test_servers::TestDatabase;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;

use crate::child::TestProcess;
use crate::{connect, value};

#[tokio::test]
async fn each_database_is_empty_utf8_and_separate() {
    let databases = tokio::join!(TestDatabase::new(), TestDatabase::new());
    let (first, second) = tokio::join!(databases.0.connect(), databases.1.connect());
    first.batch_execute("CREATE TABLE orders ()").await.unwrap();

    let tables = "SELECT count(*) FROM pg_stat_user_tables";
    assert_eq!(value::<i64>(&first, tables).await, 1);
    assert_eq!(value::<i64>(&second, tables).await, 0);
    assert_eq!(value::<String>(&second, "SHOW server_encoding").await, "UTF8");
}

#[tokio::test]
async fn dropping_inside_a_runtime_removes_a_database_in_use() {
    let database = TestDatabase::new().await;
    let url = database.url().to_owned();
    let client = connect(&url).await.unwrap();
    client.batch_execute("BEGIN; CREATE TABLE orders ()").await.unwrap();

    drop(database);

    assert_dropped(&url).await;
    assert!(client.batch_execute("COMMIT").await.is_err());
}

#[test]
fn a_database_outlives_its_runtime_and_drops_outside_any() {
    let database = Runtime::new().unwrap().block_on(TestDatabase::new());
    let url = database.url().to_owned();
    Runtime::new().unwrap().block_on(connect(&url)).unwrap();

    drop(database);

    Runtime::new().unwrap().block_on(assert_dropped(&url));
}

#[tokio::test]
async fn a_server_given_by_url_is_used_and_left_as_it_was() {
    let ours = TestDatabase::new().await;
    let mut process = TestProcess::spawn(&[("IDEM_TEST_POSTGRES_URL", ours.url())]);
    let url = process.url().unwrap();
    let started = "SELECT pg_postmaster_start_time()::text";
    let theirs: String = value(&connect(&url).await.unwrap(), started).await;

    process.finish();

    assert_dropped(&url).await;
    assert_eq!(value::<String>(&ours.connect().await, started).await, theirs);
}

#[test]
fn a_wrong_variable_is_named_and_not_passed_over() {
    let empty = tempfile::tempdir().unwrap();
    for (name, value) in [
        ("IDEM_TEST_POSTGRES_URL", "host=127.0.0.1 password=hunter2"),
        ("IDEM_TEST_POSTGRES_BIN", empty.path().to_str().unwrap()),
    ] {
        let mut process = TestProcess::spawn(&[("IDEM_TEST_POSTGRES_IMAGE", ""), (name, value)]);
        let message = process.url().unwrap_err();
        assert!(message.contains(name) && !message.contains("hunter2"), "{message}");
    }
}

async fn assert_dropped(url: &str) {
    let error = connect(url).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::INVALID_CATALOG_NAME));
}
