//! A connection to a test server.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::{Client, NoTls};

use crate::BACKGROUND;

const CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// Connects on the background runtime, so that the client works from any other.
///
/// # Errors
///
/// If the server refuses the connection or does not answer.
pub async fn connect(url: &str) -> Result<Client> {
    let url = url.to_owned();
    let connecting = BACKGROUND.spawn(async move {
        let (client, connection) =
            tokio::time::timeout(CONNECT_LIMIT, tokio_postgres::connect(&url, NoTls))
                .await
                .context("the server did not answer")??;
        tokio::spawn(connection);
        Ok(client)
    });
    connecting.await?
}
