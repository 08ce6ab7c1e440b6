//! Payloads that have no canonical form.

use std::fmt;

use idem_core::{Error, canonical_json};
use serde::Serialize;
use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde_json::json;

use crate::{Pairs, Raw, form, serializing};

const LIMIT: usize = 8 << 20;

#[track_caller]
fn refused(payload: impl Serialize, cause: &str) {
    let error = canonical_json(&payload).unwrap_err();
    assert!(matches!(error, Error::InvalidPayload { reason } if reason.contains(cause)), "{error}");
    assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
}

#[track_caller]
fn too_large(payload: impl Serialize) {
    let length = canonical_json(&payload).map(|text| text.len());
    assert!(matches!(length, Err(Error::TooLarge { .. })), "{length:?}");
}

#[test]
fn nan_and_infinities_are_refused() {
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        refused([Some(float)], "NaN");
        refused(float as f32, "NaN");
        refused(Pairs(vec![(float, 0)]), "NaN");
    }
}

#[test]
fn duplicate_members_are_refused_without_naming_them() {
    #[derive(Serialize)]
    struct Flattened {
        secret: u8,
        #[serde(flatten)]
        rest: serde_json::Value,
    }
    refused(Pairs(vec![("secret", 1), ("secret", 1)]), "duplicate");
    refused([Pairs(vec![("secret", 1), ("a", 2), ("secret", 3)])], "duplicate");
    refused(Pairs(vec![(json!(1), 0), (json!("1"), 0)]), "duplicate");
    refused(Flattened { secret: 1, rest: json!({"secret": 2}) }, "duplicate");
    refused(Raw(r#"[{"secret":1,"z":2,"\u0073ecret":3}]"#), "duplicate");
}

#[test]
fn keys_that_cannot_be_names_are_refused() {
    for key in [json!(null), json!(["secret"]), json!({"secret": 1})] {
        refused(Pairs(vec![(key, 0)]), "map key");
    }
}

#[test]
fn the_limit_is_128_levels() {
    #[derive(Serialize)]
    struct Link(Option<Box<Node>>);
    #[derive(Serialize)]
    struct Node {
        next: Link,
    }
    let nodes =
        |levels| (0..levels).fold(Link(None), |next, _| Link(Some(Box::new(Node { next }))));
    let arrays = |levels| (0..levels).fold(json!(0), |inner, _| json!([inner]));

    for text in [form(nodes(128)), form(arrays(128))] {
        assert_eq!(text.matches(['[', '{']).count(), 128);
        assert_eq!(form(Raw(&text)), text);
        refused([Raw(&text)], "128 levels");
    }
    refused(nodes(129), "128 levels");
    refused(arrays(129), "128 levels");
    assert_eq!(form(vec![[Some(0)]; 2000]).matches("[0]").count(), 2000);
}

#[test]
fn endless_recursion_is_refused() {
    refused(serializing!(|this, s| s.serialize_some(this)), "128 levels");
    refused(serializing!(|this, s| s.serialize_newtype_struct("N", this)), "128 levels");
    refused(serializing!(|this, s| s.serialize_newtype_variant("E", 0, "V", this)), "128 levels");
    refused(serializing!(|this, s| s.collect_map([(this, 0)])), "128 levels");
    refused(Raw(&"[".repeat(100_000)), "128 levels");
}

#[test]
fn the_size_limit_counts_canonical_bytes() {
    let fits = "a".repeat(LIMIT - 2);
    assert_eq!(form(&fits).len(), LIMIT);
    too_large(format!("{fits}a"));
    too_large(format!("{}\n", &fits[1..]));
    assert_eq!(form(Raw(&format!("{}1", " ".repeat(LIMIT)))), "1");
}

#[test]
fn endless_output_is_refused() {
    static TEXT: [&str; 64] = ["some text that never comes to an end"; 64];
    too_large(serializing!(|_this, s| s.collect_seq(TEXT.iter().cycle())));
    too_large(serializing!(|_this, s| s.collect_map((0u64..).map(|key| (key, TEXT[0])))));
    too_large(serializing!(|_this, s| {
        s.collect_str(&fmt::from_fn(|f| TEXT.iter().cycle().try_for_each(|text| f.write_str(text))))
    }));
}

#[test]
fn a_failing_serialize_does_not_leak_its_message() {
    refused(serializing!(|_this, _s| Err(S::Error::custom("secret"))), "returned an error");
    refused(
        serializing!(|_this, s| s.collect_str(&fmt::from_fn(|_| Err(fmt::Error)))),
        "returned an error",
    );
}

#[test]
fn a_swallowed_error_still_refuses_the_payload() {
    let in_map = serializing!(|_this, s| {
        let mut map = s.serialize_map(None)?;
        map.serialize_entry("z", &0)?;
        let _ = map.serialize_entry("b", &Pairs(vec![("y", 0.0), ("x", f64::NAN)]));
        let _ = map.serialize_entry("a", &0);
        map.end()
    });
    refused(in_map, "NaN");
    let in_sequence = serializing!(|_this, s| {
        let mut sequence = s.serialize_seq(None)?;
        let _ =
            sequence.serialize_element(&serializing!(|_this, _s| Err(S::Error::custom("secret"))));
        sequence.end()
    });
    refused(in_sequence, "returned an error");
}

#[test]
fn unpaired_map_keys_and_values_are_refused() {
    struct Calls(&'static str);
    impl Serialize for Calls {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut map = serializer.serialize_map(None)?;
            for call in self.0.chars() {
                let _ = if call == 'k' { map.serialize_key("a") } else { map.serialize_value(&1) };
            }
            map.end()
        }
    }
    assert_eq!(form(Calls("kv")), r#"{"a":1}"#);
    for calls in ["k", "v", "kkv", "kvv", "vk"] {
        refused(Calls(calls), "pair each map key");
    }
}

#[test]
fn raw_text_without_a_value_is_refused() {
    for text in [
        "",
        "secret",
        "1 2",
        "[1,]",
        "[1",
        "{1:2}",
        r#"{"a" 1}"#,
        "\"é\\",
        "1e",
        "-",
        "01",
        "-00.5",
        "\u{c}1",
        "[1 \u{c}]",
        "\"a\nb\"",
        "{\"\0\":1}",
        r#""\ud800""#,
    ] {
        refused(Raw(text), "raw JSON");
    }
    refused(Raw("1e9223372036854775808"), "exponent");
}
