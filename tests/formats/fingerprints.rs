//! Golden fingerprints. Each line of the fixture is the `sha256sum` of a canonical form, and that form.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

#[derive(Serialize)]
enum Shape {
    Unit,
    Newtype(u8),
    Tuple(u8, char),
    Struct { z: Option<u8>, a: Option<u8> },
}

fn line(payload: &impl Serialize) -> String {
    format!("{} {}", idem::fingerprint(payload).unwrap(), idem::canonical_json(payload).unwrap())
}

#[test]
fn fingerprints_of_scheme_1_never_change() {
    let shapes = [
        Shape::Unit,
        Shape::Newtype(1),
        Shape::Tuple(2, 'x'),
        Shape::Struct { z: None, a: Some(3) },
    ];
    let lines = [
        line(&()),
        line(&crate::shop::order(5)),
        line(&shapes),
        line(&(9_007_199_254_740_993_u64, i64::MIN, u128::MAX, i128::MIN)),
        line(&[5.0, -0.0, 0.1, 1e-7, 1.5e300, 5e-324]),
        line(&"\0\u{8}\t\n\u{c}\r\u{1f}\"\\/é€😀"),
        line(&json!({ "ﬁ": 1, "😀": 2, "b": { "y": [], "x": {} }, "B": true, "": false })),
        line(&BTreeMap::from([(2, "two"), (10, "ten")])),
    ];
    assert_eq!(Vec::from_iter(include_str!("1/fingerprints.txt").lines()), lines);
}
