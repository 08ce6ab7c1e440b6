//! Changes to versioned documents, with keys that are private to each user of a company.
//!
//! ```text
//! cargo run -p example-documents [-- --database <path>]
//! ```
//!
//! [`change_document`] is the part to copy. The [`story`] calls it as a company's users would.

mod story;

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, error::KindFormatter};
use idem::{DeliveryError, Ledger, Message, Outcome, RequestId, Scope, Tx, sqlite::SqliteStore};
use serde::{Deserialize, Serialize};

const TOPIC: &str = "example-changes";

async fn change_document(
    ledger: &Ledger<SqliteStore>,
    user: User<'_>,
    key: &str,
    change: Change<'_>,
) -> Result<Outcome<Snapshot>> {
    // A replay skips the handler, so access is checked before it, on every attempt. The version is
    // checked inside it, since a request that succeeded has made its own expected version stale.
    let id = authorize(ledger.store(), user, key).await?;
    ledger.execute(&id, &change, async |tx| apply(tx, user, change)).await
}

async fn authorize(store: &SqliteStore, user: User<'_>, key: &str) -> Result<RequestId> {
    let db = store.transaction().await?;
    let member = "SELECT 1 FROM example_members WHERE company = ?1 AND name = ?2";
    ensure!(db.prepare(member)?.exists([user.company, user.name])?, Refusal("access denied"));
    Ok(RequestId::new(Scope::user(user.company, user.name), "change_document", key)?)
}

/// Writes the document, its event and its follow-up, which commit with the receipt or not at all.
fn apply(tx: &mut Tx<SqliteStore>, user: User, change: Change) -> Result<Snapshot> {
    let Change { action, document, expected_version, reason, quantity } = change;

    let update = "UPDATE example_documents SET version = version + 1, quantity = ?4
        WHERE company = ?1 AND document = ?2 AND version = ?3";
    let updated = tx.execute(update, (user.company, document, expected_version, quantity))?;
    // An `Err` is not stored, so the key stays free for a corrected change.
    ensure!(updated == 1, Refusal("version conflict"));
    let snapshot = Snapshot { document: document.into(), version: expected_version + 1, quantity };

    let event = "INSERT INTO example_events VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
    tx.execute(event, (user.company, document, snapshot.version, user.name, action, reason))?;
    tx.enqueue(TOPIC, &snapshot)?;
    Ok(snapshot)
}

/// Stands in for telling a document's readers. A message may come twice, so it goes by the id.
async fn notify(store: SqliteStore, message: Message<Snapshot>) -> Result<(), DeliveryError> {
    let Message { id, request, body, .. } = message;
    let sql =
        "INSERT INTO example_notices VALUES (?1, ?2, ?3, ?4) ON CONFLICT (message) DO NOTHING";
    let db = store.transaction().await?;
    db.execute(sql, (id, request.account(), body.document, body.version))?;
    Ok(db.commit().await?)
}

/// Who is calling, according to authentication.
#[derive(Clone, Copy)]
struct User<'a> {
    company: &'a str,
    name: &'a str,
}

/// The payload: every field that changes what the request means.
#[derive(Clone, Copy, Serialize)]
struct Change<'a> {
    action: &'a str,
    document: &'a str,
    expected_version: i64,
    reason: &'a str,
    quantity: i64,
}

/// The result, which is stored and replayed: the document as one change left it.
#[derive(Serialize, Deserialize)]
struct Snapshot {
    document: String,
    version: i64,
    quantity: i64,
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} v{}, quantity {}", self.document, self.version, self.quantity)
    }
}

/// An error of the application's own. Like any error, it rolls the request back.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(&'static str);

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS example_members (company TEXT, name TEXT, PRIMARY KEY (company, name));
    CREATE TABLE IF NOT EXISTS example_documents
        (company TEXT, document TEXT, version INTEGER, quantity INTEGER, PRIMARY KEY (company, document));
    CREATE TABLE IF NOT EXISTS example_events
        (company TEXT, document TEXT, version INTEGER, author TEXT, action TEXT, reason TEXT);
    CREATE TABLE IF NOT EXISTS example_notices
        (message TEXT PRIMARY KEY, company TEXT, document TEXT, version INTEGER)";

/// A retried change is applied once, and replayed only to its author.
#[derive(Parser)]
struct Options {
    /// A SQLite file, which gets rows under new account names [default: a temporary file]
    #[arg(long, value_name = "PATH")]
    database: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    // The argument is never quoted, since it may be a URL with a password.
    let options =
        Options::try_parse().unwrap_or_else(|error| error.apply::<KindFormatter>().exit());
    let folder = tempfile::tempdir()?;
    let path = options.database.unwrap_or(folder.path().join("example.db"));
    let opens = SqliteStore::open(&path).await.is_ok();
    ensure!(opens, "--database takes the path of a SQLite file, in a folder that exists");
    story::tell(&path).await
}
