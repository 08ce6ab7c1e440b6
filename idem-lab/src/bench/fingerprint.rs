//! The canonical fingerprint, beside a hash of whatever serde_json writes.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::report::Measured;
use super::rounds::{Effort, Round};

/// Its members are out of order, as in most structs, so the canonical form has to sort them.
#[derive(Serialize)]
struct Line {
    sku: String,
    quantity: u32,
    weight: f64,
    note: &'static str,
}

pub async fn measure(lines: u32, effort: Effort) -> Result<Measured> {
    let payload = Vec::from_iter((0..lines).map(|n| Line {
        sku: format!("FILTER-{n}"),
        quantity: 5 + n,
        weight: 0.35 + f64::from(n),
        note: "Leave at the \"goods in\" door, Zürich",
    }));
    let round = async |&canonical: &bool, time: Duration| {
        let (started, mut hashed) = (Instant::now(), 0);
        while started.elapsed() < time / 10 {
            // In batches, since reading the clock takes a good part of a small payload's time.
            for _ in 0..(1000 / lines).max(1) {
                if canonical {
                    black_box(idem_core::fingerprint(black_box(&payload))?);
                } else {
                    black_box(Sha256::digest(serde_json::to_vec(black_box(&payload))?));
                }
                hashed += 1;
            }
        }
        Ok(Round::of(hashed, started))
    };
    let [idem, plain] = effort.compare([true, false], round).await?;
    let bytes = serde_json::to_vec(&payload)?.len() as f64;
    Ok(Measured::versus(idem, (plain, None), None)
        .finding("payload, bytes", bytes, None)
        .finding("idem, MB/s", idem.median * bytes / 1e6, None)
        .finding("serde_json and SHA-256, MB/s", plain.median * bytes / 1e6, None))
}
