//! One empty database for one test.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::Client;
use url::Url;

use crate::client::connect;
use crate::{BACKGROUND, random_token, server};

// DROP DATABASE waits for every half-open login, and one may belong to the runtime that `drop` blocks.
const DROP_LIMIT: Duration = Duration::from_secs(15);

/// A fresh, empty UTF-8 database on the [shared server](crate#which-server-is-used).
///
/// Dropping the value, inside or outside a runtime, drops the database and ends its connections.
///
/// ```
/// # #[tokio::main]
/// # async fn main() {
/// let database = idem_test_servers::TestDatabase::new().await;
/// let client = database.connect().await;
/// client.batch_execute("CREATE TABLE orders (sku text)").await.unwrap();
/// # }
/// ```
#[derive(Debug)]
pub struct TestDatabase {
    name: String,
    url: String,
    server: Url,
}

impl TestDatabase {
    /// Creates the database, after starting the server if this is the process's first.
    ///
    /// # Panics
    ///
    /// If there is no usable server. The message says what to install.
    pub async fn new() -> Self {
        Self::encoded("'UTF8'").await
    }

    /// As [`new`](Self::new), in the encoding LATIN1.
    pub async fn in_latin1() -> Self {
        Self::encoded("'LATIN1' LOCALE 'C'").await
    }

    async fn encoded(encoding: &'static str) -> Self {
        // Off the caller's runtime, so that a cancelled call still drops what it created.
        let created = BACKGROUND.spawn_blocking(|| Self::create(encoding)).await;
        created
            .expect("creating a test database panicked")
            .unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// The database's `postgres://` URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether the database is removed with its server when the process ends, even if it is never dropped.
    pub fn ends_with_the_process(&self) -> bool {
        !server::is_given()
    }

    /// Opens a new connection.
    ///
    /// # Panics
    ///
    /// If the server refuses it or does not answer.
    pub async fn connect(&self) -> Client {
        connect(&self.url)
            .await
            .unwrap_or_else(|error| panic!("cannot connect to {}: {error:#}", self.name))
    }

    fn create(encoding: &str) -> Result<Self> {
        let server = server::url()?;
        let name = format!("idem_test_{}", random_token());
        let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding}");
        let creating = async {
            let client = connect(server.as_str()).await?;
            // Copying files takes half the time. PostgreSQL 14 always does, and has no word for it.
            let has_strategy = "SELECT current_setting('server_version_num')::int >= 150000";
            let has_strategy: bool = client.query_typed_one(has_strategy, &[]).await?.get(0);
            let strategy = if has_strategy { "STRATEGY file_copy" } else { "" };
            anyhow::Ok(client.batch_execute(&format!("{create} {strategy}")).await?)
        };
        BACKGROUND.block_on(creating).with_context(|| {
            let (host, port) =
                (server.host_str().unwrap_or_default(), server.port().unwrap_or(5432));
            format!("cannot create a test database on {host}:{port}")
        })?;
        let mut url = server.clone();
        url.set_path(&name);
        Ok(Self { name, url: url.into(), server })
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        execute_on_drop(
            &self.server,
            format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.name),
        );
    }
}

/// Blocks until `statement` has run, inside or outside a runtime, and only reports a failure.
pub(crate) fn execute_on_drop(server: &Url, statement: String) {
    let ((done, finished), server, sent) = (mpsc::channel(), server.clone(), statement.clone());
    BACKGROUND.spawn(async move { done.send(execute(&server, &sent).await) });
    if let Err(error) = finished.recv_timeout(DROP_LIMIT).unwrap_or_else(|late| Err(late.into())) {
        eprintln!("could not {statement}: {error:#}");
    }
}

async fn execute(server: &Url, statement: &str) -> Result<()> {
    Ok(connect(server.as_str()).await?.batch_execute(statement).await?)
}
