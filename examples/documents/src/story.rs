//! What a company's users send, what each is told, and the rows stored after each attempt.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt::Display, path::Path, pin::pin};

use anyhow::{Result, bail, ensure};
use futures_util::FutureExt;
use idem::sqlite::{SqliteStore, rusqlite::Connection};
use idem::{Error, Ledger, Outcome, Relay};

use crate::{Change, Refusal, Snapshot, TABLES, TOPIC, User};
use crate::{apply, authorize, change_document, notify};

pub async fn tell(path: &Path) -> Result<()> {
    let ledger = Ledger::new(SqliteStore::open(path).await?);
    let db = ledger.store().transaction().await?;
    db.execute_batch(TABLES)?;
    let (c1, c2) = (&create_company(&db, "C1")?, &create_company(&db, "C2")?);
    db.commit().await?;
    let story = Story { ledger, companies: [c1, c2] };
    let (author, k1) = (User { company: c1, name: "u1" }, amend(1, 5));
    line("attempt", "answer", ["edits", "events", "follow-ups", "receipts"])?;

    scene("A key answers for one payload, down to each field")?;
    story.send(author, "K1", "amend D1 v1", k1).await?;
    story.send(author, "K1", "other action", Change { action: "approve", ..k1 }).await?;
    story.send(author, "K1", "other document", Change { document: "D2", ..k1 }).await?;
    story.send(author, "K1", "other version", Change { expected_version: 2, ..k1 }).await?;
    story.send(author, "K1", "other reason", Change { reason: "damage", ..k1 }).await?;
    story.send(author, "K1", "other quantity", Change { quantity: 6, ..k1 }).await?;

    scene("After a reopen, the retry replays though its expected version is stale")?;
    drop(story.ledger);
    let story = Story { ledger: Ledger::new(SqliteStore::open(path).await?), ..story };
    let (ledger, store) = (&story.ledger, story.ledger.store().clone());
    story.send(author, "K1", "again, expecting v1", k1).await?;

    scene("Document, event, follow-up and receipt commit together, or none does")?;
    let (id, change) = (authorize(&store, author, "K2").await?, amend(2, 7));
    let failing = ledger.execute(&id, &change, async |tx| {
        apply(tx, author, change)?;
        bail!(Refusal("failed after three writes"))
    });
    story.show(author, "K2", "failing", failing.await).await?;
    story.send(author, "K2", "again", change).await?;

    scene("Two connections at once leave one event and one follow-up")?;
    let (id, change) = (authorize(&store, author, "K3").await?, amend(3, 8));
    let other_server = Ledger::new(SqliteStore::open(path).await?);
    let mut second = pin!(other_server.execute(&id, &change, async |tx| apply(tx, author, change)));
    let first = ledger.execute(&id, &change, async |tx| {
        // Starts the second attempt while this one holds the key.
        ensure!(second.as_mut().now_or_never().is_none(), "the second attempt did not wait");
        apply(tx, author, change)
    });
    let (first, second) = (first.await?, second.await);
    story.show(author, "K3", "holding the key", Ok(first)).await?;
    story.show(author, "K3", "waiting for it", second).await?;

    scene("A replay is the original answer, not the current document")?;
    story.send(author, "K1", "again", k1).await?;
    let read = "SELECT document, version, quantity FROM example_documents WHERE company = ?1";
    let (document, version, quantity) =
        store.transaction().await?.query_one(read, [c1], |row| row.try_into())?;
    story.row("a plain read", &Snapshot { document, version, quantity }.to_string()).await?;

    scene("A version conflict is not stored, so its key stays free")?;
    story.send(author, "K4", "expecting v1", amend(1, 9)).await?;
    story.send(author, "K4", "expecting v4", amend(4, 9)).await?;

    scene("The same key from someone else shows nothing of the first result")?;
    let (colleague, outsider) = (User { name: "u2", ..author }, User { company: c2, ..author });
    story.send(colleague, "K1", "the same change", k1).await?;
    story.send(colleague, "K1", "their own change", amend(5, 10)).await?;
    story.send(outsider, "K1", "their own D1", amend(1, 3)).await?;

    scene("A user whose access was revoked gets no replay")?;
    let db = store.transaction().await?;
    db.execute("DELETE FROM example_members WHERE company = ?1 AND name = 'u1'", [c1])?;
    db.commit().await?;
    story.send(author, "K1", "again", k1).await?;

    scene("A relay delivers each follow-up, and none for a replay or a rollback")?;
    let relay = Relay::new(ledger).topic(TOPIC, move |message| notify(store.clone(), message));
    // A service runs its relay all the time. This one stops when it has no backlog.
    let drained = async || Ok(ledger.backlog().await?.iter().all(|left| left.topic != TOPIC));
    let mut waited = Ok(());
    relay.run(async { waited = until(drained).await }).await;
    waited?;
    let count = "SELECT count(*) FROM example_notices WHERE company IN (?1, ?2)";
    let sent: i64 =
        ledger.store().transaction().await?.query_one(count, [c1, c2], |row| row.get(0))?;
    story.row("a relay runs", &format!("{sent} notices sent")).await
}

fn amend(expected_version: i64, quantity: i64) -> Change<'static> {
    Change { action: "amend", document: "D1", expected_version, reason: "recount", quantity }
}

/// A company with the users u1 and u2, and the document D1 at version 1.
fn create_company(db: &Connection, name: &str) -> Result<String> {
    let company = fresh_account(db, name)?;
    db.execute("INSERT INTO example_members VALUES (?1, 'u1'), (?1, 'u2')", [&company])?;
    db.execute("INSERT INTO example_documents VALUES (?1, 'D1', 1, 1)", [&company])?;
    Ok(company)
}

struct Story<'a> {
    ledger: Ledger<SqliteStore>,
    companies: [&'a str; 2],
}

impl Story<'_> {
    async fn send(&self, user: User<'_>, key: &str, how: &str, change: Change<'_>) -> Result<()> {
        self.show(user, key, how, change_document(&self.ledger, user, key, change).await).await
    }

    /// An error that no scene expects, such as a failing database, ends the run.
    async fn show(
        &self,
        user: User<'_>,
        key: &str,
        how: &str,
        result: Result<Outcome<Snapshot>>,
    ) -> Result<()> {
        let answer = match result {
            Ok(outcome) if outcome.replayed => format!("replayed {}", outcome.value),
            Ok(outcome) => format!("saved {}", outcome.value),
            Err(error) if error.is::<Refusal>() => format!("error: {error}"),
            Err(error) => match error.downcast_ref() {
                Some(reused @ Error::PayloadMismatch { .. }) => {
                    format!("PayloadMismatch ({})", reused.code())
                }
                _ => return Err(error),
            },
        };
        self.row(&format!("{}/{} {key}, {how}", user.company, user.name), &answer).await
    }

    async fn row(&self, attempt: &str, answer: &str) -> Result<()> {
        let sql =
            "SELECT (SELECT sum(version - 1) FROM example_documents WHERE company IN (?1, ?2)),
            (SELECT count(*) FROM example_events WHERE company IN (?1, ?2)),
            (SELECT count(*) FROM idem_follow_ups WHERE account IN (?1, ?2)),
            (SELECT count(*) FROM idem_requests WHERE account IN (?1, ?2))";
        let db = self.ledger.store().transaction().await?;
        let counts: (i64, i64, i64, i64) =
            db.query_one(sql, self.companies, |row| row.try_into())?;
        Ok(line(attempt, answer, <[_; 4]>::from(counts))?)
    }
}

/// `name`, or else the first of `name-2`, `name-3` and so on that nothing in the file has used.
fn fresh_account(db: &Connection, name: &str) -> Result<String> {
    db.execute_batch("CREATE TABLE IF NOT EXISTS example_accounts (name TEXT PRIMARY KEY)")?;
    let reserve = "INSERT OR IGNORE INTO example_accounts
        SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM idem_requests WHERE account = ?1)";
    let (mut account, mut number) = (name.to_owned(), 1);
    while db.execute(reserve, [&account])? == 0 {
        number += 1;
        account = format!("{name}-{number}");
    }
    Ok(account)
}

async fn until(done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done().await? {
        ensure!(
            started.elapsed() < Duration::from_secs(60),
            "the relay did not finish in a minute"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn scene(title: &str) -> io::Result<()> {
    writeln!(io::stdout(), "\n{title}")
}

fn line(attempt: &str, answer: &str, [a, b, c, d]: [impl Display; 4]) -> io::Result<()> {
    writeln!(io::stdout(), "  {attempt:32}  {answer:36}  {a:>5}  {b:>6}  {c:>10}  {d:>8}")
}
