//! The record of what operators have done.

use idem_core::Error;
use idem_core::store::{Change, Deed, Exchanged, NewAction, StoredAction};
use rusqlite::Connection;

use crate::columns::{Columns, now};
use crate::transaction::Transaction;
use crate::{jobs, outbox, records};

const INSERT: &str =
    "INSERT INTO idem_actions (id, at, target_account, count, content) VALUES (?1, ?2, ?3, ?4, ?5)";
const SELECT: &str = "SELECT id, at, content, count FROM idem_actions
    WHERE (?1 IS NULL OR target_account = ?1) AND (?2 IS NULL OR (at, id) < (SELECT at, id FROM idem_actions WHERE id = ?2))
    ORDER BY at DESC, id DESC LIMIT ?3";

pub(crate) fn insert(
    connection: &Connection,
    action: &NewAction,
    count: Option<u64>,
) -> rusqlite::Result<()> {
    let values = (
        &action.id,
        now(connection)?,
        &action.account,
        count.map(u64::cast_signed),
        &action.content,
    );
    connection.execute(INSERT, values).map(drop)
}

/// Does the deed and stores its action. If the inner result is an error, nothing was changed.
pub(crate) fn act(
    transaction: &Transaction,
    action: &NewAction,
    deed: Deed,
) -> rusqlite::Result<Result<u64, Error>> {
    let is_known =
        transaction.prepare("SELECT 1 FROM idem_actions WHERE id = ?1")?.exists([&action.id])?;
    let count = match deed {
        Deed::Finish(count) => {
            let update = "UPDATE idem_actions SET count = ?2 WHERE id = ?1";
            return transaction.execute(update, (&action.id, count.cast_signed())).map(|_| Ok(0));
        }
        _ if is_known => return Ok(Err(Error::ActionRepeated)),
        Deed::Begin => return insert(transaction, action, None).map(|()| Ok(0)),
        Deed::Erase(id) => {
            transaction.empty_log_on_commit();
            records::apply(transaction, Change::Erase, &[id])?
        }
        Deed::Settle(settlement) => {
            let mut exchanged = Exchanged::default();
            outbox::settle(transaction, &settlement, now(transaction)?, &mut exchanged)?;
            exchanged.settled
        }
        Deed::Release(id, created_at) => jobs::release(transaction, &id, created_at)?,
    };
    if count > 0 {
        insert(transaction, action, Some(count))?;
    }
    Ok(Ok(count))
}

pub(crate) fn select(
    connection: &Connection,
    values: (Option<String>, Option<String>, u32),
) -> rusqlite::Result<Vec<StoredAction>> {
    let mut select = connection.prepare_cached(SELECT)?;
    let actions = select.query_map(values, |row| {
        let mut row = Columns::of(row);
        let (id, at, content) = (row.get()?, row.time()?, row.get()?);
        Ok(StoredAction::new(id, at, content, row.get::<Option<i64>>()?.map(i64::unsigned_abs)))
    })?;
    actions.collect()
}
