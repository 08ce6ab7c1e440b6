//! Writing and loading the SQLite dump.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use idem::sqlite::rusqlite::{Connection, functions::FunctionFlags};
use idem::sqlite::{SqliteStore, upgrade_from};

use crate::shop::{READ_AT, WRITTEN_AT};
use crate::{Definitions, Upgrade, fill, output_of, replay, require_the_same};

/// No pragma shows a table's checks and collations, so they are counted in its text.
const DEFINITIONS: &str = "
    SELECT name, sql FROM sqlite_schema WHERE type IN ('index', 'trigger') AND sql NOT NULL
    UNION ALL
    SELECT t.name, json_array(wr, strict, length(sql) - length(replace(replace(sql, 'CHECK', ''), 'COLLATE', '')))
    FROM pragma_table_list t JOIN sqlite_schema s USING (name) WHERE s.type = 'table'
    UNION ALL
    SELECT t.name || '.' || c.name, json_array(c.type, c.[notnull], dflt_value, pk, hidden)
    FROM sqlite_schema t, pragma_table_xinfo(t.name) c WHERE t.type = 'table'
    UNION ALL
    SELECT i.name, json_group_array(c.name ORDER BY seqno)
    FROM sqlite_schema i, pragma_index_info(i.name) c WHERE i.sql IS NULL GROUP BY i.name";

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

pub async fn check(folder: &Path, format: i64, way: Upgrade) -> Result<()> {
    let (dump, temporary) = (folder.join("sqlite.sql"), tempfile::tempdir()?);
    let [loaded, fresh] = ["loaded.db", "fresh.db"].map(|name| temporary.path().join(name));
    let theirs = Connection::open(&loaded)?;
    theirs.execute_batch(&fs::read_to_string(&dump)?)?;
    theirs
        .execute_batch("PRAGMA journal_mode = WAL; CREATE VIEW broken AS SELECT * FROM dropped")?;
    if way != Upgrade::Migrate {
        // With no cache, the unfinished upgrade reaches the log.
        theirs.execute_batch("PRAGMA cache_size = 0; BEGIN")?;
        theirs.execute_batch(upgrade_from(format).unwrap())?;
        theirs.cache_flush()?;
    }
    let loaded = match way {
        Upgrade::Migrate => loaded,
        Upgrade::ExportedSql => {
            theirs.execute_batch("COMMIT")?;
            SqliteStore::open_existing(&loaded).await.map(|_| loaded)?
        }
        Upgrade::AfterAKill => {
            let left = temporary.path().join("killed.db");
            for file in ["db", "db-wal"] {
                fs::copy(loaded.with_extension(file), left.with_extension(file))?;
            }
            let refusal = SqliteStore::open_existing(&left).await.unwrap_err();
            assert!(refusal.to_string().contains("earlier version"), "{refusal}");
            left
        }
    };
    drop(theirs);
    let opening = || open(&loaded, READ_AT);
    let (store, ..) = tokio::try_join!(opening(), opening(), opening())?;
    SqliteStore::open(&fresh).await?;
    require_the_same(&dump, &definitions(&loaded)?, &definitions(&fresh)?)?;
    replay::every_state(store, format).await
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
    let mut select = connection.prepare(DEFINITIONS)?;
    Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}
