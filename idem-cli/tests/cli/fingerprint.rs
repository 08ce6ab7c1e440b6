//! `fingerprint`.

use std::io::{ErrorKind, Seek, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::run::{Run, idem};

fn piped(content: impl AsRef<[u8]>, options: &[&str]) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file.rewind().unwrap();
    let mut command = idem(["fingerprint", "-"]);
    command.args(options).stdin(file);
    command
}

#[test]
fn a_file_gives_the_answer_of_the_library_however_it_was_saved() {
    let clean = "{\n \"sku\": \"é😀\",\n \"quantity\": 5.0\n}\n";
    let hash = idem::fingerprint(&json!({ "quantity": 5, "sku": "é😀" })).unwrap().to_string();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("order.json");
    for content in [
        clean.into(),
        windows.clone().into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        std::fs::write(&file, content).unwrap();
        assert_eq!(idem(["fingerprint"]).arg(&file).text(), format!("{hash}\n"));
    }
    let canonical = r#"{"quantity":5,"sku":"é😀"}"#;
    assert_eq!(piped(clean, &["--canonical"]).text(), canonical);
    assert_eq!(
        piped(clean, &["--canonical", "--json"]).json(),
        json!({ "fingerprint": hash, "canonical": canonical })
    );
}

#[test]
fn numbers_are_read_as_plain_serde_json_reads_them() {
    let text = "[9007199254740993, 18446744073709551617, -0, 1E2, 0.10000000000000000000001]";
    let canonical = piped(text, &["--canonical"]).text();
    assert_eq!(canonical, "[9007199254740993,18446744073709552000,0,100,0.1]");
    assert_eq!(canonical, idem::canonical_json(&text.parse::<Value>().unwrap()).unwrap());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (content, cause) in [
        (&b"[{\"a\": 1,\n  \"\\u0061\": 1}]"[..], "duplicate member \"a\" at line 2 column 10"),
        (b"{\"a\": 1,}", "trailing comma at line 1 column 9"),
        (b"{} {}", "trailing characters"),
        (b"", "not valid JSON"),
        (b"1e999", "out of range"),
        (b"\"caf\xe9\"", "UTF-8"),
    ] {
        piped(content, &[]).refusal(cause);
    }
    idem(["fingerprint", "missing.json"]).refusal("missing.json");
}

#[test]
fn the_limits_are_those_of_the_library() {
    let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!([inner]));
    let sized = |bytes: usize| json!({ "a": [[], "x".repeat(bytes - r#"{"a":[[],""]}"#.len())] });
    for (most, too_much, cause) in
        [(nested(128), nested(129), "128 levels"), (sized(8 << 20), sized((8 << 20) + 1), "larger")]
    {
        let hash = idem::fingerprint(&most).unwrap();
        assert_eq!(piped(format!("{most:#}"), &[]).text(), format!("{hash}\n"));
        assert!(idem::fingerprint(&too_much).is_err());
        piped(too_much.to_string(), &[]).refusal(cause);
    }
    piped("[".repeat(1 << 20), &[]).refusal("128 levels");
}

#[test]
fn oversize_input_is_not_read_to_its_end() {
    let mut command = idem(["fingerprint", "-"]);
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, mebibyte) = (child.stdin.take().unwrap(), vec![b' '; 1 << 20]);
    let written = (0..128).try_for_each(|_| input.write_all(&mebibyte));
    drop(input);
    let output = child.wait_with_output().unwrap();
    assert_eq!(written.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert!(String::from_utf8(output.stderr).unwrap().contains("larger than the limit"));
}
