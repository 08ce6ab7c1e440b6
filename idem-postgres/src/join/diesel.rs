//! diesel-async's connection, inside its `transaction`.

use diesel::result::{DatabaseErrorKind, Error};
use diesel::sql_types::{Array, Bytea, Nullable};
use diesel_async::{AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection};

use super::{Sql, SqlError};
use crate::driver::HandlerError;
use crate::error::{Failure, ServerError};

#[derive(diesel::QueryableByName)]
struct Answer {
    #[diesel(sql_type = Array<Nullable<Bytea>>)]
    answer: Vec<Option<Vec<u8>>>,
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
        let row = diesel::sql_query(sql).bind::<Array<Bytea>, _>(argument).get_result(self).await;
        row.map(|Answer { answer }| answer).map_err(|error| SqlError(failure(error)))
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
