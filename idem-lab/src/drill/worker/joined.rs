//! Orders in a transaction that the caller begins and ends, on each driver.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, ensure};
use idem_core::{Ledger, RequestId, Schedule};
use idem_postgres::deadpool_postgres::Object;
use idem_postgres::sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use idem_postgres::sqlx::{
    AssertSqlSafe, Connection, Executor, PgTransaction, SqlitePool, SqliteTransaction,
};
use idem_postgres::{PostgresStore, SqlxStore, deadpool_postgres};
use idem_sqlite::SqliteStore;
use tokio::time::timeout;

use super::link::call;
use super::shop::{Placed, answer, failure};
use super::stores::Row;
use crate::drill::messages::{Call, Pick, Point, Reply, Twist};

// The ledger bounds neither the caller's transaction nor its wait for the server.
const BOUND: &str = "SET LOCAL idle_in_transaction_session_timeout = '1s'";
const LIMIT: Duration = Duration::from_secs(3);

pub struct Joining<'a> {
    pub id: RequestId,
    pub row: Row<'a>,
    pub twist: Twist,
    pub follow_ups: Vec<(Pick, Schedule)>,
}

pub trait Caller: idem_core::store::IdempotencyStore + Sized {
    fn join(
        ledger: &Ledger<Self>,
        database: &str,
        joining: &Joining<'_>,
    ) -> impl Future<Output = Reply> + Send;
}

/// Runs the request on `$tx`, writes a row of the caller's own beside a first answer, and ends the
/// transaction. It commits after the handler's refusal too. An `Err` means that it did not commit.
macro_rules! join_and_end {
    ($ledger:expr, $tx:ident, $run:path, $joining:expr) => {{
        let Joining { id, row, twist, follow_ups } = $joining;
        let (note, twist) = (format!("2 of {}", row.mark), *twist);
        let row = Row { note: &note, ..*row };
        let (insert, placed, follow_ups) =
            (Row::insert(&[row]), Placed::by(&row), follow_ups.clone());
        let placing = $ledger.execute_in(&mut $tx, id, &row.order, async move |tx| {
            $run(tx, &insert).await?;
            for (pick, schedule) in follow_ups {
                tx.enqueue_with("warehouse", &pick, schedule)?;
            }
            ensure!(twist != Twist::Refuse, "out of stock");
            Ok(placed)
        });
        let reply = placing.await.map_or_else(failure, answer);
        if matches!(reply, Reply::Answer { replayed: false, .. }) {
            $run(&mut $tx, &Row::insert(&[row.beside("noted")])).await?;
            if twist == Twist::Report {
                call(Call::Reached(row.order.request, Point::Handler)).await;
            }
        }
        anyhow::Ok(match reply {
            Reply::Fatal(_) => reply,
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
    async fn join(ledger: &Ledger<Self>, database: &str, joining: &Joining<'_>) -> Reply {
        static POOL: OnceLock<SqlitePool> = OnceLock::new();
        async fn run(tx: &mut SqliteTransaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.execute(AssertSqlSafe(sql)).await.map(drop)?)
        }
        let pool = POOL.get_or_init(|| {
            let options = SqliteConnectOptions::new().filename(database).busy_timeout(LIMIT / 3);
            SqlitePoolOptions::new()
                .max_connections(2)
                .acquire_timeout(LIMIT)
                .connect_lazy_with(options)
        });
        let ended = async {
            let mut tx = pool.begin().await?;
            join_and_end!(ledger, tx, run, joining)
        };
        confirm(ledger, joining, Some(ended.await)).await
    }
}

impl Caller for PostgresStore {
    async fn join(ledger: &Ledger<Self>, _: &str, joining: &Joining<'_>) -> Reply {
        async fn run(tx: &mut deadpool_postgres::Transaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.batch_execute(sql).await?)
        }
        let Ok(Ok(mut client)) = timeout(LIMIT, ledger.store().pool().get()).await else {
            return not_done("there was no connection".into());
        };
        let ending = async {
            let mut tx = client.transaction().await?;
            run(&mut tx, BOUND).await?;
            join_and_end!(ledger, tx, run, joining)
        };
        let ended = timeout(LIMIT, ending).await.ok();
        if is_sound(&ended) {
            drop(client)
        } else {
            drop(Object::take(client))
        }
        confirm(ledger, joining, ended).await
    }
}

impl Caller for SqlxStore {
    async fn join(ledger: &Ledger<Self>, _: &str, joining: &Joining<'_>) -> Reply {
        async fn run(tx: &mut PgTransaction<'_>, sql: &str) -> Result<()> {
            Ok(tx.execute(AssertSqlSafe(sql)).await.map(drop)?)
        }
        let Ok(Ok(mut connection)) = timeout(LIMIT, ledger.store().pool().acquire()).await else {
            return not_done("there was no connection".into());
        };
        let ending = async {
            let mut tx = connection.begin().await?;
            run(&mut tx, BOUND).await?;
            join_and_end!(ledger, tx, run, joining)
        };
        let ended = timeout(LIMIT, ending).await.ok();
        if is_sound(&ended) {
            drop(connection)
        } else {
            drop(connection.detach())
        }
        confirm(ledger, joining, ended).await
    }
}

/// Whether the connection may go back to its pool. `None` is a transaction that ran out of time.
fn is_sound(ended: &Option<Result<Reply>>) -> bool {
    matches!(ended, Some(Ok(reply)) if *reply != Reply::CommitUnknown)
}

async fn confirm<S: Caller>(
    ledger: &Ledger<S>,
    joining: &Joining<'_>,
    ended: Option<Result<Reply>>,
) -> Reply {
    match ended {
        None => Reply::CommitUnknown,
        Some(Err(error)) => not_done(format!("{error:#}")),
        Some(Ok(reply @ Reply::Answer { .. })) => match ledger.confirm(&joining.id).await {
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
