//! Where a stage's database lives: a folder or some servers, which go when the stage ends.

use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use idem_test_servers::{Cluster, Watchdog};
use tokio::task::spawn_blocking;
use tokio_postgres::Config;

use super::books::Database;
use super::messages::Backend;

const PUBLISHING: [(&str, &str); 2] =
    [("wal_level", "logical"), ("wal_retrieve_retry_interval", "200ms")];

const CITUS: [(&str, &str); 7] = [
    ("shared_preload_libraries", "citus"),
    ("citus.enable_statistics_collection", "off"),
    ("citus.node_conninfo", "sslmode=disable"),
    ("citus.local_hostname", "127.0.0.1"),
    ("citus.shard_count", "4"),
    // Otherwise a slow poll opens a connection for each shard, which makes the next one slower.
    ("citus.max_adaptive_executor_pool_size", "1"),
    // By default, a commit that a crash left half done would keep its locks for a minute.
    ("citus.recover_2pc_interval", "1s"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Faults,
    /// The same, on a Citus coordinator with two workers.
    Citus,
    Failover,
    /// The ledger starts in format 1, and PostgreSQL can publish it.
    Upgrade,
}

pub struct Site {
    /// The first is the one that clients connect to. SQLite has none.
    pub servers: Vec<Arc<Cluster>>,
    _remove_folder: Option<Watchdog>,
}

impl Site {
    /// Gives an empty database too.
    pub async fn new(backend: Backend, purpose: Purpose) -> Result<(Self, Database)> {
        if backend == Backend::Sqlite {
            let (remove, address) = folder()?;
            let site = Self { servers: Vec::new(), _remove_folder: Some(remove) };
            return Ok((site, Database { backend, address }));
        }
        let (count, settings): (usize, &'static [(&str, &str)]) = match purpose {
            Purpose::Citus => (3, &CITUS),
            Purpose::Upgrade => (1, &PUBLISHING),
            Purpose::Faults | Purpose::Failover => (1, &[]),
        };
        let mut servers = Vec::new();
        for _ in 0..count {
            servers.push(Arc::new(spawn_blocking(move || Cluster::start(settings)).await??));
        }
        let mut nodes =
            Vec::from_iter(servers.iter().map(|it| Database { backend, address: it.url().into() }));
        if purpose == Purpose::Citus {
            join_nodes(&nodes).await?;
        }
        Ok((Self { servers, _remove_folder: None }, nodes.swap_remove(0)))
    }
}

/// Makes the first the coordinator of the others. They all get its password.
async fn join_nodes(nodes: &[Database]) -> Result<()> {
    let login: Config = nodes[0].address.parse()?;
    let password = str::from_utf8(login.get_password().context("the URL has no password")?)?;
    let set_up = format!(
        "ALTER ROLE postgres PASSWORD '{password}'; CREATE EXTENSION citus;
         INSERT INTO pg_dist_authinfo VALUES (0, 'postgres', 'password={password}')"
    );
    for (index, node) in nodes.iter().enumerate() {
        node.execute(&set_up).await?;
        let add = if index == 0 { "citus_set_coordinator_host" } else { "citus_add_node" };
        let port = node.address.parse::<Config>()?.get_ports()[0];
        nodes[0].execute(&format!("SELECT {add}('127.0.0.1', {port})")).await?;
    }
    Ok(())
}

/// A new folder's remover, and the path of a database in it.
fn folder() -> Result<(Watchdog, String)> {
    let folder = std::env::temp_dir().join(format!("idem-drill-{:016x}", fastrand::u64(..)));
    // A worker that has yet to notice the drill's end can add a file during the first try.
    let remove = Watchdog::spawn(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &folder)?;
    let created = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    created.with_context(|| format!("cannot create {folder:?}"))?;
    let path = folder.join("shop.db").to_str().context("TMPDIR is not UTF-8")?.to_owned();
    Ok((remove, path))
}
