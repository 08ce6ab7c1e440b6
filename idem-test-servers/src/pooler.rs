//! A throwaway PgBouncer in front of a test database.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::Config;
use url::Url;

use crate::polling::block_until;
use crate::random_token;
use crate::watchdog::Watchdog;

const PORT_ATTEMPTS: usize = 10;
const STOP_AND_REMOVE: &str = r#"read -r pid < "$1/pid" && kill -KILL "$pid"; rm -rf "$1""#;

/// PgBouncer on 127.0.0.1 in transaction mode, with its defaults for everything else.
///
/// It is stopped when the value drops or the process ends, however it ends. PgBouncer refuses to
/// run as root, so root's runs as `nobody`.
#[derive(Debug)]
pub struct Pooler {
    url: Url,
    folder: PathBuf,
    process: Option<Child>,
    _watchdog: Watchdog,
}

impl Pooler {
    /// Starts a pooler for the database that `url` names, and blocks until it listens.
    ///
    /// # Panics
    ///
    /// If PgBouncer is not installed, or does not start; the message then quotes its log.
    pub fn start(url: &str) -> Self {
        Self::start_with(url, "")
            .unwrap_or_else(|error| panic!("cannot start PgBouncer: {error:#}"))
    }

    /// The URL given to [`start`](Self::start), through the pooler.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// [`start`](Self::start), with more lines for the `[pgbouncer]` section.
    ///
    /// # Errors
    ///
    /// Where that panics.
    pub fn start_with(server: &str, settings: &str) -> Result<Self> {
        let folder = path::absolute(env::temp_dir())?.join(format!("idem-pool-{}", random_token()));
        let _watchdog = Watchdog::spawn(STOP_AND_REMOVE, &folder).context("cannot run /bin/sh")?;
        DirBuilder::new().mode(0o700).create(&folder)?;
        let as_root = folder.metadata()?.uid() == 0;
        let mut pooler = Self { url: server.parse()?, folder, process: None, _watchdog };

        // A port that was free a moment ago may be taken by the time it binds.
        for _ in 0..PORT_ATTEMPTS {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            pooler.configure(port, as_root, settings)?;
            if pooler.listen()? {
                pooler.url.set_host(Some("127.0.0.1"))?;
                pooler.url.set_port(Some(port)).ok().context("the URL takes no port")?;
                return Ok(pooler);
            }
        }
        bail!("it could not bind any of {PORT_ATTEMPTS} ports on 127.0.0.1")
    }

    fn configure(&self, port: u16, as_root: bool, more: &str) -> Result<()> {
        let login: Config = self.url.as_str().parse()?;
        let user = login.get_user().context("the URL has no user")?;
        let password = str::from_utf8(login.get_password().context("the URL has no password")?)?;
        let [user, password] = [user, password].map(|text| text.replace('"', "\"\""));
        fs::write(self.folder.join("users"), format!("\"{user}\" \"{password}\"\n"))?;

        let host = self.url.host_str().context("the URL has no host")?;
        let mut settings = format!(
            "[databases]\n* = host={host} port={}\n\
             [pgbouncer]\npool_mode = transaction\nauth_file = users\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n{more}\n",
            self.url.port().unwrap_or(5432)
        );
        if as_root {
            settings += "user = nobody\n";
            let chown = Command::new("chown").args(["-R", "nobody"]).arg(&self.folder).status()?;
            ensure!(chown.success(), "cannot hand {:?} to `nobody`", self.folder);
        }
        Ok(fs::write(self.folder.join("pgbouncer.ini"), settings)?)
    }

    /// `false` if the port was taken.
    fn listen(&mut self) -> Result<bool> {
        let log_path = self.folder.join("log");
        let process = Command::new("pgbouncer")
            .arg("pgbouncer.ini")
            .current_dir(&self.folder)
            // Debian puts it where only root's path looks.
            .env("PATH", format!("{}:/usr/sbin", env::var("PATH")?))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log_path)?)
            .spawn()
            .context("install it (`apt install pgbouncer` or `brew install pgbouncer`)")?;
        let process = self.process.insert(process);
        fs::write(self.folder.join("pid"), format!("{}\n", process.id()))?;

        let mut ended = false;
        let waited = block_until("it listens", || {
            ended = process.try_wait()?.is_some();
            Ok(ended || fs::read_to_string(&log_path)?.contains("process up"))
        });
        let log = fs::read_to_string(&log_path)?;
        waited.with_context(|| log.clone())?;
        ensure!(!ended || log.contains("cannot listen"), "{log}");
        Ok(!ended)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // Once the process has been waited for, its id may be another's.
        let _ = fs::remove_file(self.folder.join("pid"));
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
