//! What `idem_report` says of a request that was claimed, locked or read.

use std::time::SystemTime;

use idem_core::store::{Claimed, Due, Reading, Record, StoredJob};
use idem_core::{Error, RequestId};

use crate::driver::Row;
use crate::error::not_canonical;

/// The `ctid` and `xmin` of a row that the transaction has locked, by which its receipt finds it.
pub(crate) type Address = [String; 2];

pub(crate) struct Report {
    row: Option<String>,
    writer: Option<String>,
    /// The transaction's id and the session's, if a write could escape from it.
    pub exposed: Option<String>,
    /// The time at which the server started, if its standby has to confirm what was found. The
    /// barrier checks by it that the server is still the same.
    pub standby: Option<i64>,
    pub reading: Reading,
}

impl Report {
    /// Takes the rest of the row.
    pub fn read(mut row: Row) -> Result<Self, Error> {
        let (address, writer, exposed, standby) =
            (row.text()?, row.text()?, row.text()?, row.int()?);
        let mut reading = Reading::new(None, row.some(Row::time)?);
        reading.extras.horizon = row.time()?;
        if !row.is_at_end() {
            let header = row.some(Row::header)?;
            reading.record = Some(Record::new(header, row.bytes()?, row.bytes()?, row.bytes()?));
            reading.extras.job = row.bytes()?.map(|journal| job(journal, row)).transpose()?;
        }
        Ok(Self { row: address, writer, exposed, standby, reading })
    }

    /// With neither the row nor a record, another attempt has the key, or its record was deleted
    /// between the claim's insert and its read.
    pub fn claimed(self, id: &RequestId) -> Result<Claimed<Address>, Error> {
        match (self.row, self.writer) {
            (Some(row), Some(writer)) => Ok(Claimed::Won([row, writer], self.reading)),
            (None, Some(_)) => Err(not_canonical()),
            _ if self.reading.record.is_some() => Ok(Claimed::Found(self.reading)),
            _ => Err(Error::InProgress { id: id.clone() }),
        }
    }
}

fn job(journal: Vec<u8>, mut row: Row) -> Result<StoredJob, Error> {
    let (from, set_at) = (row.time()?, row.time()?.unwrap_or(SystemTime::UNIX_EPOCH));
    let mut job = StoredJob::new(journal, from.map(|from| Due::new(from, set_at)));
    while !row.is_at_end() {
        job.checkpoints.push(row.some(Row::bytes)?);
    }
    Ok(job)
}
