//! PostgreSQL's `lock`, which the ledger itself passes over for `claim`, but a store that wraps it uses.

use std::time::Duration;

use anyhow::Result;
use idem::State;
use idem::store::{Deadlines, IdempotencyStore, Instant, Receipt};
use idem_test_shop::id;
use tokio::time::timeout;

use crate::driver::Driver;
use crate::shop::{DriverShop, LONG, code};

fn no_wait_for_a_duplicate() -> Deadlines {
    Deadlines::new(Instant::now(), Instant::now() + 2 * LONG, LONG)
}

#[tokio::test]
async fn lock_gives_up_on_a_duplicate_at_its_own_deadline() -> Result<()> {
    let shop = DriverShop::open(Driver::Deadpool).await?;
    let (store, open) = (shop.on_deadpool().store(), shop.begin_order("K1").await?);
    let locked = timeout(LONG, store.lock(&id("K1"), no_wait_for_a_duplicate())).await?;
    assert_eq!(code(locked.map(drop)), "in_progress");
    open.commit().await
}

#[tokio::test]
async fn a_receipt_after_lock_is_stored_whole() -> Result<()> {
    let shop = DriverShop::open(Driver::Deadpool).await?;
    let store = shop.on_deadpool().store();
    let mut receipt = Receipt::new(&id("K1"), State::Completed);
    (receipt.fingerprint, receipt.result) = (Some(vec![1]), Some(b"1".into()));
    receipt.keep = Some(Duration::from_secs(3600));
    store.commit(store.lock(&id("K1"), no_wait_for_a_duplicate()).await?, receipt).await?;
    assert_eq!(
        shop.count("idem_requests WHERE state = 'completed' AND expires_at > created_at").await,
        1
    );
    Ok(())
}
