//! Delayed follow-ups, and named lines across requests.

use futures_util::future::{join, join_all};
use idem_core::store::OutboxStore;
use tokio::task::yield_now;

use super::prelude::*;
use super::warehouse::*;

cases!(optional lines for Fixture<Store: OutboxStore> {
    a_failure_blocks_its_line_and_no_other needs Clock,
    a_dead_follow_up_blocks_its_line_until_it_is_retried_or_skipped,
    each_account_has_its_own_lines_which_its_users_share,
    a_line_is_in_commit_order,
    racing_commits_have_the_same_order_in_both_their_lines,
    a_commit_that_races_the_lines_last_settlement_is_not_stranded,
    a_delayed_follow_up_waits_for_its_time_and_blocks_no_other needs Clock,
    a_delay_in_a_line_counts_from_its_commit needs Clock,
    a_delay_set_while_the_clock_was_ahead_starts_again needs Clock,
    a_bad_schedule_is_refused_and_the_rest_commits,
});

async fn a_failure_blocks_its_line_and_no_other(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    send(&shop, &key("K1"), &[("placed", line("order/17")), ("own", Schedule::now())]).await;
    let [own, placed] = shop.lease("pick", ["own", "placed"]).await;
    assert_eq!(placed.follow_up.line.as_deref(), Some("order/17"));
    assert_stored_as_leased(&shop.follow_ups("K1").await, [&placed, &own]);
    assert!(shop.settle(&placed, Pending).await && shop.settle(&own, Delivered).await);

    send(&shop, &key("K2"), &[("cancelled", line("order/17")), ("other", line("Order/17"))]).await;
    shop.deliver_in_turn(&["other"]).await;
    shop.set_clock(day(1)).await;
    shop.deliver_in_turn(&["placed", "cancelled"]).await;
    send(&shop, &key("K3"), &[("again", line("order/17")), ("last", line("order/17"))]).await;
    shop.deliver_in_turn(&["again", "last"]).await;
}

async fn a_dead_follow_up_blocks_its_line_until_it_is_retried_or_skipped(shop: Shop<impl Outbox>) {
    for name in ["K1", "K2", "K3"] {
        send(&shop, &key(name), &[(name, line("L"))]).await;
    }
    let [dead] = shop.lease("pick", ["K1"]).await;
    assert!(shop.settle(&dead, Dead).await);
    send(&shop, &key("K4"), &[("K4", line("L")), ("other", line("M"))]).await;
    shop.deliver_in_turn(&["other"]).await;
    let behind = shop.follow_ups("K2").await.remove(0).id;
    assert!(!shop.ledger.retry_follow_up(&behind).await.unwrap(), "retried out of turn");
    assert!(!shop.ledger.skip_follow_up(&behind).await.unwrap(), "skipped out of turn");

    assert!(shop.ledger.retry_follow_up(&dead.follow_up.id).await.unwrap());
    let [again] = shop.lease("pick", ["K1"]).await;
    assert!(shop.settle(&again, Dead).await);
    assert!(shop.ledger.skip_follow_up(&dead.follow_up.id).await.unwrap());
    shop.deliver_in_turn(&["K2", "K3", "K4"]).await;
}

async fn each_account_has_its_own_lines_which_its_users_share(shop: Shop<impl Outbox>) {
    for (body, account, user) in
        [("A1", "A7", ""), ("B1", "B2", ""), ("B2", "B2", "u1"), ("A2", "A7", "u1")]
    {
        send(&shop, &id([account, user, body, "K1"]), &[(body, line("L"))]).await;
    }
    let [a, b] = shop.lease("pick", ["A1", "B1"]).await;
    for (first, second) in [(a, "A2"), (b, "B2")] {
        assert!(shop.settle(&first, Delivered).await);
        shop.deliver_in_turn(&[second]).await;
    }
}

async fn a_line_is_in_commit_order<F: Outbox>(shop: Shop<F>) {
    send(&shop, &key("K0"), &[("first", line("L"))]).await;
    let open = shop.uncommitted(&key("K1")).await;
    open.attempt.enqueue_with("pick", "late", line("L")).unwrap();
    // On a single writer, no later request can commit while this one is open.
    if F::Store::SINGLE_WRITER {
        open.commit().await.first();
        return shop.deliver_in_turn(&["first", "late"]).await;
    }
    send(&shop, &key("K2"), &[("early", line("L"))]).await;
    if aborted(&open.commit().await) {
        send(&shop, &key("K1"), &[("late", line("L"))]).await;
    }
    shop.deliver_in_turn(&["first", "early", "late"]).await;
}

async fn racing_commits_have_the_same_order_in_both_their_lines(shop: Shop<impl Outbox>) {
    let shops = [shop.another().await, shop.another().await, shop.another().await];
    let racing = shops.iter().enumerate().map(async |(racer, shop)| {
        for round in 0..3 {
            let name = format!("K{racer}/{round}");
            let mut both = [(&*name, line("L")), (&*name, line("M"))];
            both.rotate_left(racer % 2);
            send(shop, &key(&name), &both).await;
        }
    });
    join_all(racing).await;
    for _ in 0..9 {
        let heads = shop.lease_up_to("pick", 100).await;
        assert!(heads.len() == 2 && heads[0].body == heads[1].body, "the wrong ones were leased");
        for head in &heads {
            assert!(shop.settle(head, Delivered).await);
        }
    }
    assert_eq!(shop.ledger.backlog().await.unwrap(), []);
}

async fn a_commit_that_races_the_lines_last_settlement_is_not_stranded(shop: Shop<impl Outbox>) {
    let pause = async |turns| {
        for _ in 0..turns {
            yield_now().await;
        }
    };
    let relay = shop.another().await;
    for turns in 0..8 {
        send(&shop, &key(&format!("K{turns}")), &[("last", line("L"))]).await;
        let [last] = relay.lease("pick", ["last"]).await;
        let id = key(&format!("L{turns}"));
        let open = shop.uncommitted(&id).await;
        open.attempt.enqueue_with("pick", "new", line("L")).unwrap();
        let committing = async {
            pause(turns).await;
            open.commit().await
        };
        let settling = async {
            pause(3).await;
            relay.settle(&last, Delivered).await
        };
        let (answer, settled) = join(committing, settling).await;
        assert!(settled);
        if aborted(&answer) {
            send(&shop, &id, &[("new", line("L"))]).await;
        }
        shop.deliver_in_turn(&["new"]).await;
    }
}

async fn a_delayed_follow_up_waits_for_its_time_and_blocks_no_other(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    let (now, after) = (Schedule::now, Schedule::after);
    let all =
        [("later", after(2 * DAY)), ("1", now()), ("soon", after(DAY)), ("2", now()), ("3", now())];
    send(&shop, &key("K1"), &all).await;
    let later = shop.follow_ups("K1").await.remove(0);
    assert_eq!((later.delay, later.due_at), (Some(2 * DAY), Some(day(2))), "the wrong due time");
    let [first] = shop.lease("pick", ["1"]).await;
    assert!(shop.settle(&first, Delivered).await);
    let [second] = shop.lease("pick", ["2"]).await;
    assert!(shop.settle(&second, Dead).await);

    shop.set_clock(day(1) - MILLISECOND).await;
    shop.lease("pick", []).await;
    shop.set_clock(day(1)).await;
    shop.deliver_in_turn(&["soon"]).await;
    assert!(shop.ledger.skip_follow_up(&second.follow_up.id).await.unwrap());
    shop.deliver_in_turn(&["3"]).await;
    assert_eq!(shop.ledger.backlog().await.unwrap()[0].oldest, Duration::ZERO, "a delay is no age");
    shop.set_clock(day(3)).await;
    assert_eq!(shop.ledger.backlog().await.unwrap()[0].oldest, DAY);
    shop.deliver_in_turn(&["later"]).await;
}

async fn a_delay_in_a_line_counts_from_its_commit(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    let after = |days| Schedule::after(DAY * days).in_line("L");
    send(&shop, &key("K1"), &[("1", after(1)), ("2", after(3))]).await;
    send(&shop, &key("K2"), &[("3", after(2)), ("4", line("L"))]).await;
    for (number, bodies) in [(1, &["1"][..]), (3, &["2", "3", "4"])] {
        shop.set_clock(day(number) - MILLISECOND).await;
        shop.lease("pick", []).await;
        shop.set_clock(day(number)).await;
        shop.deliver_in_turn(bodies).await;
    }
}

async fn a_delay_set_while_the_clock_was_ahead_starts_again(shop: Shop<impl Outbox>) {
    shop.set_clock(day(9)).await;
    let delayed = Schedule::after(DAY);
    let all = [("alone", delayed.clone()), ("head", line("L")), ("behind", delayed.in_line("L"))];
    send(&shop, &key("K1"), &all).await;
    shop.set_clock(day(0)).await;
    shop.deliver_in_turn(&["head"]).await;
    shop.set_clock(day(1)).await;
    shop.lease("pick", ["alone", "behind"]).await;
}

async fn a_bad_schedule_is_refused_and_the_rest_commits(shop: Shop<impl Outbox>) {
    let open = shop.uncommitted(&key("K1")).await;
    let names = ["", "a\0b", "a\nb", &"l".repeat(256)].map(line);
    for bad in names.into_iter().chain([Schedule::after(Duration::MAX)]) {
        let refused = open.attempt.enqueue_with("pick", "bad", bad);
        assert!(matches!(refused, Err(idem_core::Error::Unstorable { .. })));
    }
    let names = ["NULL", "{\"a\",'b'}\\ %", &"é".repeat(127)];
    for name in names {
        let far = Schedule::after(36_525 * DAY).in_line(name);
        open.attempt.enqueue_with("pick", "far", far).unwrap();
    }
    open.commit().await.first();
    let stored = shop.follow_ups("K1").await;
    assert!(stored.iter().map(|found| found.line.as_deref()).eq(names.map(Some)));
    assert!(stored.iter().all(|found| found.due_at == Some(found.created_at + 36_525 * DAY)));
}
