//! Locking and finding jobs, and their checkpoints.

use std::time::SystemTime;

use idem_core::store::{
    Claim, Detail, JobStore, JobUpdate, Reading, Receipt, StartedJob, Unfinished, async_trait,
    time, timestamp,
};
use idem_core::{Error, RequestId, State};
use rusqlite::types::Value;
use rusqlite::{Connection, params};
use tokio::time::Instant;

use crate::columns::{Columns, now, select};
use crate::error::failure;
use crate::store::SqliteStore;
use crate::transaction::Transaction;

pub(crate) const START: &str = include_str!("../sql/start_job.sql");
const DUE: &str = "SELECT account, user_id, operation, key FROM idem_requests WHERE rowid IN (
        SELECT * FROM (SELECT rowid FROM idem_requests
            WHERE operation = +?1 AND due_from <= (SELECT idem_now()) AND coalesce(version, 0) <= ?3
            ORDER BY due_from LIMIT +?2)
        UNION ALL
        SELECT * FROM (SELECT rowid FROM idem_requests
            WHERE operation = +?1 AND scheduled_at > (SELECT idem_now()) AND coalesce(version, 0) <= ?3
            ORDER BY scheduled_at LIMIT +?2)
    ) ORDER BY due_from LIMIT +?2";
const IN_RARE_STATE: &str = "SELECT account, user_id, operation, key, state, created_at
    FROM idem_requests INDEXED BY idem_requests_by_state
    WHERE state NOT IN ('completed', 'expired') AND (account, user_id, operation, key) > (?1, ?2, ?3, ?4)";
const RELEASE: &str =
    "DELETE FROM idem_requests WHERE (account, user_id, operation, key) = (?1, ?2, ?3, ?4)
    AND state = 'held' AND journal IS NULL AND created_at = ?5";
const CHECKPOINTS: &str = "SELECT content FROM idem_checkpoints
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) ORDER BY position";
const STORE: &str = "INSERT OR REPLACE INTO idem_checkpoints
    (account, user_id, operation, key, position, content) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
const DELETE: &str =
    "DELETE FROM idem_checkpoints WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4)";

#[async_trait]
impl JobStore for SqliteStore {
    async fn lock_job(
        &self,
        &Claim { id, deadlines, may_share, .. }: &Claim<'_>,
        detail: Detail,
    ) -> Result<(Transaction, Reading), Error> {
        let transaction = self.take_lock(deadlines, may_share).await?;
        let mut reading = select(&transaction, id).map_err(failure)?;
        if detail == Detail::Checkpoints {
            add_checkpoints(&transaction, id, &mut reading).map_err(failure)?;
        }
        Ok((transaction, reading))
    }

    fn stage_job(transaction: &mut Transaction, update: JobUpdate) {
        transaction.job = Some(update);
    }

    async fn due_jobs(
        &self,
        operation: &str,
        version: u32,
        limit: u32,
        _: Instant,
    ) -> Result<Vec<RequestId>, Error> {
        let values = (operation.to_owned(), limit, version);
        self.read_off_thread(|connection| {
            connection
                .prepare_cached(DUE)?
                .query_map(values, |row| Columns::of(row).id())?
                .collect()
        })
        .await
    }

    async fn unfinished(
        &self,
        after: &RequestId,
        limit: u32,
        _: Instant,
    ) -> Result<Vec<Unfinished>, Error> {
        let after = after.clone();
        self.read_off_thread(move |connection| {
            let ([account, user, operation, key], now) = (after.parts(), time(now(connection)?));
            let mut select = connection.prepare_cached(&format!(
                "{IN_RARE_STATE} AND state = 'running' UNION ALL {IN_RARE_STATE} AND state = 'held'
                 ORDER BY account, user_id, operation, key LIMIT +?5"
            ))?;
            let found = select.query_map((account, user, operation, key, limit), |row| {
                let mut row = Columns::of(row);
                Ok(Unfinished::new(row.id()?, row.parse()?, row.time()?, now))
            })?;
            found.collect()
        })
        .await
    }

    async fn release(
        &self,
        id: &RequestId,
        created_at: SystemTime,
        deadline: Instant,
    ) -> Result<bool, Error> {
        let id = id.clone();
        self.write_alone(
            deadline,
            move |transaction| Ok(release(transaction, &id, created_at)? > 0),
        )
        .await
    }
}

pub(crate) fn release(
    connection: &Connection,
    id: &RequestId,
    created_at: SystemTime,
) -> rusqlite::Result<u64> {
    let [account, user, operation, key] = id.parts();
    Ok(connection.execute(RELEASE, (account, user, operation, key, timestamp(created_at)))? as u64)
}

/// The parameters of [`START`].
pub(crate) fn values(job: StartedJob, now: i64) -> Vec<Value> {
    let StartedJob { id, reference, fingerprint, payload, journal, version, .. } = job;
    let mut values = Vec::from(id.parts().map(|part| Value::from(part.to_owned())));
    values.extend([reference.into(), fingerprint.into(), payload.into(), journal.into()]);
    values.extend([version.into(), now.into()]);
    values
}

pub(crate) fn add_checkpoints(
    connection: &Connection,
    id: &RequestId,
    reading: &mut Reading,
) -> rusqlite::Result<()> {
    if let Some(job) = &mut reading.extras.job {
        let mut select = connection.prepare_cached(CHECKPOINTS)?;
        job.checkpoints =
            select.query_map(id.parts(), |row| row.get(0))?.collect::<Result<_, _>>()?;
    }
    Ok(())
}

pub(crate) fn store_checkpoints(
    connection: &Connection,
    receipt: &Receipt,
    job: &JobUpdate,
) -> rusqlite::Result<()> {
    let [account, user, operation, key] = receipt.id.parts();
    if matches!(receipt.state, State::Completed | State::Failed) {
        connection.prepare_cached(DELETE)?.execute(receipt.id.parts())?;
    }
    for (position, content) in &job.checkpoints {
        connection
            .prepare_cached(STORE)?
            .execute(params![account, user, operation, key, position, content])?;
    }
    Ok(())
}
