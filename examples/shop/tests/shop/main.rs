//! The shop's real binary, on real sockets and both databases.

mod api;
mod command_line;
mod database;
mod pgbouncer;
mod postgres;
mod process;
mod warehouse;

/// Makes a test for each database from each function that takes one.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        crate::on_both!(@ sqlite, $($case)*);
        crate::on_both!(@ postgres, $($case)*);
    };
    (@ $kind:ident, $($case:ident)*) => {
        mod $kind {$(
            #[tokio::test]
            async fn $case() {
                let case = super::$case(crate::database::Database::$kind().await);
                tokio::time::timeout(std::time::Duration::from_secs(120), case).await.unwrap();
            }
        )*}
    };
}
use on_both;
