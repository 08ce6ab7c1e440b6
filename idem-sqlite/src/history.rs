//! What support staff read and record.

use idem_core::store::{Deed, HistoryStore, NewAction, StoredAction, Which, async_trait};
use idem_core::{Delivery, Error, FollowUp, Stuck};
use rusqlite::OptionalExtension;
use tokio::time::Instant;

use crate::store::SqliteStore;
use crate::{actions, backlog, outbox};

const MATCHES: &str = "(?3 IS NULL OR topic = ?3) AND (?4 IS NULL OR line = ?4) AND (?5 IS NULL OR state = ?5)
    AND (NOT ?6 OR state = 'dead' OR state = 'pending' AND attempts > 0 AND error IS NOT NULL) ORDER BY id LIMIT +?7";
const BLANK: &str =
    "UPDATE idem_follow_ups SET body = x'', error = NULL WHERE id = +?1 AND settled_since IS NULL
    RETURNING coalesce(leased IS NOT NULL AND due_from > idem_now(), 0)";

#[async_trait]
impl HistoryStore for SqliteStore {
    async fn act(&self, action: &NewAction, deed: Deed, deadline: Instant) -> Result<u64, Error> {
        let action = action.clone();
        self.write_alone(deadline, move |transaction| actions::act(transaction, &action, deed))
            .await?
    }

    async fn actions(
        &self,
        account: Option<&str>,
        after: Option<&str>,
        limit: u32,
        _: Instant,
    ) -> Result<Vec<StoredAction>, Error> {
        let values = (account.map(String::from), after.map(String::from), limit);
        self.read_off_thread(|connection| actions::select(connection, values)).await
    }

    async fn follow_ups(
        &self,
        which: &Which,
        after: &str,
        limit: u32,
        _: Instant,
    ) -> Result<Vec<FollowUp>, Error> {
        let Which { account, topic, line, state, stuck, .. } = which.clone();
        let settled =
            if state.is_some_and(Delivery::is_settled) { "IS NOT NULL" } else { "IS NULL" };
        // The plus in `+id` keeps SQLite from using the index of ids, where the account's index is
        // better.
        let start = match (&account, &line) {
            (Some(_), Some(_)) => "account = +?1 AND line = +?4 AND +id > ?2",
            (Some(_), None) => "account = +?1 AND +id > ?2",
            (None, _) => "?1 IS NULL AND id > +?2",
        };
        let clauses = format!("{start} AND settled_since {settled} AND {MATCHES}");
        let values =
            (account, after.to_owned(), topic, line, state.map(Delivery::as_str), stuck, limit);
        self.read_off_thread(move |connection| outbox::select(connection, &clauses, values)).await
    }

    async fn stuck(&self, limit: u32, _: Instant) -> Result<Vec<Stuck>, Error> {
        self.read_off_thread(move |connection| backlog::stuck(connection, limit)).await
    }

    async fn blank(&self, follow_ups: &[FollowUp], deadline: Instant) -> Result<u64, Error> {
        let ids = Vec::from_iter(follow_ups.iter().map(|found| found.id.clone()));
        self.write_alone(deadline, move |transaction| {
            transaction.empty_log_on_commit();
            let mut blank = transaction.prepare_cached(BLANK)?;
            let mut was_leased = |id| blank.query_one([id], |row| row.get::<_, bool>(0)).optional();
            ids.iter().map(|id| Ok(u64::from(was_leased(id)? == Some(true)))).sum()
        })
        .await
    }
}
