//! What a stored record means. Backends decide none of this.

use std::time::SystemTime;

use serde::{Serialize, de::DeserializeOwned};

use super::Outcome;
use crate::encoding;
use crate::fingerprint::{Hashed, SCHEME};
use crate::model::journal::Journal;
use crate::model::{Error, RequestId, State, key};
use crate::store::{Header, Reading};

/// The state by the deadline, so that a sweep changes no answer.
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

pub(crate) fn expired(id: &RequestId, header: Option<&Header>) -> Error {
    Error::Expired {
        id: id.clone(),
        reference: header.and_then(|header| header.reference.clone()),
        created_at: header.map(|header| header.created_at),
        expired_at: header.and_then(|header| header.expires_at),
    }
}

/// The stored answer, or the reason not to give it.
pub(crate) fn replayed<T: DeserializeOwned>(
    id: &RequestId,
    payload: &Hashed<'_, impl Serialize + ?Sized>,
    reading: &Reading,
) -> Result<Outcome<T>, Error> {
    Ok(Outcome { value: encoding::decode(id, replay(id, payload, reading)?)?, replayed: true })
}

pub(crate) fn replay<'a>(
    id: &RequestId,
    payload: &Hashed<'_, impl Serialize + ?Sized>,
    reading: &'a Reading,
) -> Result<&'a [u8], Error> {
    let Some(record) = &reading.record else {
        return Err(Error::InProgress { id: id.clone() });
    };
    match state(&record.header, reading.now) {
        State::Expired => return Err(expired(id, Some(&record.header))),
        State::Voided => return Err(Error::Voided { id: id.clone() }),
        _ => {}
    }
    // Only a handler that got its own COMMIT past the store's guard leaves a claim with no receipt.
    let stored = record.fingerprint.as_deref().ok_or_else(|| match record.header.state {
        State::Held => Error::NeedsReconciliation { id: id.clone() },
        _ => Error::TransactionEnded,
    })?;
    if stored.first() != Some(&SCHEME) {
        let problem = "the stored fingerprint has a scheme that this version of idem does not know; upgrade idem";
        return Err(Error::Schema { problem: problem.into() });
    }
    if !payload.matches(stored) {
        return Err(Error::PayloadMismatch { id: id.clone() });
    }
    match record.header.state {
        State::Held => Err(Error::NeedsReconciliation { id: id.clone() }),
        State::Running => Err(Error::InProgress { id: id.clone() }),
        State::Failed => {
            let reason = journal(reading)?.note.unwrap_or_default();
            Err(Error::JobFailed { id: id.clone(), reason })
        }
        _ => record.result.as_deref().ok_or(Error::TransactionEnded),
    }
}
