//! A statement of the ledger's own fails in the caller's transaction.

use anyhow::Result;

use crate::driver::{Driver, body};
use crate::shop::{DriverShop, NOTE, code};

on_drivers! { a_connection_in_no_transaction_is_refused_before_the_handler_runs }
on_drivers! { postgres: a_failed_statement_or_receipt_undoes_only_its_request }

async fn a_failed_statement_or_receipt_undoes_only_its_request(driver: Driver) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    // The server's detail quotes the whole row, with its result.
    shop.sql("ALTER TABLE idem_requests ADD CHECK (key <> 'K2' OR result IS NULL)").await;
    shop.transaction(body!(tx => {
        tx.run(NOTE).await?;
        let ignoring = tx.order_and("K1", body!(tx => { tx.run("SELECT 1 / 0").await.unwrap_err() }));
        assert_eq!(code(ignoring.await), "commit_rejected");
        assert_eq!(code(tx.order("K2").await), "commit_rejected");
    }))
    .await??;

    assert!(!shop.has("K1").await? && !shop.has("K2").await?);
    assert_eq!(shop.count("notes").await, 1);
    Ok(())
}

async fn a_connection_in_no_transaction_is_refused_before_the_handler_runs(
    driver: Driver,
) -> Result<()> {
    let shop = DriverShop::open(driver).await?;
    let refused = shop.transaction(body!(tx => {
        tx.run("ROLLBACK").await?;
        tx.order_and("K1", body!(_ => { panic!("the handler ran") })).await?
    }));
    assert_eq!(code(refused.await), "invalid_argument");
    assert!(!shop.has("K1").await?);
    Ok(())
}
