//! Clients that compete for seats, and a reader that watches them from outside the store.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError::Timeout};
use std::time::Duration;

use anyhow::{Result, bail};
use idem_core::{Error, Ledger, RequestId, Scope};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection, OptionalExtension};
use tokio::task::{JoinSet, spawn_blocking};

use crate::tape::{Event, FILES, Kind, Tape, Told};
use crate::vfs;

const CLIENTS: usize = 16;
const ATTEMPTS_IN_A_WAVE: usize = 8;
const LEAST_WAVES: usize = 3;
/// On a busy machine a handler can seem slow, and its operation then runs alone for the rest of its wave.
const MOST_WAVES: usize = 100;
/// How many orders must have shared a commit, and how many refusals rested on an uncommitted order.
const ENOUGH: i64 = 20;

/// Only the ledger keeps a key from having two orders.
const SCHEMA: &str = "
    CREATE TABLE orders (key INTEGER, attempt INTEGER, seat INTEGER, changes INTEGER);
    CREATE INDEX orders_by_seat ON orders (seat)";

#[derive(Debug)]
struct SeatTaken(Told);

impl std::fmt::Display for SeatTaken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the seat is taken")
    }
}

/// The clients of one run, and what they count. Its store must open after the recording has begun.
struct Clients {
    store: SqliteStore,
    tape: Arc<Tape>,
    attempts: AtomicI64,
    refused_by_a_neighbour: AtomicI64,
}

pub fn id(key: i64) -> Result<RequestId> {
    Ok(RequestId::new(Scope::account("theatre"), "order", key.to_string())?)
}

/// Runs waves of clients until commits have been shared, and gives the tape.
pub async fn record(set_up: fn(&Connection) -> rusqlite::Result<()>) -> Result<Vec<Event>> {
    let folder = tempfile::tempdir()?;
    let (tape, path) = (vfs::record(folder.path()), folder.path().join(FILES[0]));
    let store = SqliteStore::open_with(&path, move |connection| {
        // Often, so that cuts also fall in checkpoints, and in a log that is being overwritten.
        connection.execute_batch("PRAGMA wal_autocheckpoint = 100")?;
        set_up(connection)
    });
    let store = store.await?;
    let tx = store.transaction().await?;
    tx.execute_batch(SCHEMA)?;
    tx.commit().await?;
    let clients = Arc::new(Clients {
        store,
        tape: tape.clone(),
        attempts: 0.into(),
        refused_by_a_neighbour: 0.into(),
    });
    let outside = Connection::open(&path)?;
    outside.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    for wave in 1..=MOST_WAVES {
        clients.wave(&path).await?;
        outside.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        let sql = "SELECT count(*) - count(DISTINCT changes) FROM orders";
        let shared: i64 = outside.query_row(sql, [], |row| row.get(0))?;
        if wave >= LEAST_WAVES && shared.min(clients.refused_by_a_neighbour.load(SeqCst)) >= ENOUGH
        {
            println!("{wave} waves, in which {shared} orders joined another's commit");
            return Ok(tape.take());
        }
    }
    bail!("too few requests shared a commit in {MOST_WAVES} waves")
}

impl Clients {
    async fn wave(self: &Arc<Self>, path: &Path) -> Result<()> {
        let (connection, tape) = (Connection::open(path)?, self.tape.clone());
        let (open, closed) = mpsc::channel();
        let reader = spawn_blocking(move || watch(&connection, &tape, &closed));
        // Two, since a ledger keeps its own duplicates from meeting in the store. They are new, so that
        // they remember no slow handler.
        let ledgers = [(); 2].map(|()| Ledger::new(self.store.clone()));
        let clients = (0..CLIENTS).map(|_| (self.clone(), ledgers.clone())).map(
            |(shared, ledgers)| async move {
                for _ in 0..ATTEMPTS_IN_A_WAVE {
                    shared.attempt(&ledgers).await?;
                }
                anyhow::Ok(())
            },
        );
        JoinSet::from_iter(clients).join_all().await.into_iter().collect::<Result<()>>()?;
        drop(open);
        reader.await?
    }

    /// Most attempts collide with one just before them, which is then likely to be uncommitted.
    async fn attempt(&self, ledgers: &[Ledger<SqliteStore>; 2]) -> Result<()> {
        let attempt = self.attempts.fetch_add(1, SeqCst);
        let (key, seat) = match attempt % 6 {
            1 => (attempt - 1, attempt - 1),
            3 => (attempt - 1, attempt),
            5 => (attempt, attempt - 1),
            _ => (attempt, attempt),
        };
        let (ledger, id) = (&ledgers[attempt as usize % 2], id(key)?);
        let booking = ledger.execute(&id, &seat, async |tx| self.book(tx, key, attempt, seat));
        let told = match booking.await {
            Ok(outcome) => {
                let kind = if outcome.replayed { Kind::Replay } else { Kind::Answer };
                Told { kind, key, attempt: Some(outcome.value) }
            }
            Err(error) => match (error.downcast_ref(), error.downcast_ref()) {
                (Some(SeatTaken(told)), _) => *told,
                (_, Some(Error::PayloadMismatch { .. })) => {
                    Told { kind: Kind::Mismatch, key, attempt: None }
                }
                (_, Some(error)) if error.is_retryable() => return Ok(()),
                _ => return Err(error),
            },
        };
        self.tape.push(Event::Told(told));
        Ok(())
    }

    /// Writes before it looks, so that a refusal has something to undo.
    fn book(&self, tx: &Connection, key: i64, attempt: i64, seat: i64) -> Result<i64> {
        let changes = self.tape.changes();
        let mut insert = tx.prepare_cached("INSERT INTO orders VALUES (?1, ?2, ?3, ?4)")?;
        insert.execute([key, attempt, seat, changes])?;
        let sql = "SELECT key, attempt, changes FROM orders WHERE seat = ?1 ORDER BY rowid";
        let (key, first, changes_then): (i64, i64, i64) =
            tx.prepare_cached(sql)?.query_row([seat], |row| row.try_into())?;
        if first != attempt {
            self.refused_by_a_neighbour.fetch_add((changes_then == changes).into(), SeqCst);
            bail!(SeatTaken(Told { kind: Kind::Refusal, key, attempt: Some(first) }));
        }
        Ok(attempt)
    }
}

fn watch(connection: &Connection, tape: &Tape, closed: &mpsc::Receiver<()>) -> Result<()> {
    let mut newest = connection.prepare("SELECT key, attempt FROM orders ORDER BY rowid DESC")?;
    let mut last = None;
    loop {
        let open = closed.recv_timeout(Duration::from_micros(300)) == Err(Timeout);
        let seen = newest.query_row([], |row| <(i64, i64)>::try_from(row)).optional()?;
        if let Some((key, attempt)) = seen.filter(|_| seen != last) {
            tape.push(Event::Told(Told { kind: Kind::Read, key, attempt: Some(attempt) }));
        }
        last = seen;
        if !open {
            return Ok(());
        }
    }
}
