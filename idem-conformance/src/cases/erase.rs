//! An erasure drops the contents of what it names and no more, and the keys stay refused.

use idem_core::Erased;

use super::prelude::*;

cases!(optional erase for Fixture<Store: RecordStore> {
    erasing_a_request_leaves_its_neighbours,
    erasing_a_user_leaves_the_rest_of_the_account,
    erasing_an_account_takes_its_users_and_no_other_account,
    an_erased_request_expires_now_unless_it_already_had needs Clock,
    erasing_what_did_not_happen_changes_nothing,
});

const NEIGHBOURS: [[&str; 4]; 10] = [
    ["A7", "u1", "create_order", "K1"],
    ["A7", "u1", "create_order", "K10"],
    ["A7", "u1", "pay", "K1"],
    ["A7", "u10", "create_order", "K1"],
    ["A7", "U1", "create_order", "K1"],
    ["A7", "", "create_order", "K1"],
    ["A70", "u1", "create_order", "K1"],
    ["A7 ", "u1", "create_order", "K1"],
    ["a7", "u1", "create_order", "K1"],
    ["A", "u1", "create_order", "K1"],
];

/// Asserts that `erase` takes the first `count` of the [`NEIGHBOURS`], and nothing the next time.
#[track_caller]
fn assert_erases<F: Records>(
    shop: &Shop<F>,
    count: usize,
    erase: impl AsyncFn() -> Erased,
) -> impl Future<Output = ()> {
    step(async move {
        let (ids, mut numbers) = (NEIGHBOURS.map(id), Vec::new());
        for id in &ids {
            numbers.push(shop.keeping(None).place(id).await);
        }
        let erased = [erase().await.requests, erase().await.requests];
        for (id, &number) in ids.iter().zip(&numbers).skip(count) {
            assert_eq!(shop.order(id).await.replay(), number);
        }
        for id in &ids[..count] {
            shop.order(id).await.is("expired");
            shop.assert_tombstone(id).await;
        }
        assert_eq!(erased, [count as u64, 0]);
        shop.rows().await.are(&numbers, ids.len());
    })
}

async fn erasing_a_request_leaves_its_neighbours(shop: Shop<impl Records>) {
    assert_erases(&shop, 1, async || shop.ledger.erase(&id(NEIGHBOURS[0])).await.unwrap()).await;
}

async fn erasing_a_user_leaves_the_rest_of_the_account(shop: Shop<impl Records>) {
    let user = Scope::user("A7", "u1");
    assert_erases(&shop, 3, async || shop.ledger.erase_scope(&user).await.unwrap()).await;
}

async fn erasing_an_account_takes_its_users_and_no_other_account(shop: Shop<impl Records>) {
    let account = Scope::account("A7");
    assert_erases(&shop, 6, async || shop.ledger.erase_scope(&account).await.unwrap()).await;
}

async fn an_erased_request_expires_now_unless_it_already_had(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let mut placed = Vec::new();
    for (name, window, expired_at) in
        [("lapsed", Some(DAY), day(1)), ("live", Some(DAY * 9), day(2)), ("lasting", None, day(2))]
    {
        placed.push((key(name), shop.keeping(window).place(&key(name)).await, expired_at));
    }
    shop.set_clock(day(2)).await;
    assert_eq!(shop.ledger.erase_scope(&Scope::account("A7")).await.unwrap().requests, 3);

    shop.set_clock(day(3)).await;
    for (id, number, expired_at) in &placed {
        shop.assert_expired(id, *number, [day(0), *expired_at]).await;
        shop.assert_tombstone(id).await;
    }
    shop.rows().await.are(&Vec::from_iter(placed.iter().map(|order| order.1)), 3);
}

async fn erasing_what_did_not_happen_changes_nothing(shop: Shop<impl Records>) {
    shop.ledger.void(&key("void")).await.unwrap();
    for name in ["void", "K1"] {
        assert_eq!(shop.ledger.erase(&key(name)).await.unwrap().requests, 0);
    }
    shop.order(&key("void")).await.is("voided");
    let number = shop.order(&key("K1")).await.first();

    // An empty name is a mistake, and must not mean everybody.
    for scope in [Scope::account(""), Scope::user("A7", "")] {
        assert!(shop.ledger.erase_scope(&scope).await.is_err());
    }
    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    shop.rows().await.are(&[number], 2);
}
