//! Follow-ups. Row locks keep relays apart.

use std::time::Duration;

use idem_core::store::{Enqueued, Leased, OutboxStore, Settlement, async_trait, milliseconds};
use idem_core::{Backlog, Error, FollowUp};
use tokio::time::Instant;

use crate::driver::{Param, Pool, Row, id_columns, unexpected};
use crate::standby::has_standby;
use crate::store::Store;
use crate::transaction::Transaction;

macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " id, account::text, user_id, operation, key, topic, idem_ms(created_at), state, attempts, idem_ms(due_from), error, line, delay_ms",
            $after
        )
    };
}

const LEASE: &str = with_columns!(
    "WITH leased AS (SELECT * FROM idem_lease($1, $2, $3) AS (
        id text, account text, user_id text, operation text, key text, topic text, created_at timestamptz, state text,
        attempts bigint, due_from timestamptz, error bytea, line text, delay_ms bigint, fence bigint, body bytea)) SELECT",
    ", fence, body, (SELECT idem_before_commit(array_agg(account)) FROM leased) FROM leased"
);

const SETTLE: &str = "SELECT idem_settle($1, $2, $3, $4, $5, $6, $7, $8, $9)";

const UNSETTLED: &str = with_columns!(
    "SELECT",
    " FROM idem_follow_ups WHERE id > $1 AND settled_since IS NULL ORDER BY id LIMIT $2"
);

const BACKLOG: &str = "SELECT topic, count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'dead'),
        greatest(idem_ms(idem_now()) - min(idem_ms(created_at) + coalesce(delay_ms, 0)), 0)
    FROM idem_follow_ups WHERE settled_since IS NULL GROUP BY topic ORDER BY topic";

const CLEAN: &str = "SELECT idem_clean($1, $2, $3)";

#[async_trait]
impl<P: Pool> OutboxStore for Store<P> {
    fn stage_follow_ups(transaction: &mut Transaction<P>, follow_ups: Vec<Enqueued>) {
        transaction.follow_ups = follow_ups;
    }

    async fn lease(
        &self,
        topic: &str,
        limit: u32,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Vec<Leased>, Error> {
        let params = [topic.into(), i64::from(limit).into(), lease.into()];
        let leased = |row: &mut Row| {
            Ok(Leased::new(follow_up(row)?, row.some(Row::int)?, row.some(Row::bytes)?))
        };
        let (mut rows, _) = self.batch(LEASE, &params, deadline).await?;
        let leased = rows.iter_mut().map(leased).collect::<Result<Vec<_>, Error>>()?;
        // A delivery cannot be called back if a failover loses its request.
        if let Some(server) = rows.first_mut().map_or(Ok(None), has_standby)? {
            let [accounts, ..] = id_columns(leased.iter().map(|it| Some(&it.follow_up.request)));
            self.barrier(server, &accounts, deadline).await?;
        }
        Ok(leased)
    }

    async fn settle(&self, settlements: &[Settlement], deadline: Instant) -> Result<u64, Error> {
        let columns =
            settlements.iter().map(|Settlement { id, fence, state, due_in, error, .. }| {
                let error = error.as_deref().map(str::as_bytes);
                (Some(&**id), *fence, Some(state.as_str()), due_in.map(milliseconds), error)
            });
        let (ids, fences, states, pauses, errors): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            columns.collect();
        let requests = id_columns(settlements.iter().map(|it| it.request.as_ref()));
        let [accounts, users, operations, keys] =
            requests.each_ref().map(|column| Param::Texts(column));
        let params = [
            accounts,
            users,
            operations,
            keys,
            Param::Texts(&ids),
            Param::Ints(&fences),
            Param::Texts(&states),
            Param::Ints(&pauses),
            Param::Blobs(&errors),
        ];
        Row::only(self.batch(SETTLE, &params, deadline).await?.0)?.count()
    }

    async fn unsettled(
        &self,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error> {
        let (mut rows, _) =
            self.batch(UNSETTLED, &[after.into(), i64::from(limit).into()], deadline).await?;
        rows.iter_mut().map(follow_up).collect()
    }

    async fn backlog(&self, deadline: Instant) -> Result<Vec<Backlog>, Error> {
        let topic = |mut row: Row| {
            let (topic, pending, dead) = (row.some(Row::text)?, row.count()?, row.count()?);
            Ok(Backlog::new(topic, pending, dead, Duration::from_millis(row.count()?)))
        };
        self.batch(BACKLOG, &[], deadline).await?.0.into_iter().map(topic).collect()
    }

    async fn clean(
        &self,
        topic: &str,
        age: Duration,
        limit: u32,
        deadline: Instant,
    ) -> Result<u64, Error> {
        let params = [topic.into(), i64::from(limit).into(), age.into()];
        Row::only(self.batch(CLEAN, &params, deadline).await?.0)?.count()
    }
}

/// New follow-ups, as the arrays that a receipt takes.
#[derive(Default)]
pub(crate) struct Columns<'a> {
    ids: Vec<Option<&'a str>>,
    topics: Vec<Option<&'a str>>,
    bodies: Vec<Option<&'a [u8]>>,
    lines: Vec<Option<&'a str>>,
    delays: Vec<Option<i64>>,
    waits: Vec<Option<i64>>,
}

impl<'a> Columns<'a> {
    pub(crate) fn of(follow_ups: impl IntoIterator<Item = &'a Enqueued>) -> Self {
        let mut columns = Self::default();
        for new in follow_ups {
            columns.ids.push(Some(&new.id));
            columns.topics.push(Some(&new.topic));
            columns.bodies.push(Some(&new.body));
            columns.lines.push(new.line.as_deref());
            columns.delays.push(new.delay.map(milliseconds));
            columns.waits.push(Some(new.waits.into()));
        }
        columns
    }

    pub(crate) fn params(&self) -> [Param<'_>; 6] {
        [
            Param::Texts(&self.ids),
            Param::Texts(&self.topics),
            Param::Blobs(&self.bodies),
            Param::Texts(&self.lines),
            Param::Ints(&self.delays),
            Param::Ints(&self.waits),
        ]
    }
}

pub(crate) fn follow_up(row: &mut Row) -> Result<FollowUp, Error> {
    let mut found =
        FollowUp::new(row.some(Row::text)?, row.id()?, row.some(Row::text)?, row.some(Row::time)?);
    found.state = row.some(Row::text)?.parse().map_err(|_| unexpected())?;
    found.attempts = row.count()?.try_into().unwrap_or(u32::MAX);
    found.due_at = row.time()?;
    found.error = row.bytes()?.map(|error| String::from_utf8_lossy(&error).into_owned());
    found.line = row.text()?;
    found.delay = row.int()?.map(|ms| Duration::from_millis(ms.unsigned_abs()));
    Ok(found)
}
