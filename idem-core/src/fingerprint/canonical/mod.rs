//! The canonical JSON of a payload: RFC 8785, except that no digit of a number is lost.
//!
//! Stored fingerprints are hashes of these bytes, so any change to them needs a new scheme number.

mod number;
mod raw;
mod serializer;
mod set;
mod string;
mod writer;

use serde::Serialize;

pub(crate) use set::{Order, split_type};

/// Why a value has no canonical form.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The form is longer than the limit.
    TooLarge,
    /// The reason is fixed text, so that no part of a payload can reach a log through it.
    Invalid(&'static str),
}

const NOT_FINITE: Refusal = Refusal::Invalid("it contains NaN or an infinity");
const HUGE_EXPONENT: Refusal =
    Refusal::Invalid("it contains a number whose exponent does not fit in 64 bits");
const DUPLICATE: Refusal = Refusal::Invalid("it contains an object with a duplicate member name");
const BAD_NAME: Refusal =
    Refusal::Invalid("it contains a map key that is not a string, a number or a boolean");
pub(crate) const TOO_DEEP: Refusal = Refusal::Invalid("it is nested more than 128 levels deep");
const BAD_RAW: Refusal =
    Refusal::Invalid("it contains raw JSON that is malformed or has an unpaired surrogate");
const UNPAIRED: Refusal =
    Refusal::Invalid("its Serialize implementation did not pair each map key with one value");
const FAILED: Refusal = Refusal::Invalid("its Serialize implementation returned an error");

/// A value's canonical form.
pub(crate) struct Form {
    /// UTF-8.
    pub bytes: Vec<u8>,
    /// How many levels it has.
    pub depth: usize,
    /// In how many ways its sets can be arranged, up to `usize::MAX`.
    pub orders: usize,
}

/// The canonical form of `value`, in at most `limit` bytes.
pub(crate) fn form<T: Serialize + ?Sized>(
    value: &T,
    limit: usize,
    order: Order,
) -> Result<Form, Refusal> {
    let mut writer = writer::Writer::new(limit, order);
    // The writer remembers why it stopped, and `finish` reports that.
    let _ = writer.value(value);
    writer.finish()
}
