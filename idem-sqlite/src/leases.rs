//! Leasing follow-ups. `tables.sql` says what ripe and waiting ones are.

use idem_core::store::{Exchange, Leased, Wanted, time};
use rusqlite::{Connection, OptionalExtension};

use crate::columns::{Columns, FOLLOW_UP, follow_up};

const REVIEWED: usize = 500;

/// The ripe follow-ups of the topic `?1`, in the accounts after `?3`. They are retries if `?2` is
/// 1, and first attempts if it is 0.
const RIPE: &str = "FROM idem_follow_ups INDEXED BY idem_follow_ups_ripe
    WHERE topic = +?1 AND min(attempts, 1) = +?2 AND account > +?3 AND due_from <= scheduled_at";
const RUN_OUT: &str = "SELECT position FROM idem_follow_ups INDEXED BY idem_follow_ups_waiting
    WHERE topic = +?1 AND due_from <= (SELECT idem_now()) AND due_from > scheduled_at";
const SET_AHEAD: &str =
    "SELECT position FROM idem_follow_ups INDEXED BY idem_follow_ups_waiting_since
    WHERE topic = +?1 AND scheduled_at > (SELECT idem_now()) AND due_from > scheduled_at";
const LEASE: &str = "UPDATE idem_follow_ups
    SET due_from = ?2 + ?3, scheduled_at = ?2, attempts = attempts + 1, fence = fence + 1,
        sent = coalesce(sent, attempts) + ?4, leased = ?4
    WHERE position = ?1";

/// Whether there is anything to review or to lease.
pub(crate) fn has_work(connection: &Connection, exchange: &Exchange) -> rusqlite::Result<bool> {
    let mut ripe = connection.prepare_cached(&format!("SELECT 1 {RIPE}"))?;
    for Wanted { topic, places, retries, ahead, .. } in &exchange.wanted {
        let any = |sql| connection.prepare_cached(sql)?.exists([topic]);
        if (*places > 0 || *ahead > 0) && ripe.exists((topic, 0, ""))?
            || *retries > 0 && ripe.exists((topic, 1, ""))?
            || exchange.review && (any(RUN_OUT)? || any(SET_AHEAD)?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Restarts the pauses from before the clock stepped back, and makes ripe what has waited long
/// enough. It says whether there may be more.
pub(crate) fn review(connection: &Connection, topic: &str, now: i64) -> rusqlite::Result<bool> {
    let update = |sql: String| connection.prepare_cached(&sql)?.execute((topic, now));
    let restarted = update(format!(
        "UPDATE idem_follow_ups SET due_from = ?2 + due_from - scheduled_at, scheduled_at = ?2
         WHERE position IN ({SET_AHEAD} ORDER BY scheduled_at LIMIT {REVIEWED})"
    ))?;
    let ripened = update(format!(
        "UPDATE idem_follow_ups SET scheduled_at = max(due_from, ?2)
         WHERE position IN ({RUN_OUT} ORDER BY due_from LIMIT {REVIEWED})"
    ))?;
    Ok(restarted == REVIEWED || ripened == REVIEWED)
}

pub(crate) fn take(
    connection: &Connection,
    wanted: &Wanted,
    now: i64,
    lease: i64,
) -> rusqlite::Result<Vec<Leased>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT position, {FOLLOW_UP}, fence + 1, body {RIPE} ORDER BY account, due_from LIMIT 1"
    ))?;
    let mut update = connection.prepare_cached(LEASE)?;
    let mut next = |tried: bool, after: &str, has_place: bool| {
        let found = select.query_one((&wanted.topic, tried, after), |row| {
            let mut row = Columns::of(row);
            Ok((row.get::<i64>()?, Leased::new(follow_up(&mut row)?, row.get()?, row.get()?)))
        });
        let Some((position, mut leased)) = found.optional()? else { return Ok(None) };
        update.execute((position, now, lease, has_place))?;
        leased.follow_up.attempts = leased.follow_up.attempts.saturating_add(1);
        leased.follow_up.due_at = Some(time(now + lease));
        Ok::<_, rusqlite::Error>(Some(leased))
    };

    let (mut taken, places) = (Vec::new(), wanted.places as usize);
    for (tried, after, limit) in [
        (true, &wanted.retries_after, wanted.retries as usize),
        (false, &wanted.first_attempts_after, places.saturating_add(wanted.ahead as usize)),
    ] {
        let (mut after, mut bytes) = (after.clone(), 0);
        while taken.len() < limit && (taken.len() < places || bytes < wanted.room) {
            match next(tried, &after, taken.len() < places)? {
                Some(leased) => {
                    leased.follow_up.request.account().clone_into(&mut after);
                    bytes += leased.body.len();
                    taken.push(leased);
                }
                None if after.is_empty() => break,
                None => after.clear(),
            }
        }
    }
    Ok(taken)
}
