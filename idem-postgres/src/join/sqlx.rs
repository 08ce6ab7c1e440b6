//! sqlx's transaction.

use sqlx::{AssertSqlSafe, Executor, PgTransaction};

use super::{Sql, SqlError};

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
}
