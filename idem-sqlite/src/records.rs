//! Scans and changes of many records, off the async threads.

use std::time::SystemTime;

use idem_core::store::{
    Change, Entry, RecordStore, Scan, Selection, async_trait, milliseconds, time, timestamp,
};
use idem_core::{Error, RequestId};
use rusqlite::types::{ToSqlOutput, Value};
use rusqlite::{Connection, params_from_iter};
use tokio::time::Instant;

use crate::columns::{Columns, now};
use crate::outbox;
use crate::store::SqliteStore;

const ENTRIES: &str =
    "SELECT account, user_id, operation, key, state, reference, created_at, expires_at,
    coalesce(length(result), 0) + coalesce(length(payload), 0) + coalesce(length(journal), 0),
    (SELECT count(*) FROM idem_follow_ups f WHERE f.settled_since IS NULL AND unicode(f.topic) <> 1
     AND (f.account, f.user_id, f.operation, f.key) = (r.account, r.user_id, r.operation, r.key)),
    fingerprint
    FROM idem_requests r";
const AFTER: &str = "(account, user_id, operation, key) > (?1, ?2, ?3, ?4)";
const BY_ID: &str = "ORDER BY account, user_id, operation, key";
const THIS_ROW: &str = "(account, user_id, operation, key) = (+?1, +?2, +?3, +?4)";
const BURY: &str = "UPDATE idem_requests
    SET state = 'expired', fingerprint = NULL, result = NULL, payload = NULL, journal = NULL";

#[async_trait]
impl RecordStore for SqliteStore {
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
            Selection::State { state, after } => (
                format!(
                    "INDEXED BY idem_requests_by_state
                     WHERE state NOT IN ('completed', 'expired') AND state = +?5
                     AND account = ?1 AND (user_id, operation, key) > (?2, ?3, ?4) {BY_ID}"
                ),
                text(&[&after.parts()[..], &[state.as_str()]].concat()),
            ),
            Selection::StateAnywhere { state, after } => (
                format!(
                    "INDEXED BY idem_requests_by_state
                     WHERE state NOT IN ('completed', 'expired') AND state = +?5 AND {AFTER} {BY_ID}"
                ),
                text(&[&after.parts()[..], &[state.as_str()]].concat()),
            ),
            Selection::Newest { before: (created_at, id) } => (
                "INDEXED BY idem_requests_by_time
                 WHERE account = ?1 AND (created_at, user_id, operation, key) < (?5, ?2, ?3, ?4)
                 ORDER BY created_at DESC, user_id DESC, operation DESC, key DESC".into(),
                [text(&id.parts()), vec![timestamp(created_at).into()]].concat(),
            ),
            Selection::Lapsed { from } => (
                "WHERE expires_at BETWEEN ?1 AND (SELECT idem_now())
                 AND state <> 'expired' AND state IN ('completed', 'failed') ORDER BY expires_at".into(),
                vec![timestamp(from).into()],
            ),
        };
        self.read_off_thread(move |connection| {
            let mut select = connection.prepare_cached(&format!("{ENTRIES} {clauses} LIMIT +?"))?;
            let values = values.into_iter().chain([limit.into()]);
            let entries = select.query_map(params_from_iter(values), |row| {
                let mut row = Columns::of(row);
                let mut entry = Entry::new(row.id()?, row.header()?, row.count()?, row.count()?);
                entry.fingerprint = row.get()?;
                Ok(entry)
            })?;
            Ok(Scan::new(entries.collect::<Result<_, _>>()?, time(now(connection)?)))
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
        self.write_alone(deadline, move |transaction| {
            // A sweep and `forget` empty the log too. A later erasure would pass over their
            // records, and leave the old contents in the log.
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
        let raise = "INSERT INTO idem_horizons (operation, horizon) VALUES (?1, ?2)
            ON CONFLICT DO UPDATE SET horizon = max(horizon, ?2)";
        let values = (operation.to_owned(), timestamp(to));
        self.write_alone(deadline, move |transaction| transaction.execute(raise, values).map(drop))
            .await
    }
}

pub(crate) fn apply(
    connection: &Connection,
    change: Change,
    ids: &[RequestId],
) -> rusqlite::Result<u64> {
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
            (format!("{BURY} WHERE {THIS_ROW} AND expires_at <= ?5 AND state IN ('completed', 'failed')"), vec![now])
        }
        Change::Erase => (
            format!(
                "{BURY}, expires_at = min(coalesce(expires_at, ?5), ?5)
                 WHERE {THIS_ROW} AND state IN ('completed', 'failed')"
            ),
            vec![now],
        ),
        Change::Delete { created_by } => (
            format!(
                "DELETE FROM idem_requests WHERE {THIS_ROW} AND (state IN ('expired', 'voided') OR expires_at <= ?5)
                 AND created_at <= ?6 AND NOT EXISTS (SELECT 1 FROM idem_follow_ups WHERE {THIS_ROW}
                     AND settled_since IS NULL AND unicode(topic) <> 1)"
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
        if change == Change::Erase {
            outbox::forget_errors(connection, id)?;
        }
        Ok(changed as u64)
    });
    changed.sum()
}
