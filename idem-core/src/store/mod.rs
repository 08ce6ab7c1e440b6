//! What a backend implements. It keeps records and locks, and the [`Ledger`](crate::Ledger) makes
//! every decision.
//!
//! | trait | gives |
//! |---|---|
//! | [`IdempotencyStore`] | `execute`, retention windows, `lookup` and `void`. The rest are optional |
//! | [`Savepoints`] | `tx.savepoint` |
//! | [`RecordStore`] | lists, sweeps, erasure and `forget` |
//! | [`OutboxStore`] | follow-ups |
//! | [`JobStore`] | jobs, and resolving what is held |
//! | [`HistoryStore`] | `acting_as`, filters of follow-ups, and the console |
//! | [`BatchStore`] | `execute_batch` |
//! | [`JoinStore`] | `execute_in` |
//! | [`Clock`] | `testing::advance` |
//!
//! A caller can drop these traits' futures wherever they wait, and that must leave no transaction
//! open.
//!
//! # Rules for every store
//!
//! - **Storage.** Keep an id's four parts apart. Store contents as bytes, and times to the
//!   millisecond. Build what you return with its `new`, since it may gain fields.
//! - **Time.** Take [`Reading::now`], and every time that you store, from the database. Processes
//!   whose clocks differ would disagree on whether a key has expired or a lease has lapsed. Only an
//!   embedded database uses the process's clock. [`Deadlines`] are not the database's times, so
//!   send it the time that is left until each.
//! - **Blocking.** Do not block a thread while you wait for a lock. The lock's owner may need that
//!   thread, and the ledger cannot time the call out. Wait on an async lock, and put disk work in
//!   `spawn_blocking`.
//! - **Standbys.** If the database can show a commit before a synchronous standby has it, wait for
//!   the standby. Do so in `commit`, and in an `exchange` that took something. Do so too in a
//!   `claim`, or a `read` for [`Purpose::Answer`], that found a record or a horizon. Bound the
//!   wait, and then fail with `CommitUnknown`.
//!
//! # Which error to return
//!
//! | what went wrong | return |
//! |---|---|
//! | Writing the receipt failed, or the commit was refused, so nothing was stored | `CommitRejected`, never `Store` |
//! | The commit may have taken effect, or you cannot tell | `CommitUnknown` |
//! | The handler ended the transaction itself | `TransactionEnded`, from `commit` or `rollback`, with no receipt stored. If its later writes can be stored, return `false` from `is_fenced`, and the ledger holds the key. |
//! | Any other failure of the database | `Error::Store`, with the driver's error as its `source` |
//!
//! Set `retryable` only if the failure is transient, like a lost connection or a deadlock. Do not
//! set it for a corrupt file or a broken constraint. It tells clients to send the same key again,
//! and over HTTP it turns a 500 into a 503.
//!
//! # A SQL server behind a pool
//!
//! | what happens | what the store must do |
//! |---|---|
//! | More requests arrive than the pool has connections. | Use one connection for a request. Implement `read_locked` on the transaction's own, since by default it calls `read`: once every connection is in a transaction, they all wait for a second. |
//! | The transaction reads from a snapshot. | Take the lock before the snapshot starts, or use a locking read in `read_locked`. It must see the commit that it waited for. |
//! | A future is dropped in the middle of a statement. | Roll back before the connection returns to the pool, or close it. Release a lock that belongs to the session too, and restore any setting that you changed. |
//! | The database ends the transaction, as MySQL does to the victim of a deadlock, and the handler writes again. | Keep that write from committing by itself, as with autocommit turned off, and have `commit` notice that the lock is gone. If you cannot stop the write, return `false` from `is_fenced`, and `TransactionEnded` when one may have been made. |
//! | The handler passes on that deadlock, and the rollback fails or finds nothing to undo. | Return `Ok` or `Error::Store`, and the caller gets the handler's own error. `TransactionEnded` would replace it, and may hold the key. |
//! | The handler sends `COMMIT` or `ROLLBACK`. | Any of three outcomes is safe: the statement is refused and the request goes on, nothing is stored and the key is free, or the key is held. Ending the session is one way to the second. |
//! | The connection is lost after `COMMIT` was sent. | Return `CommitUnknown`, and close the connection. |
//! | A process freezes while it has a key locked. | Have the server end a transaction that is idle for a little longer than `Deadlines::hold`. The ledger's own timer is frozen too. |
//! | The server counts lock waits in whole seconds. | Use a finer timer, or try without waiting until the deadline. A wait of 100 ms must not take a second. |
//! | A result and a kept payload are both at the size limit. | Allow for 16 MiB and the rest of the row in one receipt, or for twice that if the driver sends bytes as hex. Check the server's limit on a packet. |

mod batch;
mod clock;
mod extras;
mod history;
mod jobs;
mod join;
mod outbox;
mod record;
mod records;
mod requests;
mod savepoints;

pub use async_trait::async_trait;
/// The monotonic time that deadlines are given in.
pub use tokio::time::Instant;

pub use crate::model::{milliseconds, time, timestamp};
pub use batch::{BatchStore, ClaimedInBatch};
pub use clock::Clock;
pub use extras::{Due, Extras, StoredJob};
pub use history::{Deed, HistoryStore, NewAction, StoredAction, Which};
pub use jobs::{Detail, JobStore, JobUpdate, JobWrite, Start, Unfinished};
pub use join::JoinStore;
pub use outbox::{Enqueued, Exchange, Exchanged, Leased, OutboxStore, Settlement, Wanted};
pub use record::{Header, Reading, Receipt, Record, StartedJob};
pub use records::{Change, Entry, RecordStore, Scan, Selection, stored_id};
pub use requests::{Claim, Claimed, Deadlines, IdempotencyStore, Purpose};
pub use savepoints::Savepoints;

/// How many rows the ledger asks a store for at once.
pub(crate) const CHUNK_ROWS: u32 = 500;
