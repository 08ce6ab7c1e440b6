//! Follow-ups. Row locks keep relays apart.

use std::time::{Duration, SystemTime};

use idem_core::store::{
    Enqueued, Exchange, Exchanged, HistoryStore, Leased, OutboxStore, Settlement, Wanted, Which,
    async_trait, milliseconds, timestamp,
};
use idem_core::{Backlog, Error, FollowUp};
use tokio::time::Instant;

use crate::driver::{Param, Pool, Row, id_columns, unexpected};
use crate::standby::has_standby;
use crate::store::Store;
use crate::transaction::Transaction;

const EXCHANGE: &str = "SELECT * FROM idem_exchange($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21)";

/// The standings 1 to 5 follow [`FollowUp::standing`], and 0 is dead. `$1` is now, and `$2` has the
/// ages. The subqueries and `OFFSET 0` have each value worked out once.
const BACKLOG: &str = "SELECT topic, count(*) FILTER (WHERE standing <> 0), count(*) FILTER (WHERE standing = 0),
        greatest($1 - idem_ms(min(since)), 0), coalesce($1 - idem_ms(min(due_from) FILTER (WHERE standing = 3)), 0),
        count(*) FILTER (WHERE standing = 1), count(*) FILTER (WHERE standing = 2), count(*) FILTER (WHERE standing = 3),
        count(*) FILTER (WHERE standing = 4), count(*) FILTER (WHERE standing = 5),
        count(*) FILTER (WHERE since <= (SELECT idem_time($1 - $2[1]))), count(*) FILTER (WHERE since <= (SELECT idem_time($1 - $2[2]))),
        count(*) FILTER (WHERE since <= (SELECT idem_time($1 - $2[3]))), count(*) FILTER (WHERE since <= (SELECT idem_time($1 - $2[4])))
    FROM (
        SELECT topic, due_from, coalesce(created_at + idem_span(delay_ms), created_at) AS since,
            CASE WHEN state = 'dead' THEN 0 WHEN due_from IS NULL THEN 1 WHEN attempts > 0 AND error IS NOT NULL THEN 2
                 WHEN due_from <= (SELECT idem_time($1)) THEN 3 WHEN attempts = 0 THEN 4 ELSE 5 END AS standing
        FROM idem_follow_ups WHERE settled_since IS NULL OFFSET 0) f
    GROUP BY topic ORDER BY topic";

const CLEAN: &str = "SELECT idem_clean($1, $2, $3)";

#[async_trait]
impl<P: Pool> OutboxStore for Store<P> {
    fn stage_follow_ups(transaction: &mut Transaction<P>, follow_ups: Vec<Enqueued>) {
        transaction.follow_ups = follow_ups;
    }

    async fn exchange(&self, exchange: &Exchange, deadline: Instant) -> Result<Exchanged, Error> {
        let Exchange { settlements, wanted, lease, review, .. } = exchange;
        let settlements = Settlements::of(settlements);
        let texts = |of: fn(&Wanted) -> &str| Vec::from_iter(wanted.iter().map(|it| Some(of(it))));
        let ints = |of: fn(&Wanted) -> Option<i64>| Vec::from_iter(wanted.iter().map(of));
        let wants = [
            Param::Texts(&texts(|it| &it.topic)),
            Param::Ints(&ints(|it| Some(it.places.into()))),
            Param::Ints(&ints(|it| Some(it.retries.into()))),
            Param::Ints(&ints(|it| Some(it.ahead.into()))),
            Param::Ints(&ints(|it| Some(it.room.try_into().unwrap_or(i64::MAX)))),
            Param::Texts(&texts(|it| &it.retries_after)),
            Param::Texts(&texts(|it| &it.first_attempts_after)),
            Param::Ints(&ints(|it| it.since.map(timestamp))),
            (*lease).into(),
            i64::from(*review).into(),
        ];
        let params = [&settlements.params()[..], &wants].concat();
        let (mut exchanged, mut standby) = (Exchanged::default(), None);
        for mut row in self.upkeep(EXCHANGE, &params, deadline).await?.0 {
            match (row.int()?, row.int()?, has_standby(&mut row)?, row.text()?) {
                (Some(settled), unfinished, server, _) => {
                    exchanged.settled = settled.unsigned_abs();
                    (exchanged.unfinished, standby) = (unfinished == Some(1), server);
                }
                (None, .., Some(topic)) => exchanged.released.push(topic),
                (None, .., None) => {
                    let (follow_up, fence) = (follow_up(&mut row)?, row.some(Row::int)?);
                    exchanged.leased.push(Leased::new(follow_up, fence, row.some(Row::bytes)?));
                }
            }
        }
        // Wait until the standby has these requests. If a failover lost one after its follow-up was
        // sent, the delivery could not be called back.
        if let Some(server) = standby {
            let requests = exchanged.leased.iter().map(|it| Some(&it.follow_up.request));
            let [accounts, ..] = id_columns(requests);
            self.barrier(server, &accounts, deadline).await?;
        }
        Ok(exchanged)
    }

    async fn unsettled(
        &self,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error> {
        self.follow_ups(&Which::default(), after, limit, deadline).await
    }

    async fn backlog(&self, deadline: Instant) -> Result<Vec<Backlog>, Error> {
        let topic = |mut row: Row| {
            let (topic, pending, dead) = (row.some(Row::text)?, row.count()?, row.count()?);
            let mut found = Backlog::new(topic, pending, dead, Duration::from_millis(row.count()?));
            found.oldest_due = Duration::from_millis(row.count()?);
            let Backlog { waiting_in_line, failing, due, delayed, under_way, older_than, .. } =
                &mut found;
            for count in
                [waiting_in_line, failing, due, delayed, under_way].into_iter().chain(older_than)
            {
                *count = row.count()?;
            }
            Ok(found)
        };
        let ages = Backlog::AGES.map(|age| Some(milliseconds(age)));
        let (rows, _) =
            self.upkeep_at(BACKLOG, |now| vec![now, Param::Ints(&ages)], deadline).await?;
        rows.into_iter().map(topic).collect()
    }

    async fn clean(
        &self,
        topic: &str,
        age: Duration,
        limit: u32,
        deadline: Instant,
    ) -> Result<u64, Error> {
        let params = [topic.into(), i64::from(limit).into(), age.into()];
        Row::only(self.upkeep(CLEAN, &params, deadline).await?.0)?.count()
    }
}

/// Settlements, as the arrays that `idem_settle` takes.
#[derive(Default)]
pub(crate) struct Settlements<'a> {
    requests: [Vec<Option<&'a str>>; 4],
    ids: Vec<Option<&'a str>>,
    fences: Vec<Option<i64>>,
    states: Vec<Option<&'a str>>,
    pauses: Vec<Option<i64>>,
    errors: Vec<Option<&'a [u8]>>,
    sent: Vec<Option<i64>>,
    by: Vec<Option<&'a [u8]>>,
}

impl<'a> Settlements<'a> {
    pub(crate) fn of(settlements: &'a [Settlement]) -> Self {
        let requests = id_columns(settlements.iter().map(|it| it.request.as_ref()));
        let mut columns = Self { requests, ..Self::default() };
        for it in settlements {
            columns.ids.push(Some(&it.id));
            columns.fences.push(it.fence);
            columns.states.push(Some(match it {
                Settlement { given_back: true, .. } => "unstarted",
                Settlement { only_if_stuck: true, .. } => "unstuck",
                _ => it.state.as_str(),
            }));
            columns.pauses.push(it.due_in.map(milliseconds));
            columns.errors.push(it.error.as_deref().map(str::as_bytes));
            columns.sent.push(Some(it.sent.into()));
            columns.by.push(it.by.as_deref().map(str::as_bytes));
        }
        columns
    }

    pub(crate) fn params(&self) -> [Param<'_>; 11] {
        let [accounts, users, operations, keys] =
            self.requests.each_ref().map(|it| Param::Texts(it));
        [
            accounts,
            users,
            operations,
            keys,
            Param::Texts(&self.ids),
            Param::Ints(&self.fences),
            Param::Texts(&self.states),
            Param::Ints(&self.pauses),
            Param::Blobs(&self.errors),
            Param::Ints(&self.sent),
            Param::Blobs(&self.by),
        ]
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

/// A follow-up with what only operators read. Its lease may have lapsed.
pub(crate) fn with_history(row: &mut Row) -> Result<FollowUp, Error> {
    let mut found = follow_up(row)?;
    found.sent = row.count()?.try_into().unwrap_or(u32::MAX);
    (found.leased, found.settled_at) = (row.int()?.is_some(), row.time()?);
    found.retried_by = row.bytes()?.map(|by| String::from_utf8_lossy(&by).into_owned());
    Ok(found)
}

pub(crate) fn end_lapsed_leases(follow_ups: &mut [FollowUp], now: SystemTime) {
    follow_ups.iter_mut().for_each(|found| found.leased &= found.due_at > Some(now));
}

fn follow_up(row: &mut Row) -> Result<FollowUp, Error> {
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
