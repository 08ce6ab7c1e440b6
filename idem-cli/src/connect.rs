//! From `--database` to a store. No error here quotes anything that could contain a password.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use idem::postgres::{PostgresStore, deadpool_postgres::PoolError, pool_builder};
use idem::sqlite::SqliteStore;

use crate::secrets::may_contain_password;

/// Not `Debug`, since a URL can contain a password.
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
            !may_contain_password(&argument),
            "the database is neither an existing file nor a postgres:// URL (it is not shown, in case it contains a password); name a SQLite file by its plain path, or a server as postgres://USER:PASSWORD@HOST/NAME"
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
    let pool = pool_builder(url)?.build()?;
    let cause = match (pool.get().await, pool.timeouts().create) {
        (Ok(_), _) => return Ok(PostgresStore::new(pool)),
        (Err(PoolError::Backend(error)), _) => error.into(),
        (Err(PoolError::Timeout(_)), Some(limit)) => anyhow!("it did not answer in {limit:?}"),
        (Err(error), _) => error.into(),
    };
    Err(cause.context("cannot connect to PostgreSQL"))
}
