//! PostgreSQL servers and network faults for idem's own tests, on Unix.
//!
//! A test asks for a [`TestDatabase`], and puts a [`Proxy`] in front of it to lose or delay
//! traffic. One that must configure or crash a whole server starts its own [`Cluster`].
//!
//! # Which server is used
//!
//! The test databases of one process share a server: the first of these that applies.
//!
//! | when | server |
//! |---|---|
//! | `IDEM_TEST_POSTGRES_URL` is set | that one: a `postgres://` URL without TLS, whose user may create databases and roles |
//! | `IDEM_TEST_POSTGRES_IMAGE` is set | a container of that image |
//! | `IDEM_TEST_POSTGRES_BIN` is set | a [`Cluster`] from the programs in that folder |
//! | PostgreSQL is installed | a [`Cluster`] from the installed programs |
//! | otherwise | a container of `postgres:18` |
//!
//! A container needs this crate's feature `docker`, which `--workspace --all-features` turns on.
//!
//! Clusters and containers listen on 127.0.0.1 only, and are removed moments after the process
//! ends, even if it is killed. On a server given by URL, a killed process leaves the databases it
//! had open; their names start with `idem_test_`.

mod citus;
mod client;
mod cluster;
#[cfg(feature = "docker")]
mod container;
mod database;
mod folder;
mod installed;
mod polling;
mod pooler;
mod proxy;
mod server;
mod tls;
mod watchdog;

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

pub use citus::CitusSchema;
pub use client::connect;
pub use cluster::{Cluster, Replication};
pub use database::TestDatabase;
pub use polling::{try_until, until};
pub use pooler::Pooler;
pub use proxy::{Fault, Proxy};
pub use tls::TlsCluster;
pub use watchdog::Watchdog;

/// Runs what must go on while a test's own runtime is blocked, paused or gone.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("test-servers")
        .enable_all()
        .build()
        .expect("cannot start a background runtime")
});

/// Sixteen hex digits for names and passwords, which a seeded test cannot make repeat.
fn random_token() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// The value of an environment variable, unless it is unset or empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
