//! Private servers from installed programs.

use idem_lab::Cluster;

use crate::child::TestProcess;
use crate::{connect, eventually, value};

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
    eventually("the cluster has a folder", async || process.has_files()).await;

    process.signal("KILL");

    eventually("the folder is gone", async || !process.has_files()).await;
}
