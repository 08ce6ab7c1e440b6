//! The console over real sockets, on both databases and both frameworks, and in a real browser.

mod access;
mod actions;
mod browser;
mod chromium;
mod desk;
mod mounting;
mod outcomes;
mod pages;
mod site;

/// Makes a test for each database from each generic function.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn sqlite() {
                super::$case(crate::desk::Desk::on_sqlite().await).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$case(crate::desk::Desk::on_postgres().await).await;
            }
        }
    )*};
}
use on_both;
