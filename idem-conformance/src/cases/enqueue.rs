//! Follow-ups commit with their receipt, or not at all.

use std::task::Poll;

use idem_core::store::{Enqueued, OutboxStore};

use super::prelude::*;
use super::warehouse::*;

cases!(optional enqueue for Fixture<Store: OutboxStore> {
    follow_ups_commit_with_the_receipt_and_show_in_lookup needs Clock,
    a_replay_adds_none,
    an_error_or_a_dropped_attempt_adds_none,
    follow_ups_staged_and_rolled_back_reach_no_later_commit,
    a_failed_receipt_adds_none needs FailedReceipt,
    a_rejected_commit_adds_none needs RejectedCommit,
    a_future_dropped_at_every_await_adds_all_or_none,
    what_cannot_be_stored_is_refused_and_the_rest_commits,
    topics_and_bodies_are_kept_byte_for_byte,
});

#[track_caller]
fn assert_none(shop: &Shop<impl Outbox>) -> impl Future<Output = ()> {
    step(async move {
        assert_eq!(
            shop.ledger.follow_ups(None, None, 10).await.unwrap(),
            [],
            "a follow-up was left"
        );
        shop.assert_nothing_happened(&key("K1")).await;
        shop.lease("pick", []).await;
    })
}

async fn follow_ups_commit_with_the_receipt_and_show_in_lookup(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    let (other, open) = (shop.another().await, shop.uncommitted(&key("K1")).await);
    open.attempt.enqueue("ship", "first").unwrap();
    open.attempt.enqueue("pick", "second").unwrap();
    assert_eq!(other.ledger.backlog().await.unwrap(), []);
    let number = open.commit().await.first();

    let found = other.lookup(&key("K1")).await;
    assert_eq!((found.state, found.value().unwrap()), (State::Completed, Some(number)));
    let expected = |position: usize, topic: &str, due_at| {
        let id = found.follow_ups[position].id.clone();
        let mut expected = FollowUp::new(id, key("K1"), topic.into(), day(0));
        expected.due_at = due_at;
        expected
    };
    assert_eq!(found.follow_ups, [expected(0, "ship", Some(day(0))), expected(1, "pick", None)]);
    assert_ne!(found.follow_ups[0].id, found.follow_ups[1].id);
    for parts in [["B2", "", "create_order", "K1"], ["A7", "u1", "create_order", "K1"]] {
        shop.order(&id(parts)).await.first();
        assert_eq!(shop.lookup(&id(parts)).await.follow_ups, [], "another id's follow-ups");
    }
}

async fn a_replay_adds_none(shop: Shop<impl Outbox>) {
    let (stored, id) = (shop.enqueue("K1", &["pick"]).await, key("K1"));
    let shop = shop.reopen().await;
    shop.order_then(&id, async |tx, n| Ok(tx.enqueue("pick", "again").map(|()| n)?)).await.replay();
    assert_eq!(shop.follow_ups("K1").await, stored);
    shop.lease("pick", ["K1/0"]).await;
    shop.rows().await.are(&[1], 1);
}

async fn an_error_or_a_dropped_attempt_adds_none(shop: Shop<impl Outbox>) {
    let id = key("K1");
    let failing = shop.order_then::<i64>(&id, async |tx, _| {
        tx.enqueue("pick", "failed")?;
        Err("out of stock".into())
    });
    failing.await.is(HANDLER_ERROR);
    shop.uncommitted(&id).await.attempt.enqueue("pick", "dropped").unwrap();
    assert_none(&shop).await;
}

async fn follow_ups_staged_and_rolled_back_reach_no_later_commit<F: Outbox>(shop: Shop<F>) {
    let follow_up = || Enqueued::new(uuid(day(0)), "pick".into(), b"0".to_vec());
    let stage = |transaction: &mut _| F::Store::stage_follow_ups(transaction, vec![follow_up()]);
    for reading in shop.commit_after_abandoning(stage).await {
        assert_eq!(reading.extras.follow_ups, [], "a follow-up that was rolled back is stored");
    }
    shop.lease("pick", []).await;
}

#[track_caller]
fn adds_none_after(fault: Fault, shop: Shop<impl Outbox>) -> impl Future<Output = ()> {
    step(async move {
        let mut open = shop.uncommitted(&key("K1")).await;
        open.attempt.enqueue("pick", "doomed").unwrap();
        shop.inject(&mut open.attempt, fault).await;
        open.commit().await.is("commit_rejected");
        assert_none(&shop).await;
    })
}

async fn a_failed_receipt_adds_none(shop: Shop<impl Outbox>) {
    adds_none_after(Fault::FailReceipt, shop).await;
}

async fn a_rejected_commit_adds_none(shop: Shop<impl Outbox>) {
    adds_none_after(Fault::RejectCommit, shop).await;
}

async fn a_future_dropped_at_every_await_adds_all_or_none(shop: Shop<impl Outbox>) {
    for polls in 1.. {
        let (id, mut left) = (key(&format!("K{polls}")), polls);
        let order = || {
            shop.order_then(&id, async |tx, number| {
                tx.enqueue("pick", &number)?;
                tokio::task::yield_now().await;
                tx.enqueue("ship", &number)?;
                Ok(number)
            })
        };
        let mut first = Box::pin(order());
        let cut_short = std::future::poll_fn(move |context| {
            left -= 1;
            match first.as_mut().poll(context) {
                Poll::Pending if left == 0 => Poll::Ready(false),
                poll => poll.map(|_| true),
            }
        });
        let finished = cut_short.await;

        let number = order().await.one_of(&["first", "replay"]).unwrap().value;
        assert_eq!(
            shop.deliveries(id.key()).await,
            [Pending; 2],
            "the wrong follow-ups are stored"
        );
        let leased = shop.lease_up_to("pick", 10).await;
        assert!(leased.iter().map(|leased| &leased.body).eq([number.to_string().as_bytes()]));
        if finished {
            return assert!(polls > 1, "no future was dropped");
        }
    }
}

async fn what_cannot_be_stored_is_refused_and_the_rest_commits(shop: Shop<impl Outbox>) {
    let open = shop.with(|ledger| ledger.with_size_limit(100)).uncommitted(&key("K1")).await;
    let tx = &open.attempt;
    assert_eq!(tx.enqueue("pick", &"x".repeat(99)).unwrap_err().code(), "too_large");
    let unstorable = |refused| matches!(refused, Err(idem_core::Error::Unstorable { .. }));
    for number in [f64::NAN, f64::INFINITY] {
        assert!(unstorable(tx.enqueue("pick", &[Some(number)])));
    }
    for topic in ["", "a\0b", "a\nb", &"t".repeat(256)] {
        assert!(unstorable(tx.enqueue(topic, "body")), "{topic:?}");
    }
    tx.enqueue("pick", &"x".repeat(98)).unwrap();
    open.commit().await.first();
    assert_eq!(shop.deliveries("K1").await, [Pending]);
    shop.lease("pick", [&"x".repeat(98)]).await;
}

async fn topics_and_bodies_are_kept_byte_for_byte(shop: Shop<impl Outbox>) {
    let (long, large) = ("é".repeat(127), "x".repeat(1 << 20));
    let pairs = [("NULL", ""), ("{\"a\",'b'}\\ %", "\0\\u0000"), (&long, &large)];
    let open = shop.uncommitted(&key("K1")).await;
    for (topic, text) in pairs {
        open.attempt.enqueue(topic, text).unwrap();
    }
    open.commit().await.first();
    for (topic, text) in pairs {
        let [leased] = shop.lease(topic, [text]).await;
        assert!(shop.settle(&leased, Delivered).await);
    }
}
