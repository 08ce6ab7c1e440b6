//! What a company's users send, and what each is told.

use anyhow::{Context, Result, bail};
use example_support::{AppError, Database, Sql, Store, Table, answer, drain, overlap};
use idem::{Ledger, Outcome, Relay};

use crate::{
    Change, Snapshot, TABLES, User, apply, authorize, change_document, create_company, notify,
    topic,
};

pub async fn tell<S: Store>(database: Database<S>) -> Result<Table> {
    let store = database.open().await?;
    for table in TABLES {
        store.run(&format!("CREATE TABLE IF NOT EXISTS {table}"), &[]).await?;
    }
    let mut story = Story {
        author: User { company: create_company(&store, "C1").await?, name: "u1" },
        outsider: User { company: create_company(&store, "C2").await?, name: "u1" },
        table: Table::new(&["edits", "events", "follow-ups", "receipts"]),
        ledger: Ledger::new(store),
        database,
    };
    story.changed_fields().await?;
    story = story.reopened().await?;
    story.stale_version().await?;
    story.failure_half_way().await?;
    story.two_at_once().await?;
    story.old_snapshot().await?;
    story.version_conflict().await?;
    story.other_users().await?;
    story.revoked_access().await?;
    story.notices().await?;
    Ok(story.table)
}

/// What the author sends under K1.
const FIRST: Change = amend(1, 5);

const fn amend(expected_version: i64, quantity: i64) -> Change<'static> {
    Change { action: "amend", document: "D1", expected_version, reason: "recount", quantity }
}

struct Story<S> {
    database: Database<S>,
    ledger: Ledger<S>,
    author: User,
    outsider: User,
    table: Table,
}

impl<S: Store> Story<S> {
    async fn changed_fields(&mut self) -> Result<()> {
        self.table.scene("A key answers for one payload, down to each field");
        self.attempt("K1", "amend D1 v1", FIRST).await?;
        self.attempt("K1", "other action", Change { action: "approve", ..FIRST }).await?;
        self.attempt("K1", "other document", Change { document: "D2", ..FIRST }).await?;
        self.attempt("K1", "other version", Change { expected_version: 2, ..FIRST }).await?;
        self.attempt("K1", "other reason", Change { reason: "damage", ..FIRST }).await?;
        self.attempt("K1", "other quantity", Change { quantity: 6, ..FIRST }).await
    }

    async fn reopened(self) -> Result<Self> {
        drop(self.ledger);
        Ok(Self { ledger: Ledger::new(self.database.open().await?), ..self })
    }

    async fn stale_version(&mut self) -> Result<()> {
        self.table.scene("After a reopen, the retry replays though its expected version is stale");
        self.attempt("K1", "again, expecting v1", FIRST).await
    }

    async fn failure_half_way(&mut self) -> Result<()> {
        self.table.scene("Document, event, follow-up and receipt commit together, or none does");
        let (user, change) = (self.author.clone(), amend(2, 7));
        let id = authorize(self.ledger.store(), &user, "K2").await?;
        let failing = self.ledger.execute(&id, &change, async |tx| {
            apply(tx, &user, &change).await?;
            bail!(AppError("failed after three writes"))
        });
        let result = failing.await;
        self.show(&user, "K2", "failing", result).await?;
        self.attempt("K2", "again", change).await
    }

    async fn two_at_once(&mut self) -> Result<()> {
        self.table.scene("Two connections at once leave one event and one follow-up");
        let (user, change) = (self.author.clone(), amend(3, 8));
        let id = authorize(self.ledger.store(), &user, "K3").await?;
        let other_server = Ledger::new(self.database.open().await?);
        let (first, second) = overlap(
            async |pause| {
                let slow = self.ledger.execute(&id, &change, async |tx| {
                    let snapshot = apply(tx, &user, &change).await?;
                    pause.until_the_other_waits().await;
                    Ok(snapshot)
                });
                slow.await
            },
            other_server.execute(&id, &change, async |tx| apply(tx, &user, &change).await),
        )
        .await?;
        self.show(&user, "K3", "holding the key", first).await?;
        self.show(&user, "K3", "waiting for it", second).await
    }

    async fn old_snapshot(&mut self) -> Result<()> {
        self.table.scene("A replay is the original answer, not the current document");
        self.attempt("K1", "again", FIRST).await?;
        let read = "SELECT document, version, quantity FROM example_documents WHERE company = $1";
        let mut documents = self.ledger.store().rows(read, &[&self.author.company]).await?;
        let current: Snapshot = documents.pop().context("the document is missing")?;
        self.record("a plain read", &current.to_string()).await
    }

    async fn version_conflict(&mut self) -> Result<()> {
        self.table.scene("A version conflict is not stored, so its key stays free");
        self.attempt("K4", "expecting v1", amend(1, 9)).await?;
        self.attempt("K4", "expecting v4", amend(4, 9)).await
    }

    async fn other_users(&mut self) -> Result<()> {
        self.table.scene("The same key from someone else shows nothing of the first result");
        let colleague = User { name: "u2", ..self.author.clone() };
        self.attempt_as(&colleague, "K1", "the same change", FIRST).await?;
        self.attempt_as(&colleague, "K1", "their own change", amend(5, 10)).await?;
        self.attempt_as(&self.outsider.clone(), "K1", "their own D1", amend(1, 3)).await
    }

    async fn revoked_access(&mut self) -> Result<()> {
        self.table.scene("A user whose access was revoked gets no replay");
        let revoke = "DELETE FROM example_members WHERE company = $1 AND name = $2";
        self.ledger.store().run(revoke, &[&self.author.company, &self.author.name]).await?;
        self.attempt("K1", "again", FIRST).await
    }

    async fn notices(&mut self) -> Result<()> {
        self.table.scene("A relay delivers each follow-up, and none for a replay or a rollback");
        let companies = [&self.author.company, &self.outsider.company];
        let topics = companies.map(|company| topic(company));
        let mut relay = Relay::new(&self.ledger);
        for topic in &topics {
            let store = self.ledger.store().clone();
            relay = relay.topic(topic, move |message| notify(store.clone(), message));
        }
        drain(&self.ledger, relay, &topics).await?;
        let count = "SELECT count(*) FROM example_notices WHERE company IN ($1, $2)";
        let notices = self.ledger.store().number(count, &[companies[0], companies[1]]).await?;
        self.record("a relay runs", &format!("{notices} notices sent")).await
    }

    /// Sends a change from the author, and shows what came of it.
    async fn attempt(&mut self, key: &str, how: &str, change: Change<'_>) -> Result<()> {
        self.attempt_as(&self.author.clone(), key, how, change).await
    }

    async fn attempt_as(
        &mut self,
        user: &User,
        key: &str,
        how: &str,
        change: Change<'_>,
    ) -> Result<()> {
        let result = change_document(&self.ledger, user, key, &change).await;
        self.show(user, key, how, result).await
    }

    async fn show(
        &mut self,
        user: &User,
        key: &str,
        how: &str,
        result: Result<Outcome<Snapshot>>,
    ) -> Result<()> {
        let attempt = format!("{}/{} {key}, {how}", user.company, user.name);
        self.record(&attempt, &answer(result, "saved")?).await
    }

    async fn record(&mut self, attempt: &str, answer: &str) -> Result<()> {
        let (store, mut counts) = (self.ledger.store(), Vec::new());
        for count in [
            "SELECT CAST(sum(version - 1) AS BIGINT) FROM example_documents WHERE company IN ($1, $2)",
            "SELECT count(*) FROM example_events WHERE company IN ($1, $2)",
            "SELECT count(*) FROM idem_follow_ups WHERE account IN ($1, $2)",
            "SELECT count(*) FROM idem_requests WHERE account IN ($1, $2)",
        ] {
            counts
                .push(store.number(count, &[&self.author.company, &self.outsider.company]).await?);
        }
        self.table.row(attempt, answer, &counts);
        Ok(())
    }
}
