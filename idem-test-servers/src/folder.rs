//! A cluster's temporary folder, and the programs that run in it.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::random_token;
use crate::watchdog::Watchdog;

const PORT_ATTEMPTS: usize = 10;

// QUIT is an immediate shutdown. The server removes its pid file last, once its children are gone.
const STOP_AND_REMOVE: &str = r#"
    if read -r pid < "$1/data/postmaster.pid" && kill -QUIT "$pid"; then
        tries=0
        while [ -e "$1/data/postmaster.pid" ] && [ $((tries += 1)) -le 600 ]; do sleep 0.05; done
    fi
    rm -rf "$1""#;

/// The folder of one cluster, and the means to run PostgreSQL's programs in it.
#[derive(Debug)]
pub(crate) struct Folder {
    pub path: PathBuf,
    pub bin: PathBuf,
    pub password: String,
    /// The user and group to run as, if not our own.
    owner: Option<(u32, u32)>,
    watchdog: Watchdog,
}

impl Folder {
    pub(crate) fn create(bin: PathBuf, password: String) -> Result<Self> {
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
        let folder = Self { path, bin, password, owner, watchdog };
        folder.hand_over(&folder.path)?;
        Ok(folder)
    }

    fn hand_over(&self, path: &Path) -> io::Result<()> {
        self.owner.map_or(Ok(()), |(user, group)| chown(path, Some(user), Some(group)))
    }

    pub(crate) fn initialise(&self) -> Result<()> {
        let file = self.path.join("password");
        fs::write(&file, &self.password)?;
        self.hand_over(&file)?;
        // `trust` would give every local user a superuser. SCRAM hashes 4,096 times at each login, on
        // the server even for a plain password. `--auth-local=md5` stores an MD5 hash instead.
        self.run(
            "initdb",
            "--pgdata=data --username=postgres --auth-host=password --auth-local=md5 \
             --pwfile=password --encoding=UTF8 --locale=C --no-sync",
        )
    }

    /// Appends to the configuration, where the last mention of a setting wins.
    pub(crate) fn configure(&self, settings: &[(&str, &str)]) -> io::Result<()> {
        let mut file =
            OpenOptions::new().append(true).open(self.path.join("data/postgresql.conf"))?;
        settings.iter().try_for_each(|(name, value)| {
            let value = value.replace('\\', r"\\").replace('\'', "''");
            writeln!(file, "{name} = '{value}'")
        })
    }

    /// Starts the server. A port that was free a moment ago may be taken by the time it binds.
    pub(crate) fn listen(&self, mut next_port: impl FnMut() -> io::Result<u16>) -> Result<u16> {
        for _ in 0..PORT_ATTEMPTS {
            let port = next_port()?;
            self.configure(&[("port", &port.to_string())])?;
            if self.start()? {
                return Ok(port);
            }
        }
        bail!("PostgreSQL could not bind any of {PORT_ATTEMPTS} ports on 127.0.0.1")
    }

    /// Starts the server, unless its port is taken.
    pub(crate) fn start(&self) -> Result<bool> {
        let log_path = self.path.join("log");
        let earlier = fs::metadata(&log_path).map_or(0, |log| log.len());
        // Silent, because printing to a test that was killed would end pg_ctl too early.
        let Err(error) = self.run("pg_ctl", "start --pgdata=data --log=log --wait --silent") else {
            return Ok(true);
        };
        let log = fs::read(&log_path).unwrap_or_default();
        let log = String::from_utf8_lossy(log.get(earlier.try_into()?..).unwrap_or_default());
        ensure!(log.contains("could not bind"), "{error:#}\n{log}");
        Ok(false)
    }

    pub(crate) fn run(&self, program: &str, arguments: &str) -> Result<()> {
        self.output(program, arguments.split_whitespace()).map(drop)
    }

    pub(crate) fn output<'a>(
        &self,
        program: &str,
        arguments: impl Iterator<Item = &'a str>,
    ) -> Result<String> {
        let mut command = Command::new(self.bin.join(program));
        command.args(arguments).current_dir(&self.path);
        command.env("LC_ALL", "C").env("PGPASSWORD", &self.password);
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        self.watchdog.wait_for(&mut command)?;
        stdout_of(&mut command).map_err(|error| match self.owner {
            Some(_) => error.context(format!(
                "running as `nobody`, who must be able to reach {:?} and {:?}",
                self.bin, self.path
            )),
            None => error,
        })
    }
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
