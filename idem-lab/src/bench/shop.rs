//! `example-shop` over HTTP, beside the other two ways behind a bare axum route.

use std::future::IntoFuture;

use anyhow::{Result, ensure};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, extract::Path, routing::post};
use example_shop::{Options, Shop};
use futures_util::future::BoxFuture;
use idem_sqlite::rusqlite::Connection;
use idem_test_servers::Cluster;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::order::{self, ORDER, Ways};
use super::report::Measured;
use super::rounds::{Answer, Effort, Load, Way};
use super::work::Noted;
use super::{postgres, sqlite};

const CLIENTS: usize = 16;

pub async fn on_sqlite(effort: Effort) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let (ways, path) =
        (sqlite::ways::<Noted>(folder.path(), CLIENTS).await?, folder.path().join("shop.db"));
    let database = path.display().to_string();
    measure(&database, Box::pin(async { sqlite::orders(&Connection::open(path)?) }), ways, effort)
        .await
}

pub async fn on_postgres(effort: Effort) -> Result<Measured> {
    let (server, shops) = (postgres::server().await?, Cluster::start(postgres::DURABLE)?);
    let ways = postgres::ways::<Noted>(server.url())?;
    measure(shops.url(), postgres::orders_at(shops.url())?, ways, effort).await
}

async fn measure(
    database: &str,
    orders: BoxFuture<'static, Result<u64>>,
    ways: Ways,
    effort: Effort,
) -> Result<Measured> {
    let (shop, mut servers) = (Shop::start(&Options::new(database)).await?, JoinSet::new());
    let mut served = async |way: &Way| {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        servers.spawn(axum::serve(listener, routes(way.clone())).into_future());
        client(move |client| format!("http://{address}/orders/{client}"))
    };
    let (own, bare) = (served(&ways.hand_written).await?, served(&ways.unprotected).await?);
    let address = shop.address();
    let (idem, load) = (client(move |_| format!("http://{address}/orders"))?, Load::first(CLIENTS));
    let round = async |way: &&Way, time| load.round(way, time).await;
    let [ours, own, bare] = effort.compare([&idem, &own, &bare], round).await?;
    order::check(orders.await?, idem.firsts())?;
    ways.check().await?;
    Ok(Measured::versus(ours, (own, None), Some((bare, None))))
}

fn routes(way: Way) -> Router {
    let create = async move |Path(client), headers: HeaderMap, order: Json<Value>| {
        let key = headers.get("idempotency-key").and_then(|key| key.to_str().ok());
        match way.send(client, key.unwrap_or_default().into()).await {
            Ok(Answer::Busy) => (StatusCode::SERVICE_UNAVAILABLE, order),
            Ok(_) => (StatusCode::CREATED, order),
            Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, order),
        }
    };
    Router::new().route("/orders/{client}", post(create))
}

fn client(url: impl Fn(usize) -> String + Send + Sync + 'static) -> Result<Way> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    Ok(Way::new(move |client, key| {
        let request = http.post(url(client)).bearer_auth("demo-A7").header("idempotency-key", key);
        async {
            let response = request.json(&ORDER).send().await?;
            let status = response.status();
            response.bytes().await?;
            if status == StatusCode::SERVICE_UNAVAILABLE {
                return Ok(Answer::Busy);
            }
            ensure!(status == StatusCode::CREATED, "an order got {status}");
            Ok(Answer::First)
        }
    }))
}
