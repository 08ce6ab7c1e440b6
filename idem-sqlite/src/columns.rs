//! The ledger's values, from the columns of a row.

use std::str::FromStr;
use std::time::SystemTime;

use idem_core::RequestId;
use idem_core::store::{self, Header, stored_id};
use rusqlite::types::{FromSql, Type};
use rusqlite::{Connection, Result, Row};

/// Takes a row's columns in order.
pub(crate) struct Columns<'a> {
    row: &'a Row<'a>,
    next: usize,
}

impl<'a> Columns<'a> {
    pub fn of(row: &'a Row<'a>) -> Self {
        Self { row, next: 0 }
    }

    pub fn get<T: FromSql>(&mut self) -> Result<T> {
        self.next += 1;
        self.row.get(self.next - 1)
    }

    pub fn is_null(&self) -> Result<bool> {
        Ok(self.row.get_ref(self.next)?.data_type() == Type::Null)
    }

    pub fn parse<T: FromStr<Err = idem_core::Error>>(&mut self) -> Result<T> {
        self.get::<String>()?.parse().map_err(|error| {
            rusqlite::Error::FromSqlConversionFailure(self.next - 1, Type::Text, Box::new(error))
        })
    }

    pub fn count(&mut self) -> Result<u64> {
        self.get().map(i64::unsigned_abs)
    }

    pub fn time(&mut self) -> Result<SystemTime> {
        self.get().map(store::time)
    }

    pub fn optional_time(&mut self) -> Result<Option<SystemTime>> {
        Ok(self.get::<Option<i64>>()?.map(store::time))
    }

    pub fn id(&mut self) -> Result<RequestId> {
        Ok(stored_id([self.get()?, self.get()?, self.get()?, self.get()?]))
    }

    pub fn header(&mut self) -> Result<Header> {
        Ok(Header {
            state: self.parse()?,
            reference: self.get()?,
            created_at: self.time()?,
            expires_at: self.optional_time()?,
            due_at: self.optional_time()?,
            due_set_at: self.optional_time()?,
        })
    }
}

/// The database's time, as a timestamp.
pub(crate) fn now(connection: &Connection) -> Result<i64> {
    connection.prepare_cached("SELECT idem_now()")?.query_row([], |row| row.get(0))
}
