//! Scans and changes of many records, off the async threads.

use std::time::SystemTime;

use idem_core::store::{
    Change, Deadlines, Entry, Reading, RecordStore, Scan, Selection, async_trait, milliseconds,
    time, timestamp,
};
use idem_core::{Error, RequestId};
use rusqlite::types::{ToSqlOutput, Value};
use rusqlite::{Connection, params_from_iter};
use tokio::time::Instant;

use crate::columns::{Columns, now};
use crate::error::failure;
use crate::requests::select;
use crate::{SqliteStore, Transaction};

const ENTRIES: &str =
    "SELECT account, user_id, operation, key, state, reference, created_at, expires_at, due_from, due_set_at,
    coalesce(length(result), 0) + coalesce(length(payload), 0) + coalesce(length(journal), 0),
    (SELECT count(*) FROM idem_follow_ups f WHERE f.settled_at IS NULL
     AND (f.account, f.user_id, f.operation, f.key) = (r.account, r.user_id, r.operation, r.key))
    FROM idem_requests r";
const AFTER: &str = "(account, user_id, operation, key) > (?1, ?2, ?3, ?4)";
const BY_ID: &str = "ORDER BY account, user_id, operation, key";
const THIS_ROW: &str = "(account, user_id, operation, key) = (+?1, +?2, +?3, +?4)";
const OF_OPERATION: &str = "SELECT rowid FROM idem_requests WHERE operation = +?1";
const BURY: &str = "UPDATE idem_requests
    SET state = 'expired', fingerprint = NULL, result = NULL, payload = NULL, journal = NULL";

#[async_trait]
impl RecordStore for SqliteStore {
    async fn lock(
        &self,
        id: &RequestId,
        deadlines: Deadlines,
    ) -> Result<(Transaction, Reading), Error> {
        let transaction = self.begin(deadlines.store).await?;
        let reading = select(&transaction, id).map_err(failure)?;
        transaction.limit(deadlines.hold);
        Ok((transaction, reading))
    }

    async fn scan(
        &self,
        selection: Selection<'_>,
        limit: u32,
        _deadline: Instant,
    ) -> Result<Scan, Error> {
        let text = |parts: &[&str]| parts.iter().map(|part| Value::Text((*part).into())).collect();
        let (clauses, values): (String, Vec<Value>) = match selection {
            Selection::All { after } => (
                format!("WHERE {AFTER} {BY_ID}"),
                text(&after.parts()),
            ),
            Selection::Reference { reference, after } => (
                format!(
                    "INDEXED BY idem_requests_by_reference
                     WHERE account = ?1 AND reference = ?5 AND (user_id, operation, key) > (?2, ?3, ?4) {BY_ID}"
                ),
                text(&[&after.parts()[..], &[reference]].concat()),
            ),
            Selection::Unfinished { after } => (
                format!("INDEXED BY idem_jobs_unfinished WHERE {AFTER} AND state IN ('running', 'held') {BY_ID}"),
                text(&after.parts()),
            ),
            Selection::Due { operation } => (
                format!(
                    "WHERE rowid IN (
                         SELECT * FROM ({OF_OPERATION} AND due_from <= (SELECT idem_now()) ORDER BY due_from LIMIT {limit})
                         UNION ALL
                         SELECT * FROM ({OF_OPERATION} AND due_set_at > (SELECT idem_now()) ORDER BY due_set_at LIMIT {limit})
                     ) ORDER BY due_from"
                ),
                text(&[operation]),
            ),
            Selection::Lapsed { from } => (
                "WHERE expires_at BETWEEN ?1 AND (SELECT idem_now()) AND state <> 'expired' ORDER BY expires_at".into(),
                vec![timestamp(from).into()],
            ),
        };
        self.read_batch(move |connection| {
            let mut select =
                connection.prepare_cached(&format!("{ENTRIES} {clauses} LIMIT {limit}"))?;
            let entries = select.query_map(params_from_iter(values), |row| {
                let mut row = Columns::of(row);
                Ok(Entry {
                    id: row.id()?,
                    header: row.header()?,
                    bytes: row.count()?,
                    unsettled: row.count()?,
                })
            })?;
            Ok(Scan { entries: entries.collect::<Result<_, _>>()?, now: time(now(connection)?) })
        })
        .await
    }

    async fn change(
        &self,
        change: Change,
        ids: &[RequestId],
        deadline: Instant,
    ) -> Result<u64, Error> {
        let ids = ids.to_vec();
        self.write_batch(deadline, move |transaction| {
            // Not only for an erasure, which passes over what has been swept or forgotten.
            if !matches!(change, Change::Stamp(_)) {
                transaction.empty_log_on_commit();
            }
            apply(transaction, change, &ids)
        })
        .await
    }

    async fn raise_horizon(
        &self,
        operation: &str,
        to: SystemTime,
        deadline: Instant,
    ) -> Result<(), Error> {
        let raise = "INSERT INTO idem_horizons VALUES (?1, ?2) ON CONFLICT DO UPDATE SET horizon = max(horizon, ?2)";
        let values = (operation.to_owned(), timestamp(to));
        self.write_batch(deadline, move |transaction| transaction.execute(raise, values).map(drop))
            .await
    }
}

fn apply(connection: &Connection, change: Change, ids: &[RequestId]) -> rusqlite::Result<u64> {
    let now = now(connection)?;
    let (sql, values) = match change {
        Change::Stamp(window) => (
            format!(
                "UPDATE idem_requests SET expires_at = created_at + ?5
                 WHERE {THIS_ROW} AND state IN ('completed', 'failed') AND expires_at IS NULL"
            ),
            vec![milliseconds(window)],
        ),
        Change::Expire => {
            (format!("{BURY} WHERE {THIS_ROW} AND expires_at <= ?5 AND state <> 'expired'"), vec![now])
        }
        Change::Erase => (
            format!(
                "{BURY}, expires_at = min(coalesce(expires_at, ?5), ?5)
                 WHERE {THIS_ROW} AND state IN ('completed', 'failed')"
            ),
            vec![now],
        ),
        Change::Release { created_at } => (
            format!("DELETE FROM idem_requests WHERE {THIS_ROW} AND state = 'held' AND journal IS NULL AND created_at = ?5"),
            vec![timestamp(created_at)],
        ),
        Change::Delete { created_by } => (
            format!(
                "DELETE FROM idem_requests WHERE {THIS_ROW} AND (state IN ('expired', 'voided') OR expires_at <= ?5)
                 AND created_at <= ?6 AND NOT EXISTS (SELECT 1 FROM idem_follow_ups WHERE {THIS_ROW} AND settled_at IS NULL)"
            ),
            vec![now, timestamp(created_by)],
        ),
    };
    let mut statement = connection.prepare_cached(&sql)?;
    let mut delete_follow_ups =
        connection.prepare_cached(&format!("DELETE FROM idem_follow_ups WHERE {THIS_ROW}"))?;
    let changed = ids.iter().map(|id| {
        let bound = id
            .parts()
            .map(ToSqlOutput::from)
            .into_iter()
            .chain(values.iter().map(|&value| value.into()));
        let changed = statement.execute(params_from_iter(bound))?;
        if changed > 0 && matches!(change, Change::Delete { .. }) {
            delete_follow_ups.execute(id.parts())?;
        }
        Ok(changed as u64)
    });
    changed.sum()
}
