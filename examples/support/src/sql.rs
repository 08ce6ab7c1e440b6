//! One SQL text, with `$1` parameters, on either driver.

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use idem::Tx;
use idem::postgres::tokio_postgres::{self, Client, types::Type};
use idem::sqlite::rusqlite::{self, Connection, types::ValueRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Store;

type Query<'a, T> = BoxFuture<'a, Result<T>>;

/// Each row is an array of its columns.
pub(crate) type Rows<'a> = Query<'a, Vec<Value>>;

/// Runs one statement: on `&mut Tx` as part of a request, or on `&store` in a transaction of its
/// own. Columns are `TEXT` or `BIGINT`, and every future is `Send`.
///
/// A handler must use its `Tx`. On SQLite the store would wait for that same handler.
pub trait Sql: Sized + Send {
    /// The rows, each as a tuple or a struct whose fields are in the order of the columns.
    ///
    /// # Errors
    /// The database's, or a row is no `T`.
    fn rows<'a, T>(self, sql: &'a str, params: &'a [&dyn Param]) -> Query<'a, Vec<T>>
    where
        Self: 'a,
        T: DeserializeOwned;

    /// The number that the statement returns, such as a count or a new id.
    ///
    /// # Errors
    /// The database's, or there is no such number.
    fn number<'a>(self, sql: &'a str, params: &'a [&dyn Param]) -> Query<'a, i64>
    where
        Self: 'a,
    {
        let rows = self.rows::<(i64,)>(sql, params);
        Box::pin(async { Ok(rows.await?.first().context("the statement returned no row")?.0) })
    }

    /// Runs the statement for its effect.
    ///
    /// # Errors
    /// The database's.
    fn run<'a>(self, sql: &'a str, params: &'a [&dyn Param]) -> Query<'a, ()>
    where
        Self: 'a,
    {
        let rows = self.rows::<Value>(sql, params);
        Box::pin(async { rows.await.map(drop) })
    }
}

// On `&mut`, since a shared reference to a SQLite connection would cost a handler its `Send`.
impl<S: Store> Sql for &mut Tx<S> {
    fn rows<'a, T>(self, sql: &'a str, params: &'a [&dyn Param]) -> Query<'a, Vec<T>>
    where
        Self: 'a,
        T: DeserializeOwned,
    {
        Box::pin(async move { decode(S::inside(self, sql, params).await?) })
    }
}

impl<S: Store> Sql for &S {
    fn rows<'a, T>(self, sql: &'a str, params: &'a [&dyn Param]) -> Query<'a, Vec<T>>
    where
        Self: 'a,
        T: DeserializeOwned,
    {
        Box::pin(async move { decode(self.outside(sql, params).await?) })
    }
}

fn decode<T: DeserializeOwned>(rows: Vec<Value>) -> Result<Vec<T>> {
    Ok(serde_json::from_value(Value::Array(rows))?)
}

/// A value that both drivers can bind.
pub trait Param: rusqlite::ToSql + tokio_postgres::types::ToSql + Sync {
    /// Its type on PostgreSQL.
    fn postgres_type(&self) -> Type;
}

impl Param for i64 {
    fn postgres_type(&self) -> Type {
        Type::INT8
    }
}

impl Param for String {
    fn postgres_type(&self) -> Type {
        Type::TEXT
    }
}

impl Param for Option<String> {
    fn postgres_type(&self) -> Type {
        Type::TEXT
    }
}

impl Param for &str {
    fn postgres_type(&self) -> Type {
        Type::TEXT
    }
}

pub(crate) fn on_sqlite(db: &Connection, sql: &str, params: &[&dyn Param]) -> Result<Vec<Value>> {
    let mut statement = db.prepare(sql)?;
    // To SQLite `$2` is a name. Bound by position, it would get the first value if it came first.
    for (number, param) in (1..).zip(params) {
        statement
            .raw_bind_parameter(format!("${number}").as_str(), *param as &dyn rusqlite::ToSql)?;
    }
    let columns = 0..statement.column_count();
    let cell = |row: &rusqlite::Row, column| match row.get_ref(column)? {
        ValueRef::Integer(number) => Ok(Value::from(number)),
        _ => row.get::<_, Option<String>>(column).map(Value::from),
    };
    let rows = statement.raw_query().mapped(|row| columns.clone().map(|i| cell(row, i)).collect());
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(crate) async fn on_postgres(
    db: &Client,
    sql: &str,
    params: &[&dyn Param],
) -> Result<Vec<Value>> {
    let typed: Vec<_> = params.iter().map(|param| (*param as _, param.postgres_type())).collect();
    // `query` prepares a named statement, which a transaction pooler would lose.
    let rows = db.query_typed(sql, &typed).await?;
    let cell = |row: &tokio_postgres::Row, column: usize| match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column).map(Value::from),
        _ => row.try_get::<_, Option<String>>(column).map(Value::from),
    };
    let rows = rows.iter().map(|row| (0..row.len()).map(|i| cell(row, i)).collect());
    Ok(rows.collect::<Result<_, _>>()?)
}
