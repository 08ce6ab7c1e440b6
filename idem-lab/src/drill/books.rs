//! What is in a database, read with plain SQL on a connection of its own.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use idem_sqlite::rusqlite::Connection;
use tokio::task::spawn_blocking;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::messages::{ACCOUNTS, BYSTANDER, Backend};

/// The shop's tables. `entries` has no unique index, so only the ledger stands between it and a
/// duplicate. `news` is what webhooks have said of refunds.
pub const SCHEMA: &str = "CREATE TABLE entries (
    request bigint, step text, mark bigint, quantity bigint, follow_ups bigint, note text, account text);
    CREATE TABLE news (account text, request bigint, PRIMARY KEY (account, request))";

/// One effect: an order is `placed`, a checkout `reserved` and then `confirmed`, and a refund `begun`
/// and then `refunded`. A caller's own row is `noted`. A row that a handler wrote after ending its
/// transaction has `escaped`.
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
    pub operation: String,
    pub state: String,
    /// An unfinished job's journal and checkpoints, as text.
    pub journal: String,
}

/// A job that a request started.
pub struct Started {
    pub state: String,
    /// Its reference: the mark of the attempt that started it.
    pub mark: i64,
}

pub struct Books {
    pub entries: Vec<Entry>,
    pub receipts: HashMap<i64, Receipt>,
    /// By key.
    pub refunds: HashMap<String, Started>,
    /// How many of each user's requests and follow-ups are in each state.
    pub users: HashMap<(u32, String), i64>,
    /// The count of each recorded action, by id. It is empty if the action never finished.
    pub actions: HashMap<String, String>,
    /// Follow-ups that are not settled, jobs that have not ended, and results left unswept. The
    /// bystander's do not count.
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
            "SELECT CAST(substr(key, length(key) - 11) AS bigint) * {ACCOUNTS} + CAST(account AS bigint), operation, state,
                    CASE state WHEN 'running' THEN coalesce({journal} FROM idem_checkpoints c
                        WHERE (c.account, c.user_id, c.operation, c.key) = (r.account, r.user_id, r.operation, r.key)), '')
                    ELSE '' END
             FROM idem_requests r WHERE operation <> 'refund'"
        );
        let mut receipts = HashMap::new();
        for [request, operation, state, journal] in self.rows(&sql).await? {
            receipts.insert(request.parse()?, Receipt { operation, state, journal });
        }
        let sql = "SELECT key, state, reference FROM idem_requests WHERE operation = 'refund'";
        let mut refunds = HashMap::new();
        for [key, state, mark] in self.rows(sql).await? {
            refunds.insert(key, Started { state, mark: mark.parse()? });
        }
        let actions = self.rows("SELECT id, count FROM idem_actions").await?;
        let actions = HashMap::from_iter(actions.into_iter().map(|[id, count]| (id, count)));
        let (users, unfinished) = (self.users("user_id <> ''").await?, self.unfinished().await?);
        Ok(Books { entries, receipts, refunds, users, actions, unfinished })
    }

    /// [`Books::users`], for the rows that meet `condition`.
    pub async fn users(&self, condition: &str) -> Result<HashMap<(u32, String), i64>> {
        let sql = ["idem_requests", "idem_follow_ups"].map(|table| {
            format!("SELECT user_id, state, count(*) FROM {table} WHERE {condition} GROUP BY 1, 2")
        });
        let rows = self.rows(&sql.join(" UNION ALL ")).await?.into_iter();
        rows.map(|[user, state, count]| Ok(((user.parse()?, state), count.parse()?))).collect()
    }

    pub async fn unfinished(&self) -> Result<i64> {
        self.count(&format!(
            "SELECT (SELECT count(*) FROM idem_follow_ups WHERE settled_since IS NULL AND user_id <> '{BYSTANDER}')
                  + (SELECT count(*) FROM idem_requests WHERE state IN ('running', 'held') AND user_id <> '{BYSTANDER}')
                  + (SELECT count(*) FROM idem_requests WHERE expires_at IS NOT NULL AND state <> 'expired')",
        ))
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
