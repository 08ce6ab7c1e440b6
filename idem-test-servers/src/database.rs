//! One empty database for one test.

use std::collections::VecDeque;
use std::sync::{Mutex, mpsc};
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

    /// Keeps the database for another test, which gets it from [`Spares::take`]. On a server that
    /// outlives this process it is dropped instead, since nothing would drop it later.
    pub fn leave_in(self, spares: &Spares) {
        if !server::is_given() {
            spares.0.lock().unwrap().push_back(self);
        }
    }

    /// Ends its connections, and gives it a new name and URL.
    async fn rename(&mut self) -> Result<()> {
        let (old, new) = (&self.name, new_name());
        let client = connect(self.server.as_str()).await?;
        let end = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{old}';
             ALTER DATABASE {old} RENAME TO {new}"
        );
        client.batch_execute(&end).await?;
        (self.url, self.name) = (url_of(&self.server, &new), new);
        Ok(())
    }

    fn create(encoding: &str) -> Result<Self> {
        let (server, name) = (server::url()?, new_name());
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
        Ok(Self { url: url_of(&server, &name), name, server })
    }
}

/// Databases that tests have finished with. Emptying a few tables costs a small part of what it
/// costs to create a database, install a schema in it and drop it.
#[derive(Debug, Default)]
pub struct Spares(Mutex<VecDeque<TestDatabase>>);

impl Spares {
    /// None yet.
    pub const fn new() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }

    /// A database with all that its last test left in it, if one is spare. It has no connections and
    /// a new URL, so a task that outlived that test cannot reach it.
    pub async fn take(&self) -> Option<TestDatabase> {
        let mut database = self.0.lock().unwrap().pop_front()?;
        // This fails only if the last test is still connecting. The database is then dropped.
        database.rename().await.ok().map(|()| database)
    }
}

fn new_name() -> String {
    format!("idem_test_{}", random_token())
}

fn url_of(server: &Url, name: &str) -> String {
    let mut url = server.clone();
    url.set_path(name);
    url.into()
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
