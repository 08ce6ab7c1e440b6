//! Which payloads are the same, and which differ.

use idem_core::fingerprint;
use serde_json::{Value, json};

use crate::{Pairs, Raw, form, parsed};

/// If this fails, every stored receipt has become a mismatch. The hashes are `sha256sum` of the texts.
#[test]
fn stored_fingerprints_stay_valid() {
    #[track_caller]
    fn pinned(payload: impl serde::Serialize, text: &str, hash: &str) {
        assert_eq!(form(&payload), text);
        assert_eq!(fingerprint(&payload).unwrap().to_string(), hash);
    }
    pinned(
        json!({"sku": "FILTER-5", "quantity": 5}),
        r#"{"quantity":5,"sku":"FILTER-5"}"#,
        "ce640ccdf84ec5021130d0a7e1320f14db851e4ad6ac1109a49e78200257c78e",
    );
    pinned((), "null", "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b");
    pinned(
        ((1u64 << 53) + 1, u128::MAX, i128::MIN, 1e21, 0.1f32, 1e-7, -0.0),
        "[9007199254740993,340282366920938463463374607431768211455,-170141183460469231731687303715884105728,1e+21,0.1,1e-7,0]",
        "9471ce611d3af01622e281167ed3c9608595c8318e8522bc1b6ccc3f125f1a01",
    );
    pinned(
        json!({"\u{fb01}": [], "😀": {}, "\u{e9}": [true, false], "\n": "\u{1f}\"\\/"}),
        "{\"\\n\":\"\\u001f\\\"\\\\/\",\"\u{e9}\":[true,false],\"😀\":{},\"\u{fb01}\":[]}",
        "7f26a24ed025b86c492f715d4de2761f27a8fc9a3b38932545315e994bd3cf75",
    );
}

#[test]
fn spellings_of_one_value_share_a_form() {
    let cases: &[(&str, &[&str])] = &[
        (r#"{"a":1,"b":{"c":[],"d":{}}}"#, &[" {\"b\" : {\"d\":{ },\t\"c\":[ ]},\r\n\"a\":1 } "]),
        (r#""A/\n😀""#, &[r#""\u0041\/\u000A\ud83d\uDE00""#]),
        ("5", &["5.0", "5e0", "0.5E+1", "500e-2"]),
        ("100", &["1e2", "100.00", "1e+002"]),
        ("0.1", &["0.10", "1e-1"]),
        ("-12.5", &["-125e-1"]),
        ("0", &["-0", "-0.0", "0e5", "0e99999999999999999999999"]),
        ("0.000001", &["1e-6"]),
        ("1e-7", &["0.0000001"]),
        ("100000000000000000000", &["1e20"]),
        ("1e+21", &["1000000000000000000000"]),
        ("5e-324", &["0.5e-323"]),
        ("1.7976931348623157e+308", &["17976931348623157e292"]),
    ];
    for (expected, spellings) in cases {
        for text in spellings.iter().chain([expected]) {
            assert_eq!(form(parsed(text)), *expected, "{text}");
            assert_eq!(form(Raw(text)), *expected, "raw {text}");
        }
    }
    assert_eq!(form((5u8, 5i128, 5f32, 5f64, -0f32)), "[5,5,5,5,0]");
    assert_eq!(form((10u128.pow(21), -10i128.pow(20))), form((1e21, -1e20)));
}

#[test]
fn different_values_have_different_fingerprints() {
    for (a, b) in [
        ("[1,2]", "[2,1]"),
        (r#"{"a":null}"#, "{}"),
        ("5", r#""5""#),
        (r#""\u00e9""#, r#""e\u0301""#),
        ("9007199254740992", "9007199254740993"),
        ("[]", "{}"),
        (r#"["a","b"]"#, r#"["a\",\"b"]"#),
    ] {
        assert_ne!(fingerprint(&parsed(a)).unwrap(), fingerprint(&parsed(b)).unwrap(), "{a} {b}");
    }
    assert_ne!(fingerprint(&u128::MAX).unwrap(), fingerprint(&(u128::MAX - 1)).unwrap());
}

#[test]
fn digits_are_kept_exactly_when_the_handler_gets_them() {
    let arbitrary_precision = serde_json::from_str::<Value>("1e400").is_ok();
    for (text, kept, rounded) in [
        ("0.100000000000000000010", "0.10000000000000000001", Some("0.1")),
        ("9007199254740993.0", "9007199254740993", Some("9007199254740992")),
        ("18446744073709551617", "18446744073709551617", Some("18446744073709552000")),
        ("1.00000000000000001e38", "100000000000000001000000000000000000000", Some("1e+38")),
        ("1.00000000000000001e39", "1.00000000000000001e+39", Some("1e+39")),
        ("-1e-400", "-1e-400", Some("0")),
        ("10e400", "1e+401", None),
        ("10e9223372036854775807", "1e+9223372036854775808", None),
    ] {
        assert_eq!(form(Raw(text)), kept);
        let value = serde_json::from_str::<Value>(text).ok();
        let expected = if arbitrary_precision { Some(kept) } else { rounded };
        assert_eq!(value.map(form).as_deref(), expected, "{text}");
    }
}

#[test]
fn a_member_named_like_a_serde_json_token_is_plain_data() {
    for token in ["$serde_json::private::Number", "$serde_json::private::RawValue"] {
        let text = format!(r#"{{"{token}":"1.0"}}"#);
        assert_eq!(form(Pairs(vec![(token, "1.0")])), text);
        assert_eq!(form(json!({token: "1.0"})), text);
        assert_eq!(form(Raw(&text)), text);
    }
}
