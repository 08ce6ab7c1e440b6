//! A shop whose orders are safe to retry, on SQLite or PostgreSQL. Start reading at `routes.rs`.
//!
//! A service of your own has one database: keep `sqlite.rs` or `postgres.rs`, and drop the trait
//! in `orders.rs` that lets this one choose.

mod account;
mod orders;
mod postgres;
mod routes;
mod sqlite;
mod warehouse;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use idem::Ledger;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use orders::Orders;

const SWEEP_PAUSE: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(5);

/// A shop whose orders are safe to retry. `Authorization: Bearer demo-<account>` stands in for
/// authentication, and proves nothing.
#[derive(Clone, clap::Parser)]
#[allow(missing_debug_implementations, reason = "its URLs may hold passwords")]
#[command(name = "example-shop")]
pub struct Options {
    /// A SQLite path or a postgres:// URL. Missing tables are created.
    #[arg(long)]
    pub database: String,
    /// Where to listen. Port 0 takes any free port.
    #[arg(long, default_value = "127.0.0.1:3000")]
    pub listen: SocketAddr,
    /// How long answers replay, such as 2s or 30days. By default, for ever.
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub keep_results: Option<Duration>,
    /// Where to POST each order. Without it, follow-ups wait in the database.
    #[arg(long, value_name = "URL")]
    pub warehouse: Option<String>,
    /// On Citus, distribute the orders and the ledger by account.
    #[arg(long)]
    pub distribute: bool,
}

impl Options {
    /// A shop on a free loopback port, which keeps its results and has no warehouse.
    pub fn new(database: impl Into<String>) -> Self {
        let listen = ([127, 0, 0, 1], 0).into();
        let database = database.into();
        Self { database, listen, keep_results: None, warehouse: None, distribute: false }
    }
}

/// A running shop. Dropping it stops it without waiting.
#[derive(Debug)]
pub struct Shop {
    address: SocketAddr,
    stop: watch::Sender<()>,
    tasks: JoinSet<()>,
}

impl Shop {
    /// Opens the database, creates what is missing there, and serves in the background.
    ///
    /// # Errors
    /// An option is not valid, the database cannot be opened, or the address is taken.
    pub async fn start(options: &Options) -> Result<Self> {
        let database = options.database.as_str();
        if database.starts_with("postgres://") || database.starts_with("postgresql://") {
            let store = postgres::open(database, options.distribute).await;
            Self::serve(store.context("cannot open PostgreSQL")?, options).await
        } else if options.distribute {
            bail!("--distribute needs a postgres:// URL, of a Citus coordinator")
        } else if database.contains('=') {
            bail!("--database is neither a plain path nor a postgres:// URL")
        } else {
            // The cause would quote the path, which may be a mistyped URL with a password.
            let store = sqlite::open(database).await.map_err(|error| {
                anyhow!(
                    "--database is neither a postgres:// URL nor a SQLite file that opens: {error}"
                )
            });
            Self::serve(store?, options).await
        }
    }

    async fn serve<S: Orders>(store: S, options: &Options) -> Result<Self> {
        store.find("", 0).await.context("the table `orders` is not this shop's")?;
        let ledger = Ledger::new(store).with_retention(options.keep_results);
        let relay = options.warehouse.as_deref().map(|url| warehouse::relay(&ledger, url));
        let relay = relay.transpose()?;
        let listener = TcpListener::bind(options.listen)
            .await
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        let address = listener.local_addr()?;

        let stop = watch::Sender::new(());
        let stopped = || {
            let mut stop = stop.subscribe();
            async move { _ = stop.changed().await }
        };
        let mut tasks = JoinSet::new();
        if let Some(relay) = relay {
            tasks.spawn(relay.run(stopped()));
        }
        if let Some(window) = options.keep_results {
            let pause = window.clamp(Duration::from_secs(1), SWEEP_PAUSE);
            tasks.spawn(ledger.clone().sweep_every(pause, stopped()));
        }
        let server =
            axum::serve(listener, routes::router(ledger)).with_graceful_shutdown(stopped());
        tasks.spawn(async move { _ = server.await });
        Ok(Self { address, stop, tasks })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more requests, and gives those under way five seconds to finish. What is cut short
    /// is safe: clients retry, and follow-ups are delivered again.
    ///
    /// # Errors
    /// One of the shop's tasks had panicked.
    pub async fn stop(mut self) -> Result<()> {
        self.stop.send_replace(());
        let deadline = tokio::time::Instant::now() + GRACE;
        while let Ok(Some(ended)) = tokio::time::timeout_at(deadline, self.tasks.join_next()).await
        {
            ended?;
        }
        Ok(())
    }
}
