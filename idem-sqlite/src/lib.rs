//! The SQLite backend of idem.
//!
//! [`SqliteStore`] keeps the ledger in the application's own database file, in tables named
//! `idem_*`. A handler's `Tx` derefs to a [`rusqlite::Connection`] inside `BEGIN IMMEDIATE`.

mod columns;
mod connection;
mod error;
mod migrate;
mod outbox;
mod readers;
mod records;
mod requests;
mod store;
mod transaction;
mod writer;

pub use error::store_error;
pub use migrate::SCHEMA;
pub use rusqlite;
pub use store::SqliteStore;
pub use transaction::Transaction;
