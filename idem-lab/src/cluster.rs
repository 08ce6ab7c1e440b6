//! A throwaway server made from installed programs.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::watchdog::Watchdog;
use crate::{installed, random_token};

/// Durability is traded for speed, since the data never outlives the process.
pub(crate) const FAST_SETTINGS: [(&str, &str); 3] =
    [("fsync", "off"), ("full_page_writes", "off"), ("max_connections", "300")];

pub(crate) const INSTALL_HINT: &str = "install the PostgreSQL server (`apt install postgresql`, \
    `dnf install postgresql-server` or `brew install postgresql@18`), and set \
    IDEM_TEST_POSTGRES_BIN to its bin folder if that is in an unusual place";

const PORT_ATTEMPTS: usize = 10;

// QUIT is an immediate shutdown. The server removes its pid file last, once its children are gone.
const STOP_AND_REMOVE: &str = r#"
    if read -r pid < "$1/data/postmaster.pid" && kill -QUIT "$pid"; then
        tries=0
        while [ -e "$1/data/postmaster.pid" ] && [ $((tries += 1)) -le 600 ]; do sleep 0.05; done
    fi
    rm -rf "$1""#;

/// A private PostgreSQL server in a temporary folder, listening on 127.0.0.1.
///
/// It is stopped and its folder removed when the value drops or the process ends, however it ends.
/// PostgreSQL refuses to run as root, so root's clusters run as `nobody`.
#[derive(Debug)]
pub struct Cluster {
    url: String,
    data_dir: PathBuf,
    _folder: Folder,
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

    fn start_from(
        bin: PathBuf,
        settings: &[(&str, &str)],
        next_port: impl FnMut() -> io::Result<u16>,
    ) -> Result<Self> {
        let folder = Folder::create(bin)?;
        let password = random_token();
        folder.initialise(&password)?;
        folder.configure(&[("listen_addresses", "127.0.0.1"), ("unix_socket_directories", "")])?;
        folder.configure(&FAST_SETTINGS)?;
        folder.configure(settings)?;
        let port = folder.listen(next_port)?;
        Ok(Self {
            url: format!("postgres://postgres:{password}@127.0.0.1:{port}/postgres"),
            data_dir: folder.path.join("data"),
            _folder: folder,
        })
    }
}

/// The folder of one cluster, and the means to run PostgreSQL's programs in it.
#[derive(Debug)]
struct Folder {
    path: PathBuf,
    bin: PathBuf,
    /// The user and group to run as, if not our own.
    owner: Option<(u32, u32)>,
    watchdog: Watchdog,
}

impl Folder {
    fn create(bin: PathBuf) -> Result<Self> {
        let owner = match id(&["-u"])? {
            0 => Some((id(&["-u", "nobody"])?, id(&["-g", "nobody"])?)),
            _ => None,
        };
        let path =
            path::absolute(std::env::temp_dir())?.join(format!("idem-pg-{}", random_token()));
        // First, so that the folder never exists unwatched.
        let watchdog = Watchdog::spawn(STOP_AND_REMOVE, &path).context("cannot run /bin/sh")?;
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .with_context(|| format!("cannot create {path:?}"))?;
        let folder = Self { path, bin, owner, watchdog };
        folder.hand_over(&folder.path)?;
        Ok(folder)
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }

    fn initialise(&self, password: &str) -> Result<()> {
        let file = self.path.join("password");
        fs::write(&file, password)?;
        self.hand_over(&file)?;
        // `trust` would give every local user a superuser; SCRAM is slow in a debug build.
        self.run(
            "initdb",
            "--pgdata=data --username=postgres --auth=password --pwfile=password \
             --encoding=UTF8 --locale=C --no-sync",
        )
    }

    /// Appends to the configuration, where the last mention of a setting wins.
    fn configure(&self, settings: &[(&str, &str)]) -> io::Result<()> {
        let mut file =
            OpenOptions::new().append(true).open(self.path.join("data/postgresql.conf"))?;
        settings.iter().try_for_each(|(name, value)| {
            let value = value.replace('\\', r"\\").replace('\'', "''");
            writeln!(file, "{name} = '{value}'")
        })
    }

    /// Starts the server. A port that was free a moment ago may be taken by the time it binds.
    fn listen(&self, mut next_port: impl FnMut() -> io::Result<u16>) -> Result<u16> {
        let log_path = self.path.join("log");
        for _ in 0..PORT_ATTEMPTS {
            let port = next_port()?;
            self.configure(&[("port", &port.to_string())])?;
            // Silent, because printing to a test that was killed would end pg_ctl too early.
            let Err(error) = self.run("pg_ctl", "start --pgdata=data --log=log --wait --silent")
            else {
                return Ok(port);
            };
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            ensure!(log.contains("could not bind"), "{error:#}\n{log}");
            fs::remove_file(&log_path)?;
        }
        bail!("PostgreSQL could not bind any of {PORT_ATTEMPTS} ports on 127.0.0.1")
    }

    fn run(&self, program: &str, arguments: &str) -> Result<()> {
        let mut command = Command::new(self.bin.join(program));
        command.args(arguments.split_whitespace()).current_dir(&self.path).env("LC_ALL", "C");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        self.watchdog.wait_for(&mut command)?;
        stdout_of(&mut command).map(drop).map_err(|error| match self.owner {
            Some(_) => error.context(format!(
                "running as `nobody`, who must be able to reach {:?} and {:?}",
                self.bin, self.path
            )),
            None => error,
        })
    }
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn id(arguments: &[&str]) -> Result<u32> {
    Ok(stdout_of(Command::new("id").args(arguments))?.trim().parse()?)
}

fn stdout_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("cannot run {program:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program:?} failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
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
