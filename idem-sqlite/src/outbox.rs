//! Follow-ups. The write lock keeps relays apart.

use std::time::Duration;

use idem_core::store::{
    Enqueued, Exchange, Exchanged, OutboxStore, Settlement, async_trait, milliseconds,
};
use idem_core::{Backlog, Error, FollowUp, RequestId};
use rusqlite::{Connection, OptionalExtension, Params, ToSql, params};
use tokio::time::Instant;

use crate::columns::{Columns, FOLLOW_UP, follow_up, now};
use crate::store::SqliteStore;
use crate::transaction::Transaction;
use crate::{backlog, leases};

/// The columns that only operators read. They come after those of `FOLLOW_UP`.
const HISTORY: &str = "coalesce(sent, attempts), coalesce(leased IS NOT NULL AND due_from > (SELECT idem_now()), 0), settled_since, retried_by";
const WAITING: &str = "SELECT 1 FROM idem_follow_ups
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND settled_since IS NULL
    AND line IS NULL AND delay_ms IS NULL ORDER BY position DESC";
const OLD: &str = "SELECT position FROM idem_follow_ups
    WHERE topic = +?1 AND settled_since <= (SELECT idem_now()) - ?2 ORDER BY settled_since";
const ERASED: &str = "SELECT 1 FROM idem_requests
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND state = 'expired'";
const FORGET_ERRORS: &str = "UPDATE idem_follow_ups SET error = NULL, retried_by = NULL
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND settled_since IS NOT NULL
    AND coalesce(error, retried_by) IS NOT NULL";

#[async_trait]
impl OutboxStore for SqliteStore {
    fn stage_follow_ups(transaction: &mut Transaction, follow_ups: Vec<Enqueued>) {
        transaction.follow_ups = follow_ups;
    }

    async fn exchange(&self, exchange: &Exchange, deadline: Instant) -> Result<Exchanged, Error> {
        // An idle relay stays out of the writers' queue.
        if exchange.settlements.is_empty()
            && !self.read_inline(|connection| leases::has_work(connection, exchange))?
        {
            return Ok(Exchanged::default());
        }
        let exchange = exchange.clone();
        let writing = self.begin(deadline, true).await?.write(move |transaction| {
            let (now, mut exchanged) = (now(transaction)?, Exchanged::default());
            for settlement in &exchange.settlements {
                settle(transaction, settlement, now, &mut exchanged)?;
            }
            let lease = milliseconds(exchange.lease);
            for wanted in &exchange.wanted {
                if exchange.review {
                    exchanged.unfinished |= leases::review(transaction, &wanted.topic, now)?;
                }
                exchanged.leased.extend(leases::take(transaction, wanted, now, lease)?);
            }
            Ok(exchanged)
        });
        writing.await
    }

    async fn unsettled(
        &self,
        after: &str,
        limit: u32,
        _deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error> {
        let values = (after.to_owned(), limit);
        self.read_off_thread(|connection| {
            select(connection, "id > ?1 AND settled_since IS NULL ORDER BY id LIMIT +?2", values)
        })
        .await
    }

    async fn backlog(&self, _deadline: Instant) -> Result<Vec<Backlog>, Error> {
        self.read_off_thread(backlog::by_topic).await
    }

    async fn clean(
        &self,
        topic: &str,
        age: Duration,
        limit: u32,
        deadline: Instant,
    ) -> Result<u64, Error> {
        let age = milliseconds(age);
        if !self.read_inline(|connection| connection.prepare_cached(OLD)?.exists((topic, age)))? {
            return Ok(0);
        }
        let delete = format!("DELETE FROM idem_follow_ups WHERE position IN ({OLD} LIMIT +?3)");
        let values = (topic.to_owned(), age, limit);
        self.write_alone(deadline, move |transaction| {
            Ok(transaction.prepare_cached(&delete)?.execute(values)? as u64)
        })
        .await
    }
}

pub(crate) fn enqueue(
    connection: &Connection,
    request: &RequestId,
    follow_ups: &[Enqueued],
    now: i64,
) -> rusqlite::Result<()> {
    if follow_ups.is_empty() {
        return Ok(());
    }
    let [account, user, operation, key] = request.parts();
    let taken = follow_ups.iter().any(Enqueued::is_in_requests_line)
        && connection.prepare_cached(WAITING)?.exists(request.parts())?;
    let mut insert = connection.prepare_cached(include_str!("../sql/enqueue.sql"))?;
    for new @ Enqueued { id, topic, body, line, delay, .. } in follow_ups {
        let waits = new.waits || taken && new.is_in_requests_line();
        let delay = delay.map(milliseconds);
        insert.execute(params![
            account, user, operation, key, id, topic, body, now, line, delay, waits
        ])?;
    }
    Ok(())
}

pub(crate) fn of_request(
    connection: &Connection,
    id: &RequestId,
) -> rusqlite::Result<Vec<FollowUp>> {
    select(
        connection,
        "(account, user_id, operation, key) = (+?1, +?2, +?3, +?4) ORDER BY position",
        id.parts(),
    )
}

pub(crate) fn settle(
    transaction: &Transaction,
    settlement: &Settlement,
    now: i64,
    exchanged: &mut Exchanged,
) -> rusqlite::Result<()> {
    let Settlement { id, fence, state, due_in, error, given_back, sent, only_if_stuck, by, .. } =
        settlement;
    let (pause, settles) = (due_in.map(milliseconds), state.is_settled());
    let values = params![
        id,
        fence,
        state.as_str(),
        now,
        pause,
        error,
        settles,
        given_back,
        sent,
        only_if_stuck,
        by
    ];
    let mut update = transaction.prepare_cached(include_str!("../sql/settle.sql"))?;
    let changed = update.query_one(values, |row| {
        let mut row = Columns::of(row);
        let (request, position, topic) = (row.id()?, row.get::<i64>()?, row.get::<String>()?);
        Ok((request, position, topic, row.get::<Option<String>>()?, row.get::<bool>()?))
    });
    let Some((request, position, topic, line, delayed)) = changed.optional()? else {
        return Ok(());
    };
    exchanged.settled += 1;
    exchanged.released.extend(pause.map(|_| topic));
    if settles {
        let [account, user, operation, key] = request.parts();
        let promote = |sql, values: &[&dyn ToSql]| {
            transaction.prepare_cached(sql)?.query_one(values, |row| row.get(0)).optional()
        };
        exchanged.released.extend::<Option<String>>(match line {
            Some(line) => {
                promote(include_str!("../sql/promote_in_line.sql"), params![account, line, now])?
            }
            None if delayed => None,
            None => {
                let values = params![account, user, operation, key, now, position];
                promote(include_str!("../sql/promote.sql"), values)?
            }
        });
        // The request is a tombstone, and its erasure or sweep had to leave this body. Now that the
        // body is gone, clear its old copies from the log too.
        if forget_errors(transaction, &request)? {
            transaction.empty_log_on_commit();
        }
    }
    Ok(())
}

/// If the request is a tombstone, its settled follow-ups lose their errors and who retried them. It
/// says whether it is one.
pub(crate) fn forget_errors(
    connection: &Connection,
    request: &RequestId,
) -> rusqlite::Result<bool> {
    let is_erased = connection.prepare_cached(ERASED)?.exists(request.parts())?;
    if is_erased {
        connection.prepare_cached(FORGET_ERRORS)?.execute(request.parts())?;
    }
    Ok(is_erased)
}

pub(crate) fn select(
    connection: &Connection,
    clauses: &str,
    values: impl Params,
) -> rusqlite::Result<Vec<FollowUp>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT {FOLLOW_UP}, {HISTORY} FROM idem_follow_ups WHERE {clauses}"
    ))?;
    let found = select.query_map(values, |row| {
        let mut row = Columns::of(row);
        let mut found = follow_up(&mut row)?;
        (found.sent, found.leased) = (row.get()?, row.get()?);
        (found.settled_at, found.retried_by) = (row.optional_time()?, row.get()?);
        Ok(found)
    });
    found?.collect()
}
