//! `Idempotency::execute_in` in an axum handler.

use anyhow::Result;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use idem::Scope;
use idem::http::{Answer, Idempotency, Problem, Reply};
use idem::postgres::store_error;

use crate::driver::Driver;
use crate::shop::DriverShop;

async fn create_order(
    State(shop): State<DriverShop>,
    key: Idempotency,
    Json(sku): Json<String>,
) -> Result<Answer, Problem> {
    let (ledger, scope) = (shop.on_sqlx(), Scope::account("A7"));
    let begin = ledger.store().pool().begin_with("BEGIN ISOLATION LEVEL SERIALIZABLE");
    let mut tx = begin.await.map_err(store_error)?;
    let answer = key.execute_in(ledger, &mut tx, scope.clone(), "create_order", &sku, async |tx| {
        let insert = sqlx::query("INSERT INTO orders (key) VALUES ($1)").bind(&sku);
        insert.execute(&mut ***tx).await.map_err(store_error)?;
        Ok::<_, Problem>(Reply::created(&1042)?)
    });
    let answer = answer.await?;
    tx.commit().await.map_err(store_error)?;
    assert!(ledger.confirm(&key.id(scope, "create_order")?).await?);
    Ok(answer)
}

#[tokio::test]
async fn a_joined_request_answers_over_http_as_any_other() -> Result<()> {
    let shop = DriverShop::open(Driver::Sqlx).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/orders", listener.local_addr()?);
    let app = Router::new().route("/orders", post(create_order)).with_state(shop.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    let client = reqwest::Client::builder().no_proxy().build()?;
    let send = async |key: &str, sku: &str| {
        let request = client
            .post(&url)
            .header("Idempotency-Key", key)
            .header("Content-Type", "application/json");
        let response = request.body(format!("{sku:?}")).send().await?;
        let replayed = response.headers().get("Idempotent-Replayed").is_some_and(|it| it == "true");
        anyhow::Ok((response.status().as_u16(), replayed, response.text().await?))
    };

    assert_eq!(send("K1", "secret").await?, (201, false, "1042".into()));
    assert_eq!(send("K1", "secret").await?, (201, true, "1042".into()));
    let (status, _, body) = send("K1", "secret change").await?;
    assert!(status == 422 && !body.contains("secret"), "{status} {body}");

    let open = shop.begin_order("K2").await?;
    let (conflict, committed) = tokio::join!(send("K2", "secret"), async {
        shop.until_waiting("advisory").await;
        open.commit().await
    });
    let (status, _, body) = committed.and(conflict)?;
    assert!(status == 503 && body.contains("retry_transaction"), "{status} {body}");
    assert_eq!(shop.count("orders").await, 2);
    Ok(())
}
