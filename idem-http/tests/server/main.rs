//! The server's side of the contract, on real sockets both databases and both frameworks.

mod app;
mod backend;
mod bodies;
mod client;
mod encodings;
mod failures;
mod hang_ups;
mod identity;
mod jobs;
mod on_actix;
mod on_axum;
mod replays;
mod replies;
mod server;

/// Makes a test for each database and framework from each generic function.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        crate::on_both!(@ sqlite, idem_sqlite::SqliteStore, $($case)*);
        crate::on_both!(@ postgres, idem_postgres::PostgresStore, $($case)*);
    };
    (@ $name:ident, $store:ty, $($case:ident)*) => {
        mod $name {
            crate::on_frameworks!($($case: super::super::$case::<$store>),*);
        }
    };
}
use on_both;

/// Makes a test for each framework from each function.
macro_rules! on_frameworks {
    ($($name:ident: $case:expr),* $(,)?) => {
        crate::on_frameworks!(@ actix, crate::server::Framework::Actix, $($name: $case),*);
        crate::on_frameworks!(@ axum, crate::server::Framework::Axum, $($name: $case),*);
    };
    (@ $module:ident, $framework:expr, $($name:ident: $case:expr),*) => {
        mod $module {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                crate::server::FRAMEWORK.scope($framework, $case()).await;
            }
        )*}
    };
}
use on_frameworks;
