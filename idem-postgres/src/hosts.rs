//! The servers that a URL lists, tried in turn.

use std::time::Duration;

use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_postgres::config::LoadBalanceHosts;
use tokio_postgres::{Client, Config, Error};

/// The driver's own timeout covers the socket only, and not a server that accepts and is silent.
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
        Box::pin(async move {
            let mut failure = None;
            for config in configs {
                match tokio::time::timeout(self.limit, self.connector.connect(config)).await {
                    Ok(Ok(connected)) => return Ok(connected),
                    Ok(Err(error)) => failure = Some(error),
                    Err(_) => {}
                }
            }
            match failure {
                Some(error) => Err(error),
                // Only the driver can make its errors. The pool's timeout, which is now due, says it.
                None => std::future::pending().await,
            }
        })
    }
}
