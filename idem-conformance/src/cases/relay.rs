//! Follow-ups on their way through a relay.

use std::sync::{Arc, Mutex};

use idem_core::store::OutboxStore;

use super::prelude::*;
use super::warehouse::{Call, *};

cases!(optional relay for Fixture<Store: OutboxStore> {
    a_commit_wakes_the_relay_and_its_follow_ups_go_in_order,
    a_failure_comes_again_with_the_same_id_after_about_a_second needs Clock,
    a_receivers_pause_is_obeyed_up_to_a_day needs Clock,
    a_bad_message_blocks_only_its_own_request,
    a_permanent_error_is_dead_until_an_operator_acts,
    a_relay_whose_lease_lapsed_cannot_settle needs Clock,
    a_message_that_outlives_its_relays_ends_dead needs Clock,
    several_relays_deliver_each_follow_up_once_and_in_order,
    concurrency_is_bounded_and_a_hang_takes_one_place,
    one_accounts_backlog_does_not_put_another_last,
    retries_leave_a_quarter_of_the_places_and_get_a_quarter needs Clock,
    few_places_serve_both_retries_and_first_attempts needs Clock,
    other_topics_are_left_alone,
    shutdown_finishes_what_is_under_way_and_takes_no_more,
    a_relay_cleans_up_after_a_week needs Clock,
});

const QUICK: Duration = Duration::from_millis(20);

async fn a_commit_wakes_the_relay_and_its_follow_ups_go_in_order(shop: Shop<impl Outbox>) {
    let mut warehouse = Warehouse::open(shop.relay());
    let stored = shop.enqueue("K1", &["pick", "ship", "pick"]).await;
    for (position, follow_up) in stored.iter().enumerate() {
        let call = warehouse.expect(&format!("K1/{position}"), 1).await;
        assert_eq!((&call.message.id, &call.message.request), (&follow_up.id, &key("K1")));
        if position == 0 {
            // The relay has looked and is asleep, so only this commit can wake it.
            warehouse.assert_quiet(&shop, &["pick", "ship"]).await;
            assert_eq!(shop.deliveries("K1").await, [Pending; 3]);
        }
        call.accept();
    }
    shop.until_deliveries("K1", &[Delivered; 3]).await;
}

async fn a_failure_comes_again_with_the_same_id_after_about_a_second(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    let id = shop.enqueue("K1", &["pick"]).await.remove(0).id;
    let mut first = Warehouse::open(Relay::new(&shop.ledger));
    let call = first.expect("K1/0", 1).await;
    assert_eq!(shop.follow_ups("K1").await[0].due_at, Some(day(0) + Duration::from_secs(30)));
    call.refuse("closed\0for\nlunch".into());
    first.relay.stop().await.unwrap();

    let failed = shop.follow_ups("K1").await.remove(0);
    assert_eq!((failed.state, failed.error.as_deref()), (Pending, Some("closed for lunch")));
    let pause = failed.due_at.unwrap().duration_since(day(0)).unwrap();
    assert!((750..=1250).contains(&pause.as_millis()), "{pause:?}");

    let mut second = Warehouse::open(shop.another().await.relay().with_poll(QUICK));
    second.assert_quiet(&shop, &["pick"]).await;
    shop.set_clock(day(0) + pause).await;
    let call = second.expect("K1/0", 2).await;
    assert_eq!(call.message.id, id);
    call.accept();
    shop.until_deliveries("K1", &[Delivered]).await;
}

async fn a_receivers_pause_is_obeyed_up_to_a_day(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    for (name, asked, due) in [("K1", LEASE, day(0) + LEASE), ("K2", Duration::MAX, day(1))] {
        shop.enqueue(name, &["pick"]).await;
        let mut warehouse = Warehouse::open(shop.relay());
        let call = warehouse.expect(&format!("{name}/0"), 1).await;
        call.refuse(DeliveryError::from("busy").retry_after(asked));
        warehouse.relay.stop().await.unwrap();
        let failed = shop.follow_ups(name).await.remove(0);
        assert_eq!((failed.due_at, failed.error.as_deref()), (Some(due), Some("busy")));
    }
}

async fn a_bad_message_blocks_only_its_own_request(shop: Shop<impl Outbox>) {
    let bad = [
        ("fails", "pick", "closed"),
        ("hangs", "pick", "took over"),
        ("panics", "pick", "panicked"),
        ("undecodable", "count", "does not decode as u32"),
    ];
    for (name, topic, _) in bad {
        shop.enqueue(name, &[topic, "pick"]).await;
    }
    shop.enqueue("good", &["pick", "pick"]).await;
    let pick = async |message: Message<String>| match &*message.body {
        "fails/0" => Err("closed".into()),
        "hangs/0" => std::future::pending().await,
        "panics/0" => panic!("on purpose"),
        _ => Ok(()),
    };
    let relay = shop.relay().with_attempts(2).with_concurrency(1).with_time_limit(QUICK);
    let _relay =
        Running::start(relay.topic("pick", pick).topic("count", async |_: Message<u32>| Ok(())));

    shop.until_deliveries("good", &[Delivered; 2]).await;
    for (name, _, reason) in bad {
        shop.until_deliveries(name, &[Dead, Pending]).await;
        let found = shop.follow_ups(name).await;
        assert_eq!([found[0].attempts, found[1].attempts], [2, 0], "{name}");
        let error = found[0].error.as_deref().unwrap();
        assert!(error.contains(reason) && !error.contains(name), "{error}");
    }
}

async fn a_permanent_error_is_dead_until_an_operator_acts(shop: Shop<impl Outbox>) {
    let mut warehouse = Warehouse::open(shop.relay());
    let id = shop.enqueue("K1", &["pick", "ship"]).await.remove(0).id;
    warehouse.expect("K1/0", 1).await.refuse(DeliveryError::permanent("no such part"));
    shop.until_deliveries("K1", &[Dead, Pending]).await;
    warehouse.assert_quiet(&shop, &["pick", "ship"]).await;

    assert!(shop.ledger.retry_follow_up(&id).await.unwrap());
    let call = warehouse.expect("K1/0", 1).await;
    assert_eq!(call.message.id, id);
    call.refuse(DeliveryError::permanent("no such part"));
    shop.until_deliveries("K1", &[Dead, Pending]).await;

    assert!(shop.ledger.skip_follow_up(&id).await.unwrap());
    warehouse.expect("K1/1", 1).await.accept();
    shop.until_deliveries("K1", &[Skipped, Delivered]).await;
}

async fn a_relay_whose_lease_lapsed_cannot_settle(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    shop.enqueue("K1", &["pick"]).await;
    let mut paused = Warehouse::open(shop.relay().with_concurrency(1));
    let stale = paused.expect("K1/0", 1).await;

    shop.set_clock(day(1)).await;
    let mut other = Warehouse::open(shop.another().await.relay());
    let current = other.expect("K1/0", 2).await;
    stale.refuse(DeliveryError::permanent("too late"));
    paused.relay.stop().await.unwrap();
    assert_eq!(shop.deliveries("K1").await, [Pending], "an earlier lease settled");
    current.accept();
    shop.until_deliveries("K1", &[Delivered]).await;
}

async fn a_message_that_outlives_its_relays_ends_dead(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    shop.enqueue("K1", &["pick"]).await;
    for attempt in 1..=2 {
        let mut doomed = Warehouse::open(shop.relay().with_attempts(2));
        let mut call = doomed.expect("K1/0", attempt).await;
        doomed.relay.task.abort();
        call.answer.closed().await;
        shop.set_clock(day(attempt)).await;
    }
    let mut last = Warehouse::open(shop.relay().with_attempts(2));
    shop.until_deliveries("K1", &[Dead]).await;
    last.assert_quiet(&shop, &["pick"]).await;
}

async fn several_relays_deliver_each_follow_up_once_and_in_order(shop: Shop<impl Outbox>) {
    let (seen, mut relays) = (Arc::new(Mutex::new(Vec::new())), Vec::new());
    for _ in 0..3 {
        let seen = seen.clone();
        let pick = move |message: Message<String>| {
            seen.lock().unwrap().push((message.request, message.body));
            async { Ok(()) }
        };
        let relay = shop.another().await.relay().with_poll(QUICK).with_concurrency(2);
        relays.push(Running::start(relay.topic("pick", pick)));
    }
    let names = Vec::from_iter((0..8).map(|number| format!("K{number}")));
    let mut expected = Vec::new();
    for name in &names {
        shop.enqueue(name, &["pick"; 3]).await;
        expected.extend((0..3).map(|position| (key(name), format!("{name}/{position}"))));
    }
    for name in &names {
        shop.until_deliveries(name, &[Delivered; 3]).await;
    }
    futures_util::future::try_join_all(relays.into_iter().map(Running::stop)).await.unwrap();
    let mut seen = seen.lock().unwrap();
    seen.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(*seen, expected);
}

async fn concurrency_is_bounded_and_a_hang_takes_one_place(shop: Shop<impl Outbox>) {
    for name in ["K1", "K2", "K3", "K4"] {
        shop.enqueue(name, &["pick"]).await;
    }
    let mut warehouse = Warehouse::open(shop.relay().with_concurrency(2));
    let (_hanging, mut call) = (warehouse.next().await, warehouse.next().await);
    // Both of `pick`'s places are taken, so only `ship` can show that the relay has looked again.
    warehouse.assert_quiet(&shop, &["ship"]).await;
    let all = shop.ledger.follow_ups(None, None, 10).await.unwrap();
    assert_eq!(all.iter().map(|found| found.attempts).sum::<u32>(), 2, "leased with no place free");
    for _ in 0..2 {
        call.accept();
        call = warehouse.next().await;
    }
    assert_eq!(shop.ledger.backlog().await.unwrap()[0].pending, 2);
}

/// With one attempt it leases nothing ahead, so each place that comes free is filled from the store.
async fn one_accounts_backlog_does_not_put_another_last(shop: Shop<impl Outbox>) {
    send_many(&shop, "A", 30).await;
    let mut warehouse = Warehouse::open(shop.relay().with_concurrency(1).with_attempts(1));
    let call = warehouse.expect("A", 1).await;
    send_many(&shop, "B", 1).await;
    send_many(&shop, "A", 30).await;
    call.accept();
    assert_eq!(warehouse.next().await.message.body, "B", "an account went out of turn");
}

/// Leases `count` follow-ups and lets their leases lapse, so that they are all due as retries.
async fn lapse(shop: &Shop<impl Outbox>, count: u32) {
    shop.set_clock(day(0)).await;
    send_many(shop, "retry", count as usize).await;
    assert_eq!(shop.lease_up_to("pick", count).await.len(), count as usize);
    shop.set_clock(day(1)).await;
}

async fn retries_leave_a_quarter_of_the_places_and_get_a_quarter(shop: Shop<impl Outbox>) {
    lapse(&shop, 20).await;
    let (mut warehouse, mut calls) =
        (Warehouse::open(shop.relay().with_concurrency(4)), Vec::new());
    for _ in 0..3 {
        calls.push(warehouse.expect("retry", 2).await);
    }
    send_many(&shop, "first", 30).await;
    calls.push(warehouse.next().await);
    let retries = |calls: &[Call]| calls.iter().filter(|call| call.message.attempt > 1).count();
    assert_eq!(retries(&calls), 3, "retries have the wrong share");
    // Each time, the oldest delivery ends and another takes its place. Retries fall to one in four.
    for expected in [2, 1, 1, 1, 1, 1, 1, 1] {
        calls.remove(0).accept();
        calls.push(warehouse.next().await);
        assert_eq!(retries(&calls), expected, "retries have the wrong share");
    }
}

async fn few_places_serve_both_retries_and_first_attempts(shop: Shop<impl Outbox>) {
    lapse(&shop, 30).await;
    send_many(&shop, "first", 30).await;
    for places in 1..=3 {
        let mut warehouse = Warehouse::open(shop.relay().with_concurrency(places));
        let (mut calls, mut attempts) = (Vec::new(), Vec::new());
        for _ in 0..3 * places {
            if calls.len() == places as usize {
                Call::accept(calls.remove(0));
            }
            calls.push(warehouse.next().await);
            attempts.extend(calls.last().map(|call| call.message.attempt));
        }
        warehouse.relay.stop_during(|| calls.into_iter().for_each(Call::accept)).await;
        let serves_both = |some: &[u32]| some.contains(&1) && some.contains(&2);
        assert!(attempts.windows(places as usize + 1).all(serves_both), "{attempts:?}");
    }
}

async fn other_topics_are_left_alone(shop: Shop<impl Outbox>) {
    let untouched = shop.enqueue("K1", &["bill", "pick"]).await;
    shop.enqueue("K2", &["pick"]).await;
    let mut warehouse = Warehouse::open(shop.relay());
    warehouse.expect("K2/0", 1).await.accept();
    warehouse.relay.stop().await.unwrap();
    assert_eq!(shop.follow_ups("K1").await, untouched);
}

async fn shutdown_finishes_what_is_under_way_and_takes_no_more(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick", "pick"]).await;
    let mut warehouse = Warehouse::open(shop.relay());
    let call = warehouse.expect("K1/0", 1).await;
    warehouse.relay.stop_during(|| call.accept()).await;
    let found = shop.follow_ups("K1").await;
    assert_eq!((found[0].state, found[1].state, found[1].attempts), (Delivered, Pending, 0));
}

async fn a_relay_cleans_up_after_a_week(shop: Shop<impl Outbox>) {
    for (name, number) in [("K1", 0), ("K2", 1)] {
        shop.set_clock(day(number)).await;
        shop.enqueue(name, &["pick", "bill"]).await;
        let [leased] = shop.lease("pick", [&format!("{name}/0")]).await;
        assert!(shop.settle(&leased, Delivered).await);
    }
    shop.set_clock(day(7)).await;
    let _warehouse = Warehouse::open(shop.relay());
    shop.until_deliveries("K1", &[Pending]).await;
    assert_eq!(shop.deliveries("K2").await, [Delivered, Pending]);
}
