//! Results to and from their stored bytes. serde's own messages quote values, so none is passed on.

use serde::{Serialize, de::DeserializeOwned};

use crate::canonical::{self, Refusal};
use crate::{Content, Error, RequestId};

pub(crate) fn encode<T: Serialize + ?Sized>(
    value: &T,
    what: Content,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    // serde_json writes NaN as null, and stops at no size or depth.
    canonical::to_vec(value, limit).map_err(|refusal| match refusal {
        Refusal::TooLarge => Error::TooLarge { what, limit },
        Refusal::Invalid(reason) => Error::Unstorable { what, reason },
    })?;
    let bytes = serde_json::to_vec(value)
        .map_err(|_| Error::Unstorable { what, reason: "it does not serialise as JSON" })?;
    if bytes.len() > limit {
        return Err(Error::TooLarge { what, limit });
    }
    Ok(bytes)
}

/// The bytes to store and the value that they decode to. Handing that value to the first caller
/// makes the first answer equal to its replays.
pub(crate) fn round_trip<T: Serialize + DeserializeOwned>(
    value: &T,
    what: Content,
    limit: usize,
) -> Result<(Vec<u8>, T), Error> {
    let bytes = encode(value, what, limit)?;
    let reason = "its JSON does not decode to the same type, so it could not be replayed";
    let value = serde_json::from_slice(&bytes).map_err(|_| Error::Unstorable { what, reason })?;
    Ok((bytes, value))
}

pub(crate) fn decode<T: DeserializeOwned>(id: &RequestId, bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|_| Error::UnreadableResult {
        id: id.clone(),
        expected: std::any::type_name::<T>(),
    })
}

pub(crate) fn text(json: &[u8]) -> String {
    String::from_utf8_lossy(json).into_owned()
}
