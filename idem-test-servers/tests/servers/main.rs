//! Tests of the test servers. Those that start a `Cluster` cannot run on Docker alone, so are opt-in.

mod child;
mod cluster;
mod database;
mod leftovers;
mod proxy;

use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Error, NoTls};

async fn connect(url: &str) -> Result<Client, Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn value<T: FromSqlOwned>(client: &Client, query: &str) -> T {
    client.query_one(query, &[]).await.unwrap().get(0)
}
