//! The recipe of docs/adopting.md, beside a hand-written ledger on PostgreSQL.

mod bridge;
mod retire;

use anyhow::{Result, ensure};
use idem::{Error, State};
use idem_test_shop::id;
use idem_test_shop::postgres::Shop;

/// The old code's own hash of a payload, from which idem cannot work out a fingerprint.
fn old_hash(sku: &str) -> String {
    sku.bytes().fold(7_u32, |hash, byte| hash.rotate_left(5) ^ u32::from(byte)).to_string()
}

/// A shop that also has the hand-written ledger's table.
async fn shop_with_old_keys() -> Shop {
    let shop = Shop::new().await;
    let columns = "account text, key text, hash text, order_id bigint, PRIMARY KEY (account, key)";
    shop.sql(&format!("CREATE TABLE old_keys ({columns})")).await;
    shop
}

/// An instance from before the change.
async fn old(shop: &Shop, key: &str, sku: &str) -> Result<i64> {
    let mut client = shop.connect().await;
    let (tx, hash) = (client.transaction().await?, old_hash(sku));
    let claim = "INSERT INTO old_keys VALUES ('A7', $1, $2) ON CONFLICT DO NOTHING";
    if tx.execute(claim, &[&key, &hash]).await? == 1 {
        let work = "WITH made AS (INSERT INTO orders (sku) VALUES ($2) RETURNING id)
                UPDATE old_keys SET order_id = made.id FROM made WHERE key = $1";
        tx.execute(work, &[&key, &sku]).await?;
    }
    let row = tx.query_one("SELECT hash, order_id FROM old_keys WHERE key = $1", &[&key]).await?;
    tx.commit().await?;
    ensure!(row.get::<_, &str>(0) == hash, "another payload");
    Ok(row.get(1))
}

async fn bridged(shop: &Shop, key: &str, sku: &str) -> Result<i64> {
    bridge::create_order(&shop.ledger(), &id(key), sku, &old_hash(sku)).await
}

/// An instance from after the bridge has gone.
async fn plain(shop: &Shop, key: &str, sku: &str) -> Result<i64> {
    let (ledger, id) = (shop.ledger(), id(key));
    let outcome = ledger.execute(&id, sku, async |tx| {
        let insert = "INSERT INTO orders (sku) VALUES ($1) RETURNING id";
        anyhow::Ok(tx.query_one(insert, &[&sku]).await?.get(0))
    });
    Ok(outcome.await?.value)
}

/// Stops `first` after its claim, until `second` is waiting for it.
async fn race(
    shop: &Shop,
    first: impl Future<Output = Result<i64>>,
    second: impl Future<Output = Result<i64>>,
) -> Result<(i64, i64)> {
    let gate = shop.connect().await;
    gate.batch_execute("BEGIN; LOCK orders").await?;
    let second = async {
        shop.until_sessions(1, "wait_event_type = 'Lock'").await;
        second.await
    };
    let open = async {
        shop.until_sessions(2, "wait_event_type = 'Lock'").await;
        Ok(gate.batch_execute("COMMIT").await?)
    };
    let (first, second, ()) = tokio::try_join!(first, second, open)?;
    Ok((first, second))
}

#[test]
fn the_page_shows_the_code_that_is_tested() {
    for code in [include_str!("bridge.rs"), include_str!("retire.rs")] {
        let block = format!("```rust\n{code}```");
        assert!(include_str!("../../docs/adopting.md").contains(&block), "the page lacks\n{block}");
    }
}

#[tokio::test]
async fn old_and_bridged_instances_replay_each_other() -> Result<()> {
    let shop = shop_with_old_keys().await;
    assert_eq!((old(&shop, "K1", "FILTER").await?, bridged(&shop, "K2", "PUMP").await?), (1, 2));
    assert_eq!((bridged(&shop, "K1", "FILTER").await?, old(&shop, "K2", "PUMP").await?), (1, 2));
    assert_eq!((plain(&shop, "K1", "FILTER").await?, plain(&shop, "K2", "PUMP").await?), (1, 2));
    assert_eq!(shop.count("orders").await, 2);
    Ok(())
}

#[tokio::test]
async fn another_payload_is_refused_and_does_not_take_an_old_key() -> Result<()> {
    let shop = shop_with_old_keys().await;
    old(&shop, "K1", "FILTER").await?;
    let refusal = bridged(&shop, "K1", "PUMP").await.unwrap_err();
    assert!(matches!(refusal.downcast()?, Error::PayloadMismatch { .. }));
    assert_eq!(shop.ledger().lookup(&id("K1")).await?.state, State::NotRecorded);
    assert_eq!(bridged(&shop, "K1", "FILTER").await?, 1);
    assert_eq!(shop.count("orders").await, 1);
    Ok(())
}

#[tokio::test]
async fn one_key_on_both_kinds_of_instance_at_once_makes_one_order() -> Result<()> {
    let shop = shop_with_old_keys().await;
    assert_eq!(race(&shop, old(&shop, "K1", "PUMP"), bridged(&shop, "K1", "PUMP")).await?, (1, 1));
    assert_eq!(race(&shop, bridged(&shop, "K2", "PUMP"), old(&shop, "K2", "PUMP")).await?, (2, 2));
    assert_eq!(shop.count("orders").await, 2);
    Ok(())
}

#[tokio::test]
async fn retired_keys_are_refused_after_the_old_table_has_gone() -> Result<()> {
    let shop = shop_with_old_keys().await;
    old(&shop, "K1", "FILTER").await?;
    bridged(&shop, "K2", "PUMP").await?;
    for _run in 0..2 {
        for row in shop.raw.query("SELECT key, order_id FROM old_keys", &[]).await? {
            retire::retire(&shop.ledger(), &id(row.get(0)), row.get(1)).await?;
        }
    }
    shop.sql("DROP TABLE old_keys").await;

    let refusal = plain(&shop, "K1", "FILTER").await.unwrap_err().downcast()?;
    assert!(matches!(refusal, Error::Expired { reference: Some(to), .. } if to == "order/1"));
    assert_eq!(plain(&shop, "K2", "PUMP").await?, 2);
    assert_eq!(shop.count("orders").await, 2);
    Ok(())
}
