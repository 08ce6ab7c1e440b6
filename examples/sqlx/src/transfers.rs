//! `execute_in`: a transfer in the service's own SERIALIZABLE transaction.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use idem::http::{Answer, Idempotency, Reply};
use idem::{Ledger, Scope, postgres::SqlxStore};
use serde::{Deserialize, Serialize};

use crate::{failure::Failure, name::Name, repository, tenant};

/// After these the client gets a 503, and may send the same key again.
const MOST_ATTEMPTS: u64 = 50;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    from: Name,
    to: Name,
    cents: NonZeroU32,
}

#[derive(Serialize)]
struct Created {
    entry_id: i64,
}

pub async fn create(
    State(ledger): State<Ledger<SqlxStore>>,
    Path(tenant): Path<Name>,
    key: Idempotency,
    Json(transfer): Json<Transfer>,
) -> Result<Answer, Failure> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        match attempt(&ledger, &tenant, &key, &transfer).await {
            Err(Failure::Conflict(_)) if attempts < MOST_ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..5 * attempts))).await;
            }
            answer => return answer,
        }
    }
}

async fn attempt(
    ledger: &Ledger<SqlxStore>,
    tenant: &str,
    key: &Idempotency,
    transfer: &Transfer,
) -> Result<Answer, Failure> {
    let mut tx = ledger.store().pool().begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE").await?;
    tenant::enter(&mut tx, tenant).await?;

    let scope = Scope::account(tenant);
    let answer = key.execute_in(ledger, &mut tx, scope, "transfer", transfer, async |tx| {
        let Transfer { from, to, cents } = transfer;
        let entry_id = repository::transfer(tx, from, to, cents.get()).await?;
        Ok::<_, Failure>(Reply::created(&Created { entry_id })?)
    });
    let answer = answer.await?;

    // The answer, even a replay, holds only once this has succeeded. If its verdict is lost, another
    // attempt may be the one that was stored, so the next transaction asks for the answer again.
    tx.commit().await?;
    Ok(answer)
}
