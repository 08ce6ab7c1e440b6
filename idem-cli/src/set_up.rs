//! `migrate`, `distribute`, `schema` and `completions`.

use anyhow::{Context, Result, bail, ensure};
use clap::CommandFactory;
use clap_complete::Shell;
use idem::sqlite::SqliteStore;
use serde_json::json;

use crate::commands::{Dialect, Invocation};
use crate::connect::{self, Database};
use crate::output::Output;

pub async fn migrate(
    database: Database,
    create: bool,
    separate: bool,
    output: &Output,
) -> Result<()> {
    match database {
        Database::Sqlite(path) => {
            ensure!(!separate, "--separate is for PostgreSQL; a SQLite file has one ledger");
            if !create {
                connect::require_file(&path)?;
            }
            SqliteStore::open(path).await?;
        }
        Database::Postgres(url) if separate => {
            connect::postgres(&url).await?.migrate_separate().await?
        }
        Database::Postgres(url) => connect::postgres(&url).await?.migrate().await?,
    }
    output.answer(&json!({ "up_to_date": true }), "The ledger's tables are up to date.")
}

pub async fn distribute(database: Database, table: &str, output: &Output) -> Result<()> {
    let Database::Postgres(url) = database else {
        bail!("distribute needs a postgres:// URL, of a Citus coordinator")
    };
    let moved = connect::postgres(&url).await?.distribute(table).await?;
    let text = if moved {
        "The ledger is now distributed."
    } else {
        "The ledger was already distributed."
    };
    output.answer(&json!({ "distributed": true, "moved": moved }), text)
}

pub fn schema(
    dialect: Option<Dialect>,
    from: Option<i64>,
    database: Result<Database>,
    output: &Output,
) -> Result<()> {
    let implied = database.map(|database| match database {
        Database::Sqlite(_) => Dialect::Sqlite,
        Database::Postgres(_) => Dialect::Postgres,
    });
    let dialect = dialect.map_or(implied, Ok);
    let sql = match dialect.context("say `schema sqlite` or `schema postgres`")? {
        Dialect::Sqlite => from.map_or(Some(idem::sqlite::SCHEMA), idem::sqlite::upgrade_from),
        Dialect::Postgres => {
            from.map_or(Some(idem::postgres::SCHEMA), idem::postgres::upgrade_from)
        }
    };
    let sql = sql.context(
        "this version of idem knows no such format; idem 0.1 stored format 1, and 0.2 format 2",
    )?;
    output.answer(&json!({ "sql": sql }), sql)
}

pub fn completions(shell: Shell, output: &Output) -> Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Invocation::command(), "idem", &mut script);
    output.verbatim(script)
}
