//! Runs the real `idem` binary, on a SQLite file and on PostgreSQL.

/// Makes a test on each database from each `async fn(Cli)`.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn sqlite() {
                super::$case(crate::cli::Cli::on_sqlite().await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn postgres() {
                super::$case(crate::cli::Cli::on_postgres().await).await;
            }
        }
    )*};
}

mod cli;
mod connecting;
mod console;
mod fingerprint;
mod follow_ups;
mod history;
mod jobs;
mod pgbouncer;
mod reading;
mod retention;
mod run;
mod set_up;
mod tls;
