//! Seeded properties, against a model that shares no code with the serializer.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde::{Serialize, Serializer};

use crate::{Raw, form, parsed};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
enum Json {
    Null,
    Bool(bool),
    Integer(i64),
    /// Never whole, so that two unequal `Json` are two different values.
    Fraction(f64),
    Text(String),
    Array(Vec<Json>),
    #[serde(serialize_with = "in_given_order")]
    Object(Vec<(String, Json)>),
}

fn in_given_order<S: Serializer>(
    members: &[(String, Json)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(members.iter().map(|(name, value)| (name, value)))
}

/// Mostly characters on which escaped, UTF-8 and UTF-16 order disagree.
fn text(longest: usize) -> impl Strategy<Value = String> {
    let awkward: Vec<char> =
        "\0\u{8}\t\n\u{b}\u{c}\r\u{1f} !\"\\/[{abnu\u{7f}é\u{d7ff}\u{e000}\u{ffff}😀\u{10ffff}"
            .chars()
            .collect();
    vec(prop_oneof![4 => select(awkward), 1 => any::<char>()], 0..=longest)
        .prop_map(String::from_iter)
}

fn json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::Bool),
        any::<i64>().prop_map(Json::Integer),
        (-1e6..1e6f64).prop_filter("whole", |float| float.fract() != 0.0).prop_map(Json::Fraction),
        text(40).prop_map(Json::Text),
    ];
    leaf.prop_recursive(4, 48, 6, |inner| {
        let members =
            btree_map(text(3), inner.clone(), 0..8).prop_map(Vec::from_iter).prop_shuffle();
        prop_oneof![vec(inner, 0..5).prop_map(Json::Array), members.prop_map(Json::Object)]
    })
}

fn model(json: &Json) -> String {
    match json {
        Json::Fraction(float) if float.abs() < 1e-6 => format!("{float:e}"),
        Json::Fraction(float) => float.to_string(),
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(model)).join(",")),
        Json::Object(members) => {
            let sorted: BTreeMap<Vec<u16>, String> = members
                .iter()
                .map(|(name, value)| {
                    let member = format!("{}:{}", model(&Json::Text(name.clone())), model(value));
                    (name.encode_utf16().collect(), member)
                })
                .collect();
            format!("{{{}}}", Vec::from_iter(sorted.into_values()).join(","))
        }
        scalar => serde_json::to_string(scalar).unwrap(),
    }
}

/// `json` with the members of every object arranged by `arrange`.
fn rearranged(json: &Json, arrange: fn(&mut [(String, Json)])) -> Json {
    match json {
        Json::Array(items) => {
            Json::Array(items.iter().map(|item| rearranged(item, arrange)).collect())
        }
        Json::Object(members) => {
            let mut members = Vec::from_iter(
                members.iter().map(|(name, value)| (name.clone(), rearranged(value, arrange))),
            );
            arrange(&mut members);
            Json::Object(members)
        }
        scalar => scalar.clone(),
    }
}

/// Every exponent, and short digits around the points where the layout changes.
fn double() -> impl Strategy<Value = f64> {
    prop_oneof![
        any::<u64>().prop_map(f64::from_bits).prop_filter("not finite", |float| float.is_finite()),
        (any::<i64>(), 0..64, -30..42).prop_map(|(digits, shift, power)| format!(
            "{}e{power}",
            digits >> shift
        )
        .parse()
        .unwrap()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(8785),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_form_agrees_with_the_model(json in json()) {
        prop_assert_eq!(form(&json), model(&json));
    }

    #[test]
    fn canonicalising_twice_changes_nothing(json in json()) {
        let once = form(&json);
        prop_assert_eq!(&form(parsed(&once)), &once);
        prop_assert_eq!(&form(Raw(&once)), &once);
    }

    #[test]
    fn member_order_and_white_space_do_not_count(json in json()) {
        let text = serde_json::to_string_pretty(&rearranged(&json, <[_]>::reverse)).unwrap();
        prop_assert_eq!(form(parsed(&text)), form(&json));
        prop_assert_eq!(form(Raw(&text)), form(&json));
    }

    #[test]
    fn forms_are_equal_only_when_values_are(a in json(), b in json()) {
        let sorted = |json| rearranged(json, |members| members.sort_by(|a, b| a.0.cmp(&b.0)));
        prop_assert_eq!(form(&a) == form(&b), sorted(&a) == sorted(&b));
        // A form that reads back as its value cannot belong to another.
        prop_assert_eq!(parsed(&form(&a)), serde_json::to_value(&a).unwrap());
    }

    #[test]
    fn a_double_has_one_form_however_it_arrives(float in double()) {
        let expected = form(float);
        prop_assert_eq!(expected.parse::<f64>().unwrap(), float);
        prop_assert_eq!(&form(serde_json::Value::from(float)), &expected);
        prop_assert_eq!(&form(Raw(&serde_json::to_string(&float).unwrap())), &expected);
    }

    #[test]
    fn a_single_has_the_form_of_its_json_text(float in any::<u32>().prop_map(f32::from_bits)) {
        prop_assume!(float.is_finite());
        prop_assert_eq!(form(float), form(parsed(&serde_json::to_string(&float).unwrap())));
    }

    #[test]
    fn integers_are_exact_to_128_bits(bits in any::<i128>(), shift in 1..128u32, zeros in 1..38u32) {
        let integer: i128 = (bits >> shift) / 10i128.pow(zeros) * 10i128.pow(zeros);
        prop_assert_ne!(form(integer), form(integer + 1));
        prop_assert_eq!(form(integer + 1), (integer + 1).to_string());
        prop_assert_eq!(form(integer), form(Raw(&format!("{integer}.0"))));
    }
}
