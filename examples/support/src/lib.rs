//! What the examples share so that each runs on SQLite and on PostgreSQL.
//!
//! An application needs none of this. It has one database, so it opens that store and calls the
//! driver's own methods on the ledger's transaction.

mod command;
mod database;
mod overlap;
mod sql;
mod table;
mod waiting;

pub use command::run;
pub use database::{Database, Store, fresh_account};
pub use overlap::{Pause, overlap};
pub use sql::{Param, Sql};
pub use table::{AppError, Table, answer};
pub use waiting::{drain, until};
