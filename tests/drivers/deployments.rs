//! Roles, row-level security, the smallest pool and a pooler.

use anyhow::{Result, bail};
use idem_test_servers::Pooler;
use idem_test_shop::postgres;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, NO_CACHE, NOTE};

on_drivers! { postgres:
    a_tenants_role_needs_only_grants_and_keeps_its_policies,
    a_pool_of_one_is_enough,
    no_key_is_misread_whatever_the_encoding_and_the_settings_for_text,
    #[ignore = "needs PgBouncer"]
    pgbouncer_passes_requests_and_their_guards,
}

async fn a_tenants_role_needs_only_grants_and_keeps_its_policies(driver: Driver) -> Result<()> {
    // A role that every server has, so that the test leaves none behind. It has no rights on tables.
    const AS_TENANT: &str = "SET LOCAL ROLE pg_signal_backend; SET LOCAL shop.tenant = 'K1'";
    let shop = DriverShop::open(driver).await?;
    shop.sql(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON orders USING (key = current_setting('shop.tenant'));
         GRANT SELECT, INSERT ON orders, idem_references, idem_horizons, idem_barriers TO pg_signal_backend;
         GRANT SELECT, INSERT, UPDATE ON idem_requests TO pg_signal_backend;
         GRANT INSERT ON idem_follow_ups TO pg_signal_backend",
    ).await;
    shop.order("K0").await?;
    shop.transaction(body!(tx => {
        tx.run(&format!("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {AS_TENANT}")).await?;
        tx.order_and("K1", body!(tx => {
            tx.run("DO $$ BEGIN ASSERT (SELECT count(*) FROM orders) = 1; END $$").await?
        }))
        .await?;
        assert!(tx.order("K1").await?.replayed);
        assert!(format!("{:#}", tx.order("K2").await.unwrap_err()).contains("row-level security"));
    }))
    .await??;

    assert!(shop.has("K1").await? && !shop.has("K2").await?);
    Ok(())
}

async fn no_key_is_misread_whatever_the_encoding_and_the_settings_for_text(
    driver: Driver,
) -> Result<()> {
    const SETTINGS: &str =
        "SET LOCAL standard_conforming_strings = off; SET LOCAL bytea_output = escape";
    const KEY: &str = r"''); $$ $1 \\x";
    let shop = DriverShop::on_postgres(driver, postgres::Shop::in_latin1().await).await?;
    for key in ["first", KEY] {
        shop.transaction(body!(tx => {
            tx.run(SETTINGS).await?;
            let (first, again) = (tx.order(key).await?, tx.order(key).await?);
            assert!(!first.replayed && again.replayed && again.value == first.value);
        }))
        .await??;
    }
    assert!(shop.confirm(KEY).await?);
    Ok(())
}

async fn a_pool_of_one_is_enough(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let shop = shop.through(&shop.url, 1)?;
    assert!(!shop.order("K1").await? && shop.order("K1").await?);
    assert!(shop.confirm("K1").await? && shop.has("K1").await?);
    Ok(())
}

async fn pgbouncer_passes_requests_and_their_guards(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let pooler = Pooler::start(&shop.url);
    // sqlx names its statements alike on every connection, which an older PgBouncer cannot share.
    let url = match driver {
        Driver::Sqlx | Driver::SeaOrm | Driver::SeaOrmClosure => {
            format!("{}{NO_CACHE}", pooler.url())
        }
        _ => pooler.url().into(),
    };
    for key in ["K1", "K2", "K3"] {
        let pooled = shop.through(&url, 1)?;
        pooled
            .transaction(body!(tx => {
                tx.run(NOTE).await?;
                tx.order_and(key, body!(_ => { bail!("declined") })).await.unwrap_err();
            }))
            .await??;
        assert!(
            !pooled.order(key).await? && pooled.order(key).await? && pooled.confirm(key).await?
        );
        let committing = pooled.transaction(body!(tx => {
            tx.order_and("early", body!(tx => { tx.run("COMMIT").await? })).await?
        }));
        committing.await.flatten().unwrap_err();
        assert!(shop.has(key).await? && !shop.has("early").await?);
    }
    assert_eq!(shop.count("notes").await, 3);
    Ok(())
}
