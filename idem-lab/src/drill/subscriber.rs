//! A second database on the stage's server, which subscribes to every table of the first.

use anyhow::{Context, Result};
use idem_test_servers::try_until;

use super::audit::{self, Violation};
use super::books::{Database, SCHEMA};
use super::tally::{Branch, TALLY};
use super::worker;

pub struct Subscriber {
    publisher: Database,
    copy: Database,
}

impl Subscriber {
    /// `publish` names the kinds of change. It returns once the initial copy is made.
    pub async fn start(publisher: &Database, publish: &str) -> Result<Self> {
        let (server, _) = publisher.address.rsplit_once('/').context("the URL has no database")?;
        let copy = Database { address: format!("{server}/subscriber"), ..publisher.clone() };
        publisher.execute("CREATE DATABASE subscriber").await?;
        worker::migrate(copy.backend, &copy.address).await?;
        copy.execute(SCHEMA).await?;
        publisher
            .execute(&format!(
                "CREATE PUBLICATION shop FOR ALL TABLES WITH (publish = '{publish}')"
            ))
            .await?;
        // On one server, a subscription that made its own slot would wait for itself.
        publisher.execute("SELECT pg_create_logical_replication_slot('shop', 'pgoutput')").await?;
        let subscribe = format!(
            "CREATE SUBSCRIPTION shop CONNECTION '{}' PUBLICATION shop WITH (create_slot = false)",
            publisher.address
        );
        copy.execute(&subscribe).await?;
        let copying = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')";
        try_until("the subscriber has its copy", || async { Ok(copy.count(copying).await? == 0) })
            .await?;
        Ok(Self { publisher: publisher.clone(), copy })
    }

    /// The workers must be gone.
    pub async fn audit(self) -> Result<Vec<Violation>> {
        // A killed worker's last commit may still be on its way.
        let open = "SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND backend_type = 'client backend'";
        try_until("every transaction ends", || async {
            Ok(self.publisher.count(open).await? == 0)
        })
        .await?;
        // Changes come in the order of their commits, so this row comes last.
        self.publisher.execute("INSERT INTO entries (step) VALUES ('last')").await?;
        let last = "SELECT count(*) FROM entries WHERE step = 'last'";
        try_until("the subscriber catches up", || async { Ok(self.copy.count(last).await? > 0) })
            .await?;

        let published = self.publisher.checksums().await?;
        let violations = audit::of_subscriber(&published, &self.copy.checksums().await?);
        TALLY.reach_many(self.copy.backend, Branch::Copied, published.len() - violations.len());
        Ok(violations)
    }
}
