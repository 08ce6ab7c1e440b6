//! The servers that a URL lists, tried in turn.

use std::time::Duration;

use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::LoadBalanceHosts;
use tokio_postgres::{Client, Config, Error};

/// Gives each server a time limit. The driver's own covers only opening the socket, and not a
/// server that accepts and then stays silent.
pub(crate) struct Hosts {
    /// One for each server.
    pub configs: Vec<Config>,
    pub limit: Duration,
    pub connector: Box<dyn Connect>,
}

impl Connect for Hosts {
    fn connect(&self, shared: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        let mut configs = Vec::from_iter(&self.configs);
        if shared.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut configs);
        }
        // The last is left to the pool's timeout, which the application may have raised.
        let last = self.connector.connect(configs.pop().unwrap_or(shared));
        Box::pin(async move {
            for config in configs {
                let attempt = tokio::time::timeout(self.limit, self.connector.connect(config));
                if let Ok(Ok(connected)) = attempt.await {
                    return Ok(connected);
                }
            }
            last.await
        })
    }
}
