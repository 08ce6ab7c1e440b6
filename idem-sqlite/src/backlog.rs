//! Counts of the unsettled follow-ups. They are added up here, since `GROUP BY` would sort every row.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use idem_core::{Backlog, Stuck};
use rusqlite::{Connection, Result};

use crate::columns::now;

/// In an upgraded ledger the column `delay_ms` comes after `body`, so reading it from the table
/// would read every body. It is read from an index instead.
const UNSETTLED: &str =
    "SELECT f.topic, f.state = 'dead', f.attempts > 0, f.error IS NOT NULL, f.due_from,
        f.created_at, d.delay_ms
    FROM idem_follow_ups f INDEXED BY idem_follow_ups_unsettled
    LEFT JOIN idem_follow_ups d INDEXED BY idem_follow_ups_delays
        ON d.id = f.id AND d.delay_ms IS NOT NULL AND d.settled_since IS NULL
    WHERE f.settled_since IS NULL";

const STUCK: &str = "SELECT topic, coalesce(error, ''), state = 'dead', id
    FROM idem_follow_ups INDEXED BY idem_follow_ups_unsettled
    WHERE settled_since IS NULL AND (state = 'dead' OR attempts > 0 AND error IS NOT NULL) ORDER BY id";

pub(crate) fn by_topic(connection: &Connection) -> Result<Vec<Backlog>> {
    let now = now(connection)?;
    let since = |time: i64| Duration::from_millis(now.saturating_sub(time).try_into().unwrap_or(0));
    let mut topics = BTreeMap::<String, Backlog>::new();
    let mut select = connection.prepare_cached(UNSETTLED)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (topic, is_dead, was_tried, has_error, due_from, created_at, delay) =
            <(String, bool, bool, bool, Option<i64>, i64, Option<i64>)>::try_from(row)?;
        let new = |topic: &String| Backlog::new(topic.clone(), 0, 0, Duration::ZERO);
        let found = topics.entry(topic).or_insert_with_key(new);
        // The rule of `FollowUp::standing`, without the cost of building a follow-up for each row.
        match due_from {
            _ if is_dead => found.dead += 1,
            None => found.waiting_in_line += 1,
            Some(_) if was_tried && has_error => found.failing += 1,
            Some(due_from) if due_from <= now => {
                found.due += 1;
                found.oldest_due = found.oldest_due.max(since(due_from));
            }
            Some(_) if was_tried => found.under_way += 1,
            Some(_) => found.delayed += 1,
        }
        found.pending += u64::from(!is_dead);
        let age = since(created_at.saturating_add(delay.unwrap_or(0)));
        found.oldest = found.oldest.max(age);
        for (count, least) in found.older_than.iter_mut().zip(Backlog::AGES) {
            *count += u64::from(age >= least);
        }
    }
    Ok(topics.into_values().collect())
}

/// The largest groups come first.
pub(crate) fn stuck(connection: &Connection, limit: u32) -> Result<Vec<Stuck>> {
    let mut groups = BTreeMap::<(String, String), Stuck>::new();
    let mut select = connection.prepare_cached(STUCK)?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let (topic, error, is_dead, id) = <(String, String, bool, String)>::try_from(row)?;
        let new =
            |(topic, error): &(String, String)| Stuck::new(topic.clone(), error.clone(), 0, 0, id);
        let group = groups.entry((topic, error)).or_insert_with_key(new);
        *(if is_dead { &mut group.dead } else { &mut group.failing }) += 1;
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| Reverse(group.failing + group.dead));
    groups.truncate(limit as usize);
    Ok(groups)
}
