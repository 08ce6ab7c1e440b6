//! serde's data model, mapped to JSON as serde_json maps it.

use std::fmt::Display;

use serde::ser::{self, Serialize};

use super::set::is_unordered;
use super::writer::{Part, Parts, Step, Stop, Writer};
use super::{BAD_RAW, UNPAIRED, raw};

/// serde_json passes JSON text as the one field of a struct with one of these names. Only the name
/// of a Rust struct counts, since a client cannot choose that. A map's member with such a name is
/// an ordinary member.
const RAW_STRUCTS: [&str; 2] = ["$serde_json::private::Number", "$serde_json::private::RawValue"];

macro_rules! integers {
    ($($method:ident: $integer:ty),*) => {$(
        #[inline]
        fn $method(self, value: $integer) -> Step {
            self.integer(value)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Elements<'a>;
    type SerializeTuple = Elements<'a>;
    type SerializeTupleStruct = Elements<'a>;
    type SerializeTupleVariant = Elements<'a>;
    type SerializeMap = Members<'a>;
    type SerializeStruct = Struct<'a>;
    type SerializeStructVariant = Members<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    fn serialize_f32(self, value: f32) -> Step {
        self.single(value)
    }

    fn serialize_f64(self, value: f64) -> Step {
        self.double(value)
    }

    fn serialize_bool(self, value: bool) -> Step {
        self.push(if value { b"true" } else { b"false" })
    }

    fn serialize_char(self, value: char) -> Step {
        self.string(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Step {
        if std::mem::take(&mut self.expects_raw) {
            raw::write(self, value)
        } else {
            self.string(value)
        }
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Step {
        self.display(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Step {
        self.check_room(value.len())?;
        self.collect_seq(value)
    }

    fn serialize_unit(self) -> Step {
        self.push(b"null")
    }

    fn serialize_none(self) -> Step {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: &str) -> Step {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        self.value(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Step {
        self.value(value)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Step {
        self.string(variant)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Step {
        open_variant(self, variant)?;
        self.value(value)?;
        self.close(b'}')
    }

    fn serialize_seq(self, _: Option<usize>) -> Step<Elements<'a>> {
        let is_set = is_unordered(self.current);
        Elements::open(self, is_set)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, elements: I) -> Step {
        let is_set = is_unordered(std::any::type_name::<I>()) || is_unordered(self.current);
        let mut open = Elements::open(self, is_set)?;
        elements.into_iter().try_for_each(|element| open.push(&element))?;
        ser::SerializeSeq::end(open)
    }

    fn serialize_tuple(self, _: usize) -> Step<Elements<'a>> {
        Elements::open(self, false)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Step<Elements<'a>> {
        Elements::open(self, false)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Step<Elements<'a>> {
        open_variant(self, variant)?;
        Elements::open(self, false)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Step<Members<'a>> {
        let object = self.open_parts(b'{')?;
        Ok(Members { writer: self, object, pending: None })
    }

    #[inline]
    fn serialize_struct(self, name: &str, _: usize) -> Step<Struct<'a>> {
        if RAW_STRUCTS.contains(&name) {
            return Ok(Struct::Raw { writer: self, written: false });
        }
        self.serialize_map(None).map(Struct::Plain)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Step<Members<'a>> {
        open_variant(self, variant)?;
        self.serialize_map(None)
    }
}

fn open_variant(writer: &mut Writer, variant: &str) -> Step {
    writer.open(b'{')?;
    writer.string(variant)?;
    writer.push(b":")
}

pub(super) struct Elements<'a> {
    writer: &'a mut Writer,
    set: Option<Parts>,
}

impl<'a> Elements<'a> {
    #[inline]
    fn open(writer: &'a mut Writer, is_set: bool) -> Step<Self> {
        let set = is_set.then_some(writer.open_parts(b'[')?);
        Ok(Self { writer, set })
    }

    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        let part = self.writer.begin_part()?;
        self.writer.value(value)?;
        if self.set.is_some() {
            self.writer.end_part(part);
        }
        Ok(())
    }
}

macro_rules! elements {
    ($($kind:ident::$method:ident closes $brackets:literal),*) => {$(
        impl ser::$kind for Elements<'_> {
            type Ok = ();
            type Error = Stop;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
                self.push(value)
            }

            fn end(self) -> Step {
                if let Some(set) = self.set {
                    self.writer.arrange_set(set)?;
                }
                $brackets.iter().try_for_each(|&bracket| self.writer.close(bracket))
            }
        }
    )*};
}

elements!(
    SerializeSeq::serialize_element closes b"]",
    SerializeTuple::serialize_element closes b"]",
    SerializeTupleStruct::serialize_field closes b"]",
    SerializeTupleVariant::serialize_field closes b"]}"
);

pub(super) struct Members<'a> {
    writer: &'a mut Writer,
    object: Parts,
    /// A member that has its name and awaits its value.
    pending: Option<Part>,
}

impl ser::SerializeMap for Members<'_> {
    type Ok = ();
    type Error = Stop;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Step {
        if self.pending.is_some() {
            return self.writer.refuse(UNPAIRED);
        }
        self.pending = Some(self.writer.begin_member(key)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Step {
        let Some(part) = self.pending.take() else {
            return self.writer.refuse(UNPAIRED);
        };
        self.writer.value(value)?;
        self.writer.end_part(part);
        Ok(())
    }

    fn end(self) -> Step {
        if self.pending.is_some() {
            return self.writer.refuse(UNPAIRED);
        }
        self.writer.close_object(self.object)
    }
}

// Fields are inlined only in optimised builds. Elsewhere each would take stack space of its own, at
// every level of nesting.
impl ser::SerializeStructVariant for Members<'_> {
    type Ok = ();
    type Error = Stop;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Step {
        self.pending = Some(self.writer.begin_field(name)?);
        ser::SerializeMap::serialize_value(self, value)
    }

    fn end(self) -> Step {
        self.writer.close_object(self.object)?;
        self.writer.close(b'}')
    }
}

pub(super) enum Struct<'a> {
    Plain(Members<'a>),
    Raw { writer: &'a mut Writer, written: bool },
}

impl ser::SerializeStruct for Struct<'_> {
    type Ok = ();
    type Error = Stop;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Step {
        match self {
            Self::Plain(members) => {
                ser::SerializeStructVariant::serialize_field(members, name, value)
            }
            Self::Raw { writer, written } if !*written && RAW_STRUCTS.contains(&name) => {
                *written = true;
                writer.raw_value(value)
            }
            Self::Raw { writer, .. } => writer.refuse(BAD_RAW),
        }
    }

    fn end(self) -> Step {
        match self {
            Self::Plain(members) => ser::SerializeMap::end(members),
            Self::Raw { written: true, .. } => Ok(()),
            Self::Raw { writer, .. } => writer.refuse(BAD_RAW),
        }
    }
}
