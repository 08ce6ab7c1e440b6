//! What a stored record means. Backends decide none of this.

use std::time::SystemTime;

use crate::model::journal::Journal;
use crate::model::{Error, RequestId, State, key};
use crate::store::{Header, Reading};

/// The record's state now. A result past its deadline is expired even before a sweep, so that a
/// sweep changes no answer.
pub(crate) fn state(header: &Header, now: SystemTime) -> State {
    let lapsed = header.expires_at.is_some_and(|deadline| deadline <= now);
    if lapsed && header.state.replays() { State::Expired } else { header.state }
}

/// The journal of the record's job, or an empty one.
pub(crate) fn journal(reading: &Reading) -> Result<Journal, Error> {
    let job = reading.extras.job.as_ref();
    job.map_or(Ok(Journal::default()), |job| Journal::decode(&job.journal, &job.checkpoints))
}

/// Whether a key that has no record may once have had one.
pub(crate) fn is_forgotten(id: &RequestId, horizon: Option<SystemTime>) -> bool {
    horizon.is_some_and(|horizon| key::time(id.key()).is_some_and(|made| made < horizon))
}

/// Refuses a key that may have been forgotten. Call it only with a reading that has no record.
pub(crate) fn check_horizon(id: &RequestId, reading: &Reading) -> Result<(), Error> {
    if is_forgotten(id, reading.extras.horizon) { Err(expired(id, None)) } else { Ok(()) }
}

pub(crate) fn expired(id: &RequestId, header: Option<&Header>) -> Error {
    Error::Expired {
        id: id.clone(),
        reference: header.and_then(|header| header.reference.clone()),
        created_at: header.map(|header| header.created_at),
        expired_at: header.and_then(|header| header.expires_at),
    }
}
