//! Attempts that overlap make one order, and none waits for longer than it asked to.

use std::pin::pin;

use futures_util::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::prelude::*;

cases!(required concurrency for Fixture {
    many_attempts_in_one_process_give_one_order,
    distinct_keys_at_once_each_make_an_order,
    a_short_wait_is_not_rounded_up,
    the_wait_runs_out,
    zero_wait_turns_a_duplicate_away,
    a_duplicate_in_the_same_process_is_in_progress,
    another_key_waits_only_for_a_single_writer,
    reading_waits_on_no_writer,
    a_replay_waits_on_no_writer,
    replays_at_once_with_zero_wait_all_replay,
} in [execute, begin, execute_in, execute_batch] {
    many_attempts_give_one_first_answer_and_one_order,
    a_waiter_gets_the_first_answer,
    one_waiter_takes_over_when_the_first_rolls_back,
} in [execute, begin, execute_batch] {
    more_keys_at_once_than_connections_each_make_an_order,
    a_frozen_attempt_loses_its_key_at_the_hold_limit needs HoldLimit,
});

/// Asserts one first answer, and replays of it. Gives the order's number.
#[track_caller]
fn one_first(mut answers: Vec<Answer>) -> i64 {
    answers.sort_by_key(|answer| answer.kind() == "first");
    let number = answers.pop().unwrap().first();
    for answer in answers {
        assert_eq!(answer.replay(), number);
    }
    number
}

async fn many_attempts_give_one_first_answer_and_one_order(shop: Shop<impl Fixture>) {
    let mut numbers = Vec::new();
    for name in ["K1", "K2", "K3"] {
        numbers.push(one_first(shop.race(vec![(key(name), QUANTITY); 8]).await));
    }
    shop.rows().await.are(&numbers, 3);
}

async fn many_attempts_in_one_process_give_one_order(shop: Shop<impl Fixture>) {
    let tasks = (0..50).map(|_| shop.clone());
    let tasks = tasks.map(|shop| tokio::spawn(async move { shop.order(&key("K1")).await }));
    let number = one_first(try_join_all(tasks).await.unwrap());
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[number], 1);
}

async fn distinct_keys_at_once_each_make_an_order(shop: Shop<impl Fixture>) {
    let answers = shop.race((0..8).map(|n| (key(&format!("K{n}")), QUANTITY))).await;
    let numbers: Vec<_> = answers.into_iter().map(|answer| answer.first()).collect();
    shop.rows().await.are(&numbers, 8);
}

/// A request that needs a second connection while it has its first leaves them all waiting.
async fn more_keys_at_once_than_connections_each_make_an_order(shop: Shop<impl Fixture>) {
    let orders = (0..40).map(async |number| {
        let id = key(&format!("K{number}"));
        let mut answer = shop.order(&id).await;
        for _ in 0..RETRIES {
            if aborted(&answer) {
                answer = shop.order(&id).await;
            }
        }
        answer
    });
    let numbers = Vec::from_iter(join_all(orders).await.into_iter().map(|answer| answer.first()));
    shop.rows().await.are(&numbers, 40);
}

async fn a_frozen_attempt_loses_its_key_at_the_hold_limit(shop: Shop<impl Fixture>) {
    let (other, id) = (shop.another().await, key("K1"));
    // On a busy machine the limit can pass before the handler has written, so it grows.
    for limit in (0..7).map(|doublings| MOMENT * (1 << doublings)) {
        let (strict, gate) = (shop.with(|it| it.with_hold_limit(limit)), Arc::<Gate>::default());
        let mut frozen = pin!(strict.order_with(&id, [Write, Pause(gate.clone())]));
        tokio::select! {
            _ = &mut frozen => continue,
            () = gate.reached.notified() => {}
        }
        // Nothing polls the frozen attempt now, so the ledger's own timer cannot end it.
        let number = other.order(&id).await.first();
        assert_eq!(
            shop.order(&id).await.replay(),
            number,
            "the frozen attempt kept its turn in memory"
        );
        gate.opened.notify_one();
        frozen.await.is("held_too_long");
        return shop.rows().await.are(&[number], 1);
    }
    panic!("no handler wrote within its hold limit");
}

async fn a_waiter_gets_the_first_answer(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let open = shop.pause(&key("K1")).await;
    let waiter = other.waiter(&key("K1"), QUANTITY).await;
    shop.rows().await.are(&[], 0);
    let number = open.finish().await.first();

    assert_eq!(waiter.await.unwrap().replay(), number);
    assert_eq!(shop.writes(), 1);
    shop.rows().await.are(&[number], 1);
}

async fn one_waiter_takes_over_when_the_first_rolls_back(shop: Shop<impl Fixture>) {
    let (shops, id) = ([shop.another().await, shop.another().await, shop.clone()], key("K1"));
    let open = shop.pause(&id).await;
    let waiters = join_all(shops.iter().map(|shop| shop.waiter(&id, QUANTITY))).await;
    open.abandon().await;

    let number = one_first(try_join_all(waiters).await.unwrap());
    assert_eq!(shop.writes(), 2);
    shop.rows().await.are(&[number], 1);
}

/// While `shop` has claimed a key, `duplicate` gets `expected` after `wait`. Later it gets the replay.
#[track_caller]
fn assert_turned_away<F: Fixture>(
    [shop, duplicate]: [&Shop<F>; 2],
    wait: Duration,
    expected: &str,
) -> impl Future<Output = ()> {
    step(async move {
        let open = shop.uncommitted(&key("K1")).await;
        let asked = Instant::now();
        let answer = duplicate.order_within(wait, &key("K1"), expected).await;
        assert!(answer.error().is_some_and(idem_core::Error::is_retryable));
        // A database may round the wait down.
        assert!(asked.elapsed() >= wait * 9 / 10, "the duplicate did not get its whole wait");
        shop.rows().await.are(&[], 0);

        let number = open.commit().await.first();
        assert_eq!(duplicate.order(&key("K1")).await.replay(), number);
        let next = duplicate.order(&key("K2")).await.first();
        shop.rows().await.are(&[number, next], 2);
    })
}

async fn the_wait_runs_out<F: Fixture>(shop: Shop<F>) {
    assert_turned_away([&shop, &shop.another().await], MOMENT, Shop::<F>::BUSY).await;
}

/// A busy machine can only make a wait longer, so the shortest of many shows how long the store waits.
async fn a_short_wait_is_not_rounded_up<F: Fixture>(shop: Shop<F>) {
    let (other, id) = (shop.another().await, key("K1"));
    let hurried = other.with(|ledger| ledger.with_wait(100 * MILLISECOND));
    let open = shop.uncommitted(&id).await;
    let (mut shortest, bound) = (Duration::MAX, 900 * MILLISECOND);
    for _ in 0..8 {
        let asked = Instant::now();
        if hurried.order(&id).await.kind() == Shop::<F>::BUSY {
            shortest = shortest.min(asked.elapsed());
        }
        if shortest < bound {
            break;
        }
    }
    assert!(shortest < bound, "a wait of 100 ms took at least {shortest:?}");
    let number = open.commit().await.first();
    shop.rows().await.are(&[number], 1);
}

async fn zero_wait_turns_a_duplicate_away<F: Fixture>(shop: Shop<F>) {
    assert_turned_away([&shop, &shop.another().await], Duration::ZERO, Shop::<F>::BUSY).await;
}

async fn a_duplicate_in_the_same_process_is_in_progress(shop: Shop<impl Fixture>) {
    assert_turned_away([&shop, &shop], MOMENT, "in_progress").await;
}

async fn another_key_waits_only_for_a_single_writer<F: Fixture>(shop: Shop<F>) {
    let other = shop.another().await;
    let open = shop.uncommitted(&key("K1")).await;
    let expected = if F::Store::SINGLE_WRITER { "store_busy" } else { "first" };
    let mut numbers = Vec::new();
    // An id that differs in any one part is another request, for locks too.
    for (shop, parts) in [
        (&shop, ["A7", "", "create_order", "K2"]),
        (&other, ["A8", "", "create_order", "K1"]),
        (&other, ["A7", "u1", "create_order", "K1"]),
        (&other, ["A7", "", "cancel_order", "K1"]),
    ] {
        let answer = shop.order_within(Duration::ZERO, &id(parts), expected).await;
        numbers.extend(answer.map(|outcome| outcome.value));
    }
    drop(open);
    shop.rows().await.are(&numbers, numbers.len());
}

async fn reading_waits_on_no_writer(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let done = shop.order(&key("K1")).await.first();
    let open = shop.uncommitted(&key("K2")).await;
    for reader in [&shop, &other] {
        assert!(reader.read(&key("K1")).await.record.is_some());
        assert!(reader.read(&key("K2")).await.record.is_none(), "an open claim was read");
    }
    let number = open.commit().await.first();
    shop.rows().await.are(&[done, number], 2);
}

async fn a_replay_waits_on_no_writer(shop: Shop<impl Fixture>) {
    let other = shop.another().await;
    let done = shop.order(&key("K1")).await.first();
    let open = shop.uncommitted(&key("K2")).await;
    for retrier in [&shop, &other] {
        assert_eq!(retrier.order(&key("K1")).await.replay(), done);
    }
    drop(open);
    shop.rows().await.are(&[done], 1);
}

/// A replay that takes the key's lock must not make another replay look like a duplicate in flight.
async fn replays_at_once_with_zero_wait_all_replay(shop: Shop<impl Fixture>) {
    let number = shop.order(&key("K1")).await.first();
    let shops = join_all((0..4).map(|_| shop.another())).await;
    let tasks = shops.iter().chain(&shops).cloned().map(|shop| {
        tokio::spawn(async move {
            for _ in 0..25 {
                let answer = shop.order_within(Duration::ZERO, &key("K1"), "replay").await;
                assert_eq!(answer.replay(), number);
            }
        })
    });
    try_join_all(tasks).await.unwrap();
    shop.rows().await.are(&[number], 1);
}
