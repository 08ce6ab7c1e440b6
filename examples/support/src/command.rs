//! An example's command line, output and exit status.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Arg, Command};
use idem::{postgres::PostgresStore, sqlite::SqliteStore};

use crate::{Database, Table};

/// Tells a story on the database that `--database` names, and prints its table. A generic story is
/// passed twice, once for each store.
pub fn run(
    about: &'static str,
    on_sqlite: impl AsyncFnOnce(Database<SqliteStore>) -> Result<Table>,
    on_postgres: impl AsyncFnOnce(Database<PostgresStore>) -> Result<Table>,
) -> ExitCode {
    match tell(about, on_sqlite, on_postgres) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", one_line(&error));
            ExitCode::FAILURE
        }
    }
}

fn tell(
    about: &'static str,
    on_sqlite: impl AsyncFnOnce(Database<SqliteStore>) -> Result<Table>,
    on_postgres: impl AsyncFnOnce(Database<PostgresStore>) -> Result<Table>,
) -> Result<()> {
    let location = database_argument(about)?;
    // Declared before the runtime, so that it is removed after the last connection has closed.
    let folder;
    let runtime = tokio::runtime::Runtime::new()?;
    let table = match location.as_deref().map(str::trim) {
        None => {
            folder = tempfile::tempdir().context("cannot make a temporary folder")?;
            runtime.block_on(on_sqlite(Database::sqlite(folder.path().join("example.db"))))
        }
        Some(url) if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
            runtime.block_on(on_postgres(Database::postgres(url)?))
        }
        // Taken for a path, a connection string would put its password in a file name or a message.
        Some(text) if text.is_empty() || text.contains("://") || text.contains("password=") => {
            bail!("--database takes the path of a SQLite file, or a postgres:// URL")
        }
        Some(path) => runtime.block_on(on_sqlite(Database::sqlite(path))),
    }?;
    write!(std::io::stdout(), "{about}\n\n{table}").context("cannot print the table")
}

fn database_argument(about: &'static str) -> Result<Option<String>> {
    let database = Arg::new("database")
        .long("database")
        .value_name("PATH or postgres:// URL")
        .help("Where to run, adding rows under new account names [default: a temporary file]");
    match Command::new("example").about(about).arg(database).try_get_matches() {
        Ok(mut matches) => Ok(matches.remove_one("database")),
        // clap's own message repeats the argument, which may hold a password.
        Err(error) if error.use_stderr() => {
            bail!("{}; the only option is --database <PATH or postgres:// URL>", error.kind())
        }
        Err(help) => help.exit(),
    }
}

/// The error and its causes, each said once.
fn one_line(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line.replace(char::is_control, " ")
}
