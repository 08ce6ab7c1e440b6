//! sqlx's transaction, for `execute_in`, and its errors.

use rusqlite::ffi;
use rusqlite::types::Value;
use sqlx::sqlite::{SqliteError, SqliteRow, SqliteTransactionManager as Manager};
use sqlx::{AssertSqlSafe, Connection, Row, SqliteTransaction, TypeInfo, ValueRef};
use sqlx_core::transaction::TransactionManager;

use crate::join::Sql;
use crate::words::SqlError;

impl Sql for SqliteTransaction<'_> {
    async fn run(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Vec<Value>, SqlError> {
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(!parameters.is_empty());
        let query = parameters.into_iter().fold(query, |query, parameter| match parameter {
            Value::Null => query.bind(None::<i64>),
            Value::Integer(value) => query.bind(value),
            Value::Real(value) => query.bind(value),
            Value::Text(value) => query.bind(value),
            Value::Blob(value) => query.bind(value),
        });
        let rows = query.fetch_all(&mut **self).await?;
        Ok(rows.first().map_or(Ok(Vec::new()), columns)?)
    }

    fn depth(&self) -> usize {
        Manager::get_transaction_depth(self)
    }

    /// A nested `begin` that is dropped rolls back twice: itself, and the transaction around it.
    async fn restore_depth(&mut self, depth: usize) -> bool {
        // The connection's thread keeps the count. The ping waits until that has run whatever was
        // queued.
        if self.ping().await.is_err() || self.depth() >= depth {
            return false;
        }
        (0..depth).for_each(|_| Manager::start_rollback(self));
        for _ in 0..depth {
            let _ = Manager::begin(self, None).await;
        }
        let _ = self.run("ROLLBACK", Vec::new()).await;
        true
    }
}

impl From<sqlx::Error> for SqlError {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{ColumnDecode, Database, Decode, Encode, Io, PoolTimedOut};
        match error {
            Database(said) if said.try_downcast_ref::<SqliteError>().is_some() => {
                Self::new(said.code().and_then(|code| code.parse().ok()), said.message())
            }
            Database(_) => Self::of_driver(
                "this is another database's error; pass it to that backend's store_error",
            ),
            PoolTimedOut => Self::new(Some(ffi::SQLITE_BUSY), ""),
            Io(_) => Self::new(Some(ffi::SQLITE_IOERR), ""),
            // Their causes come from a type's own conversion, and may quote the value.
            ColumnDecode { index, .. } => {
                Self::of_driver(format!("column {index} does not fit its Rust type"))
            }
            Decode(_) | Encode(_) => Self::of_driver("a value could not be converted"),
            other => Self::of_driver(other.to_string()),
        }
    }
}

fn columns(row: &SqliteRow) -> sqlx::Result<Vec<Value>> {
    let column = |index| match row.try_get_raw(index)? {
        value if value.is_null() => Ok(Value::Null),
        value => match value.type_info().name() {
            "INTEGER" => row.try_get(index).map(Value::Integer),
            "TEXT" => row.try_get(index).map(Value::Text),
            _ => row.try_get(index).map(Value::Blob),
        },
    };
    (0..row.len()).map(column).collect()
}
