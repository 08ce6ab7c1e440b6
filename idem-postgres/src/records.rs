//! Scans and changes of many records.

use std::time::SystemTime;

use idem_core::store::{
    Change, Entry, RecordStore, Scan, Selection, async_trait, milliseconds, timestamp,
};
use idem_core::{Error, RequestId};
use tokio::time::Instant;

use crate::driver::{Param, Pool, Row, account, id_columns, parts};
use crate::store::Store;

/// Citus sends a statement to one worker only if each of its tables is given the account.
macro_rules! entries {
    (of $account:expr; $($from:expr),*) => {
        concat!(
            "SELECT account::text AS name, user_id, operation, key,
                 state, reference, idem_ms(created_at), idem_ms(expires_at),
                 coalesce(octet_length(result), 0)::bigint + coalesce(octet_length(payload), 0)
                     + coalesce(octet_length(journal), 0),
                 (SELECT count(*) FROM idem_follow_ups f WHERE NOT f.settled AND left(f.topic, 1) <> chr(1)
                  AND (f.user_id, f.operation, f.key) = (r.user_id, r.operation, r.key) AND f.account = ",
            $account,
            "), fingerprint FROM ",
            $($from,)*
            " LIMIT $1"
        )
    };
}

const ALL: &str = entries!(
    of "r.account";
    "idem_requests r WHERE (account, user_id, operation, key) > (", account!("$2"), ", $3, $4, $5)
     ORDER BY account, user_id, operation, key"
);

/// `OFFSET 0` makes the join one look-up for each reference, whatever the account's size.
const REFERENCE: &str = entries!(
    of account!("$2");
    "(SELECT r.* FROM idem_references f, LATERAL (
          SELECT * FROM idem_requests
          WHERE (user_id, operation, key, reference) = (f.user_id, f.operation, f.key, f.reference) AND account = ",
    account!("$2"),
    " OFFSET 0) r
      WHERE f.account = ", account!("$2"), " AND f.reference = $6 AND (f.user_id, f.operation, f.key) > ($3, $4, $5)
      ORDER BY f.user_id, f.operation, f.key LIMIT $1) r
     ORDER BY user_id, operation, key"
);

/// The state is compared by `ANY`. With a plain equality, stale statistics could make the planner
/// take the primary key in place of the index of states.
const STATE: &str = entries!(
    of account!("$2");
    "idem_requests r WHERE state IN ('running', 'held', 'failed', 'voided') AND state = ANY (ARRAY[$6])
         AND account = ", account!("$2"), " AND (user_id, operation, key) > ($3, $4, $5)
     ORDER BY state, user_id, operation, key"
);

const STATE_ANYWHERE: &str = entries!(
    of "r.account";
    "idem_requests r WHERE state IN ('running', 'held', 'failed', 'voided') AND state = $6
         AND (state, account, user_id, operation, key) > ($6, ", account!("$2"), ", $3, $4, $5)
     ORDER BY state, account, user_id, operation, key"
);

const NEWEST: &str = entries!(
    of account!("$2");
    "idem_requests r WHERE account = ", account!("$2"), " AND (created_at, user_id, operation, key) < (idem_time($6), $3, $4, $5)
     ORDER BY created_at DESC, user_id DESC, operation DESC, key DESC"
);

const LAPSED: &str = entries!(
    of "r.account";
    "idem_requests r WHERE expires_at BETWEEN idem_time($2) AND idem_time($3)
         AND state <> 'expired' AND state IN ('completed', 'failed')
     ORDER BY expires_at"
);

const CHANGE: &str = "SELECT idem_change($1, $2, $3, $4, $5, $6)";

const RAISE: &str = "INSERT INTO idem_horizons AS h (operation, horizon)
    VALUES ('', 'epoch'), ($1, idem_time($2))
    ON CONFLICT (operation) DO UPDATE SET horizon = greatest(h.horizon, excluded.horizon)";

#[async_trait]
impl<P: Pool> RecordStore for Store<P> {
    async fn scan(
        &self,
        selection: Selection<'_>,
        limit: u32,
        deadline: Instant,
    ) -> Result<Scan, Error> {
        let mut params = vec![Param::from(i64::from(limit))];
        let sql = match selection {
            Selection::All { after } => {
                params.extend(parts(after));
                ALL
            }
            Selection::Reference { reference, after } => {
                params.extend(parts(after));
                params.push(reference.into());
                REFERENCE
            }
            Selection::State { state, after } => {
                params.extend(parts(after));
                params.push(state.as_str().into());
                STATE
            }
            Selection::StateAnywhere { state, after } => {
                params.extend(parts(after));
                params.push(state.as_str().into());
                STATE_ANYWHERE
            }
            Selection::Newest { before: (created_at, id) } => {
                params.extend(parts(id));
                params.push(timestamp(created_at).into());
                NEWEST
            }
            Selection::Lapsed { from } => {
                params.push(timestamp(from).into());
                LAPSED
            }
        };
        let with_time = |now| {
            params.extend((sql == LAPSED).then_some(now));
            params
        };
        let (rows, now) = self.upkeep_at(sql, with_time, deadline).await?;
        let entry = |mut row: Row| {
            let mut entry =
                Entry::new(row.id()?, row.some(Row::header)?, row.count()?, row.count()?);
            entry.fingerprint = row.bytes()?;
            Ok(entry)
        };
        Ok(Scan::new(rows.into_iter().map(entry).collect::<Result<_, Error>>()?, now))
    }

    async fn change(
        &self,
        change: Change,
        ids: &[RequestId],
        deadline: Instant,
    ) -> Result<u64, Error> {
        let (name, value) = match change {
            Change::Stamp(window) => ("stamp", Some(milliseconds(window))),
            Change::Expire => ("expire", None),
            Change::Erase => ("erase", None),
            Change::Delete { created_by } => ("delete", Some(timestamp(created_by))),
        };
        let columns = id_columns(ids.iter().map(Some));
        let [accounts, users, operations, keys] =
            columns.each_ref().map(|column| Param::Texts(column));
        let params = [accounts, users, operations, keys, name.into(), Param::Int(value)];
        Row::only(self.upkeep(CHANGE, &params, deadline).await?.0)?.count()
    }

    async fn raise_horizon(
        &self,
        operation: &str,
        to: SystemTime,
        deadline: Instant,
    ) -> Result<(), Error> {
        // Citus may report a commit that a worker has yet to make. The second raise waits for that.
        for _ in 0..2 {
            self.upkeep(RAISE, &[operation.into(), timestamp(to).into()], deadline).await?;
        }
        Ok(())
    }
}
