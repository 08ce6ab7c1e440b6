//! The hash that tells a retry from another payload under the same key.

use std::fmt;

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::canonical::{self, Refusal};
use crate::settings::DEFAULT_SIZE_LIMIT;
use crate::{Content, Error};

/// Stored in front of the hash, so that a later canonical form can be told from this one.
pub(crate) const SCHEME: u8 = 1;

/// The SHA-256 of a payload's canonical JSON. It displays as lower-case hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 33]);

impl Fingerprint {
    pub(crate) fn of(canonical: &[u8]) -> Self {
        let mut bytes = [SCHEME; 33];
        bytes[1..].copy_from_slice(&Sha256::digest(canonical));
        Self(bytes)
    }

    pub(crate) fn stored(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[1..].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fingerprint({self})")
    }
}

/// The fingerprint that the ledger stores for `payload`. Pin it in a test, to learn when a change
/// to the type would turn honest retries into mismatches.
///
/// # Errors
/// As [`canonical_json`].
pub fn fingerprint<P: Serialize + ?Sized>(payload: &P) -> Result<Fingerprint, Error> {
    Ok(Fingerprint::of(&canonical_payload(payload, DEFAULT_SIZE_LIMIT)?))
}

/// The text that [`fingerprint`] hashes: RFC 8785, except that integers are exact.
///
/// # Errors
/// [`Error::InvalidPayload`] for NaN, an infinity, a duplicate member or more than 128 levels, and
/// [`Error::TooLarge`] past 8 MiB.
pub fn canonical_json<P: Serialize + ?Sized>(payload: &P) -> Result<String, Error> {
    String::from_utf8(canonical_payload(payload, DEFAULT_SIZE_LIMIT)?)
        .map_err(|_| Error::InvalidPayload { reason: "it is not UTF-8" })
}

pub(crate) fn canonical_payload<P: Serialize + ?Sized>(
    payload: &P,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    canonical::to_vec(payload, limit).map_err(|refusal| match refusal {
        Refusal::TooLarge => Error::TooLarge { what: Content::Payload, limit },
        Refusal::Invalid(reason) => Error::InvalidPayload { reason },
    })
}
