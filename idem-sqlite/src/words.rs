//! A driver's error, with only those of SQLite's words that are known to quote no value.
//!
//! Triggers and functions fail with any text, and a full-text query or a JSON path quotes its input.

use rusqlite::{ErrorCode, ffi};

/// Each is followed by one name from the statement, and by nothing else.
const BEFORE_A_NAME: [&str; 3] =
    ["no such table: ", "no such function: ", "no such collation sequence: "];

/// Of any other message, only these words are repeated. Even "no such column" can be followed by a
/// value: a full-text query takes the `card` of `card: 4242` for a column.
const PHRASES: [&str; 9] = [
    "no such column",
    "syntax error",
    "unrecognized token",
    "malformed JSON",
    "JSON path",
    "integer overflow",
    "no such savepoint",
    "within a transaction",
    "no transaction is active",
];

/// Why a statement failed. It keeps SQLite's message only if that quotes no value.
///
/// [`Sql`](crate::Sql) fails with it, and [`store_error`](crate::store_error) takes it.
#[derive(Debug)]
pub struct SqlError {
    pub(crate) code: Option<ffi::Error>,
    pub(crate) words: String,
}

impl SqlError {
    /// With SQLite's result code, if it gave one, and its message.
    pub fn new(code: Option<i32>, message: impl Into<String>) -> Self {
        let (code, message) = (code.unwrap_or(ffi::SQLITE_ERROR), message.into());
        let one_name = |start| message.strip_prefix(start).is_some_and(|name| !name.contains(' '));
        let words = match code {
            // These name the constraint, or its columns.
            ffi::SQLITE_CONSTRAINT_CHECK
            | ffi::SQLITE_CONSTRAINT_DATATYPE
            | ffi::SQLITE_CONSTRAINT_FOREIGNKEY
            | ffi::SQLITE_CONSTRAINT_NOTNULL
            | ffi::SQLITE_CONSTRAINT_PRIMARYKEY
            | ffi::SQLITE_CONSTRAINT_ROWID
            | ffi::SQLITE_CONSTRAINT_UNIQUE => message,
            ffi::SQLITE_CONSTRAINT_TRIGGER => "a trigger refused the statement".into(),
            ffi::SQLITE_ERROR if BEFORE_A_NAME.into_iter().any(one_name) => message,
            ffi::SQLITE_ERROR => {
                let phrase = PHRASES.into_iter().find(|phrase| message.contains(phrase));
                format!(
                    "{}; the rest could quote a value",
                    phrase.unwrap_or("the statement failed")
                )
            }
            _ => ffi::code_to_str(code).into(),
        };
        Self { code: Some(ffi::Error::new(code)), words }
    }

    /// A failure of the driver's own, on which SQLite gave no verdict.
    pub(crate) fn of_driver(words: impl Into<String>) -> Self {
        Self { code: None, words: words.into() }
    }

    pub(crate) fn kind(&self) -> Option<ErrorCode> {
        self.code.map(|code| code.code)
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error as Driver;
        match error {
            // The statement did not compile, so no bound value is in the message. A literal from
            // the statement's text would be in quotes.
            Driver::SqlInputError { error, msg, .. } if !msg.contains(['\'', '"']) => {
                Self { code: Some(error), words: msg }
            }
            Driver::SqlInputError { error, msg, .. } => Self::new(Some(error.extended_code), msg),
            Driver::SqliteFailure(error, message) => {
                let code = error.extended_code;
                Self::new(Some(code), message.unwrap_or_else(|| ffi::code_to_str(code).into()))
            }
            Driver::FromSqlConversionFailure(column, ..)
            | Driver::IntegralValueOutOfRange(column, _) => Self::of_driver(format!(
                "column {column} does not fit the type that it was read as"
            )),
            Driver::ToSqlConversionFailure(_) => {
                Self::of_driver("a parameter could not be converted")
            }
            Driver::UserFunctionError(_) => {
                Self::of_driver("a function of the application's failed")
            }
            other => Self::of_driver(other.to_string()),
        }
    }
}

impl std::fmt::Display for SqlError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.words)?;
        self.code.map_or(Ok(()), |code| write!(f, " (SQLite code {})", code.extended_code))
    }
}

impl std::error::Error for SqlError {}
