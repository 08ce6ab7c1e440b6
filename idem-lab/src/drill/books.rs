//! What a database holds, read with plain SQL on a connection of its own.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use idem_sqlite::rusqlite::Connection;
use tokio::task::spawn_blocking;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::messages::{ACCOUNTS, Backend};

/// The shop's table. It has no unique index, so only the ledger stands between it and a duplicate.
pub const SCHEMA: &str = "CREATE TABLE entries (
    request bigint, step text, mark bigint, quantity bigint, follow_ups bigint, note text)";

/// One effect: an order is `placed`, and a job's is `reserved` and then `confirmed`. A caller's own
/// row is `noted`, and one written after the handler ended its transaction has `escaped`.
pub struct Entry {
    pub request: i64,
    pub step: String,
    /// Different each time a handler or a step runs.
    pub mark: i64,
    pub quantity: i64,
    pub follow_ups: i64,
    /// The provider's key, once confirmed.
    pub charge: String,
    /// For a batch or a joined request: its first attempt's number, and how many rows it wrote.
    pub set: Option<(i64, usize)>,
}

pub struct Receipt {
    pub state: String,
    /// An unfinished job's journal and checkpoints, as text.
    pub journal: String,
}

pub struct Books {
    pub entries: Vec<Entry>,
    pub receipts: HashMap<i64, Receipt>,
    /// Follow-ups that are not delivered, jobs that have not completed, and results left unswept.
    pub unfinished: i64,
}

#[derive(Clone)]
pub struct Database {
    pub backend: Backend,
    /// A path or a URL.
    pub address: String,
}

impl Database {
    /// Nothing may be writing.
    pub async fn books(&self) -> Result<Books> {
        let sql =
            "SELECT request, step, mark, quantity, follow_ups, substr(note, 1, 36) FROM entries";
        let mut entries = Vec::new();
        for [request, step, mark, quantity, follow_ups, note] in self.rows(sql).await? {
            let (request, mark) = (request.parse()?, mark.parse()?);
            let (quantity, follow_ups) = (quantity.parse()?, follow_ups.parse()?);
            let (charge, set) = match note.split_once(" of ") {
                Some((rows, first)) => (String::new(), Some((first.parse()?, rows.parse()?))),
                None => (note, None),
            };
            entries.push(Entry { request, step, mark, quantity, follow_ups, charge, set });
        }
        let journal = match self.backend {
            Backend::Sqlite => {
                "CAST(journal AS text) || (SELECT group_concat(CAST(content AS text))"
            }
            _ => {
                "convert_from(journal, 'UTF8') || (SELECT string_agg(convert_from(content, 'UTF8'), '')"
            }
        };
        let sql = format!(
            "SELECT CAST(substr(key, length(key) - 11) AS bigint) * {ACCOUNTS} + CAST(account AS bigint), state,
                    CASE state WHEN 'running' THEN coalesce({journal} FROM idem_checkpoints c
                        WHERE (c.account, c.user_id, c.operation, c.key) = (r.account, r.user_id, r.operation, r.key)), '')
                    ELSE '' END
             FROM idem_requests r"
        );
        let mut receipts = HashMap::new();
        for [request, state, journal] in self.rows(&sql).await? {
            receipts.insert(request.parse()?, Receipt { state, journal });
        }
        Ok(Books { entries, receipts, unfinished: self.unfinished().await? })
    }

    pub async fn unfinished(&self) -> Result<i64> {
        self.count(
            "SELECT (SELECT count(*) FROM idem_follow_ups WHERE settled_since IS NULL)
                  + (SELECT count(*) FROM idem_requests WHERE state IN ('running', 'held'))
                  + (SELECT count(*) FROM idem_requests WHERE expires_at IS NOT NULL AND state <> 'expired')",
        )
        .await
    }

    /// Takes SQLite's write lock, if that can be had soon, until the result is dropped. A store
    /// first locks the log to take its turn, and keeps that while it waits, so this does too.
    pub async fn write_lock(&self) -> Result<Option<(Connection, File)>> {
        let path = self.address.clone();
        let locking = spawn_blocking(move || {
            let (log, wait) = (File::open(format!("{path}-wal"))?, Duration::from_secs(2));
            let deadline = Instant::now() + wait;
            while log.try_lock().is_err() {
                if Instant::now() > deadline {
                    return Ok(None);
                }
                std::thread::sleep(Duration::from_micros(200));
            }
            let connection = Connection::open(path)?;
            connection.busy_timeout(wait)?;
            Ok(connection.execute_batch("BEGIN IMMEDIATE").ok().map(|()| (connection, log)))
        });
        locking.await?
    }

    pub async fn count(&self, sql: &str) -> Result<i64> {
        Ok(self.rows::<1>(sql).await?.concat().concat().parse()?)
    }

    /// A count and a checksum of the rows of each table on PostgreSQL.
    pub async fn checksums(&self) -> Result<BTreeMap<String, [String; 2]>> {
        let mut sums = BTreeMap::new();
        for [table] in
            self.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").await?
        {
            // By name, since an upgraded table may have its columns in another order.
            let sql = format!("SELECT count(*), sum(hashtext(to_jsonb(t)::text)) FROM {table} t");
            sums.extend(self.rows(&sql).await?.pop().map(|sum| (table, sum)));
        }
        Ok(sums)
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        if self.backend == Backend::Sqlite {
            let (path, sql) = (self.address.clone(), sql.to_owned());
            return spawn_blocking(move || Ok(Connection::open(path)?.execute_batch(&sql)?))
                .await?;
        }
        self.rows::<0>(sql).await.map(drop)
    }

    async fn rows<const N: usize>(&self, sql: &str) -> Result<Vec<[String; N]>> {
        if self.backend == Backend::Sqlite {
            let (path, sql) = (self.address.clone(), sql.to_owned());
            return spawn_blocking(move || sqlite_rows(&path, &sql)).await?;
        }
        let (client, connection) = tokio_postgres::connect(&self.address, NoTls).await?;
        tokio::spawn(connection);
        let rows = client.simple_query(sql).await?.into_iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some(std::array::from_fn(|column| row.get(column).unwrap_or_default().to_owned()))
        });
        Ok(rows.collect())
    }
}

fn sqlite_rows<const N: usize>(path: &str, sql: &str) -> Result<Vec<[String; N]>> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    let mut statement = connection.prepare(sql)?;
    let rows = statement.query_map([], |row| {
        Ok(std::array::from_fn(|column| {
            let number = |_| row.get(column).map(|number: i64| number.to_string());
            row.get(column).or_else(number).unwrap_or_default()
        }))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}
