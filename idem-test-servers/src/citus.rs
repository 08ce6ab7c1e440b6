//! One empty schema on a Citus cluster that the environment names.

use anyhow::{Context, Result};
use tokio_postgres::Client;
use url::Url;

use crate::client::connect;
use crate::database::execute_on_drop;
use crate::{random_token, variable};

const HINT: &str = "this needs Citus: set IDEM_TEST_CITUS_URL to a superuser's postgres:// URL of a coordinator with two workers, on a cluster whose workers may be crashed";

/// A fresh schema in the database of `IDEM_TEST_CITUS_URL`, which goes when the value is dropped.
#[derive(Debug)]
pub struct CitusSchema {
    name: String,
    url: Url,
}

impl CitusSchema {
    /// Creates the schema.
    ///
    /// # Errors
    /// The variable is not set, or names no Citus coordinator.
    pub async fn new() -> Result<Self> {
        let mut url = Url::parse(&variable("IDEM_TEST_CITUS_URL").context(HINT)?).context(HINT)?;
        let name = format!("idem_test_{}", random_token());
        url.query_pairs_mut().append_pair("options", &format!("-csearch_path={name}"));
        let create = format!("SELECT citus_version(); CREATE SCHEMA {name}");
        connect(url.as_str()).await.context(HINT)?.batch_execute(&create).await.context(HINT)?;
        Ok(Self { name, url })
    }

    /// The coordinator's URL, with the schema as its search path.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Opens a new connection to the coordinator.
    ///
    /// # Errors
    /// It refuses, or does not answer.
    pub async fn connect(&self) -> Result<Client> {
        connect(self.url()).await
    }

    /// Each worker's port and its URL, with the same search path.
    ///
    /// # Errors
    /// The coordinator's failure.
    pub async fn workers(&self) -> Result<Vec<(u16, String)>> {
        let sql = "SELECT node_name, node_port FROM citus_get_active_worker_nodes() ORDER BY 1, 2";
        let worker = |row: &tokio_postgres::Row| {
            let (mut url, port) = (self.url.clone(), row.get::<_, i64>(1).try_into()?);
            url.set_host(row.get(0))?;
            url.set_port(Some(port)).ok().context(HINT)?;
            Ok((port, url.into()))
        };
        self.connect().await?.query_typed(sql, &[]).await?.iter().map(worker).collect()
    }
}

impl Drop for CitusSchema {
    fn drop(&mut self) {
        execute_on_drop(&self.url, format!("DROP SCHEMA {} CASCADE", self.name));
    }
}
