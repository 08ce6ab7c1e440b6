//! The feature `testing`, used as an application's tests would use it, on each store.

/// Makes a test of each case for each store. A case that is listed as `case(shop)` gets the shop
/// as well as the ledger.
macro_rules! on_stores {
    ($($case:ident $(($shop:ident))?),* $(,)?) => {$(
        mod $case {
            on_stores!(@ $case($($shop)?) sqlite idem::sqlite::SqliteStore);
            on_stores!(@ $case($($shop)?) postgres idem::postgres::PostgresStore);
            on_stores!(@ $case($($shop)?) sqlx idem::postgres::SqlxStore);
        }
    )*};
    (@ $case:ident($($shop:ident)?) $name:ident $store:ty) => {
        #[tokio::test]
        async fn $name() -> anyhow::Result<()> {
            let (store, _shop) = <$store as crate::stores::Store>::shop().await;
            $(let $shop = &_shop;)?
            super::$case(idem::Ledger::new(store) $(, $shop)?).await
        }
    };
}

mod background;
mod cases;
mod clock;
mod jobs;
mod replies;
mod stores;
mod workers;
