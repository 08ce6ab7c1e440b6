//! sqlx's transaction, for `execute_in`.

use rusqlite::types::Value;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Row, SqliteTransaction, TypeInfo, ValueRef};

use crate::join::{Sql, SqlError};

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
        let rows = query.fetch_all(&mut **self).await;
        rows.and_then(|rows| rows.first().map_or(Ok(Vec::new()), columns)).map_err(|error| {
            match error.as_database_error() {
                Some(said) => {
                    SqlError::new(said.code().and_then(|code| code.parse().ok()), said.message())
                }
                None => SqlError::new(None, error.to_string()),
            }
        })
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
