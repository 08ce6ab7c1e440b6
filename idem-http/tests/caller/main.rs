//! The caller, against a scripted supplier on loopback, on both databases.

mod answers;
mod bodies;
mod buyer;
mod cancel;
mod credentials;
mod dialects;
mod forms;
mod intents;
mod providers;
mod supplier;
mod window;

/// Makes a test on each database out of `async fn name(Buyer<impl RecordStore + JobStore>)`.
macro_rules! on_both_databases {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name(crate::buyer::on_sqlite().await).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$name(crate::buyer::on_postgres().await).await;
            }
        }
    )*};
}
pub(crate) use on_both_databases;
