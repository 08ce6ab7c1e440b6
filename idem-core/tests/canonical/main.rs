//! The canonical form and its fingerprint.
//!
//! These tests also run with serde_json's `preserve_order`, `arbitrary_precision` and `raw_value` switched on.

mod data_model;
mod equality;
mod properties;
mod refusals;

use serde::ser::{Serialize, SerializeStruct, Serializer};

/// Serialises as `serde_json::value::RawValue` does, which cannot be named while its feature is off.
struct Raw<'a>(&'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut raw = serializer.serialize_struct("$serde_json::private::RawValue", 1)?;
        raw.serialize_field("$serde_json::private::RawValue", self.0)?;
        raw.end()
    }
}

/// A map that keeps its order and its duplicates.
struct Pairs<K, V>(Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for Pairs<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// A value whose `Serialize` is the given body.
macro_rules! serializing {
    (|$this:ident, $serializer:ident| $body:expr) => {{
        struct Custom;
        impl serde::Serialize for Custom {
            fn serialize<S: serde::Serializer>(&self, $serializer: S) -> Result<S::Ok, S::Error> {
                let $this = self;
                $body
            }
        }
        Custom
    }};
}
use serializing;

#[track_caller]
fn form(payload: impl Serialize) -> String {
    idem_core::canonical_json(&payload).unwrap()
}

#[track_caller]
fn parsed(text: &str) -> serde_json::Value {
    serde_json::from_str(text).unwrap()
}
