//! The hash that tells a retry from another payload under the same key.

pub(crate) mod canonical;
mod revised;

use std::fmt;

use serde::Serialize;
use sha2::{Digest, Sha256};

use self::canonical::{Form, Order, Refusal};
pub use self::revised::Revised;
use crate::model::{Content, Error};

pub(crate) const DEFAULT_SIZE_LIMIT: usize = 8 << 20;

/// Stored in front of the hash, so that a later canonical form can be told from this one.
const SCHEME: u8 = 1;
/// The scheme of a payload that has a [`Revised`] part. Its canonical form is the same.
const MARKED: u8 = 2;
pub(crate) const SCHEMES: [u8; 2] = [SCHEME, MARKED];

/// Before it reports a mismatch, the ledger tries each order of the payload's sets, if there are at
/// most this many. A set of six has 720.
const MOST_ORDERS: usize = 720;
/// Those tries may hash this many bytes in all.
const MOST_BYTES_TRIED: usize = 1 << 20;

/// The SHA-256 of a payload's canonical JSON. It displays as lower-case hexadecimal.
///
/// [`canonical_json`] describes the form that is hashed, and how the hash is stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 33]);

impl Fingerprint {
    fn of(canonical: &[u8]) -> Self {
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
/// # Changing a payload type
///
/// | change | old retries |
/// |---|---|
/// | Reorder fields, rename a struct, widen an integer, wrap a field in a newtype | Match. |
/// | Add a field that is skipped while it has its old meaning | Match. |
/// | Rename a field or variant, and keep the old name with `#[serde(rename)]` | Match. |
/// | Add a field that always serialises, even a plain `Option` | Mismatch. |
/// | Change a `HashSet` to a `BTreeSet` or a `Vec`, or the reverse | May mismatch. |
/// | Remove a field, change its serialised name, or change a default that is filled in | Mismatch. |
///
/// Put options in the payload with their defaults filled in, and with them the expected version of
/// whatever is edited. Values with the same JSON are the same payload. So where `None` and
/// `Some(None)` mean different things, leave out the first with `skip_serializing_if`.
///
/// # Errors
/// As [`canonical_json`].
///
/// # Example: check that a new field leaves old requests' retries alone
///
/// ```
/// use idem::fingerprint;
///
/// #[derive(serde::Serialize)]
/// struct Order {
///     sku: &'static str,
///     #[serde(skip_serializing_if = "Option::is_none")]
///     gift_note: Option<String>,
/// }
///
/// let before = serde_json::json!({ "sku": "FILTER-5" });
/// let after = Order { sku: "FILTER-5", gift_note: None };
/// assert_eq!(fingerprint(&before)?, fingerprint(&after)?);
/// # Ok::<(), idem::Error>(())
/// ```
pub fn fingerprint<P: Serialize + ?Sized>(payload: &P) -> Result<Fingerprint, Error> {
    Ok(Fingerprint::of(&form(payload, DEFAULT_SIZE_LIMIT, Order::Sorted)?.bytes))
}

/// The text that [`fingerprint`] hashes: RFC 8785, except that integers are exact. A `HashSet`
/// is sorted.
///
/// # What counts as the same payload
///
/// | outcome | when |
/// |---|---|
/// | The same | Member order, the order of a `HashSet`, white space or string escapes differ. A number is spelled another way: `5`, `5.0` and `0.5e1`; `0` and `-0`. |
/// | Different | Array order differs. `null` against an absent member. `5` against `"5"`. Composed against decomposed Unicode. Any two integers, up to 128 bits. |
///
/// If you parsed a body into a `serde_json::Value`, the parser has already dropped duplicate members
/// and rounded long numbers.
///
/// # The canonical form
///
/// This is a stored format. It is RFC 8785: no white space, members sorted by UTF-16 code units,
/// minimal escapes, and ECMAScript's number layout. There is one difference. RFC 8785 rounds every
/// number to a double, and so cannot tell 2^53 from 2^53 + 1. idem keeps the digits.
///
/// - Rust types take the shape that serde_json gives them. Bytes are an array of numbers. A number
///   or boolean that is a map key becomes a string.
/// - The elements of a set are sorted by the bytes of their forms, so `10` comes before `9`.
/// - Each decimal value has one form. A float stands for its shortest digits, so `0.1f32` and
///   `0.1f64` are both `0.1`.
/// - From 10^21 up, a number is written with an exponent (`1e+21`), unless it is below 10^39 and has
///   more than 17 significant digits, as `u128::MAX` does.
///
/// A fingerprint is stored as 33 bytes: the number of its scheme, then the SHA-256 of this form in
/// UTF-8. Scheme 1 is the form above. Scheme 2 is the same form, and marks a payload with a
/// [`Revised`] part, as every `AsSent` body but plain JSON is. The form that 0.2.0 gave such a body
/// is tried only against records of scheme 1.
///
/// # Sets
///
/// A map, a `HashSet` of any crate, a `DashSet` and a `BinaryHeap` match in any order, at any depth.
/// So does an iterator over one, which is what `serde_with`'s adapters pass.
///
/// A `Vec`, a `BTreeSet` and an `IndexSet` keep their order, and it counts. So does a set that became
/// a list before idem saw it. Use a `BTreeSet` in these places, where that happens:
///
/// - in `json!` or `to_value`;
/// - in your own `Serialize`;
/// - inside a struct or tuple variant of an externally tagged enum, under `#[serde(flatten)]` or an
///   internal tag, because serde copies that first.
///
/// A fingerprint that version 0.1.0 stored has each set in the order that it iterated. A retry
/// matches it if the set iterates in that order again, or if idem can try every order. It tries up
/// to 720 of them (one set of six), and 1 MiB of JSON in all.
///
/// # serde_json's features
///
/// Any crate in your build can switch on serde_json's features. `preserve_order` has no effect
/// here. Under `raw_value`, a `RawValue` counts as the JSON that it contains, with all its digits,
/// and duplicate members and unpaired surrogates in it are refused.
///
/// `arbitrary_precision` matters only where a `Value` or a `Number` then has other digits:
/// `0.10000000000000000001` is no longer rounded to `0.1`, and `json!(0.1f32)` is `0.1` where it
/// was `0.10000000149011612`. An exponent that does not fit in 64 bits is refused. Fields typed as
/// integers or floats are never affected.
///
/// # Errors
/// [`Error::InvalidPayload`] for NaN, an infinity, more than 128 levels, a `Serialize` that fails, a
/// map key that is not a string, number or boolean, or two members with one name, also through
/// `#[serde(flatten)]`. [`Error::TooLarge`] past 8 MiB.
///
/// # Example: see what is compared with a retry
///
/// ```
/// #[derive(serde::Serialize)]
/// struct Order { sku: &'static str, quantity: u32 }
///
/// let json = idem::canonical_json(&Order { sku: "FILTER-5", quantity: 5 })?;
/// assert_eq!(json, r#"{"quantity":5,"sku":"FILTER-5"}"#);
/// # Ok::<(), idem::Error>(())
/// ```
pub fn canonical_json<P: Serialize + ?Sized>(payload: &P) -> Result<String, Error> {
    canonical_json_within(payload, DEFAULT_SIZE_LIMIT)
}

/// [`canonical_json`] with another limit on its size, for a ledger that has one.
///
/// # Errors
/// As that, with [`Error::TooLarge`] past `limit` bytes.
pub fn canonical_json_within<P: Serialize + ?Sized>(
    payload: &P,
    limit: usize,
) -> Result<String, Error> {
    String::from_utf8(form(payload, limit, Order::Sorted)?.bytes)
        .map_err(|_| Error::InvalidPayload { reason: "it is not UTF-8" })
}

fn form<P: Serialize + ?Sized>(payload: &P, limit: usize, order: Order) -> Result<Form, Error> {
    canonical::form(payload, limit, order).map_err(|refusal| match refusal {
        Refusal::TooLarge => Error::TooLarge { what: Content::Payload, limit },
        Refusal::Invalid(reason) => Error::InvalidPayload { reason },
    })
}

/// What is fingerprinted: the payload itself, or its JSON as a string.
#[derive(Clone, Copy)]
pub(crate) enum Taken {
    AsValue,
    /// For a job that gets its payload as JSON text.
    AsText,
}

impl Taken {
    fn form<P: Serialize + ?Sized>(
        self,
        payload: &P,
        limit: usize,
        order: Order,
    ) -> Result<Form, Error> {
        let mut json = form(payload, limit, order)?;
        if let Self::AsText = self {
            json.bytes = form(&String::from_utf8_lossy(&json.bytes), usize::MAX, order)?.bytes;
        }
        Ok(json)
    }
}

/// A payload with its fingerprint.
pub(crate) struct Hashed<'a, P: ?Sized> {
    pub payload: &'a P,
    pub fingerprint: Fingerprint,
    taken: Taken,
    /// The length of its canonical form.
    pub length: usize,
    orders: usize,
    limit: usize,
}

impl<'a, P: Serialize + ?Sized> Hashed<'a, P> {
    /// Also gives the canonical form.
    pub fn new(payload: &'a P, taken: Taken, limit: usize) -> Result<(Self, Vec<u8>), Error> {
        let (hashed, is_revised) = revised::as_now(|| Self::unmarked(payload, taken, limit));
        let (mut hashed, bytes) = hashed?;
        if is_revised {
            hashed.fingerprint.0[0] = MARKED;
        }
        Ok((hashed, bytes))
    }

    fn unmarked(payload: &'a P, taken: Taken, limit: usize) -> Result<(Self, Vec<u8>), Error> {
        let Form { bytes, orders, .. } = taken.form(payload, limit, Order::Sorted)?;
        let fingerprint = Fingerprint::of(&bytes);
        Ok((Self { payload, fingerprint, taken, length: bytes.len(), orders, limit }, bytes))
    }

    /// Whether `stored` is this payload's.
    pub fn matches(&self, stored: &[u8]) -> bool {
        let Some((&scheme, hash)) = stored.split_first() else { return false };
        let had_hash = || {
            let before = Self::unmarked(self.payload, self.taken, self.limit);
            before.is_ok_and(|(before, _)| before.has_hash(hash))
        };
        let is_newer = self.fingerprint.0[0] == MARKED && scheme == SCHEME;
        self.has_hash(hash) || is_newer && revised::as_before(had_hash)
    }

    /// Whether `hash` is this payload's. 0.1.0 hashed each set in the order that it iterated, so
    /// other orders are tried too.
    fn has_hash(&self, hash: &[u8]) -> bool {
        let tries = match self.orders {
            1 => 0,
            orders @ ..=MOST_ORDERS if self.length <= MOST_BYTES_TRIED / orders => orders,
            _ => 1,
        };
        let is_stored = |nth| {
            let form = self.taken.form(self.payload, self.length, Order::Nth(nth));
            form.is_ok_and(|form| Fingerprint::of(&form.bytes).0[1..] == *hash)
        };
        self.fingerprint.0[1..] == *hash || (0..tries).any(is_stored)
    }
}
