//! tokio-postgres's transaction, and deadpool's around it.

use tokio_postgres::types::Type;

use super::{Sql, SqlError};

impl Sql for tokio_postgres::Transaction<'_> {
    async fn batch(&mut self, sql: &str) -> Result<(), SqlError> {
        self.batch_execute(sql).await.map_err(|error| SqlError(error.into()))
    }

    async fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        let row = self.query_typed_one(sql, &[(&argument, Type::BYTEA_ARRAY)]).await;
        row.and_then(|row| row.try_get(0)).map_err(|error| SqlError(error.into()))
    }
}

impl Sql for deadpool_postgres::Transaction<'_> {
    async fn batch(&mut self, sql: &str) -> Result<(), SqlError> {
        <tokio_postgres::Transaction<'_> as Sql>::batch(self, sql).await
    }

    async fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        <tokio_postgres::Transaction<'_> as Sql>::call(self, sql, argument).await
    }
}
