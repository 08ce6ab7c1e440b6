//! `execute`, for a handler that has no transaction of its own.

use axum::extract::{State, rejection::JsonRejection};
use axum::{Json, http::StatusCode};
use idem::http::{Answer, Idempotency, Problem, Reply};
use idem::postgres::{SqlxStore, store_error};
use idem::{Ledger, Scope};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    sku: String,
    quantity: i32,
}

#[derive(Serialize)]
struct Created {
    order_id: i64,
}

pub async fn create(
    State(ledger): State<Ledger<SqlxStore>>,
    key: Idempotency,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<Answer, Problem> {
    let Json(order) = order.ok().filter(|order| order.is_valid()).ok_or_else(|| {
        let detail = "Send application/json with a sku and a quantity above zero.";
        Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_order", detail)
    })?;
    // A real service takes the account from its authentication.
    key.execute(&ledger, Scope::account("demo"), "create_order", &order, async |tx| {
        let sql = "INSERT INTO sqlx_orders (sku, quantity) VALUES ($1, $2) RETURNING id";
        let insert = sqlx::query_scalar(sql).bind(&order.sku).bind(order.quantity);
        let order_id = insert.fetch_one(&mut **tx).await.map_err(store_error)?;
        Ok(Reply::created(&Created { order_id })?)
    })
    .await
}

impl Order {
    fn is_valid(&self) -> bool {
        self.quantity > 0 && !self.sku.is_empty() && !self.sku.contains(char::is_control)
    }
}
