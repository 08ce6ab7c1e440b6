//! Takes orders that are safe to retry, on axum and sqlx. It reads `DATABASE_URL`, and `PORT` if set.

use std::env;
use std::net::Ipv4Addr;

use anyhow::Context;
use axum::extract::{State, rejection::JsonRejection};
use axum::{Json, Router, http::StatusCode, routing::post};
use idem::http::{Answer, Idempotency, Problem, Reply};
use idem::postgres::{SqlxStore, store_error};
use idem::{Ledger, Scope};
use serde::{Deserialize, Serialize};
use sqlx::{Executor, PgPool};
use tokio::net::TcpListener;

// The lock lets several processes start at once.
const SCHEMA: &str = "SELECT pg_advisory_xact_lock(hashtext('example-sqlx'));
CREATE TABLE IF NOT EXISTS sqlx_orders (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sku      text NOT NULL,
    quantity integer NOT NULL
)";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    sku: String,
    quantity: i32,
}

#[derive(Serialize)]
struct Created {
    order_id: i64,
}

async fn create_order(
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

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = env::var("DATABASE_URL").ok().context("set DATABASE_URL to a postgres:// URL")?;
    let port = env::var("PORT").map_or(Ok(3000), |port| port.parse()).context("PORT")?;

    let pool = PgPool::connect(&url).await.context("cannot connect to DATABASE_URL")?;
    pool.execute(SCHEMA).await?;
    let store = SqlxStore::new(pool);
    store.migrate().await?;

    let routes = Router::new().route("/orders", post(create_order)).with_state(Ledger::new(store));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
