//! A retry replays the first result, and writes nothing.

use std::collections::HashSet;
use std::time::SystemTime;

use serde::Serialize;

use super::prelude::*;

cases!(required duplicate for Fixture {
    a_store_that_saw_no_record_replays_one_made_elsewhere,
    reordered_members_replay,
    a_set_replays_in_any_order,
    the_answer_replays_after_the_order_is_deleted,
    reading_writes_nothing_and_reports_the_stored_bytes,
} in [execute, begin, execute_in, execute_batch, job_step] {
    the_same_key_replays_without_running_the_handler,
    the_answer_replays_years_later needs Clock,
} in [begin, execute_in, execute_batch] {
    a_key_replays_to_and_from_execute,
});

async fn the_same_key_replays_without_running_the_handler(shop: Shop<impl Fixture>) {
    let id = key("K1");
    let number = shop.place(&id).await;
    for _ in 0..3 {
        assert_eq!(shop.order(&id).await.replay(), number);
    }
    let shop = shop.reopen().await;
    assert_eq!(shop.order(&id).await.replay(), number);

    assert_eq!(shop.writes(), 1);
    assert_eq!(shop.lookup(&id).await.reference, Some(format!("order/{number}")));
    shop.assert_follow_ups(&id).await;
    shop.rows().await.are(&[number], 1);
}

async fn a_key_replays_to_and_from_execute(shop: Shop<impl Fixture>) {
    let (plain, mut numbers) = (shop.through(Mode::execute()), Vec::new());
    for (first, second, id) in [(&shop, &plain, key("K1")), (&plain, &shop, key("K2"))] {
        let number = first.order(&id).await.first();
        assert_eq!(second.order(&id).await.replay(), number);
        second.order_for(&id, QUANTITY + 1).await.is("request_key_reused");
        first.assert_follow_ups(&id).await;
        numbers.push(number);
    }
    shop.rows().await.are(&numbers, 2);
}

async fn a_store_that_saw_no_record_replays_one_made_elsewhere(shop: Shop<impl Fixture>) {
    assert!(shop.read(&key("K1")).await.record.is_none());
    let number = shop.another().await.order(&key("K1")).await.first();
    assert!(shop.read(&key("K1")).await.record.is_some(), "the store read an old snapshot");
    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}

async fn reordered_members_replay(shop: Shop<impl Fixture>) {
    // Structs keep their order, which a `serde_json::Value` would sort away.
    #[derive(Serialize)]
    struct Sent {
        sku: &'static str,
        quantity: u32,
    }
    #[derive(Serialize)]
    struct Resent {
        quantity: f64,
        sku: &'static str,
    }
    let (id, sku) = (key("K1"), "FILTER-5");
    let number = shop.order_of(&id, &Sent { sku, quantity: 5 }).await.first();
    assert_eq!(shop.order_of(&id, &Resent { quantity: 5.0, sku }).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}

async fn a_set_replays_in_any_order(shop: Shop<impl Fixture>) {
    let parts = || HashSet::<u32>::from_iter(0..20);
    let number = shop.order_of(&key("K1"), &parts()).await.first();
    assert_eq!(shop.order_of(&key("K1"), &parts()).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}

async fn the_answer_replays_after_the_order_is_deleted(shop: Shop<impl Fixture>) {
    let (number, cancellation) = (shop.order(&key("K1")).await.first(), key("C1"));
    let cancel = async |tx: &mut _| shop.fixture.delete_order(tx, number).await;
    shop.ledger.execute(&cancellation, &number, cancel).await.first();

    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    shop.rows().await.are(&[], 2);
}

async fn the_answer_replays_years_later(shop: Shop<impl Fixture>) {
    // The later time is past 2038, where 32 bits of seconds end.
    let [then, now] = [1_000_000_000, 2_600_000_000]
        .map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    shop.fixture.set_clock(then).await.expect("Fixture::set_clock");
    let number = shop.order(&key("K1")).await.first();
    shop.fixture.set_clock(now).await.expect("Fixture::set_clock");

    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    let reading = shop.read(&key("K1")).await;
    let times = (reading.record.expect("a record").header.created_at, reading.now);
    assert_eq!(times, (then, now), "the times are not the database's");
    shop.rows().await.are(&[number], 1);
}

async fn reading_writes_nothing_and_reports_the_stored_bytes(shop: Shop<impl Fixture>) {
    assert!(shop.read(&key("K1")).await.record.is_none());
    shop.rows().await.are(&[], 0);

    let number = shop.order(&key("K1")).await.first();
    let record = shop.read(&key("K1")).await.record.expect("a record");
    let stored = record.fingerprint.expect("a fingerprint");
    let hex: String = stored.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(hex.ends_with(&idem_core::fingerprint(&QUANTITY).unwrap().to_string()), "{hex}");
    assert_eq!(record.result, Some(number.to_string().into_bytes()));
    shop.rows().await.are(&[number], 1);
}
