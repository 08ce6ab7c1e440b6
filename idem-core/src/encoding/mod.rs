//! Results to and from their stored bytes. serde's own messages quote values, so none is passed on.

mod shape;

use std::any::type_name;
use std::mem::discriminant;

use serde::{Serialize, de::DeserializeOwned};

use crate::fingerprint::canonical::{self, Order, Refusal};
use crate::model::{Content, Error, RequestId};

/// serde_json reads no deeper.
const DEEPEST: usize = 127;
/// How often to decode a list again, to tell whether its order is random. A hash set of two
/// elements comes out in the same order this many times in a row only once in 2^40.
const REDECODES: usize = 40;

const TOO_DEEP: &str = "it is nested more than 127 levels deep, which could not be decoded";
const NOT_JSON: &str = "it does not serialise as JSON";
const UNDECODABLE: &str = "its JSON does not decode to the same type, so it could not be replayed";
const LOST_SOME: &str = "it contains a Some that JSON writes as null, such as Some(()) or Some(None), which would come back as None";
const OTHER_VARIANT: &str = "it would come back as another variant or with other fields; look for an untagged enum in which an earlier variant fits too, or a field that is not deserialised";
const OTHER_VALUE: &str = "part of it would come back as another value; look for skip_deserializing, a one-way rename, an untagged enum, or a Some that contains null and would be None";
const OTHER_ORDER: &str = "a list in it would come back in another order";

/// The bytes to store of a value that is not decoded here to check it, such as a follow-up's body.
pub(crate) fn encode<T: Serialize + ?Sized>(
    value: &T,
    what: Content,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    let unstorable = |reason| Error::Unstorable { what, reason };
    // serde_json writes NaN as null, and stops at no size or depth.
    match canonical::form(value, limit, Order::Sorted) {
        Ok(form) if form.depth <= DEEPEST => {}
        Ok(_) | Err(canonical::TOO_DEEP) => return Err(unstorable(TOO_DEEP)),
        Err(Refusal::TooLarge) => return Err(Error::TooLarge { what, limit }),
        Err(Refusal::Invalid(reason)) => return Err(unstorable(reason)),
    }
    to_json(value, what, limit)
}

/// Plain JSON, with no check of depth. The size is checked only afterwards, so the value must be
/// known to be finite.
pub(crate) fn to_json<T: Serialize + ?Sized>(
    value: &T,
    what: Content,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    let bytes =
        serde_json::to_vec(value).map_err(|_| Error::Unstorable { what, reason: NOT_JSON })?;
    if bytes.len() > limit {
        return Err(Error::TooLarge { what, limit });
    }
    Ok(bytes)
}

/// The bytes to store, and the value that they decode to. It fails if that differs from `value`.
/// The first caller gets the decoded copy, so that its answer equals every replay, even in a
/// `#[serde(skip)]` field.
pub(crate) fn round_trip<T: Serialize + DeserializeOwned>(
    value: &T,
    what: Content,
    limit: usize,
) -> Result<(Vec<u8>, T), Error> {
    let unstorable = |reason| Error::Unstorable { what, reason };
    let attempt = || {
        let given = shape::of(value, limit).ok_or_else(|| unstorable(NOT_JSON))?;
        let bytes = to_json(value, what, limit)?;
        let decoded = from_json(&bytes).ok_or_else(|| unstorable(UNDECODABLE))?;
        compare(value, given, &decoded, &bytes, limit).map_err(unstorable)?;
        Ok((bytes, decoded))
    };
    // The canonical pass gives better reasons, such as NaN, a duplicate member or the depth. It is
    // slow, so it runs only for a value that is refused anyway.
    attempt().map_err(|error| encode(value, what, limit).err().unwrap_or(error))
}

/// Why `decoded` is not `value`, if serde or the outermost variant shows it.
fn compare<T: Serialize + DeserializeOwned>(
    value: &T,
    given: shape::Shape,
    decoded: &T,
    bytes: &[u8],
    limit: usize,
) -> Result<(), &'static str> {
    let back = shape::of(decoded, limit).ok_or(OTHER_VALUE)?;
    // Some `Serialize` implementations write something else each time, as one that encrypts does. A
    // difference in content then proves nothing.
    let is_repeatable = || shape::of(value, limit).is_none_or(|it| it.content == given.content);
    // A `Vec` that was collected from a hash table has another order each time it is decoded. Its
    // order means nothing, so a change of it is accepted.
    let decodes_in_one_order = || {
        let again = || shape::of(&from_json::<T>(bytes)?, limit);
        (0..REDECODES).all(|_| again().is_none_or(|it| it.ordered == back.ordered))
    };
    // A borrowed `Cow` decodes as an owned one, which is the same value.
    let variant_changed = discriminant(value) != discriminant(decoded)
        && !type_name::<T>().starts_with("alloc::borrow::Cow<");

    if back.hidden_somes < given.hidden_somes {
        Err(LOST_SOME)
    } else if back.names != given.names || variant_changed {
        Err(OTHER_VARIANT)
    } else if back.content != given.content {
        if is_repeatable() { Err(OTHER_VALUE) } else { Ok(()) }
    } else if back.ordered != given.ordered && decodes_in_one_order() {
        Err(OTHER_ORDER)
    } else {
        Ok(())
    }
}

fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    // One check of all the text is quicker than serde_json's check of each string.
    serde_json::from_str(str::from_utf8(bytes).ok()?).ok()
}

pub(crate) fn decode<T: DeserializeOwned>(id: &RequestId, bytes: &[u8]) -> Result<T, Error> {
    from_json(bytes)
        .ok_or_else(|| Error::UnreadableResult { id: id.clone(), expected: type_name::<T>() })
}

pub(crate) fn text(json: &[u8]) -> String {
    String::from_utf8_lossy(json).into_owned()
}
