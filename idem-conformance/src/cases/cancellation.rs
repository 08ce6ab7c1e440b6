//! A future dropped at any await leaves all of its request, or none.

use super::prelude::*;

cases!(required cancellation for Fixture {} in [execute, begin, execute_in, execute_batch] {
    a_future_dropped_at_every_await_leaves_all_or_nothing,
    a_replay_dropped_at_every_await_changes_nothing,
    a_dropped_waiter_does_not_take_the_key,
} in [execute, begin, execute_batch] {
    dropped_futures_reach_both_sides_of_the_commit needs AwaitedCommit,
});

/// The usual order, whose call is dropped after this many polls.
fn dropped(id: &RequestId, polls: usize, when: When) -> Order {
    Order { dropped: Some((polls, when)), ..Order::new(id, [Write, Yield]) }
}

/// What became of the futures that were dropped after their write.
#[derive(Default)]
struct Drops {
    orders: Vec<i64>,
    rolled_back: usize,
    committed: usize,
}

impl Drops {
    /// Drops an order after one poll, another after two, and so on until one finishes.
    #[track_caller]
    fn sweep(&mut self, shop: &Shop<impl Fixture>, when: When) -> impl Future<Output = ()> {
        step(async move {
            for polls in 1.. {
                let (id, before) = (key(&format!("K{}", self.orders.len())), shop.writes());
                let answer = shop.send(dropped(&id, polls, when)).await;
                let finished = answer.one_of(&["first", "dropped"]).ok();
                let written = Some(shop.writes()).filter(|&number| number > before);

                // The retry waits for a commit or a rollback that is still under way.
                let retry = shop.order(&id).await.one_of(&["first", "replay"]).unwrap();
                assert!(
                    !retry.replayed || Some(retry.value) == written,
                    "the wrong answer replayed"
                );
                self.orders.push(retry.value);
                shop.rows().await.are(&self.orders, self.orders.len());
                shop.assert_follow_ups(&id).await;

                match (finished, written) {
                    (Some(_), _) => return assert!(retry.replayed, "a finished order ran again"),
                    (None, Some(_)) if retry.replayed => self.committed += 1,
                    (None, Some(_)) => self.rolled_back += 1,
                    (None, None) => {}
                }
            }
        })
    }
}

async fn a_future_dropped_at_every_await_leaves_all_or_nothing(shop: Shop<impl Fixture>) {
    let mut drops = Drops::default();
    // How many polls a request takes varies from one to the next, so one sweep can miss an await.
    for when in [When::AtOnce, When::OnceWoken].repeat(3) {
        drops.sweep(&shop, when).await;
    }
    assert!(drops.rolled_back > 0, "no drop undid a write");
}

async fn dropped_futures_reach_both_sides_of_the_commit(shop: Shop<impl Fixture>) {
    let mut drops = Drops::default();
    for _ in 0..50 {
        drops.sweep(&shop, When::OnceWoken).await;
        if drops.rolled_back > 0 && drops.committed > 0 {
            return;
        }
    }
    let Drops { rolled_back, committed, .. } = drops;
    panic!("{rolled_back} drops rolled back and {committed} committed; see AwaitedCommit");
}

async fn a_replay_dropped_at_every_await_changes_nothing(shop: Shop<impl Fixture>) {
    let id = key("K1");
    let number = shop.order(&id).await.first();
    for when in [When::AtOnce, When::OnceWoken] {
        for polls in 1.. {
            let answer = shop.send(dropped(&id, polls, when)).await.one_of(&["replay", "dropped"]);
            let reading = drop_after(polls, when, shop.read(&id)).await;
            assert_eq!(shop.order(&id).await.replay(), number);
            if let (Ok(answer), Some(reading)) = (answer, reading) {
                assert_eq!((answer.value, reading.record.is_some()), (number, true));
                break;
            }
        }
    }
    let next = shop.order(&key("K2")).await.first();
    shop.rows().await.are(&[number, next], 2);
}

async fn a_dropped_waiter_does_not_take_the_key(shop: Shop<impl Fixture>) {
    let (other, id) = (shop.another().await, key("K1"));
    let open = shop.pause(&id).await;
    let waiter = other.waiter(&id, QUANTITY).await;
    waiter.abort();
    assert!(waiter.await.is_err_and(|error| error.is_cancelled()));
    open.abandon().await;

    let number = shop.order(&id).await.first();
    assert_eq!(other.order(&id).await.replay(), number);
    let next = other.order(&key("K2")).await.first();
    shop.rows().await.are(&[number, next], 2);
}
