//! A row of results, whichever driver fetched it.

use std::time::SystemTime;

use idem_core::store::{self, Header, stored_id};
use idem_core::{Error, RequestId};

pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Array(Vec<Option<Vec<u8>>>),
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

    /// The elements of the only column, a `bytea[]` of values in their binary forms, as columns.
    pub(crate) fn unpack(mut self) -> Result<Self, Error> {
        match self.0.next() {
            Some(Value::Array(values)) => Ok(Self::of_bytes(values)),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn of_bytes(values: Vec<Option<Vec<u8>>>) -> Self {
        Self::new(values.into_iter().map(Value::Bytes).collect())
    }

    pub(crate) fn int(&mut self) -> Result<Option<i64>, Error> {
        match self.0.next() {
            Some(Value::Int(value)) => Ok(value),
            Some(Value::Bytes(value)) => value
                .map(|bytes| bytes.try_into().map(i64::from_be_bytes))
                .transpose()
                .map_err(|_| unexpected()),
            _ => Err(unexpected()),
        }
    }

    pub(crate) fn text(&mut self) -> Result<Option<String>, Error> {
        match self.0.next() {
            Some(Value::Text(value)) => Ok(value),
            Some(Value::Bytes(value)) => {
                value.map(String::from_utf8).transpose().map_err(|_| unexpected())
            }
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
        Ok(self.int()?.map(store::time))
    }

    pub(crate) fn count(&mut self) -> Result<u64, Error> {
        self.some(Self::int).map(i64::unsigned_abs)
    }

    pub(crate) fn id(&mut self) -> Result<RequestId, Error> {
        let mut part = || self.some(Self::text);
        Ok(stored_id([part()?, part()?, part()?, part()?]))
    }

    /// `None` if the first of its columns is null.
    pub(crate) fn header(&mut self) -> Result<Option<Header>, Error> {
        let Some(state) = self.text()? else { return Ok(None) };
        let state = state.parse().map_err(|_| unexpected())?;
        Ok(Some(Header::new(state, self.text()?, self.some(Self::time)?, self.time()?)))
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.0.len() == 0
    }

    /// The next column, which must not be null.
    pub(crate) fn some<T>(
        &mut self,
        take: fn(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        take(self)?.ok_or_else(unexpected)
    }
}

pub(crate) fn unexpected() -> Error {
    let problem = "the ledger's tables or functions are not as idem made them; compare them with idem::postgres::SCHEMA";
    Error::Schema { problem: problem.into() }
}
