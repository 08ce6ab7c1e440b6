//! A lookup says what became of a request, and changes nothing.

use super::prelude::*;

cases!(required lookup for Fixture {
    an_unknown_key_is_not_recorded_and_stays_free,
    a_completed_request_shows_its_result_reference_and_times needs Clock,
    the_payload_is_stored_only_for_an_operation_that_keeps_it,
    a_lookup_stays_in_its_scope,
    a_lookup_waits_on_no_writer,
    the_last_valid_reference_of_the_attempt_that_commits_is_kept,
});

async fn an_unknown_key_is_not_recorded_and_stays_free(shop: Shop<impl Fixture>) {
    let found = shop.lookup(&key("K1")).await;
    assert_eq!(found.state, State::NotRecorded);
    assert_eq!((found.created_at, found.value::<i64>().unwrap()), (None, None));
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_completed_request_shows_its_result_reference_and_times(shop: Shop<impl Fixture>) {
    shop.set_clock(day(0)).await;
    let number = shop.keeping(DAY * 7).place_as(&key("K1"), "Ordér '1' %_\\ ").await;
    shop.set_clock(day(1)).await;

    let found = shop.another().await.lookup(&key("K1")).await;
    assert_eq!((found.state, found.value().unwrap()), (State::Completed, Some(number)));
    assert_eq!(found.reference.as_deref(), Some("Ordér '1' %_\\ "), "the wrong reference");
    assert_eq!((found.created_at, found.expires_at), (Some(day(0)), Some(day(7))));
    assert_eq!((found.read_at, shop.ledger.now().await.unwrap()), (day(1), day(1)));
    shop.rows().await.are(&[number], 1);
}

async fn the_payload_is_stored_only_for_an_operation_that_keeps_it(shop: Shop<impl Fixture>) {
    let (shop, pay) = (shop.keeping(None), id(["A7", "", "pay", "K1"]));
    let payload = serde_json::json!({ "sku": "é\0", "quantity": 5.0 });
    let kept = shop.order_of(&key("K1"), &payload).await.first();
    let other = shop.order_of(&pay, &payload).await.first();

    let shown = shop.lookup(&key("K1")).await.payload;
    assert_eq!(shown.as_deref(), Some(r#"{"quantity":5,"sku":"é\u0000"}"#), "the wrong payload");
    assert_eq!(shop.contents(&pay).await, [true, true, false]);
    shop.rows().await.are(&[kept, other], 2);
}

async fn a_lookup_stays_in_its_scope(shop: Shop<impl Fixture>) {
    let own = id(["A7", "u1", "create_order", "K1"]);
    let number = shop.place(&own).await;
    for parts in [
        ["A8", "u1", "create_order", "K1"],
        ["A7", "u2", "create_order", "K1"],
        ["A7", "", "create_order", "K1"],
        ["A7", "u1", "pay", "K1"],
    ] {
        assert_eq!(shop.lookup(&id(parts)).await.state, State::NotRecorded, "{parts:?}");
    }
    assert_eq!(shop.lookup(&own).await.state, State::Completed);
    shop.rows().await.are(&[number], 1);
}

async fn a_lookup_waits_on_no_writer(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let done = shop.place(&key("K1")).await;
    let open = shop.uncommitted(&key("K2")).await;
    for reader in [&shop, &other] {
        assert_eq!(reader.lookup(&key("K1")).await.state, State::Completed);
        assert_eq!(reader.lookup(&key("K2")).await.state, State::NotRecorded);
    }
    let number = open.commit().await.first();
    assert_eq!(other.lookup(&key("K2")).await.value().unwrap(), Some(number));
    shop.rows().await.are(&[done, number], 2);
}

async fn the_last_valid_reference_of_the_attempt_that_commits_is_kept(shop: Shop<impl Fixture>) {
    let abandoned = shop.uncommitted(&key("K1")).await;
    abandoned.attempt.set_reference("abandoned").unwrap();
    drop(abandoned);

    let (open, longest) = (shop.uncommitted(&key("K1")).await, "r".repeat(255));
    open.attempt.set_reference("draft").unwrap();
    open.attempt.set_reference(&longest).unwrap();
    for bad in ["", "a\0b", &"r".repeat(256)] {
        assert!(open.attempt.set_reference(bad).is_err(), "{bad:?}");
    }
    let number = open.commit().await.first();
    assert_eq!(shop.lookup(&key("K1")).await.reference, Some(longest));
    shop.rows().await.are(&[number], 1);
}
