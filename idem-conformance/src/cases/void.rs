//! Of an attempt and a void, exactly one wins.

use std::pin::pin;

use futures_util::future::join;

use super::prelude::*;

cases!(required void for Fixture {
    a_voided_key_never_runs,
    a_void_outlasts_every_window needs Clock,
    a_void_after_the_request_reports_it_and_undoes_nothing needs Clock,
    a_waiting_void_loses_to_an_attempt_that_commits,
    a_waiting_void_wins_over_an_attempt_that_rolls_back,
    a_void_whose_wait_runs_out_settles_nothing,
    a_void_raced_against_the_attempt_has_one_winner,
});

async fn a_voided_key_never_runs(shop: Shop<impl Fixture>) {
    let (other, id) = (shop.another().await, key("K1"));
    for shop in [&shop, &other] {
        assert_eq!(shop.ledger.void(&id).await.unwrap().state, State::Voided, "the wrong state");
        shop.order(&id).await.is("voided");
    }
    shop.assert_tombstone(&id).await;
    assert_eq!(shop.writes(), 0);
    shop.rows().await.are(&[], 1);
}

async fn a_void_outlasts_every_window(shop: Shop<impl Fixture>) {
    let shop = shop.keeping(DAY);
    shop.set_clock(day(0)).await;
    shop.ledger.void(&key("K1")).await.unwrap();

    shop.set_clock(day(9)).await;
    shop.order(&key("K1")).await.is("voided");
    let found = shop.lookup(&key("K1")).await;
    assert_eq!(
        (found.state, found.created_at, found.expires_at),
        (State::Voided, Some(day(0)), None)
    );
    shop.rows().await.are(&[], 1);
}

async fn a_void_after_the_request_reports_it_and_undoes_nothing(shop: Shop<impl Fixture>) {
    let id = key("K1");
    shop.set_clock(day(0)).await;
    let number = shop.keeping(DAY).place(&id).await;
    let found = shop.ledger.void(&id).await.unwrap();
    assert_eq!((found.state, found.value().unwrap()), (State::Completed, Some(number)));
    assert_eq!(shop.order(&id).await.replay(), number);

    shop.set_clock(day(1)).await;
    assert_eq!(shop.ledger.void(&id).await.unwrap().state, State::Expired);
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    shop.rows().await.are(&[number], 1);
}

async fn a_waiting_void_loses_to_an_attempt_that_commits(shop: Shop<impl Fixture>) {
    let mut numbers = Vec::new();
    for (support, id) in [(shop.another().await, key("K1")), (shop.clone(), key("K2"))] {
        let open = shop.uncommitted(&id).await;
        let mut void = pin!(support.ledger.void(&id));
        assert!(ends_at_once(void.as_mut()).await.is_none(), "expected the void to wait");
        let number = open.commit().await.first();

        let found = void.await.unwrap();
        assert_eq!((found.state, found.value().unwrap()), (State::Completed, Some(number)));
        numbers.push(number);
    }
    shop.rows().await.are(&numbers, 2);
}

async fn a_waiting_void_wins_over_an_attempt_that_rolls_back(shop: Shop<impl Fixture>) {
    let (support, id) = (shop.another().await, key("K1"));
    let open = shop.uncommitted(&id).await;
    let mut void = pin!(support.ledger.void(&id));
    assert!(ends_at_once(void.as_mut()).await.is_none(), "expected the void to wait");
    drop(open);

    assert_eq!(void.await.unwrap().state, State::Voided);
    shop.order(&id).await.is("voided");
    shop.rows().await.are(&[], 1);
}

async fn a_void_whose_wait_runs_out_settles_nothing<F: Fixture>(shop: Shop<F>) {
    let support = shop.another().await.with(|ledger| ledger.with_wait(Duration::ZERO));
    let open = shop.uncommitted(&key("K1")).await;
    let error = support.ledger.void(&key("K1")).await.unwrap_err();
    // A loaded machine alone can make a store busy for so short a wait.
    assert!([Shop::<F>::BUSY, "store_busy"].contains(&error.code()), "{error}");
    drop(open);
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_void_raced_against_the_attempt_has_one_winner(shop: Shop<impl Fixture>) {
    let (support, mut numbers) = (shop.another().await, Vec::new());
    for round in 0..20 {
        let id = key(&format!("K{round}"));
        // The one that is polled first has a head start, so they take turns at that.
        let (answer, found) = if round % 2 == 0 {
            join(shop.order(&id), support.ledger.void(&id)).await
        } else {
            let (found, answer) = join(support.ledger.void(&id), shop.order(&id)).await;
            (answer, found)
        };
        let found = found.unwrap();
        if found.state == State::Voided {
            answer.is("voided");
        } else {
            numbers.push(answer.first());
            assert_eq!(found.value().unwrap(), numbers.last().copied());
        }
    }
    shop.rows().await.are(&numbers, 20);
}
