//! Confines a transaction to one tenant's rows.

use sqlx::{Postgres, Transaction};

/// `set_config(.., true)` is `SET LOCAL` with a parameter, so nothing outlasts the transaction.
pub async fn enter(tx: &mut Transaction<'_, Postgres>, tenant: &str) -> sqlx::Result<()> {
    let role = "SELECT set_config('role', 'wallet_tenant', true)
                WHERE NOT row_security_active('sqlx_wallets')";
    sqlx::query(role).execute(&mut **tx).await?;
    let set_tenant = sqlx::query("SELECT set_config('wallet.tenant', $1, true)").bind(tenant);
    set_tenant.execute(&mut **tx).await.map(drop)
}
