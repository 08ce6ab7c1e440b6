//! Opening and listing wallets. Both are safe to repeat as they are, so they take no key.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::{Json, http::StatusCode};
use idem::{Ledger, postgres::SqlxStore};

use crate::{failure::Failure, name::Name, repository, tenant};

pub async fn open(
    State(ledger): State<Ledger<SqlxStore>>,
    Path((tenant, wallet)): Path<(Name, Name)>,
) -> Result<StatusCode, Failure> {
    let mut tx = ledger.store().pool().begin().await?;
    tenant::enter(&mut tx, &tenant).await?;
    repository::open(&mut tx, &wallet).await?;
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn list(
    State(ledger): State<Ledger<SqlxStore>>,
    Path(tenant): Path<Name>,
) -> Result<Json<BTreeMap<String, i64>>, Failure> {
    let mut tx = ledger.store().pool().begin().await?;
    tenant::enter(&mut tx, &tenant).await?;
    let balances = repository::balances(&mut tx).await?;
    tx.commit().await?;
    Ok(Json(balances))
}
