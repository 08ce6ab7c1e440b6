//! diesel-async's connection, inside its `transaction`.

use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::query_dsl::RunQueryDslSupport;
use diesel::result::{DatabaseErrorKind, Error, QueryResult};
use diesel::sql_types::{Array, Bytea, Nullable};
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};
use futures_util::future::join;

use super::{Sql, SqlError};
use crate::driver::HandlerError;
use crate::error::{Failure, ServerError};

/// A query that the connection may keep prepared. diesel's own `sql_query` would be prepared anew
/// each time, in a round trip of its own.
struct Call(&'static str, Vec<Vec<u8>>);

impl Query for Call {
    type SqlType = Array<Nullable<Bytea>>;
}

impl RunQueryDslSupport for Call {}

impl QueryId for Call {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl QueryFragment<Pg> for Call {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        let (before, after) = self.0.split_once("$1").unwrap_or((self.0, ""));
        out.push_sql(before);
        out.push_bind_param::<Array<Bytea>, _>(&self.1)?;
        out.push_sql(after);
        Ok(())
    }
}

impl Sql for AsyncPgConnection {
    async fn batch(&mut self, sql: &str) -> Result<(), SqlError> {
        self.batch_execute(sql).await.map_err(|error| SqlError(failure(error)))
    }

    async fn call(
        &mut self,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        Call(sql, argument).get_result(self).await.map_err(|error| SqlError(failure(error)))
    }

    async fn batch_and_call(
        &mut self,
        statements: &str,
        sql: &'static str,
        argument: Vec<Vec<u8>>,
    ) -> Result<Vec<Option<Vec<u8>>>, SqlError> {
        let (mut first, mut second) = (&*self, &*self);
        let (ran, answer) =
            join(first.batch_execute(statements), Call(sql, argument).get_result(&mut second))
                .await;
        ran.and(answer).map_err(|error| SqlError(failure(error)))
    }
}

fn failure(error: Error) -> Failure {
    if let Error::DatabaseError(_, said) = &error
        && let Some(code) = said.sqlstate()
    {
        return Failure::Server(ServerError::new(
            code.as_str(),
            said.message(),
            said.constraint_name(),
            false,
        ));
    }
    Failure::connection(error)
}

impl HandlerError for Error {
    fn scrubbed(self) -> idem_core::Error {
        let message = match self {
            Self::DatabaseError(DatabaseErrorKind::ClosedConnection, _) => {
                "the connection is closed".into()
            }
            Self::DatabaseError(..) => return failure(self).in_handler(),
            Self::RollbackErrorOnCommit { commit_error, .. } => return commit_error.scrubbed(),
            // Their causes come from a type's own conversion, and may quote the value.
            Self::DeserializationError(_) => "a value does not fit its Rust type".into(),
            Self::SerializationError(_) => "a parameter could not be encoded".into(),
            ref other => other.to_string(),
        };
        idem_core::Error::Store {
            retryable: matches!(self, Self::DatabaseError(..)),
            source: message.into(),
        }
    }
}
