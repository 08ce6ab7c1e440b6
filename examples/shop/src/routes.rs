//! The shop's API. Every error is a problem document.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::routing::{get, post};
use axum::{Json, Router};
use idem::http::{Answer, AsSent, Idempotency, Problem, Reply, run_to_completion};
use idem::{Ledger, RequestId, Scope};

use crate::account::Account;
use crate::orders::{NewOrder, Order, Orders};
use crate::warehouse;

const CREATE_ORDER: &str = "create_order";

pub fn router<S: Orders>(ledger: Ledger<S>) -> Router {
    Router::new()
        .route("/orders", post(create::<S>))
        .route("/orders/{id}", get(read::<S>))
        .route("/orders/{id}/cancel", post(cancel::<S>))
        .route("/order-requests", get(look_up::<S>))
        .fallback(async || not_found())
        .method_not_allowed_fallback(async || {
            let detail = "This path takes only the methods in the Allow header.";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
        .layer(DefaultBodyLimit::max(64 * 1024))
        .layer(from_fn(run_to_completion))
        .with_state(ledger)
}

async fn create<S: Orders>(
    State(ledger): State<Ledger<S>>,
    Account(account): Account,
    key: Idempotency,
    body: Result<AsSent<Json<NewOrder>>, Problem>,
) -> Result<Answer, Problem> {
    let new = body.map_err(|problem| match problem.code() {
        "invalid_body" => invalid_order(),
        _ => problem,
    })?;
    if !new.is_valid() {
        return Err(invalid_order());
    }
    key.execute(&ledger, Scope::account(&account), CREATE_ORDER, &new, async |tx| {
        let order = S::insert(tx, &account, &new).await?;
        tx.set_reference(format!("order/{}", order.order_id))?;
        tx.enqueue(warehouse::TOPIC, &order)?;
        Ok(Reply::created(&order)?.with_location(format!("/orders/{}", order.order_id)))
    })
    .await
}

async fn read<S: Orders>(
    State(ledger): State<Ledger<S>>,
    Account(account): Account,
    id: Result<Path<i64>, PathRejection>,
) -> Result<Json<Order>, Problem> {
    let Path(id) = id.map_err(|_| not_found())?;
    ledger.store().find(&account, id).await?.map(Json).ok_or_else(not_found)
}

/// Cancelling twice is the same as once, so this needs no key. It only marks the order: telling the
/// warehouse as well would take a key and a follow-up, as in `create`.
async fn cancel<S: Orders>(
    State(ledger): State<Ledger<S>>,
    Account(account): Account,
    id: Result<Path<i64>, PathRejection>,
) -> Result<Json<Order>, Problem> {
    let Path(id) = id.map_err(|_| not_found())?;
    ledger.store().cancel(&account, id).await?.map(Json).ok_or_else(not_found)
}

#[derive(serde::Deserialize)]
struct KeyQuery {
    key: String,
}

async fn look_up<S: Orders>(
    State(ledger): State<Ledger<S>>,
    Account(account): Account,
    query: Result<Query<KeyQuery>, QueryRejection>,
) -> Result<Answer, Problem> {
    let detail = "Give the key once, as ?key=… and percent-encoded.";
    let query = query.map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "key_missing", detail))?;
    let id = RequestId::new(Scope::account(account), CREATE_ORDER, &query.key)?;
    Ok(Answer::lookup(ledger.lookup(&id).await))
}

fn invalid_order() -> Problem {
    Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "invalid_order", NewOrder::RULES)
}

fn not_found() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "not_found", "There is no such path or order.")
}
