//! Writing and loading the SQLite dump.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use idem::sqlite::SqliteStore;
use idem::sqlite::rusqlite::{Connection, functions::FunctionFlags};

use crate::shop::{READ_AT, WRITTEN_AT};
use crate::{Definitions, fill, output_of, replay, require_the_same};

pub async fn write(folder: &Path) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let file = temporary.path().join("shop.db");
    let owner = fill::every_state(open(&file, WRITTEN_AT).await?).await?;
    let rename = "UPDATE idem_requests
        SET journal = CAST(replace(CAST(journal AS TEXT), ?1, 'shop-1') AS BLOB)";
    Connection::open(&file)?.execute(rename, [owner])?;
    let dump = output_of(Command::new("sqlite3").arg(&file).arg(".dump"))?;
    Ok(fs::write(folder.join("sqlite.sql"), dump)?)
}

pub async fn check(folder: &Path) -> Result<()> {
    let (dump, temporary) = (folder.join("sqlite.sql"), tempfile::tempdir()?);
    let [loaded, fresh] = ["loaded.db", "fresh.db"].map(|name| temporary.path().join(name));
    Connection::open(&loaded)?.execute_batch(&fs::read_to_string(&dump)?)?;
    let store = open(&loaded, READ_AT).await?;
    SqliteStore::open(&fresh).await?;
    require_the_same(&dump, &definitions(&loaded)?, &definitions(&fresh)?)?;
    replay::every_state(store).await
}

async fn open(file: &Path, now: i64) -> Result<SqliteStore> {
    let stop_clock = move |connection: &Connection| {
        connection
            .create_scalar_function("idem_now", 0, FunctionFlags::SQLITE_UTF8, move |_| Ok(now))
    };
    Ok(SqliteStore::open_with(file, stop_clock).await?)
}

fn definitions(file: &Path) -> Result<Definitions> {
    let connection = Connection::open(file)?;
    let mut select =
        connection.prepare("SELECT name, sql FROM sqlite_schema WHERE sql NOT NULL")?;
    Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}
