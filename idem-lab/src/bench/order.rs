//! The request that every way carries out.

use anyhow::{Result, ensure};
use idem_core::{RequestId, Scope};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::rounds::Answer;

pub const ACCOUNT: &str = "A7";
pub const OPERATION: &str = "create_order";
pub const ORDER: Order = Order { sku: "FILTER-5", quantity: 5 };

#[derive(Serialize)]
pub struct Order {
    pub sku: &'static str,
    pub quantity: i64,
}

pub fn id(key: String) -> Result<RequestId> {
    Ok(RequestId::new(Scope::account(ACCOUNT), OPERATION, key)?)
}

/// The hand-written ledger's fingerprint.
pub fn hash() -> Result<Vec<u8>> {
    Ok(Sha256::digest(serde_json::to_vec(&ORDER)?).to_vec())
}

/// The hand-written ledger's replay.
pub fn replay(hash: &[u8], stored_hash: &[u8], result: &[u8]) -> Result<Answer> {
    ensure!(hash == stored_hash, "the key was used for another payload");
    serde_json::from_slice::<i64>(result)?;
    Ok(Answer::Replay)
}

/// The same order, placed three ways.
pub struct Ways {
    pub idem: super::rounds::Way,
    pub hand_written: super::rounds::Way,
    pub unprotected: super::rounds::Way,
}
