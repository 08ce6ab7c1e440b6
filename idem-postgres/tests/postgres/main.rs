//! The conformance suite at each isolation level and on each driver, and the traps that are PostgreSQL's own.

mod batches;
mod callers;
mod citus;
mod cluster;
mod drivers;
mod fixture;
mod spares;
#[cfg(feature = "tls")]
mod tls;
mod traps;
mod variants;

macro_rules! suites {
    ($($(#[$gate:meta])* $module:ident: $store:ident at $level:expr),*) => {$(
        $(#[$gate])*
        mod $module {
            idem_conformance::suite!(
                crate::fixture::Postgres::<idem_postgres::$store>::create($level),
                groups: [
                    savepoints, sweep, erase, listing, forget, jobs, job_retention, job_crashes,
                    enqueue, enqueue_savepoints, outbox, lines, relay, unsettled, history,
                    joining, joining_forget, batches, batches_forget, joining_batches,
                ],
                unsupported: [Crash = "the server is shared; the cluster tests crash their own"],
            );
        }
    )*};
}

suites! {
    read_committed: PostgresStore at "read committed",
    serializable: PostgresStore at "serializable",
    #[cfg(feature = "sqlx")]
    on_sqlx: SqlxStore at "read committed"
}

macro_rules! joined_suites {
    ($($(#[$gate:meta])* $module:ident: $store:ident with $driver:ty),*) => {$(
        $(#[$gate])*
        mod $module {
            idem_conformance::suite!(
                crate::fixture::Postgres::<idem_postgres::$store, $driver>::create("read committed"),
                only: joining,
                groups: [joining, savepoints],
            );
        }
    )*};
}

/// The drivers that add only `execute_in`.
mod joined_on {
    joined_suites! {
        tokio_postgres: PostgresStore with crate::callers::tokio_postgres::Bare,
        #[cfg(feature = "diesel-async")]
        diesel: PostgresStore with crate::callers::diesel::Diesel,
        #[cfg(feature = "sea-orm")]
        sea_orm: SqlxStore with crate::callers::sea_orm::Owned,
        #[cfg(feature = "sea-orm")]
        sea_orm_by_reference: SqlxStore with crate::callers::sea_orm::Shared
    }
}
