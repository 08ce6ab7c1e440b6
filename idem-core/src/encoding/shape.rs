//! A digest of all that a value shows to serde, including what JSON drops. It stands in for the
//! `PartialEq` that a result need not have, takes one pass, and is never stored.

use std::any::type_name;
use std::fmt::{self, Display, Write};
use std::hash::{BuildHasher, Hash, Hasher};

use serde::ser::{self, Serialize};

use crate::fingerprint::canonical::split_type;

/// The types whose order is sure to matter. Any other sequence may be a set.
const LISTS: [&str; 3] =
    ["alloc::vec::Vec", "alloc::collections::vec_deque::VecDeque", "alloc::boxed::Box<["];
/// The one field of a `RawValue`, which contains its JSON.
const RAW_VALUE: &str = "$serde_json::private::RawValue";
/// What an array or an object adds to the depth. `Some` and newtypes add one.
const LEVEL: usize = 8;
/// The greatest depth to walk. No value that has a canonical form is this deep.
const DEEPEST: usize = 2 * 128 * LEVEL + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    /// How many `Some` contain something that JSON writes as null.
    pub hidden_somes: usize,
    /// The names of types, variants and fields, wherever they are.
    pub names: u64,
    /// Everything but the order of maps and sequences.
    pub content: u64,
    /// All that `content` covers, and the order of lists too.
    pub ordered: u64,
}

/// `None` only if the value has no JSON of at most `limit` bytes that could be decoded.
pub(super) fn of<T: Serialize>(value: &T, limit: usize) -> Option<Shape> {
    let mut walk = Walk { room: limit, ..Walk::default() };
    let Digest { content, ordered, .. } = walk.value(value, 0).ok()?;
    Some(Shape { hidden_somes: walk.hidden_somes, names: walk.names, content, ordered })
}

// Inlined into a derived `Serialize`, the hashes of names become constants.
#[inline(always)]
#[allow(clippy::manual_hash_one, reason = "that is not inlined")]
fn hash(value: impl Hash) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Clone, Copy)]
struct Digest {
    content: u64,
    ordered: u64,
    is_null: bool,
}

impl Digest {
    #[inline(always)]
    fn of(value: impl Hash) -> Self {
        let hash = hash(value);
        Self { content: hash, ordered: hash, is_null: false }
    }

    fn null(self) -> Self {
        Self { is_null: true, ..self }
    }

    #[inline]
    fn then(self, next: Self) -> Self {
        let content = hash((self.content, next.content));
        Self { content, ordered: hash((self.ordered, next.ordered)), is_null: false }
    }
}

/// The error carries no message, since serde's messages may quote the value.
type Step<T = Digest> = Result<T, fmt::Error>;

#[derive(Default)]
struct Walk {
    /// How many bytes are left of the limit, so that the walk of an endless value ends. It never
    /// counts more than the value's JSON would take.
    room: usize,
    depth: usize,
    /// The type whose `Serialize` was called last.
    current: &'static str,
    hidden_somes: usize,
    names: u64,
}

impl Walk {
    fn value<T: Serialize + ?Sized>(&mut self, value: &T, depth: usize) -> Step {
        if self.depth + depth > DEEPEST {
            return Err(fmt::Error);
        }
        self.current = type_name::<T>();
        self.depth += depth;
        let digest = value.serialize(&mut *self);
        self.depth -= depth;
        digest
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> Step<()> {
        self.room = self.room.checked_sub(bytes).ok_or(fmt::Error)?;
        Ok(())
    }

    #[inline(always)]
    fn named(&mut self, name: impl Hash) -> Digest {
        let digest = Digest::of(name);
        self.names = self.names.wrapping_add(digest.content);
        digest
    }

    fn open(&mut self, digest: Digest) -> Step<Parts<'_>> {
        Ok(Parts { walk: self, digest, is_list: false, key: None })
    }

    #[inline(always)]
    fn open_named(&mut self, name: impl Hash) -> Step<Parts<'_>> {
        let digest = self.named(name);
        self.open(digest)
    }
}

macro_rules! scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        #[inline]
        fn $method(self, value: $scalar) -> Step {
            Ok(Digest::of((stringify!($scalar), value)))
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Walk {
    type Ok = Digest;
    type Error = fmt::Error;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    scalars!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    scalars!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);
    scalars!(serialize_bool: bool, serialize_char: char);

    fn serialize_f32(self, value: f32) -> Step {
        value.is_finite().then(|| Digest::of(("f32", value.to_bits()))).ok_or(fmt::Error)
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Step {
        value.is_finite().then(|| Digest::of(("f64", value.to_bits()))).ok_or(fmt::Error)
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Step {
        self.spend(value.len())?;
        Ok(Digest::of(("str", value)))
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Step {
        struct Bounded<'a>(String, &'a mut Walk);
        impl Write for Bounded<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.1.spend(text.len())?;
                self.0.write_str(text)
            }
        }
        let mut text = Bounded(String::new(), self);
        write!(text, "{value}")?;
        Ok(Digest::of(("str", text.0)))
    }

    fn serialize_bytes(self, value: &[u8]) -> Step {
        self.spend(value.len())?;
        Ok(Digest::of(("bytes", value)))
    }

    fn serialize_unit(self) -> Step {
        Ok(Digest::of("()").null())
    }

    fn serialize_none(self) -> Step {
        Ok(Digest::of("None").null())
    }

    fn serialize_unit_struct(self, name: &str) -> Step {
        Ok(self.named(name).null())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        let inner = self.value(value, 1)?;
        self.hidden_somes += usize::from(inner.is_null);
        Ok(Digest { is_null: inner.is_null, ..Digest::of("Some").then(inner) })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Step {
        let inner = self.value(value, 1)?;
        Ok(Digest { is_null: inner.is_null, ..self.named(name).then(inner) })
    }

    fn serialize_unit_variant(self, name: &str, index: u32, variant: &str) -> Step {
        Ok(self.named((name, index, variant)))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        index: u32,
        variant: &str,
        value: &T,
    ) -> Step {
        Ok(self.named((name, index, variant)).then(self.value(value, LEVEL)?))
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Step<Parts<'a>> {
        let current = self.current.trim_start_matches('&');
        let is_list = current.starts_with('[') || LISTS.iter().any(|it| current.starts_with(it));
        Ok(Parts { is_list, ..self.open(Digest::of("seq"))? })
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Step {
        let mut parts = self.serialize_seq(None)?;
        // A list and a set get different digests. Otherwise an untagged enum's list variant could
        // decode as its set variant unnoticed.
        let is_set = split_type(type_name::<I>()).0.ends_with("Set");
        parts.digest = Digest::of(("seq", is_set));
        for element in elements {
            ser::SerializeSeq::serialize_element(&mut parts, &element)?;
        }
        Ok(parts.digest)
    }

    fn serialize_tuple(self, _: usize) -> Step<Parts<'a>> {
        self.open(Digest::of("tuple"))
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Step<Parts<'a>> {
        self.open_named(name)
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        index: u32,
        variant: &str,
        _: usize,
    ) -> Step<Parts<'a>> {
        self.open_named((name, index, variant))
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Step<Parts<'a>> {
        self.open(Digest::of("map"))
    }

    #[inline(always)]
    fn serialize_struct(self, name: &str, _: usize) -> Step<Parts<'a>> {
        self.open_named(name)
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        index: u32,
        variant: &str,
        _: usize,
    ) -> Step<Parts<'a>> {
        self.open_named((name, index, variant))
    }
}

/// An open array or object.
struct Parts<'a> {
    walk: &'a mut Walk,
    digest: Digest,
    is_list: bool,
    key: Option<Digest>,
}

impl Parts<'_> {
    #[inline]
    fn part<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        let room = self.walk.room;
        let digest = self.walk.value(value, LEVEL)?;
        self.walk.spend(usize::from(self.walk.room == room))?;
        Ok(digest)
    }

    /// Adds a part whose position does not matter, since a sum is the same in any order. `part`
    /// must come straight from a hash. If it were itself a sum, parts could move between levels
    /// unnoticed.
    #[inline]
    fn add(&mut self, part: Digest) {
        let Digest { content, ordered, .. } = &mut self.digest;
        *content = content.wrapping_add(part.content);
        *ordered = ordered.wrapping_add(part.ordered);
    }
}

macro_rules! parts {
    ($kind:ident { $($methods:tt)* }) => {
        impl ser::$kind for Parts<'_> {
            type Ok = Digest;
            type Error = fmt::Error;

            $($methods)*

            fn end(self) -> Step {
                Ok(self.digest)
            }
        }
    };
    (tuples: $($kind:ident::$method:ident),*) => {$(
        parts!($kind {
            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Step<()> {
                self.digest = self.digest.then(self.part(value)?);
                Ok(())
            }
        });
    )*};
    (structs: $($kind:ident),*) => {$(
        parts!($kind {
            // Inlined only in optimised builds. Elsewhere each inlined field would take stack space
            // of its own, at every level of nesting.
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Step<()> {
                let part = self.part(value)?;
                self.digest.is_null = name == RAW_VALUE && part.content == Digest::of(("str", "null")).content;
                let field = self.walk.named(name).then(part);
                self.add(field);
                Ok(())
            }

            // An absent field may be all that tells two untagged variants apart.
            fn skip_field(&mut self, name: &str) -> Step<()> {
                let field = self.walk.named(name);
                self.add(field);
                Ok(())
            }
        });
    )*};
}

parts!(tuples: SerializeTuple::serialize_element, SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field);
parts!(structs: SerializeStruct, SerializeStructVariant);

parts!(SerializeSeq {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Step<()> {
        let Digest { content, ordered, .. } = self.part(value)?;
        let place = if self.is_list { self.digest.ordered } else { 0 };
        self.add(Digest { content: hash(content), ordered: hash((place, ordered)), is_null: false });
        Ok(())
    }
});

parts!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Step<()> {
        self.part(key).map(|key| self.key = Some(key))
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step<()> {
        let entry = self.key.take().ok_or(fmt::Error)?.then(self.part(value)?);
        self.add(entry);
        Ok(())
    }
});
