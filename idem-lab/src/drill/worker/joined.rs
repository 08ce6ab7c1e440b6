//! Orders in a transaction that the caller begins and ends, on each driver.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_core::{Error, Ledger, RequestId};
use idem_postgres::deadpool_postgres::Object;
use idem_postgres::sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use idem_postgres::sqlx::{
    AssertSqlSafe, Connection, Executor, PgTransaction, SqlitePool, SqliteTransaction,
};
use idem_postgres::{PostgresStore, SqlxStore, deadpool_postgres};
use idem_sqlite::SqliteStore;
use tokio::time::timeout;

use super::link::call;
use super::replies::{Placed, answer, failure};
use super::rows::Row;
use super::shop::{Shop, add_to};
use super::stores::Store;
use crate::drill::messages::{Attempt, Call, Point, Reply, Twist, now};

// The ledger bounds neither the caller's transaction nor its wait for the server.
const BOUND: &str = "SET LOCAL idle_in_transaction_session_timeout = '1s'";
const LIMIT: Duration = Duration::from_secs(3);

pub trait Caller: Store {
    fn join(
        shop: &Shop<Self>,
        id: &RequestId,
        attempt: Attempt,
    ) -> impl Future<Output = Reply> + Send;
}

/// Runs the request on `$tx`, writes a row of the caller's own beside a first answer, and ends the
/// transaction. It commits after the handler's refusal too. An `Err` means that it did not commit.
macro_rules! join_and_end {
    ($shop:expr, $tx:ident, $run:path, $id:expr, $attempt:expr) => {{
        let (shop, began, Attempt { number, order, twist }) = ($shop, now(), $attempt);
        let row = Row { order, step: "placed", mark: number, note: &format!("2 of {number}") };
        let placing = shop.ledger.execute_in(&mut $tx, $id, &order, async move |tx| {
            if twist == Twist::Careless {
                for sql in row.escape() {
                    let _ = $run(tx, &sql).await;
                }
                return Ok(Placed::by(&row));
            }
            $run(tx, &Row::insert(&[row])).await?;
            let placed = add_to!(tx, shop, row, began);
            ensure!(twist != Twist::Refuse, "out of stock");
            Ok(placed)
        });
        let reply = match placing.await {
            // A write may have escaped, and a fault kept the ledger from holding the key.
            Err(error) if twist == Twist::Careless && is_not_held(&error) => {
                not_done(format!("{error:#}"))
            }
            placed => placed.map_or_else(failure, answer),
        };
        if matches!(reply, Reply::Answer { replayed: false, .. }) {
            $run(&mut $tx, &Row::insert(&[row.beside("noted")])).await?;
            if twist == Twist::Report {
                call(Call::Reached(row.order.request, Point::Handler)).await;
            }
        }
        anyhow::Ok(match reply {
            Reply::Fatal(_) | Reply::Ended => reply,
            Reply::NotDone { ref code, .. } if code != "refused" => reply,
            _ if twist == Twist::RollBack => {
                $tx.rollback().await?;
                Reply::NotDone { code: "rolled_back".into(), text: String::new() }
            }
            _ => $tx.commit().await.map_or(Reply::CommitUnknown, |()| reply),
        })
    }};
}

impl Caller for SqliteStore {
    async fn join(shop: &Shop<Self>, id: &RequestId, attempt: Attempt) -> Reply {
        static POOL: OnceLock<SqlitePool> = OnceLock::new();
        async fn run(tx: &mut SqliteTransaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.execute(AssertSqlSafe(sql)).await.map(drop)?)
        }
        let pool = POOL.get_or_init(|| {
            let options =
                SqliteConnectOptions::new().filename(&shop.database).busy_timeout(LIMIT / 3);
            SqlitePoolOptions::new()
                .max_connections(2)
                .acquire_timeout(LIMIT)
                .connect_lazy_with(options)
        });
        let ended = async {
            let mut tx = pool.begin().await?;
            join_and_end!(shop, tx, run, id, attempt)
        };
        confirm(&shop.ledger, id, Some(ended.await)).await
    }
}

impl Caller for PostgresStore {
    async fn join(shop: &Shop<Self>, id: &RequestId, attempt: Attempt) -> Reply {
        async fn run(tx: &mut deadpool_postgres::Transaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.batch_execute(sql).await?)
        }
        let Ok(Ok(mut client)) = timeout(LIMIT, shop.ledger.store().pool().get()).await else {
            return not_done("there was no connection".into());
        };
        let ending = async {
            let mut tx = client.transaction().await?;
            run(&mut tx, BOUND).await?;
            join_and_end!(shop, tx, run, id, attempt)
        };
        let ended = timeout(LIMIT, ending).await.ok();
        if is_sound(&ended) {
            drop(client)
        } else {
            drop(Object::take(client))
        }
        confirm(&shop.ledger, id, ended).await
    }
}

impl Caller for SqlxStore {
    async fn join(shop: &Shop<Self>, id: &RequestId, attempt: Attempt) -> Reply {
        async fn run(tx: &mut PgTransaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.execute(AssertSqlSafe(sql)).await.map(drop)?)
        }
        let Ok(Ok(mut connection)) = timeout(LIMIT, shop.ledger.store().pool().acquire()).await
        else {
            return not_done("there was no connection".into());
        };
        let ending = async {
            let mut tx = connection.begin().await?;
            run(&mut tx, BOUND).await?;
            join_and_end!(shop, tx, run, id, attempt)
        };
        let ended = timeout(LIMIT, ending).await.ok();
        if is_sound(&ended) {
            drop(connection)
        } else {
            drop(connection.detach())
        }
        confirm(&shop.ledger, id, ended).await
    }
}

/// Whether the connection may go back to its pool. `None` is a transaction that ran out of time.
fn is_sound(ended: &Option<Result<Reply>>) -> bool {
    matches!(ended, Some(Ok(reply)) if *reply != Reply::CommitUnknown)
}

async fn confirm<S: Caller>(
    ledger: &Ledger<S>,
    id: &RequestId,
    ended: Option<Result<Reply>>,
) -> Reply {
    match ended {
        None => Reply::CommitUnknown,
        Some(Err(error)) => not_done(format!("{error:#}")),
        Some(Ok(reply @ Reply::Answer { .. })) => match ledger.confirm(id).await {
            Ok(true) => reply,
            Ok(false) => Reply::Fatal("a committed request was not confirmed".into()),
            Err(_) => Reply::CommitUnknown,
        },
        Some(Ok(reply)) => reply,
    }
}

fn not_done(text: String) -> Reply {
    Reply::NotDone { code: "caller_failed".into(), text }
}

fn is_not_held(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::KeyNotHeld { .. }))
}
