//! The SQLite backend of idem.
//!
//! [`SqliteStore`] keeps the ledger in the application's own database file, in tables named
//! `idem_*`. A handler's `Tx` derefs to a [`rusqlite::Connection`] inside `BEGIN IMMEDIATE`.
//!
//! `docs/sqlite.md` says how to set the store up. What follows is reference.
//!
//! # Settings
//!
//! After your hook, the store sets `synchronous = FULL`, `foreign_keys = ON` and, for macOS, `fullfsync = ON`.
//! `PRAGMA user_version` stays yours. The store sets its own authorizer on the writing connection, in place
//! of one from your hook. The savepoint name `idem_member` is the store's too.
//!
//! A savepoint's journal past 64 kB, or a large sort, goes to a temporary file. `temp_store = MEMORY` in your
//! hook avoids the files. But a large update then keeps a copy of its pages in memory, and many small ones under
//! one savepoint take quadratic time.
//!
//! If a handler sets a pragma, the store replaces the connection before the next request. Its temporary tables
//! go with it. `defer_foreign_keys`, and pragmas that only read, cost no connection. A pragma in
//! `store.transaction()` stays if that commits, until the store next replaces the connection.
//!
//! For a tool that makes the checkpoints itself, set `wal_autocheckpoint = 0` in your hook.
//!
//! # One writer
//!
//! A first attempt keeps the write lock from `BEGIN IMMEDIATE` to its commit, and that lock is its claim.
//!
//! - Requests in one process, and `store.transaction()`, are served in order from one queue. A call that is not
//!   polled is passed over after 50 to 100 ms, and keeps its place. Its wait goes on running, and so does that of its retries.
//! - Upkeep, relays and jobs join that queue for each of their transactions. A slow handler can make a job's
//!   lease lapse, but a provider's answer waits to be stored.
//! - A connection of your own gets the lock only between commits.
//! - Another process tries again at random intervals of under a millisecond, and has no lock while it waits.
//!   It cannot see whose key has the lock, so a wait that runs out is `StoreBusy`, even for a duplicate.
//!
//! `COMMIT`, `ROLLBACK`, an `OR ROLLBACK` conflict or a full disk can end the transaction under a running handler.
//! The store vetoes every commit but its own, so nothing is written, and the answer is `TransactionEnded`.
//! It then replaces the connection.
//!
//! # Shared commits
//!
//! Calls of `execute` that queue form a group, in which each runs under a savepoint. Relays and jobs join
//! groups too. The group commits when the queue is empty, or at 128 requests or 5 ms. Nobody gets an answer or a
//! refusal before that. An operation starts to share after 8 handlers in a row that took under 2 ms and awaited nothing.
//!
//! | if | then |
//! |---|---|
//! | a handler fails, panics or is dropped | Only its own writes are undone. |
//! | a request is dropped after its handler succeeded | It commits with its group, and a retry replays it. |
//! | a handler sends `COMMIT` or `ROLLBACK` | The statement is denied, and only that request fails, with `TransactionEnded`. |
//! | a handler awaits, or is slow | Those before it in its group wait for it. Its operation then stops sharing, until up to 1,000 of its handlers have been quick. |
//! | `OR ROLLBACK`, the interrupt at `with_hold_limit` or a full disk ends the transaction, or a receipt cannot be written | The whole group gets a retryable `CommitRejected`, and its operations stop sharing until 1,000 of their handlers have been quick. |
//! | a handler runs a pragma or changes the schema | It is the last of its group. If it violates a deferred key, or its receipt is refused, only it fails. |
//! | the schema has the word `ROLLBACK` or a key that is `INITIALLY DEFERRED`, or a database is attached | Nothing is shared. |
//!
//! # In your own transaction
//!
//! rusqlite needs no `execute_in`, since `execute` hands out its connection.
//!
//! In `execute_in` the connection is yours, and so are its pragmas. Its `busy_timeout` bounds the wait for the
//! write lock. Its `synchronous` decides whether the commit is synced. sqlx's defaults are 5 s and `FULL`.
//! The ledger turns on `secure_delete` for the connection.
//!
//! If the handler panics or the call is dropped, and you commit anyway, only the request is undone. But if it was
//! inside sqlx's nested `begin()`, your commit fails.
//!
//! # If the files are disturbed
//!
//! The store checks that `shop.db`, `shop.db-wal` and `shop.db-shm` are still the files that it opened. It does so
//! before each transaction, before and after each commit, and after each read that gives an answer. Requests
//! that share a commit share its checks. A `-wal` that a power cut left blank is accepted.
//!
//! | what happens under an open store | what the store does |
//! |---|---|
//! | One of the files is deleted, moved or replaced, or a symbolic link on the path now points elsewhere | Every call fails and names the file, replays and lookups too. An open transaction gets `CommitRejected`, or `CommitUnknown` if it was already committing. Stop every process, check the files, and start again. |
//! | The `-wal` was among them, and had earlier commits | At the next call, or on closing, it copies them into the database. They are lost if the process dies first, or if another has already started a new log. |
//! | The `-wal` is truncated | It acknowledges no further commit. What was in the log is lost. |
//! | The service's own process opens and closes the files, as a copy does | POSIX then drops SQLite's locks. On Linux the store takes locks of its own that stay, so no other process deletes the log, and a transaction that was open gets a retryable `CommitRejected`. That check is left out where the file system does not say which process has a lock, as on LiteFS. |
//!
//! Stores also take turns through a `flock` on the `-wal`, which a copy does not drop.
//!
//! On macOS and BSD, do not copy the files from inside the service. The store notices once another process has
//! deleted the log, but can lose the commits made while that process was closing. `docs/sqlite.md` lists the
//! other cases that remain unsafe.
//!
//! # Erased data
//!
//! Old versions of a page last until the write-ahead log is emptied. So each transaction that sweeps, forgets or
//! erases truncates the log. So does settling a follow-up of an erased or swept request. If an open read prevents
//! that, the store tries again at each later commit. Other follow-ups' bodies, and ended jobs' payloads and
//! checkpoints, can stay in the log until it is next emptied.
//!
//! # After a restore
//!
//! `docs/failover.md` has the steps to take. On SQLite, `created_at` in `idem_requests` is in milliseconds. To move
//! a sequence past the lost numbers, update `sqlite_sequence`. Only a key with `AUTOINCREMENT` has a row there.

// Statements that run for each request or poll compare with `+?1`. Where the planner could consult
// a bare parameter's value, SQLite compiles the statement again each time that it is bound.

mod actions;
mod backlog;
mod backup;
mod batch;
mod columns;
mod committer;
mod connection;
mod error;
// `--cfg idem_system="windows"` or `"unix"` compiles that system's files on Linux, to check them.
#[cfg_attr(any(windows, idem_system = "windows"), path = "files_on_windows.rs")]
mod files;
mod group;
mod history;
mod jobs;
mod join;
mod leases;
#[cfg(not(any(windows, idem_system = "windows")))]
#[cfg_attr(any(not(target_os = "linux"), idem_system = "unix"), path = "locks_on_unix.rs")]
mod locks;
mod migrate;
mod names;
mod offer;
#[cfg(feature = "sqlx")]
mod on_sqlx;
mod outbox;
mod queue;
mod readers;
mod records;
mod requests;
mod store;
mod testing;
mod transaction;
mod waiting;
mod words;
mod writer;

pub use error::store_error;
pub use join::Sql;
pub use migrate::{SCHEMA, upgrade_from};
pub use rusqlite;
pub use store::SqliteStore;
pub use transaction::Transaction;
pub use words::SqlError;
