//! The rules about one request that need no I/O, whichever mode carries it out.

use serde::{Serialize, de::DeserializeOwned};

use super::faults::Faults;
use super::settings::Settings;
use super::{Ledger, decision};
use crate::encoding;
use crate::fingerprint::{Hashed, SCHEMES, Taken};
use crate::model::{Content, Error, RequestId, State};
use crate::store::{Reading, Receipt};

/// A request's answer. Its `Debug` leaves the value out.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// What the handler returned, the first time.
    pub value: T,
    /// Whether an earlier attempt did the work.
    pub replayed: bool,
}

/// An attempt whose payload has a fingerprint.
pub(crate) struct Request<'a, P: ?Sized> {
    pub id: &'a RequestId,
    pub payload: Hashed<'a, P>,
    /// The canonical payload, if the operation keeps it.
    kept: Option<Vec<u8>>,
    settings: &'a Settings,
    faults: &'a Faults,
}

impl<'a, P: Serialize + ?Sized> Request<'a, P> {
    pub fn new<S>(
        ledger: &'a Ledger<S>,
        id: &'a RequestId,
        payload: &'a P,
        taken: Taken,
    ) -> Result<Self, Error> {
        let (settings, faults) = (&*ledger.settings, ledger.faults());
        let (payload, canonical) = Hashed::new(payload, taken, settings.size)?;
        let kept = settings.payloads_kept.contains(id.operation()).then_some(canonical);
        Ok(Self { id, payload, kept, settings, faults })
    }

    /// The stored answer, or the reason not to give it.
    pub fn replay<T: DeserializeOwned>(&self, reading: &Reading) -> Result<Outcome<T>, Error> {
        let result = self.judge(reading).inspect_err(|error| self.faults.saw(self.id, error))?;
        Ok(Outcome { value: encoding::decode(self.id, result)?, replayed: true })
    }

    pub fn judge<'r>(&self, reading: &'r Reading) -> Result<&'r [u8], Error> {
        let id = || self.id.clone();
        let Some(record) = &reading.record else {
            return decision::check_horizon(self.id, reading)
                .and(Err(Error::InProgress { id: id() }));
        };
        let state = decision::state(&record.header, reading.now);
        // SQLite's `execute_in` in 0.2.0 held keys without a fingerprint, so a record may have none
        // to compare.
        if let Some(stored) = record.fingerprint.as_deref().filter(|_| !state.is_tombstone()) {
            if !stored.first().is_some_and(|scheme| SCHEMES.contains(scheme)) {
                let problem = "the stored fingerprint has a scheme that this version of idem does not know; upgrade idem";
                return Err(Error::Schema { problem: problem.into() });
            }
            if !self.payload.matches(stored) {
                return Err(Error::PayloadMismatch { id: id() });
            }
        }
        match state {
            State::Expired => Err(decision::expired(self.id, Some(&record.header))),
            State::Voided => Err(Error::Voided { id: id() }),
            State::Held => Err(Error::NeedsReconciliation { id: id() }),
            State::Running => Err(Error::InProgress { id: id() }),
            State::Failed => {
                let reason = decision::journal(reading)?.note.unwrap_or_default();
                Err(Error::JobFailed { id: id(), reason })
            }
            // Only a handler that got its own COMMIT past the store's guard leaves no result.
            _ => record.result.as_deref().ok_or(Error::TransactionEnded),
        }
    }

    /// The receipt to store if a write of its handler escapes.
    pub fn held(&self) -> Receipt {
        let fingerprint = Some(self.payload.fingerprint.stored().into());
        Receipt { fingerprint, ..Receipt::new(self.id, State::Held) }
    }

    /// The receipt to [`seal`] once its handler has a result.
    pub fn unsealed(&mut self) -> Receipt {
        let keep = self.settings.window(self.id.operation());
        Receipt { state: State::Completed, keep, payload: self.kept.take(), ..self.held() }
    }
}

/// Puts `result` in the receipt, and gives the first answer as every replay will decode it.
pub(crate) fn seal<T: Serialize + DeserializeOwned>(
    receipt: &mut Receipt,
    result: &T,
    settings: &Settings,
) -> Result<Outcome<T>, Error> {
    let (bytes, value) = encoding::round_trip(result, Content::Result, settings.size)?;
    receipt.result = Some(bytes);
    Ok(Outcome { value, replayed: false })
}
