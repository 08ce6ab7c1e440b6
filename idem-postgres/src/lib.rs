//! The PostgreSQL backend of idem.
//!
//! [`PostgresStore`] keeps the ledger in the application's own database, on the application's own
//! pool, so TLS, credentials and the isolation level stay as they are. A handler's `Tx` derefs to
//! the pooled client.

mod driver;
mod error;
mod migrate;
mod outbox;
mod records;
mod requests;
mod store;
mod transaction;

pub use deadpool_postgres;
pub use driver::store_error;
pub use error::ServerError;
pub use migrate::SCHEMA;
pub use store::Store;
pub use tokio_postgres;
pub use transaction::Transaction;

/// The ledger on a deadpool-postgres pool.
pub type PostgresStore = Store<deadpool_postgres::Pool>;
