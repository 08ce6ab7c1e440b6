//! A row of results, whichever driver fetched it.

use std::time::{Duration, SystemTime};

use idem_core::Error;

pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

/// Columns are taken in order, once each.
pub struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub(crate) fn new(values: Vec<Value>) -> Self {
        Self(values.into_iter())
    }

    pub(crate) fn only(rows: Vec<Self>) -> Result<Self, Error> {
        rows.into_iter().next().ok_or_else(unexpected)
    }

    pub(crate) fn int(&mut self) -> Result<Option<i64>, Error> {
        match self.0.next() {
            Some(Value::Int(value)) => Ok(value),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn text(&mut self) -> Result<Option<String>, Error> {
        match self.0.next() {
            Some(Value::Text(value)) => Ok(value),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn bytes(&mut self) -> Result<Option<Vec<u8>>, Error> {
        match self.0.next() {
            Some(Value::Bytes(value)) => Ok(value),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn time(&mut self) -> Result<Option<SystemTime>, Error> {
        let since_1970 = |ms: i64| Duration::from_millis(ms.try_into().unwrap_or(0));
        Ok(self.int()?.map(|ms| SystemTime::UNIX_EPOCH + since_1970(ms)))
    }

    /// The next column, which must not be null.
    pub(crate) fn some<T>(
        &mut self,
        take: fn(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        take(self)?.ok_or_else(unexpected)
    }
}

fn unexpected() -> Error {
    let problem = "the ledger's tables or functions are not as idem made them; compare them with idem::postgres::SCHEMA";
    Error::Schema { problem: problem.into() }
}
