//! Rust types take the JSON shape that serde_json gives them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::Serialize;
use serde_json::Number;

use crate::{Pairs, Raw, form, serializing};

#[derive(Serialize)]
struct Unit;

#[derive(Serialize)]
struct Newtype<T>(T);

#[derive(Serialize)]
struct Tuple(u8, char);

#[derive(Serialize)]
enum External {
    Unit,
    Newtype(Option<u8>),
    Tuple(u8, u8),
    Struct { z: u8, a: u8 },
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Internal {
    Struct { z: Number, a: u8 },
}

#[derive(Serialize)]
struct Flattened {
    z: u8,
    #[serde(flatten)]
    rest: BTreeMap<&'static str, Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<u8>,
    a: u8,
}

#[track_caller]
fn has_form(payload: impl Serialize, expected: &str) {
    assert_eq!(form(&payload), expected);
    assert_eq!(form(Raw(&serde_json::to_string(&payload).unwrap())), expected);
}

#[test]
fn types_take_the_shape_that_serde_json_gives_them() {
    has_form((Unit, Newtype(1), Tuple(2, '"'), None::<u8>), r#"[null,1,[2,"\""],null]"#);
    has_form([External::Unit, External::Newtype(None)], r#"["Unit",{"Newtype":null}]"#);
    has_form(External::Tuple(1, 2), r#"{"Tuple":[1,2]}"#);
    has_form(External::Struct { z: 1, a: 2 }, r#"{"Struct":{"a":2,"z":1}}"#);
    has_form(Internal::Struct { z: 1.into(), a: 2 }, r#"{"a":2,"type":"Struct","z":1}"#);
    let rest = BTreeMap::from([("m", 2.into())]);
    has_form(Flattened { z: 1, rest, skipped: None, a: 3 }, r#"{"a":3,"m":2,"z":1}"#);
    has_form(serializing!(|_this, s| s.serialize_bytes(&[0, 255])), "[0,255]");
    has_form(serializing!(|_this, s| s.collect_str(&format_args!("{}\n{}", 1, '"'))), r#""1\n\"""#);
    has_form(Ipv4Addr::LOCALHOST, r#""127.0.0.1""#);
}

#[test]
fn map_keys_become_strings_and_sort_as_strings() {
    has_form(Pairs(vec![(9, 0), (10, 0), (-1, 0)]), r#"{"-1":0,"10":0,"9":0}"#);
    has_form(Pairs(vec![(10u128.pow(21), 10u128.pow(21))]), r#"{"1000000000000000000000":1e+21}"#);
    has_form(Pairs(vec![(true, 0), (false, 0)]), r#"{"false":0,"true":0}"#);
    has_form(Pairs(vec![('\n', 0)]), r#"{"\n":0}"#);
    has_form(Pairs(vec![(External::Unit, 0)]), r#"{"Unit":0}"#);
    has_form(Pairs(vec![(Newtype(Some(7)), 0)]), r#"{"7":0}"#);
    has_form(Pairs(vec![(Ipv4Addr::LOCALHOST, 0)]), r#"{"127.0.0.1":0}"#);
    has_form(Pairs(vec![(1.5, 0)]), r#"{"1.5":0}"#);
    assert_eq!(form(Pairs(vec![(Number::from_f64(2.0), 0)])), r#"{"2":0}"#);
}

#[test]
fn fields_are_escaped_sorted_and_limited_as_map_keys_are() {
    #[derive(serde::Serialize, Default)]
    struct Fields {
        #[serde(rename = "a\u{e000}")]
        private: u8,
        #[serde(rename = "a😀")]
        astral: u8,
        #[serde(rename = "a\"")]
        quote: u8,
        #[serde(rename = "a!")]
        mark: u8,
        #[serde(rename = "a\n")]
        line: u8,
        a: u8,
        #[serde(rename = "")]
        empty: u8,
    }

    let expected = "{\"\":0,\"a\":0,\"a\\n\":0,\"a!\":0,\"a\\\"\":0,\"a😀\":0,\"a\u{e000}\":0}";
    let within = |limit| idem_core::canonical_json_within(&Fields::default(), limit);
    assert_eq!(within(expected.len()).unwrap(), expected);
    for limit in 0..expected.len() {
        assert_eq!(within(limit).unwrap_err().code(), "too_large");
    }
}
