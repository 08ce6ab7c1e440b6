//! `fingerprint`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::output::{Output, inert};
use crate::payload;
use crate::secrets::may_contain_password;

pub fn run(file: &Path, canonical: bool, output: &Output) -> Result<()> {
    let payload = read(file)?;
    if canonical && !output.json && !io::stdout().is_terminal() {
        // Not even a line feed is added, so that these are the bytes that are hashed.
        return output.verbatim(idem::canonical_json(&payload)?);
    }
    let hash = idem::fingerprint(&payload)?.to_string();
    if canonical {
        let text = idem::canonical_json(&payload)?;
        output.answer(&json!({ "fingerprint": hash, "canonical": text }), &inert(&text))
    } else {
        output.answer(&json!({ "fingerprint": hash }), &hash)
    }
}

fn read(file: &Path) -> Result<Value> {
    if file == Path::new("-") {
        return payload::read(io::stdin()).context("cannot read standard input");
    }
    let name = if may_contain_password(file) { "the file".into() } else { format!("{file:?}") };
    let payload = File::open(file).map_err(Into::into).and_then(payload::read);
    payload.with_context(|| format!("cannot read {name}"))
}
