//! The server's side of the contract, on real sockets and both databases.

mod backend;
mod client;
mod failures;
mod hang_ups;
mod identity;
mod jobs;
mod replays;
mod server;

/// Makes a test for each database from each generic function.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        crate::on_both!(@ sqlite, idem_sqlite::SqliteStore, $($case)*);
        crate::on_both!(@ postgres, idem_postgres::PostgresStore, $($case)*);
    };
    (@ $name:ident, $store:ty, $($case:ident)*) => {
        mod $name {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $case() {
                super::$case::<$store>().await;
            }
        )*}
    };
}
use on_both;
