//! Changes to versioned documents, with keys that are private to each user of a company.
//!
//! ```text
//! cargo run -p example-documents [-- --database <path or postgres:// URL>]
//! ```
//!
//! [`change_document`] is the part to copy. The [`story`] calls it as a company's users would.

mod story;

use std::{fmt, process::ExitCode};

use anyhow::{Result, ensure};
use example_support::{AppError, Sql, Store, fresh_account};
use idem::{DeliveryError, Ledger, Message, Outcome, RequestId, Scope, Tx};
use serde::{Deserialize, Serialize};

/// Who is calling, according to authentication.
#[derive(Clone)]
struct User {
    company: String,
    name: &'static str,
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

async fn change_document(
    ledger: &Ledger<impl Store>,
    user: &User,
    key: &str,
    change: &Change<'_>,
) -> Result<Outcome<Snapshot>> {
    // A replay skips the handler, so access is checked before it, on every attempt. The version is
    // checked inside it, since a request that succeeded has made its own expected version stale.
    let id = authorize(ledger.store(), user, key).await?;
    ledger.execute(&id, change, async |tx| apply(tx, user, change).await).await
}

async fn authorize(store: &impl Store, user: &User, key: &str) -> Result<RequestId> {
    let sql = "SELECT count(*) FROM example_members WHERE company = $1 AND name = $2";
    ensure!(store.number(sql, &[&user.company, &user.name]).await? == 1, AppError("access denied"));
    Ok(RequestId::new(Scope::user(&user.company, user.name), "change_document", key)?)
}

/// Writes the document, its event and its follow-up, which commit with the receipt or not at all.
async fn apply(tx: &mut Tx<impl Store>, user: &User, change: &Change<'_>) -> Result<Snapshot> {
    let User { company, name } = user;
    let Change { action, document, expected_version, reason, quantity } = change;

    let update = "UPDATE example_documents SET version = version + 1, quantity = $4
        WHERE company = $1 AND document = $2 AND version = $3
        RETURNING document, version, quantity";
    let mut updated = tx.rows(update, &[company, document, expected_version, quantity]).await?;
    // An `Err` is not stored, so the key stays free for a corrected change.
    let snapshot: Snapshot = updated.pop().ok_or(AppError("version conflict"))?;

    let event = "INSERT INTO example_events (company, document, version, author, action, reason)
        VALUES ($1, $2, $3, $4, $5, $6)";
    tx.run(event, &[company, document, &snapshot.version, name, action, reason]).await?;

    tx.enqueue(&topic(company), &snapshot)?;
    Ok(snapshot)
}

/// A service would say `"changes"`. With a topic for each of its companies, a run of the example
/// takes no follow-up but its own.
fn topic(company: &str) -> String {
    format!("example-changes/{company}")
}

/// Stands in for telling a document's readers. A message may come twice, so it goes by the id.
async fn notify(store: impl Store, message: Message<Snapshot>) -> Result<(), DeliveryError> {
    let Message { id, request, body: Snapshot { document, version, .. }, .. } = &message;
    let sql =
        "INSERT INTO example_notices VALUES ($1, $2, $3, $4) ON CONFLICT (message) DO NOTHING";
    Ok(store.run(sql, &[id, &request.account(), document, version]).await?)
}

const TABLES: [&str; 4] = [
    "example_members (company TEXT, name TEXT, PRIMARY KEY (company, name))",
    "example_documents
        (company TEXT, document TEXT, version BIGINT, quantity BIGINT, PRIMARY KEY (company, document))",
    "example_events
        (company TEXT, document TEXT, version BIGINT, author TEXT, action TEXT, reason TEXT)",
    "example_notices (message TEXT PRIMARY KEY, company TEXT, document TEXT, version BIGINT)",
];

/// A company with the users u1 and u2, and the document D1 at version 1.
async fn create_company(store: &impl Store, name: &str) -> Result<String> {
    let company = fresh_account(store, name).await?;
    store.run("INSERT INTO example_members VALUES ($1, 'u1'), ($1, 'u2')", &[&company]).await?;
    store.run("INSERT INTO example_documents VALUES ($1, 'D1', 1, 1)", &[&company]).await?;
    Ok(company)
}

fn main() -> ExitCode {
    example_support::run(
        "A retried change is applied once, and replayed only to its author.",
        story::tell,
        story::tell,
    )
}
