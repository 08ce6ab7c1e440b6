//! Reading a JSON payload as serde_json does, but refusing what the ledger would refuse.
//!
//! Read straight into a `Value`, a duplicate member is lost and the last of 128 levels is refused.

use std::cell::Cell;
use std::fmt;
use std::io::Read;

use anyhow::{Result, ensure};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// The library's limits, which it checks exactly. Here they bound the stack and the memory.
const LEVELS: usize = 128;
const CANONICAL_MIB: usize = 8;
/// Indentation, escapes and UTF-16 make a file larger than its canonical form.
const FILE_MIB: usize = 8 * CANONICAL_MIB;

pub fn read(input: impl Read) -> Result<Value> {
    let mut bytes = Vec::new();
    input.take((FILE_MIB << 20) as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= FILE_MIB << 20,
        "it is larger than the limit of {FILE_MIB} MiB for a file, and {CANONICAL_MIB} MiB for its canonical JSON"
    );
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not valid {}; save it as UTF-8", encoding.name());

    let mut json = serde_json::Deserializer::from_str(&text);
    json.disable_recursion_limit();
    let reader = Reader { levels: LEVELS, room: &Cell::new(CANONICAL_MIB << 20) };
    reader.deserialize(&mut json).and_then(|value| json.end().map(|()| value)).map_err(|error| {
        let broken = !error.is_data();
        let error = anyhow::Error::new(error);
        if broken { error.context("it is not valid JSON") } else { error }
    })
}

/// What is left of each limit.
#[derive(Clone, Copy)]
struct Reader<'a> {
    levels: usize,
    room: &'a Cell<usize>,
}

impl Reader<'_> {
    /// Counts bytes towards the limit. Callers count no more than the canonical form will have, so
    /// nothing is refused here that the ledger would take.
    fn spend<E: Error>(self, bytes: usize) -> Result<(), E> {
        let refusal = || E::custom(format!("it is larger than the limit of {CANONICAL_MIB} MiB"));
        self.room.set(self.room.get().checked_sub(bytes).ok_or_else(refusal)?);
        Ok(())
    }

    fn inside<E: Error>(self) -> Result<Self, E> {
        let refusal = || E::custom(format!("it is nested more than {LEVELS} levels deep"));
        Ok(Self { levels: self.levels.checked_sub(1).ok_or_else(refusal)?, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        self.spend(1)?;
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Value, E> {
        self.spend(value.len() + 1)?;
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        let (inside, mut array) = (self.inside()?, Vec::new());
        while let Some(element) = elements.next_element_seed(inside)? {
            self.spend(1)?;
            array.push(element);
        }
        Ok(array.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let (inside, mut object) = (self.inside()?, Map::new());
        while let Some(name) = members.next_key::<String>()? {
            self.spend(name.len() + r#""":,"#.len())?;
            if object.contains_key(&name) {
                let name = String::from_iter(name.chars().take(64));
                return Err(Error::custom(format!("it has a duplicate member {name:?}")));
            }
            object.insert(name, members.next_value_seed(inside)?);
        }
        Ok(object.into())
    }
}
