//! From `--database` to a store. No error here quotes anything that could hold a password.

use std::error::Error as _;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use idem::postgres::PostgresStore;
use idem::postgres::deadpool_postgres::{Manager, Pool, PoolError};
use idem::postgres::tokio_postgres::{Config, NoTls, config::SslMode};
use idem::sqlite::SqliteStore;

use crate::secrets;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// Not `Debug`, since a URL can hold a password.
pub enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Database {
    pub fn new(argument: Option<OsString>) -> Result<Self> {
        let argument = argument.filter(|argument| !argument.is_empty()).context(
            "no database is named; give --database a SQLite path or a postgres:// URL, or set DATABASE_URL",
        )?;
        let is_url =
            |text: &&str| text.starts_with("postgres://") || text.starts_with("postgresql://");
        if let Some(url) = argument.to_str().filter(is_url) {
            return Ok(Self::Postgres(url.to_owned()));
        }
        ensure!(
            !secrets::is_doubtful(argument.as_ref()),
            "the database is neither an existing file nor a postgres:// URL (it is not shown, in case it holds a password); name a SQLite file by its plain path, or a server as postgres://USER:PASSWORD@HOST/NAME"
        );
        Ok(Self::Sqlite(argument.into()))
    }
}

/// A file that already has a ledger.
pub async fn sqlite(path: &Path) -> Result<SqliteStore> {
    require_file(path)?;
    Ok(SqliteStore::open_existing(path).await?)
}

pub fn require_file(path: &Path) -> Result<()> {
    ensure!(
        path.try_exists().with_context(|| format!("cannot open {path:?}"))?,
        "there is no file {path:?}; check the path, or start a new database with `idem migrate --create`"
    );
    Ok(())
}

/// A store whose server has answered.
pub async fn postgres(url: &str) -> Result<PostgresStore> {
    let config = parse(url)?;
    ensure!(
        matches!(config.get_ssl_mode(), SslMode::Disable | SslMode::Prefer),
        "the URL requires TLS, which this command does not support"
    );
    let limit = config.get_connect_timeout().copied().unwrap_or(CONNECT_LIMIT);
    let pool = Pool::builder(Manager::new(config, NoTls)).build()?;
    // The driver's own timeout covers the socket only, and not a server that accepts and is silent.
    let cause = match tokio::time::timeout(limit, pool.get()).await {
        Ok(Ok(_)) => return Ok(PostgresStore::new(pool)),
        Ok(Err(PoolError::Backend(error))) => error.into(),
        Ok(Err(error)) => error.into(),
        Err(_) => anyhow!("it did not answer in {limit:?}"),
    };
    Err(cause.context("cannot connect to PostgreSQL"))
}

fn parse(url: &str) -> Result<Config> {
    const BAD: &str = "the PostgreSQL URL is not valid";
    const FORM: &str = "write postgres://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, with any @, & or % in the password as %40, %26 or %25";
    // The driver would take the rest of the password for a host, and look that up.
    ensure!(url.matches('@').count() < 2, "{BAD}: it has more than one @; {FORM}");
    let config: Config = match url.parse() {
        Ok(config) => config,
        Err(error) => match error.source().map(ToString::to_string) {
            // This one names an option from a fixed list. The others can quote the URL.
            Some(cause) if cause.starts_with("invalid value for") => {
                bail!("{BAD}: {cause}; {FORM}")
            }
            _ => bail!("{BAD}: it has an unknown option, or a broken one; {FORM}"),
        },
    };
    // The server's errors quote both names.
    let names = [config.get_user(), config.get_dbname()];
    ensure!(
        !names.iter().flatten().any(|name| name.contains('=')),
        "{BAD}: an option has run into the name of the user or the database; {FORM}"
    );
    Ok(config)
}
