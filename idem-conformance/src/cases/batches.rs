//! A batch answers each request as `execute` would, and commits whole or not at all.

use std::future::ready;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join;
use idem_core::{Error, Outcome};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::task::yield_now;

use super::prelude::*;
use super::warehouse::{Schedule, line};

cases!(optional batches for BatchFixture {
    only_new_requests_are_handled_and_answers_keep_their_order,
    the_handler_is_not_called_if_nothing_is_new,
    a_repeat_inside_a_batch_is_a_replay_or_a_mismatch,
    a_mismatched_or_invalid_request_fails_only_itself,
    an_expired_request_fails_only_itself needs Clock,
    a_handler_that_miscounts_stores_nothing,
    a_batch_dropped_at_any_await_stores_all_or_nothing,
    each_part_of_an_id_counts,
    ten_thousand_requests_are_taken_and_no_more,
    too_many_bytes_are_refused,
    overlapping_batches_in_opposite_orders_do_not_deadlock,
    a_batch_waits_for_execute,
    execute_waits_for_a_batch,
    each_request_has_its_own_reference_and_follow_ups,
    a_batch_joins_a_line_in_the_order_given needs Clock,
});

type Answers = Result<Vec<std::result::Result<Outcome<i64>, Error>>>;

/// The usual order under each of these keys.
pub(super) fn usual<const N: usize>(keys: [&str; N]) -> [(RequestId, u32); N] {
    keys.map(|name| (key(name), QUANTITY))
}

/// Asserts the [kind](Expect::kind) of each answer. Gives the numbers of those that succeeded.
#[track_caller]
pub(super) fn assert_kinds<const N: usize>(answers: Answers, kinds: [&str; N]) -> Vec<i64> {
    let answers = answers.expect("the whole batch failed").into_iter();
    let answers: Vec<Answer> = answers.map(|answer| Ok(answer?)).collect();
    assert_eq!(Vec::from_iter(answers.iter().map(Expect::kind)), kinds, "the wrong answers");
    answers.into_iter().flatten().map(|outcome| outcome.value).collect()
}

/// Asserts that the batch failed as a whole, in this way.
#[track_caller]
fn assert_fails(answers: Answers, kind: &str) {
    let failure: Answer = Err(answers.expect_err("the batch did not fail"));
    failure.is(kind);
}

impl<F: BatchFixture> Shop<F> {
    /// [Places](Self::place) each new order, with two follow-ups. The handler ends with `rest`,
    /// which gives how many results to return, if not one for each.
    async fn batch_then<P: Serialize + Sync>(
        &self,
        requests: &[(RequestId, P)],
        rest: impl Future<Output = Result<Option<usize>>> + Send,
    ) -> Answers {
        let batch = self.ledger.execute_batch(requests, async move |tx, fresh| {
            let mut numbers = Vec::new();
            for request in fresh {
                assert_eq!(request.id, &requests[request.index].0, "the wrong index");
                let number = self.next_number();
                F::insert_in_batch(tx, number).await?;
                request.set_reference(format!("order/{number}"))?;
                request.enqueue("pick", request.id.key())?;
                request.enqueue("ship", request.id.key())?;
                numbers.push(number);
            }
            numbers.resize(rest.await?.unwrap_or(fresh.len()), 0);
            Ok(numbers)
        });
        batch.await
    }

    pub(super) async fn batch<P: Serialize + Sync>(&self, requests: &[(RequestId, P)]) -> Answers {
        self.batch_then(requests, ready(Ok(None))).await
    }
}

async fn only_new_requests_are_handled_and_answers_keep_their_order(shop: Shop<impl BatchFixture>) {
    shop.order(&key("K2")).await.first();
    let requests = usual(["K4", "K2", "K1", "K3"]);
    let numbers = assert_kinds(shop.batch(&requests).await, ["first", "replay", "first", "first"]);
    assert_eq!(numbers, [2, 1, 3, 4], "the handler got them in another order");

    let shop = shop.reopen().await;
    for ((id, _), number) in requests.iter().zip(&numbers) {
        assert_eq!(shop.order(id).await.replay(), *number);
    }
    shop.rows().await.are(&numbers, 4);
}

async fn the_handler_is_not_called_if_nothing_is_new(shop: Shop<impl BatchFixture>) {
    let called = || ready(Err("the handler was called".into()));
    assert_kinds(shop.batch_then(&usual([]), called()).await, []);
    let requests = usual(["K2", "K1"]);
    let numbers = assert_kinds(shop.batch(&requests).await, ["first"; 2]);
    assert_eq!(assert_kinds(shop.batch_then(&requests, called()).await, ["replay"; 2]), numbers);
    shop.rows().await.are(&numbers, 2);
}

async fn a_repeat_inside_a_batch_is_a_replay_or_a_mismatch(shop: Shop<impl BatchFixture>) {
    let requests = [("K1", 5), ("K2", 5), ("K1", 6), ("K1", 5)].map(|(name, n)| (key(name), n));
    for new in ["first", "replay"] {
        let kinds = [new, new, "request_key_reused", "replay"];
        assert_eq!(assert_kinds(shop.batch(&requests).await, kinds), [1, 2, 1]);
    }
    shop.rows().await.are(&[1, 2], 2);
}

async fn a_mismatched_or_invalid_request_fails_only_itself(shop: Shop<impl BatchFixture>) {
    shop.order(&key("K1")).await.first();
    shop.ledger.void(&key("K4")).await.unwrap();
    let requests = [("K1", 6.0), ("K2", f64::NAN), ("K3", 5.0), ("K4", 5.0)];
    let answers = shop.batch(&requests.map(|(name, quantity)| (key(name), quantity))).await;
    assert_kinds(answers, ["request_key_reused", "invalid_payload", "first", "voided"]);
    assert_eq!(shop.order(&key("K1")).await.replay(), 1);
    shop.rows().await.are(&[1, 2], 3);
}

async fn an_expired_request_fails_only_itself(shop: Shop<impl BatchFixture>) {
    let shop = shop.keeping(DAY).with(|ledger| ledger.with_retention_for("pay", None));
    let [brief, lasting] = ["create_order", "pay"].map(|op| (id(["A7", "", op, "K1"]), QUANTITY));
    let requests = [brief, lasting, (key("K2"), QUANTITY)];
    shop.set_clock(day(0)).await;
    assert_kinds(shop.batch(&requests[..2]).await, ["first"; 2]);
    assert_eq!(shop.contents(&key("K1")).await, [true; 3], "the payload was not kept");

    shop.set_clock(day(1)).await;
    assert_kinds(shop.batch(&requests).await, ["expired", "replay", "first"]);
    shop.assert_expired(&key("K1"), 1, [day(0), day(1)]).await;
    shop.rows().await.are(&[1, 2, 3], 3);
}

async fn a_handler_that_miscounts_stores_nothing(shop: Shop<impl BatchFixture>) {
    let requests = usual(["K1", "K2"]);
    for results in [0, 1, 3] {
        assert_fails(shop.batch_then(&requests, ready(Ok(Some(results)))).await, "unstorable");
    }
    shop.assert_nothing_happened(&key("K2")).await;
    shop.lease("pick", []).await;
}

async fn a_batch_dropped_at_any_await_stores_all_or_nothing(shop: Shop<impl BatchFixture>) {
    let mut orders = Vec::new();
    for when in [When::AtOnce, When::OnceWoken] {
        for polls in 1.. {
            let requests = usual([&format!("A{}", orders.len()), &format!("B{}", orders.len())]);
            let batch = shop.batch_then(&requests, yield_now().map(|()| Ok(None)));
            let finished = drop_after(polls, when, batch).await.is_some();

            // The retry waits for a commit or a rollback that is still under way.
            let retry = shop.batch(&requests).await;
            let stored = finished || matches!(retry.as_deref(), Ok([Ok(one), _]) if one.replayed);
            orders.extend(assert_kinds(retry, [if stored { "replay" } else { "first" }; 2]));
            shop.rows().await.are(&orders, orders.len());
            if finished {
                break;
            }
        }
    }
}

async fn each_part_of_an_id_counts(shop: Shop<impl BatchFixture>) {
    let requests = [
        ["b2", "", "create_order", "K1"],
        ["A7", "u1", "create_order", "K1"],
        ["A7", "", "pay", "K1"],
        ["B2", "", "create_order", "K1"],
        ["A7", "", "create_order", "K1"],
        ["NULL", "", "create_order", "{\"a\",'b'}\\"],
    ];
    let requests = requests.map(|parts| (id(parts), QUANTITY));
    let numbers = assert_kinds(shop.batch(&requests).await, ["first"; 6]);
    assert_eq!(assert_kinds(shop.batch(&requests).await, ["replay"; 6]), numbers);
    for ((id, _), number) in requests.iter().zip(&numbers) {
        assert_eq!(shop.order(id).await.replay(), *number);
    }
    shop.rows().await.are(&numbers, 6);
}

async fn ten_thousand_requests_are_taken_and_no_more(shop: Shop<impl BatchFixture>) {
    let requests = Vec::from_iter((0..=10_000).map(|n| (key(&format!("K{n}")), QUANTITY)));
    assert_fails(shop.batch(&requests).await, "invalid_argument");
    shop.rows().await.are(&[], 0);

    let batch = shop.ledger.execute_batch(&requests[..10_000], async |_, fresh| {
        Ok(fresh.iter().map(|request| request.index as i64).collect())
    });
    let numbers = assert_kinds(batch.await, ["first"; 10_000]);
    assert!(numbers.into_iter().eq(0..10_000), "the wrong answers");
    assert_eq!(shop.order(&key("K9999")).await.replay(), 9_999);
    shop.rows().await.are(&[], 10_000);
}

async fn too_many_bytes_are_refused(shop: Shop<impl BatchFixture>) {
    let shop = shop.with(|ledger| ledger.with_size_limit(100));
    let requests = Vec::from_iter((0..9).map(|n| (key(&format!("K{n}")), "x".repeat(98))));
    assert_fails(shop.batch(&requests).await, "too_large");
    shop.rows().await.are(&[], 0);
    let numbers = assert_kinds(shop.batch(&requests[..8]).await, ["first"; 8]);
    shop.rows().await.are(&numbers, 8);
}

/// If each batch locked its keys in the order given, it would take its first, and wait at the middle
/// one. Whichever got that would then need the other's first key, and they would deadlock.
async fn overlapping_batches_in_opposite_orders_do_not_deadlock(shop: Shop<impl BatchFixture>) {
    let (one, other) = (shop.another().await, shop.another().await);
    let (up, down) = (usual(["K1", "K2", "K3"]), usual(["K3", "K2", "K1"]));
    let middle = shop.uncommitted(&key("K2")).await;
    let mut both = pin!(join(one.batch(&up), other.batch(&down)));
    assert!(ends_at_once(both.as_mut()).await.is_none(), "the batches did not wait");
    drop(middle);

    let (up, down) = both.await;
    let up_lost = matches!(up.as_deref(), Ok([Ok(first), ..]) if first.replayed);
    let (winner, loser) = if up_lost { (down, up) } else { (up, down) };
    let numbers = assert_kinds(winner, ["first"; 3]);
    assert!(assert_kinds(loser, ["replay"; 3]).iter().rev().eq(&numbers), "the wrong answers");
    shop.rows().await.are(&numbers, 3);
}

async fn a_batch_waits_for_execute(shop: Shop<impl BatchFixture>) {
    let (other, requests) = (shop.another().await, usual(["K1", "K2", "K3"]));
    let open = shop.uncommitted(&key("K2")).await;
    let mut batch = pin!(other.batch(&requests));
    assert!(ends_at_once(batch.as_mut()).await.is_none(), "the batch did not wait");
    open.commit().await.first();

    assert_eq!(assert_kinds(batch.await, ["first", "replay", "first"]), [2, 1, 3]);
    shop.rows().await.are(&[1, 2, 3], 3);
}

async fn execute_waits_for_a_batch(shop: Shop<impl BatchFixture>) {
    let (other, requests) = (shop.another().await, usual(["K1", "K2"]));
    let (written, waiting) = (Notify::new(), Notify::new());
    let batch = shop.batch_then(&requests, async {
        written.notify_one();
        waiting.notified().await;
        Ok(None)
    });
    let duplicate = async {
        written.notified().await;
        let waiter = other.waiter(&key("K2"), QUANTITY).await;
        waiting.notify_one();
        waiter.await.unwrap()
    };
    let (answers, duplicate) = join(batch, duplicate).await;
    let numbers = assert_kinds(answers, ["first"; 2]);
    assert_eq!(duplicate.replay(), numbers[1]);
    shop.rows().await.are(&numbers, 2);
}

async fn each_request_has_its_own_reference_and_follow_ups(shop: Shop<impl BatchFixture>) {
    shop.order(&key("K2")).await.first();
    let answers = shop.batch(&usual(["K3", "K2", "K1", "K3"])).await;
    assert_kinds(answers, ["first", "replay", "first", "replay"]);

    for (name, number) in [("K3", 2), ("K1", 3)] {
        let found = shop.lookup(&key(name)).await;
        assert_eq!(found.reference, Some(format!("order/{number}")), "the wrong reference");
        let topics = Vec::from_iter(found.follow_ups.iter().map(|follow_up| &*follow_up.topic));
        assert_eq!(topics, ["pick", "ship"], "the wrong follow-ups are stored");
    }
    shop.lease("ship", []).await;
    for leased in shop.lease("pick", ["K1", "K3"]).await {
        assert_eq!(leased.follow_up.request.key(), super::warehouse::body(&leased));
    }
    shop.rows().await.are(&[1, 2, 3], 3);
}

async fn a_batch_joins_a_line_in_the_order_given(shop: Shop<impl BatchFixture>) {
    shop.set_clock(day(0)).await;
    let mut requests = usual(["K3", "B1", "K1", "K2"]);
    requests[1].0 = id(["B2", "", "create_order", "B1"]);
    let batch = shop.ledger.execute_batch(&requests, async move |_, fresh| {
        for request in fresh {
            let name = request.id.key();
            request.enqueue_with("mail", name, Schedule::after(DAY))?;
            request.enqueue_with(if name == "B1" { "ship" } else { "pick" }, name, line("L"))?;
            request.enqueue("ship", "own")?;
        }
        Ok::<_, Error>(vec![(); fresh.len()])
    });
    batch.await.unwrap();
    shop.lease("ship", ["B1", "own", "own", "own", "own"]).await;
    shop.deliver_in_turn(&["K3", "K1", "K2"]).await;
    shop.lease("mail", []).await;
    shop.set_clock(day(1)).await;
    shop.lease("mail", ["B1", "K1", "K2", "K3"]).await;
}
