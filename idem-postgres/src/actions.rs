//! The record of what operators have done.

use idem_core::Error;
use idem_core::store::{Deed, NewAction, StoredAction, timestamp};
use tokio::time::Instant;

use crate::driver::{BEGIN_UPKEEP, Param, Pool, Row, Session, parts};
use crate::jobs::RELEASE;
use crate::outbox::Settlements;
use crate::store::{Store, lock_wait};

const COUNT: &str = "UPDATE idem_actions SET count = $2 WHERE id = $1";
const ERASE: &str = "SELECT idem_change(ARRAY[$1], ARRAY[$2], ARRAY[$3], ARRAY[$4], 'erase', NULL)";
const SETTLE: &str =
    "SELECT applied FROM idem_settle($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
const SELECT: &str = "SELECT id, idem_ms(at), content, count FROM idem_actions
    WHERE ($1 IS NULL OR target_account = $1) AND ($2 IS NULL OR (at, id) < ((SELECT at FROM idem_actions WHERE id = $2), $2))
    ORDER BY at DESC, id DESC LIMIT $3";

/// Stores the action in the session's transaction.
pub(crate) async fn insert(
    session: &mut impl Session,
    action: &NewAction,
    count: Option<i64>,
) -> Result<(), Error> {
    let NewAction { id, account, content, .. } = action;
    let params = [
        Param::from(&**id),
        Param::Text(account.as_deref()),
        Param::Bytes(Some(content)),
        Param::Int(count),
    ];
    let added = Row::only(session.query("SELECT idem_add_action($1, $2, $3, $4)", &params).await?)?
        .count()?;
    if added > 0 { Ok(()) } else { Err(Error::ActionRepeated) }
}

impl<P: Pool> Store<P> {
    pub(crate) async fn do_deed(
        &self,
        action: &NewAction,
        deed: Deed,
        deadline: Instant,
    ) -> Result<u64, Error> {
        let (id, mut session) = (Param::from(&*action.id), self.session(deadline).await?);
        session.begin(BEGIN_UPKEEP, "SELECT idem_begin_upkeep($1)", &[lock_wait(deadline)]).await?;
        if !matches!(deed, Deed::Finish(_)) {
            insert(&mut session, action, None).await?;
        }
        let changed = match &deed {
            Deed::Begin => {
                return Ok(session.commit(COUNT, &[id, Param::Int(None)]).await.map(|_| 0)?);
            }
            Deed::Finish(count) => {
                return Ok(session
                    .commit(COUNT, &[id, count.cast_signed().into()])
                    .await
                    .map(|_| 0)?);
            }
            Deed::Erase(request) => session.query(ERASE, &parts(request)).await?,
            Deed::Settle(settlement) => {
                let settlements = Settlements::of(std::slice::from_ref(settlement));
                session.query(SETTLE, &settlements.params()).await?
            }
            Deed::Release(request, created_at) => {
                let params = [&parts(request)[..], &[timestamp(*created_at).into()]].concat();
                session.query(RELEASE, &params).await?
            }
        };
        match Row::only(changed)?.count()? {
            // Nothing was counted, so the action is not recorded. It still commits, since an
            // erasure may have cleared follow-ups' errors without counting them.
            0 => session.commit("DELETE FROM idem_actions WHERE id = $1", &[id]).await.map(|_| 0),
            count => session.commit(COUNT, &[id, count.cast_signed().into()]).await.map(|_| count),
        }
        .map_err(Error::from)
    }

    pub(crate) async fn select_actions(
        &self,
        account: Option<&str>,
        after: Option<&str>,
        limit: u32,
        deadline: Instant,
    ) -> Result<Vec<StoredAction>, Error> {
        let params = [Param::Text(account), Param::Text(after), i64::from(limit).into()];
        let action = |mut row: Row| {
            let (id, at, content) =
                (row.some(Row::text)?, row.some(Row::time)?, row.some(Row::bytes)?);
            Ok(StoredAction::new(id, at, content, row.int()?.map(i64::unsigned_abs)))
        };
        self.upkeep(SELECT, &params, deadline).await?.0.into_iter().map(action).collect()
    }
}
