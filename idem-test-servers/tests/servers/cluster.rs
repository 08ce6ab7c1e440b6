//! Private servers from installed programs.

use idem_test_servers::{Cluster, Replication, until};

use crate::child::TestProcess;
use crate::{connect, value};

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn a_cluster_takes_settings_and_is_gone_when_dropped() {
    let cluster = Cluster::start(&[("fsync", "on"), ("cluster_name", r"it's a\b")]).unwrap();
    let (url, data_dir) = (cluster.url().to_owned(), cluster.data_dir().to_owned());
    let client = connect(&url).await.unwrap();
    assert_eq!(value::<String>(&client, "SHOW fsync").await, "on");
    assert_eq!(value::<String>(&client, "SHOW cluster_name").await, r"it's a\b");
    assert_eq!(value::<String>(&client, "SHOW max_connections").await, "300");
    assert_eq!(value::<String>(&client, "SHOW listen_addresses").await, "127.0.0.1");
    assert!(data_dir.join("PG_VERSION").exists());

    drop(cluster);

    assert!(!data_dir.parent().unwrap().exists());
    assert!(connect(&url).await.is_err());
}

#[test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
fn a_refused_setting_is_named() {
    let error = Cluster::start(&[("no_such_setting", "1")]).unwrap_err();
    assert!(error.to_string().contains("no_such_setting"), "{error:#}");
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn nothing_is_left_after_a_kill_during_start_up() {
    let mut process = TestProcess::spawn(&[("IDEM_TEST_POSTGRES_IMAGE", "")]);
    until("the cluster has a folder", async || process.has_files()).await;

    process.signal("KILL");

    until("the folder is gone", async || !process.has_files()).await;
}

async fn notes(cluster: &Cluster) -> i64 {
    value(&connect(cluster.url()).await.unwrap(), "SELECT count(*) FROM notes").await
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn a_synchronous_standby_delays_commits_and_has_them_when_promoted() {
    let primary = Cluster::start(&[]).unwrap();
    let standby = primary.standby(Replication::Synchronous).unwrap();
    let writer = connect(primary.url()).await.unwrap();
    let watcher = connect(primary.url()).await.unwrap();

    standby.crash().unwrap();
    let writing =
        tokio::spawn(async move { writer.batch_execute("CREATE TABLE notes AS SELECT 1").await });
    let waiting = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    until("the commit waits", async || value(&watcher, waiting).await).await;
    standby.resume().unwrap();
    writing.await.unwrap().unwrap();
    primary.crash().unwrap();
    standby.promote().unwrap();

    assert!(connect(primary.url()).await.is_err());
    let client = connect(standby.url()).await.unwrap();
    client.batch_execute("INSERT INTO notes VALUES (2)").await.unwrap();
    assert_eq!(notes(&standby).await, 2);
    let folders = [&primary, &standby].map(|it| it.data_dir().parent().unwrap().to_owned());
    drop((primary, standby));
    assert!(!folders.iter().any(|folder| folder.exists()));
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn a_restart_keeps_the_commits_that_an_asynchronous_standby_misses() {
    let primary = Cluster::start(&[]).unwrap();
    let client = connect(primary.url()).await.unwrap();
    client.batch_execute("CREATE TABLE notes AS SELECT 1").await.unwrap();
    let standby = primary.standby(Replication::Asynchronous).unwrap();

    standby.crash().unwrap();
    client.batch_execute("INSERT INTO notes VALUES (2)").await.unwrap();
    primary.restart().unwrap();

    assert!(client.batch_execute("SELECT 1").await.is_err());
    assert_eq!(notes(&primary).await, 2);
    primary.crash().unwrap();
    standby.resume().unwrap();
    standby.promote().unwrap();
    assert_eq!(notes(&standby).await, 1);
}
