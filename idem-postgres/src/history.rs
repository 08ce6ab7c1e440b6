//! What support staff read and record.

use idem_core::store::{Deed, HistoryStore, NewAction, StoredAction, Which, async_trait};
use idem_core::{Delivery, Error, FollowUp, Stuck};
use tokio::time::Instant;

use crate::driver::{Param, Pool, Row, account};
use crate::outbox::{end_lapsed_leases, with_history};
use crate::store::Store;

macro_rules! is_stuck {
    () => {
        "(state = 'dead' OR state = 'pending' AND attempts > 0 AND error IS NOT NULL)"
    };
}

/// The planner sees the values, and drops the conditions that are not asked for.
macro_rules! follow_ups {
    ($($from:expr),*) => {
        concat!(
            "SELECT id, account::text, user_id, operation, key, topic, idem_ms(created_at), state, attempts, idem_ms(due_from),
                 error, line, delay_ms, coalesce(sent, attempts), leased, idem_ms(settled_since), retried_by
             FROM ", $($from,)*
            " AND id > $2 AND ($3 IS NULL OR topic = $3) AND ($4 IS NULL OR line = $4) AND ($5 IS NULL OR state = $5)
             AND ($6 = 0 OR ", is_stuck!(), ") ORDER BY id LIMIT $7"
        )
    };
}

const UNSETTLED: &str = follow_ups!("idem_follow_ups WHERE $1 IS NULL AND settled_since IS NULL");
const SETTLED: &str = follow_ups!("idem_follow_ups WHERE $1 IS NULL AND settled_since IS NOT NULL");
/// `OFFSET 0` makes PostgreSQL read the account's rows by their key and then sort them. Otherwise
/// it could go through every account's follow-ups in the order of their ids.
const OF_ACCOUNT: &str = follow_ups!(
    "(SELECT * FROM idem_follow_ups WHERE account = ",
    account!("$1"),
    " AND settled = coalesce($5 IN ('delivered', 'skipped'), false)
      AND ($4 IS NULL OR line = $4 AND place IS NOT NULL) OFFSET 0) f WHERE true"
);

const STUCK: &str = concat!(
    "SELECT topic, coalesce(error, ''), count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'dead'), min(id)
     FROM idem_follow_ups WHERE settled_since IS NULL AND ",
    is_stuck!(),
    " GROUP BY 1, 2 ORDER BY count(*) DESC, 1, 2 LIMIT $1"
);

#[async_trait]
impl<P: Pool> HistoryStore for Store<P> {
    async fn act(&self, action: &NewAction, deed: Deed, deadline: Instant) -> Result<u64, Error> {
        self.do_deed(action, deed, deadline).await
    }

    async fn actions(
        &self,
        account: Option<&str>,
        after: Option<&str>,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<StoredAction>, Error> {
        self.select_actions(account, after, limit, deadline).await
    }

    async fn follow_ups(
        &self,
        which: &Which,
        after: &str,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<FollowUp>, Error> {
        let Which { account, topic, line, state, stuck, .. } = which;
        let sql = match account {
            Some(_) => OF_ACCOUNT,
            None if state.is_some_and(Delivery::is_settled) => SETTLED,
            None => UNSETTLED,
        };
        let [account, topic, line] =
            [account, topic, line].map(|text| Param::Text(text.as_deref()));
        let (state, stuck) = (Param::Text(state.map(Delivery::as_str)), i64::from(*stuck).into());
        let params = [account, after.into(), topic, line, state, stuck, i64::from(limit).into()];
        let (mut rows, now) = self.upkeep(sql, &params, deadline).await?;
        let mut found = rows.iter_mut().map(with_history).collect::<Result<Vec<_>, _>>()?;
        end_lapsed_leases(&mut found, now);
        Ok(found)
    }

    async fn stuck(&self, limit: u32, deadline: Instant) -> Result<Vec<Stuck>, Error> {
        let group = |mut row: Row| {
            let (topic, error) = (row.some(Row::text)?, row.some(Row::bytes)?);
            let error = String::from_utf8_lossy(&error).into_owned();
            Ok(Stuck::new(topic, error, row.count()?, row.count()?, row.some(Row::text)?))
        };
        self.upkeep(STUCK, &[i64::from(limit).into()], deadline)
            .await?
            .0
            .into_iter()
            .map(group)
            .collect()
    }

    async fn blank(&self, follow_ups: &[FollowUp], deadline: Instant) -> Result<u64, Error> {
        let columns = follow_ups.iter().map(|it| (Some(it.request.account()), Some(&*it.id)));
        let (accounts, ids): (Vec<_>, Vec<_>) = columns.unzip();
        let params = [Param::Texts(&accounts), Param::Texts(&ids)];
        Row::only(self.upkeep("SELECT idem_blank($1, $2)", &params, deadline).await?.0)?.count()
    }
}
