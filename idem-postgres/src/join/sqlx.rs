//! sqlx's transaction.

use futures_util::FutureExt;
use sqlx::postgres::PgTransactionManager as Manager;
use sqlx::{AssertSqlSafe, Executor, PgTransaction, Row, SqlSafeStr};
use sqlx_core::transaction::TransactionManager;

use super::{Sql, SqlError, literals};

impl Sql for PgTransaction<'_> {
    async fn batch(&mut self, sql: &str) -> Result<(), SqlError> {
        self.execute(AssertSqlSafe(sql)).await.map(drop).map_err(|error| SqlError(error.into()))
    }

    async fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        let answer = sqlx::query_scalar(sql).bind(argument).fetch_one(&mut **self);
        answer.await.map_err(|error| SqlError(error.into()))
    }

    /// sqlx sends nothing while a reply is unread, so both go in one message, which has no parameters.
    /// Its reply is text, whose form must not depend on `bytea_output`.
    async fn batch_and_call(
        &mut self,
        statements: &str,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        let call = sql.replace("$1", &literals(argument));
        let both =
            format!("{statements}; SELECT encode(unnest(answer), 'hex') FROM ({call}) AS called");
        let rows = self.fetch_all(AssertSqlSafe(both)).await;
        let elements = rows.map_err(|error| SqlError(error.into()))?.into_iter().map(|row| {
            let element: Option<&str> = row.try_get(0).map_err(SqlError::other)?;
            element.map(hex::decode).transpose().map_err(SqlError::other)
        });
        elements.collect()
    }

    fn depth(&self) -> usize {
        Manager::get_transaction_depth(self)
    }

    /// A nested `begin` that is dropped rolls back twice: itself, and the transaction around it.
    fn restore_depth(&mut self, depth: usize, begin: &'static str) {
        // Queue a statement that fails if the transaction has failed, so that the caller's commit
        // reads that error. While a reply is unread, sqlx will queue nothing but a savepoint and
        // its undo.
        let found = <Self as Sql>::depth(self);
        if found >= depth {
            let _ = Manager::begin(self, None).now_or_never();
            // Only the count tells whether the dropped future has undone its savepoint.
            if <Self as Sql>::depth(self) > found {
                Manager::start_rollback(self);
            }
        }
        if <Self as Sql>::depth(self) >= depth {
            return;
        }
        (0..depth).for_each(|_| Manager::start_rollback(self));
        for level in 0..depth {
            // One poll queues the statement and counts it. Dropping the future would undo both.
            let statement = (level == 0).then(|| begin.into_sql_str());
            let mut beginning = Box::pin(Manager::begin(self, statement));
            let _ = beginning.as_mut().now_or_never();
            std::mem::forget(beginning);
        }
    }
}
