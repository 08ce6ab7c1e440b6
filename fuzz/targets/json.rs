//! Raw JSON in a payload, against serde_json's reading of the same text.

#![no_main]

use std::collections::BTreeMap;
use std::fmt;

use idem_core::{Error, canonical_json, canonical_json_within, fingerprint};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::ser::{Serialize, SerializeStruct, Serializer};
use serde_json::{Value, value::RawValue};

const RAW: &str = "$serde_json::private::RawValue";
const MOST_LEVELS: usize = 128;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let expected = read(text).filter(Tree::exponents_fit);
    let (tree, canonical) = match (expected, canonical_json(&Raw(text))) {
        (Some(tree), Ok(canonical)) => (tree, canonical),
        (None, Err(Error::InvalidPayload { .. })) => return,
        (expected, got) => panic!("expected {expected:?}, got {got:?}"),
    };
    assert_eq!(read(&canonical).as_ref(), Some(&tree), "{canonical} means something else");
    assert_eq!(canonical_json(&Raw(&tree.respell())).unwrap(), canonical, "the spelling counts");

    assert_eq!(canonical_json_within(&Raw(text), canonical.len()).unwrap(), canonical);
    let cramped = canonical_json_within(&Raw(text), canonical.len() - 1);
    assert!(matches!(cramped, Err(Error::TooLarge { .. })), "{cramped:?}");

    // A `Value` may have rounded a number. It has the same fingerprint exactly if it lost nothing.
    if let Ok(value) = serde_json::from_str::<Value>(text)
        && let Some(kept) = read(&value.to_string())
    {
        let is_same = fingerprint(&value).unwrap() == fingerprint(&Raw(text)).unwrap();
        assert_eq!(is_same, kept == tree, "{canonical} against {value}");
    }
});

/// Serialises as a `RawValue` does, but has not been checked by serde_json.
struct Raw<'a>(&'a str);

impl Serialize for Raw<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut raw = serializer.serialize_struct(RAW, 1)?;
        raw.serialize_field(RAW, self.0)?;
        raw.end()
    }
}

/// What JSON text means.
#[derive(Debug, PartialEq)]
enum Tree {
    Word(String),
    Number(Number),
    Text(String),
    Array(Vec<Tree>),
    Object(BTreeMap<String, Tree>),
}

/// `None` for bad syntax, a repeated name, half a surrogate pair or too many levels.
fn read(text: &str) -> Option<Tree> {
    Tree::new(serde_json::from_str(text).ok()?, 0)
}

impl Tree {
    fn new(raw: &RawValue, levels: usize) -> Option<Self> {
        let text = raw.get();
        let inner = |raw| Self::new(raw, levels + 1);
        Some(match text.as_bytes()[0] {
            b'[' | b'{' if levels == MOST_LEVELS => return None,
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
                Self::Array(items.into_iter().map(inner).collect::<Option<_>>()?)
            }
            b'{' => {
                let mut reader = serde_json::Deserializer::from_str(text);
                let mut members = BTreeMap::new();
                for (name, value) in reader.deserialize_map(Members).ok()? {
                    if members.insert(name, inner(value)?).is_some() {
                        return None;
                    }
                }
                Self::Object(members)
            }
            b'"' => Self::Text(serde_json::from_str(text).ok()?),
            b'n' | b't' | b'f' => Self::Word(text.into()),
            _ => Self::Number(Number::new(text)?),
        })
    }

    fn exponents_fit(&self) -> bool {
        match self {
            Self::Number(number) => i64::try_from(number.exponent).is_ok(),
            Self::Array(items) => items.iter().all(Self::exponents_fit),
            Self::Object(members) => members.values().all(Self::exponents_fit),
            Self::Word(_) | Self::Text(_) => true,
        }
    }

    /// The same meaning, with white space, the members backwards, and every character escaped.
    fn respell(&self) -> String {
        let escaped = |text: &str| {
            let units = text.encode_utf16().map(|unit| format!("\\u{unit:04X}"));
            format!("\"{}\"", String::from_iter(units))
        };
        let spelled = match self {
            Self::Word(word) => word.clone(),
            Self::Number(number) => number.respell(),
            Self::Text(text) => escaped(text),
            Self::Array(items) => {
                format!("[ {}]", Vec::from_iter(items.iter().map(Self::respell)).join(","))
            }
            Self::Object(members) => {
                let member =
                    |(name, value): (&String, &Self)| escaped(name) + " :" + &value.respell();
                format!("{{ {}}}", Vec::from_iter(members.iter().rev().map(member)).join(", "))
            }
        };
        format!("\r\n{spelled}\t ")
    }
}

/// `digits` times ten to the power of `scale`, exactly.
#[derive(Debug, Default)]
struct Number {
    /// With the sign, and no zero at either end. Empty for zero.
    digits: String,
    scale: i128,
    /// As it was written.
    exponent: i128,
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        (&self.digits, self.scale) == (&other.digits, other.scale)
    }
}

impl Number {
    fn new(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let all = mantissa.replace(['-', '.'], "");
        if all.bytes().all(|digit| digit == b'0') {
            return Some(Self::default());
        }
        let exponent: i128 = exponent.parse().ok()?;
        let decimals = mantissa.find('.').map_or(0, |point| mantissa.len() - point - 1);
        let zeros = all.len() - all.trim_end_matches('0').len();
        let scale = exponent.checked_add(zeros as i128 - decimals as i128)?;
        let sign = if text.starts_with('-') { "-" } else { "" };
        Some(Self { digits: format!("{sign}{}", all.trim_matches('0')), scale, exponent })
    }

    fn respell(&self) -> String {
        let Self { digits, scale, exponent } = self;
        if digits.is_empty() {
            return "-0.0e7".into();
        } else if i64::try_from(*scale).is_ok() {
            return format!("{digits}.00E{scale:+}");
        }
        // The exponent has to stay within 64 bits, so the point moves instead.
        let (sign, digits) = digits.split_at(usize::from(digits.starts_with('-')));
        let shift = (scale - exponent).unsigned_abs() as usize;
        if scale > exponent {
            return format!("{sign}{digits}{}E{exponent}", "0".repeat(shift));
        }
        let padded = format!("{digits:0>width$}", width = shift + 1);
        let (whole, fraction) = padded.split_at(padded.len() - shift);
        format!("{sign}{whole}.{fraction}0E{exponent}")
    }
}

/// Reads an object's members, with any that are repeated.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(String, &'a RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
