//! Tombstones go, and their keys still never run again.

use std::pin::pin;
use std::time::SystemTime;

use futures_util::future::{join, join_all};
use idem_core::Forget;

use super::prelude::*;

cases!(optional forget for Fixture<Store: RecordStore> {
    a_forgotten_key_is_still_refused needs Clock,
    an_old_key_that_was_never_seen_is_refused_and_leaves_no_row needs Clock,
    the_horizon_only_rises needs Clock,
    each_operation_has_its_own_horizon needs Clock,
    a_live_key_does_not_keep_the_horizon_back needs Clock,
    a_clock_that_is_ahead_refuses_no_new_key needs Clock,
    a_fast_clients_key_stays_until_a_later_one_goes needs Clock,
    a_record_below_the_horizon_still_replays,
    other_keys_go_only_with_allow_reuse needs Clock,
    a_dry_run_counts_and_changes_nothing needs Clock,
    a_claim_that_waited_sees_the_horizon_raised_meanwhile needs Clock,
    retries_raced_against_forget_never_run_again needs Clock,
});

fn older_than(days: u32) -> Forget {
    Forget::older_than(DAY * days)
}

/// Counts the tombstones: those deleted whose keys stay refused, those deleted whose keys can be
/// used again, and those kept.
#[track_caller]
fn forget(shop: &Shop<impl Records>, which: Forget) -> impl Future<Output = [u64; 3]> {
    step(async move {
        let forgotten = shop.ledger.forget(which).await.unwrap();
        [forgotten.refused, forgotten.reusable, forgotten.kept]
    })
}

#[track_caller]
fn raise(shop: &Shop<impl Records>, to: SystemTime) -> impl Future<Output = ()> {
    step(async move {
        shop.ledger.store().raise_horizon("create_order", to, patience()).await.unwrap();
    })
}

/// Places an order that has expired at once.
#[track_caller]
fn lapsed(shop: &Shop<impl Records>, id: &RequestId) -> impl Future<Output = i64> {
    step(async move { shop.keeping(Duration::ZERO).place(id).await })
}

async fn a_forgotten_key_is_still_refused(shop: Shop<impl Records>) {
    let [swept, unswept, void, young] = [0, 1, 2, 5].map(|n| dated_key(day(n)));
    shop.set_clock(day(5)).await;
    let mut numbers = vec![lapsed(&shop, &swept).await];
    shop.ledger.sweep().await.unwrap();
    numbers.extend([lapsed(&shop, &unswept).await, lapsed(&shop, &young).await]);
    shop.ledger.void(&void).await.unwrap();

    shop.set_clock(day(9)).await;
    assert_eq!(forget(&shop, Forget::older_than(Duration::MAX)).await, [0, 0, 0]);
    assert_eq!(forget(&shop, older_than(4)).await, [3, 0, 0]);
    let shop = shop.reopen().await;
    for id in [&swept, &unswept, &void] {
        shop.assert_forgotten(id).await;
    }
    shop.assert_expired(&young, numbers[2], [day(5), day(5)]).await;
    shop.rows().await.are(&numbers, 1);
}

async fn an_old_key_that_was_never_seen_is_refused_and_leaves_no_row(shop: Shop<impl Records>) {
    shop.set_clock(day(9)).await;
    let old = lapsed(&shop, &dated_key(day(5) - MILLISECOND)).await;
    assert_eq!(forget(&shop, older_than(4)).await, [1, 0, 0]);

    let unseen = id(["A8", "u1", "create_order", &uuid(day(5) - MILLISECOND)]);
    shop.assert_forgotten(&unseen).await;
    assert_eq!(shop.ledger.void(&unseen).await.unwrap().state, State::Expired);
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[old], 0);

    let numbers = [old, shop.place(&dated_key(day(5))).await, shop.place(&key("K1")).await];
    shop.rows().await.are(&numbers, 2);
}

async fn the_horizon_only_rises(shop: Shop<impl Records>) {
    shop.set_clock(day(9)).await;
    assert_eq!(shop.read(&key("K1")).await.extras.horizon, None);
    for (to, expected) in [(3, 3), (1, 3), (5, 5)] {
        raise(&shop, day(to)).await;
        assert_eq!(
            shop.read(&key("K1")).await.extras.horizon,
            Some(day(expected)),
            "the wrong horizon"
        );
    }
    shop.assert_forgotten(&dated_key(day(4))).await;
    shop.rows().await.are(&[], 0);
}

async fn each_operation_has_its_own_horizon(shop: Shop<impl Records>) {
    let of = |operation, n| id(["A7", "", operation, &uuid(day(n))]);
    shop.set_clock(day(9)).await;
    let mut numbers = vec![lapsed(&shop, &of("pay", 2)).await, lapsed(&shop, &of("Pay", 0)).await];

    assert_eq!(forget(&shop, older_than(1).operation("pay")).await, [1, 0, 0]);
    shop.assert_forgotten(&of("pay", 1)).await;
    shop.assert_expired(&of("Pay", 0), numbers[1], [day(9), day(9)]).await;
    numbers.push(shop.place(&of("Pay", 1)).await);

    // An operation with no tombstone to delete gets no horizon.
    assert_eq!(forget(&shop, older_than(1)).await, [1, 0, 0]);
    numbers.push(shop.place(&of("quote", 0)).await);
    shop.rows().await.are(&numbers, 2);
}

async fn a_live_key_does_not_keep_the_horizon_back(shop: Shop<impl Records>) {
    let slow = id(["A8", "", "create_order", &uuid(day(0))]);
    shop.set_clock(day(400)).await;
    let numbers = [shop.place(&slow).await, lapsed(&shop, &dated_key(day(390))).await];
    assert_eq!(forget(&shop, older_than(1)).await, [1, 0, 0]);
    assert_eq!(shop.order(&slow).await.replay(), numbers[0]);
    shop.rows().await.are(&numbers, 1);

    shop.ledger.erase(&slow).await.unwrap();
    assert_eq!(forget(&shop, older_than(1)).await, [1, 0, 0]);
    for id in [slow, dated_key(day(390))] {
        shop.assert_forgotten(&id).await;
    }
    shop.rows().await.are(&numbers, 0);
}

async fn a_clock_that_is_ahead_refuses_no_new_key(shop: Shop<impl Records>) {
    shop.set_clock(day(9)).await;
    let old = lapsed(&shop, &dated_key(day(2))).await;
    shop.set_clock(day(9 + 365)).await;
    assert_eq!(forget(&shop, older_than(30)).await, [1, 0, 0]);

    shop.set_clock(day(9)).await;
    assert_eq!(shop.read(&key("K1")).await.extras.horizon, Some(day(2) + MILLISECOND));
    shop.assert_forgotten(&dated_key(day(2))).await;
    let new = shop.place(&dated_key(day(2) + MILLISECOND)).await;
    shop.rows().await.are(&[old, new], 1);
}

async fn a_fast_clients_key_stays_until_a_later_one_goes(shop: Shop<impl Records>) {
    let fast = dated_key(day(300));
    shop.set_clock(day(9)).await;
    let mut numbers = vec![lapsed(&shop, &dated_key(day(2))).await, lapsed(&shop, &fast).await];
    // The database's clock is a year ahead, and has recorded a request meanwhile.
    shop.set_clock(day(9 + 365)).await;
    numbers.push(lapsed(&shop, &dated_key(day(8))).await);
    assert_eq!(forget(&shop, older_than(30)).await, [2, 0, 1]);

    shop.set_clock(day(9)).await;
    numbers.push(shop.place(&dated_key(day(9))).await);
    shop.assert_expired(&fast, numbers[1], [day(9), day(9)]).await;

    shop.set_clock(day(301)).await;
    numbers.push(lapsed(&shop, &dated_key(day(301))).await);
    shop.set_clock(day(340)).await;
    assert_eq!(forget(&shop, older_than(30)).await, [2, 0, 0]);
    shop.assert_forgotten(&fast).await;
    shop.rows().await.are(&numbers, 1);
}

async fn a_record_below_the_horizon_still_replays(shop: Shop<impl Records>) {
    let id = dated_key(day(0));
    let number = shop.place(&id).await;
    raise(&shop, day(1)).await;
    assert_eq!(shop.order(&id).await.replay(), number);
    assert_eq!(shop.lookup(&id).await.state, State::Completed);
    shop.rows().await.are(&[number], 1);
}

async fn other_keys_go_only_with_allow_reuse(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let (old, live) = (lapsed(&shop, &key("old")).await, shop.place(&key("live")).await);
    shop.set_clock(day(9)).await;
    let young = lapsed(&shop, &key("young")).await;

    assert_eq!(forget(&shop, older_than(1)).await, [0, 0, 1]);
    shop.assert_expired(&key("old"), old, [day(0), day(0)]).await;
    assert_eq!(forget(&shop, older_than(1).allow_reuse()).await, [0, 1, 0]);
    shop.order(&key("young")).await.is("expired");
    assert_eq!(shop.order(&key("live")).await.replay(), live);

    let again = shop.place(&key("old")).await;
    let reference = format!("order/{old}");
    assert_eq!(shop.ledger.search(&Scope::account("A7"), &reference, None, 9).await.unwrap(), []);
    shop.rows().await.are(&[old, live, young, again], 3);
}

async fn a_dry_run_counts_and_changes_nothing(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let numbers = [lapsed(&shop, &dated_key(day(0))).await, lapsed(&shop, &key("K1")).await];
    shop.set_clock(day(9)).await;

    assert_eq!(forget(&shop, older_than(1).allow_reuse().dry_run()).await, [1, 1, 0]);
    assert_eq!(shop.read(&key("unused")).await.extras.horizon, None);
    shop.rows().await.are(&numbers, 2);
    assert_eq!(forget(&shop, older_than(1).allow_reuse()).await, [1, 1, 0]);
    shop.rows().await.are(&numbers, 0);
}

/// The waiter is left unpolled, so that it resumes only once the horizon has passed its key.
async fn a_claim_that_waited_sees_the_horizon_raised_meanwhile<F: Records>(shop: Shop<F>) {
    let (other, id) = (shop.another().await, dated_key(day(0)));
    shop.set_clock(day(9)).await;
    // Nothing commits beside a single writer, so there the waiter queues behind another key of its
    // own store, and its key is placed and forgotten after that.
    let alone = F::Store::SINGLE_WRITER;
    let open =
        if alone { shop.uncommitted(&key("K1")).await } else { other.uncommitted(&id).await };
    let mut waiter = pin!(shop.order(&id));
    assert!(ends_at_once(waiter.as_mut()).await.is_none(), "expected the claim to wait");

    let (open, placed) = if alone {
        drop(open);
        (None, id.clone())
    } else {
        (Some(open), dated_key(day(1)))
    };
    let number = lapsed(&other, &placed).await;
    assert_eq!(forget(&other, older_than(1)).await, [1, 0, 0]);
    drop(open);

    waiter.await.is("expired");
    shop.rows().await.are(&[number], 0);
}

async fn retries_raced_against_forget_never_run_again(shop: Shop<impl Records>) {
    let retriers = join_all((0..3).map(|_| shop.another())).await;
    let mut numbers = Vec::new();
    shop.set_clock(day(20)).await;
    for round in 0..8 {
        let id = dated_key(day(round));
        numbers.push(lapsed(&shop, &id).await);
        let retries = join_all(retriers.iter().map(async |retrier| {
            for _ in 0..5 {
                retrier.order(&id).await.is("expired");
                assert_eq!(retrier.lookup(&id).await.state, State::Expired);
            }
        }));
        let (forgotten, _) = join(forget(&shop, older_than(19 - round)), retries).await;
        assert_eq!(forgotten, [1, 0, 0]);
    }
    shop.rows().await.are(&numbers, 0);
}
