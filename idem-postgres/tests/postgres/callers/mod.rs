//! The application's own transactions, on each driver that `execute_in` can join.

#[cfg(feature = "diesel-async")]
pub mod diesel;
#[cfg(feature = "sea-orm")]
pub mod sea_orm;
#[cfg(feature = "sqlx")]
mod sqlx;
pub mod tokio_postgres;
