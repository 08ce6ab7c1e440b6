//! The `Idempotency-Key` header. Each line of the input is one such header.

#![no_main]

use http::{HeaderMap, HeaderValue, Method, Response, Uri};
use idem_http::Idempotency;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let values = input.split(|&byte| byte == b'\n').map(HeaderValue::from_bytes);
    let Ok(values) = values.collect::<Result<Vec<_>, _>>() else { return };
    let got = key_in(&values);
    let [value] = &values[..] else { return assert_eq!(got, None, "it was sent twice") };
    let Ok(text) = value.to_str() else { return assert_eq!(got, None, "it is not ASCII") };

    let sent = text.trim_matches([' ', '\t']);
    if sent.starts_with('"') {
        let item = sfv::Parser::new(sent).parse::<sfv::Item>().ok();
        let string = item.as_ref().and_then(|item| item.bare_item.as_string());
        assert_eq!(got.as_deref(), string.map(|it| it.as_str()).filter(|key| is_key(key)));
    } else if got.is_some() || !sent.contains(',') {
        // Only a bare key with a comma may be refused, as a header that a proxy has joined.
        assert_eq!(got.as_deref(), Some(sent).filter(|key| is_key(key)));
    }

    // Any key can be sent in quotes, and nothing else can.
    for key in [Some(text), got.as_deref()].into_iter().flatten() {
        let quoted = format!("\"{}\"", key.replace('\\', "\\\\").replace('"', "\\\""));
        assert_eq!(key_of(&quoted).as_deref(), Some(key).filter(|key| is_key(key)));
    }

    // A header that a proxy has doubled and joined must not pass for a new key.
    if got.is_some() {
        assert_eq!(key_of(&format!("{sent}, {sent}")), None);
        assert!(sent.contains(',') || key_of(&format!("{sent},{sent}")).is_none());
    }
});

fn is_key(text: &str) -> bool {
    (1..=255).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

fn key_of(value: &str) -> Option<String> {
    key_in(&[value.parse().unwrap()])
}

fn key_in(values: &[HeaderValue]) -> Option<String> {
    let mut headers = HeaderMap::new();
    for value in values {
        headers.append("idempotency-key", value.clone());
    }
    match Idempotency::new(&Method::POST, &Uri::from_static("/orders"), &headers) {
        Ok(idempotency) => Some(idempotency.key().to_owned()),
        Err(problem) => {
            assert_eq!(Response::<String>::from(problem).status(), 400);
            None
        }
    }
}
