//! A throwaway server made from installed programs.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::folder::Folder;
use crate::polling::block_until;
use crate::{installed, random_token};

/// Durability is traded for speed, since the data never outlives the process.
pub(crate) const FAST_SETTINGS: [(&str, &str); 3] =
    [("fsync", "off"), ("full_page_writes", "off"), ("max_connections", "300")];

pub(crate) const INSTALL_HINT: &str = "install the PostgreSQL server (`apt install postgresql`, \
    `dnf install postgresql-server` or `brew install postgresql@18`), and set \
    IDEM_TEST_POSTGRES_BIN to its bin folder if that is in an unusual place";

/// A private PostgreSQL server in a temporary folder, listening on 127.0.0.1.
///
/// It is stopped and its folder removed when the value drops or the process ends, however it ends.
/// PostgreSQL refuses to run as root, so root's clusters run as `nobody`.
#[derive(Debug)]
pub struct Cluster {
    url: String,
    data_dir: PathBuf,
    port: u16,
    folder: Folder,
}

/// Whether a primary's commits wait for its standby.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replication {
    /// They wait, for as long as the standby is down.
    Synchronous,
    /// They do not, so a failover can lose the latest.
    Asynchronous,
}

impl Cluster {
    /// Creates a UTF-8 cluster and blocks until it accepts connections.
    ///
    /// `settings` are `postgresql.conf` names and values. They override the defaults: `fsync` and
    /// `full_page_writes` off, and 300 connections.
    ///
    /// # Errors
    ///
    /// If no server is installed, or it does not start; the error then quotes its log.
    pub fn start(settings: &[(&str, &str)]) -> Result<Self> {
        let bin = installed::find()?
            .with_context(|| format!("found no PostgreSQL programs: {INSTALL_HINT}"))?;
        Self::start_from(bin, settings, free_port)
    }

    /// The `postgres://` URL of the `postgres` database, as its superuser.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The server's data folder.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Stops the server at once, as a crash would, and keeps its data. Blocks until it is down.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn crash(&self) -> Result<()> {
        self.folder.run("pg_ctl", "stop --pgdata=data --mode=immediate --wait --silent")
    }

    /// Starts a crashed server on the same port, and blocks until it accepts connections. A standby
    /// then catches up with its primary.
    ///
    /// # Errors
    ///
    /// If it is running, or does not start.
    pub fn resume(&self) -> Result<()> {
        // While the server was down, an outgoing connection may have been given its port.
        block_until("the server's port is free again", || self.folder.start())
    }

    /// [`crash`](Self::crash), then [`resume`](Self::resume).
    ///
    /// # Errors
    ///
    /// As those.
    pub fn restart(&self) -> Result<()> {
        self.crash()?;
        self.resume()
    }

    /// Copies this server to a read-only standby with the same settings and password, and blocks
    /// until that is streaming. A synchronous one takes the place of any earlier synchronous one.
    /// This server keeps the WAL that a standby has yet to fetch, even if that has been dropped.
    ///
    /// # Errors
    ///
    /// If this server is down, or the standby does not start.
    pub fn standby(&self, replication: Replication) -> Result<Self> {
        let name = format!("standby_{}", random_token());
        let folder = Folder::create(self.folder.bin.clone(), self.folder.password.clone())?;
        let copy = format!(
            "--dbname={} --pgdata=data --checkpoint=fast --no-sync --no-manifest \
             --write-recovery-conf --create-slot --slot={name}",
            self.address()
        );
        folder.run("pg_basebackup", &copy)?;
        // Once promoted, it must not wait for a standby of the old primary.
        folder.configure(&[("cluster_name", &name), ("synchronous_standby_names", "")])?;
        let standby = Self::listening(folder, free_port)?;
        let mut wanted = "async";
        if replication == Replication::Synchronous {
            self.folder.configure(&[("synchronous_standby_names", &name)])?;
            self.folder.run("pg_ctl", "reload --pgdata=data --silent")?;
            wanted = "sync";
        }
        let state = format!(
            "SELECT sync_state FROM pg_stat_replication \
             WHERE application_name = '{name}' AND state = 'streaming'"
        );
        block_until("the standby is streaming", || Ok(self.ask(&state)? == wanted))?;
        // Commits start to wait only when the checkpointer has read the setting.
        self.ask("CHECKPOINT")?;
        Ok(standby)
    }

    /// Makes a running standby a primary with no standby, on its own port, and blocks until it
    /// accepts writes. It keeps what it had received. Crash the old primary first.
    ///
    /// # Errors
    ///
    /// If it is down, or is no standby.
    pub fn promote(&self) -> Result<()> {
        self.folder.run("pg_ctl", "promote --pgdata=data --wait --silent")?;
        // pg_ctl watches the control file, which changes a moment before writes are allowed.
        block_until(
            "the standby is promoted",
            || Ok(self.ask("SELECT pg_is_in_recovery()")? == "f"),
        )
    }

    /// The URL without its password, which other users could read from a command line.
    fn address(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.port)
    }

    fn ask(&self, sql: &str) -> Result<String> {
        let arguments = ["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql];
        Ok(self
            .folder
            .output("psql", arguments.into_iter().chain([&*self.address()]))?
            .trim()
            .into())
    }

    fn start_from(
        bin: PathBuf,
        settings: &[(&str, &str)],
        next_port: impl FnMut() -> io::Result<u16>,
    ) -> Result<Self> {
        let folder = Folder::create(bin, random_token())?;
        folder.initialise()?;
        folder.configure(&[("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")])?;
        folder.configure(&FAST_SETTINGS)?;
        folder.configure(settings)?;
        Self::listening(folder, next_port)
    }

    fn listening(folder: Folder, next_port: impl FnMut() -> io::Result<u16>) -> Result<Self> {
        let port = folder.listen(next_port)?;
        Ok(Self {
            url: format!("postgres://postgres:{}@127.0.0.1:{port}/postgres", folder.password),
            data_dir: folder.path.join("data"),
            port,
            folder,
        })
    }
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
    fn a_port_that_was_taken_meanwhile_is_replaced() {
        let rival = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let taken = rival.local_addr().unwrap().port();
        let mut first = Some(taken);
        let bin = installed::find().unwrap().expect(INSTALL_HINT);

        let cluster =
            Cluster::start_from(bin, &[], || first.take().map_or_else(free_port, Ok)).unwrap();

        let port = url::Url::parse(cluster.url()).unwrap().port().unwrap();
        assert_ne!(port, taken);
        std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    }
}
