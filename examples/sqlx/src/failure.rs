//! Errors, sorted by what to do about them.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use idem::http::Problem;
use idem::postgres::store_error;

pub enum Failure {
    /// The request is at fault. Nothing is stored, so its key stays free.
    Refused {
        code: &'static str,
        detail: &'static str,
    },
    /// The transaction lost to another, or lost its connection, and may start again. If it did commit,
    /// the next one replays its answer.
    Conflict(idem::Error),
    Other(idem::Error),
}

/// A conflict can come from your own statements, or from your commit.
impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        let refused = |code, detail| Self::Refused { code, detail };
        let sqlstate = error.as_database_error().and_then(|error| error.code());
        match sqlstate.as_deref() {
            Some("40001" | "40P01") => Self::Conflict(store_error(error)),
            Some("23503") => refused("unknown_wallet", "Open the wallet first."),
            Some("23514") => refused("insufficient_funds", "The wallet holds too little."),
            Some("22003" | "22021") => refused("invalid_value", "A value cannot be stored."),
            None if matches!(error, sqlx::Error::Io(_)) => Self::Conflict(store_error(error)),
            _ => Self::Other(store_error(error)),
        }
    }
}

/// It can also come from the ledger's statements.
impl From<idem::Error> for Failure {
    fn from(error: idem::Error) -> Self {
        match error {
            idem::Error::RetryTransaction { .. } => Self::Conflict(error),
            _ => Self::Other(error),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let problem = match self {
            Self::Refused { code, detail } => {
                Problem::new(StatusCode::UNPROCESSABLE_ENTITY, code, detail)
            }
            Self::Conflict(error) | Self::Other(error) => error.into(),
        };
        problem.into_response()
    }
}
