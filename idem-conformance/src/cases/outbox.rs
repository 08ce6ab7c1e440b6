//! Leases, settlements and lists of follow-ups, at the store.

use idem_core::Backlog;
use idem_core::store::{Exchange, Exchanged, OutboxStore, Settlement, Wanted};

use super::prelude::*;
use super::warehouse::*;

cases!(optional outbox for Fixture<Store: OutboxStore> {
    only_a_requests_first_unsettled_follow_up_is_due,
    a_lease_takes_the_earliest_of_its_topic_up_to_its_limit needs Clock,
    an_exchange_leases_what_its_settlements_made_due,
    an_exchange_names_the_topics_that_it_released,
    accounts_take_turns_past_those_with_nothing_due needs Clock,
    retries_go_first_up_to_their_own_limit needs Clock,
    leasing_ahead_stops_when_the_room_is_full,
    one_that_is_given_back_is_as_it_was needs Clock,
    racing_leases_share_no_follow_up,
    a_late_commit_is_still_leased,
    a_lapsed_lease_cannot_settle needs Clock,
    a_failure_waits_out_its_pause needs Clock,
    a_pause_set_while_the_clock_was_ahead_starts_again needs Clock,
    a_dead_follow_up_blocks_the_rest_until_it_is_retried,
    a_skip_lets_the_next_one_go_and_ends_the_lease,
    an_operator_reaches_only_the_first_unsettled_follow_up,
    lists_are_complete_over_more_than_a_page,
    the_backlog_counts_and_ages_what_is_unsettled needs Clock,
    cleaning_takes_only_what_was_settled_long_enough_ago needs Clock,
});

async fn only_a_requests_first_unsettled_follow_up_is_due(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick", "ship", "pick"]).await;
    shop.enqueue("K2", &["pick"]).await;
    let [first, _] = shop.lease("pick", ["K1/0", "K2/0"]).await;
    shop.lease("ship", []).await;
    assert!(shop.settle(&first, Delivered).await);
    assert!(!shop.settle(&first, Dead).await, "one lease settled twice");
    shop.lease("pick", []).await;
    let [second] = shop.lease("ship", ["K1/1"]).await;
    assert!(shop.settle(&second, Delivered).await);
    shop.lease("pick", ["K1/2"]).await;
    assert_eq!(shop.deliveries("K1").await, [Delivered, Delivered, Pending]);
}

async fn a_lease_takes_the_earliest_of_its_topic_up_to_its_limit(shop: Shop<impl Outbox>) {
    for (name, topic, number) in [("K1", "pick", 2), ("K2", "pick", 1), ("K3", "Pick", 0)] {
        shop.set_clock(day(number)).await;
        shop.enqueue(name, &[topic]).await;
    }
    shop.set_clock(day(3)).await;
    let leased = shop.lease_up_to("pick", 1).await;
    assert_eq!(Vec::from_iter(leased.iter().map(body)), ["K2/0"], "the wrong ones were leased");
    let follow_up = &leased[0].follow_up;
    assert_eq!((follow_up.attempts, follow_up.due_at), (1, Some(day(3) + LEASE)));
    assert_stored_as_leased(&shop.follow_ups("K2").await, [&leased[0]]);
    shop.lease("pick", ["K1/0"]).await;
}

async fn exchange(
    shop: &Shop<impl Outbox>,
    mut settlements: Vec<Settlement>,
    wanted: impl IntoIterator<Item = Wanted>,
) -> Exchanged {
    settlements.sort_by(|a, b| a.id.cmp(&b.id));
    let mut exchange = Exchange::default();
    (exchange.settlements, exchange.wanted) = (settlements, Vec::from_iter(wanted));
    (exchange.lease, exchange.review) = (LEASE, true);
    shop.ledger.store().exchange(&exchange, patience()).await.expect("an exchange")
}

fn bodies(exchanged: &Exchanged) -> Vec<String> {
    exchanged.leased.iter().map(body).collect()
}

async fn an_exchange_leases_what_its_settlements_made_due(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick", "ship"]).await;
    send(&shop, &key("K2"), &[("placed", line("L")), ("paid", line("L"))]).await;
    let heads = shop.lease("pick", ["K1/0", "placed"]).await;
    let settlements = heads.iter().map(|head| Settlement::of(head, Delivered)).collect();
    let wanted = ["pick", "ship"].map(|topic| Wanted::new(topic.into(), 9));
    let exchanged = exchange(&shop, settlements, wanted).await;
    let mut leased = bodies(&exchanged);
    leased.sort();
    assert_eq!(leased, ["K1/1", "paid"], "the wrong ones were leased");
    assert_eq!(exchanged.settled, 2);
}

async fn an_exchange_names_the_topics_that_it_released(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["mail", "ship"]).await;
    send(&shop, &key("K2"), &[("placed", line("L")), ("paid", line("L"))]).await;
    let ([mail], [placed]) =
        (shop.lease("mail", ["K1/0"]).await, shop.lease("pick", ["placed"]).await);
    for (head, next) in [(mail, "ship"), (placed, "pick")] {
        let exchanged = exchange(&shop, vec![Settlement::of(&head, Delivered)], []).await;
        assert_eq!(exchanged.released, [next], "the wrong topics were named");
    }
    let [last] = shop.lease("ship", ["K1/1"]).await;
    let exchanged = exchange(&shop, vec![Settlement::giving_back(&last)], []).await;
    assert_eq!(exchanged.released, ["ship"], "the wrong topics were named");
}

async fn accounts_take_turns_past_those_with_nothing_due(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    send_many(&shop, "A", 9).await;
    send(&shop, &id(["B", "", "create_order", "K1"]), &[("B", Schedule::after(9 * DAY))]).await;
    shop.set_clock(day(1)).await;
    send_many(&shop, "C", 2).await;
    shop.set_clock(day(2)).await;
    send_many(&shop, "D", 9).await;
    // First attempts, and then retries after their leases have lapsed.
    for number in [2, 3] {
        shop.set_clock(day(number)).await;
        let mut turns = vec![String::new()];
        for places in [1, 1, 3, 1, 1] {
            let mut wanted = Wanted::new("pick".into(), places);
            let last = turns.last().cloned().unwrap_or_default();
            (wanted.retries_after, wanted.first_attempts_after) = (last.clone(), last);
            turns.extend(bodies(&exchange(&shop, vec![], [wanted]).await));
        }
        assert_eq!(turns.concat(), "ACDACDA", "an account went out of turn");
    }
}

async fn retries_go_first_up_to_their_own_limit(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    send_many(&shop, "retry", 3).await;
    shop.lease("pick", ["retry"; 3]).await;
    send_many(&shop, "first", 3).await;
    shop.set_clock(day(1)).await;
    for (places, retries, expected) in
        [(3, 1, &["retry", "first", "first"][..]), (9, 0, &["first"])]
    {
        let mut wanted = Wanted::new("pick".into(), places);
        (wanted.retries, wanted.room) = (retries, usize::MAX);
        let leased = bodies(&exchange(&shop, vec![], [wanted]).await);
        assert_eq!(leased, expected, "the wrong ones were leased");
    }
}

async fn leasing_ahead_stops_when_the_room_is_full(shop: Shop<impl Outbox>) {
    // Each body is ten bytes of JSON.
    send_many(&shop, "8 bytes.", 20).await;
    for (places, ahead, room, expected) in [(2, 900, 0, 2), (1, 900, 31, 4), (0, 3, 1000, 3)] {
        let mut wanted = Wanted::new("pick".into(), places);
        (wanted.ahead, wanted.room) = (ahead, room);
        let leased = exchange(&shop, vec![], [wanted]).await.leased;
        assert_eq!(leased.len(), expected, "the wrong ones were leased");
    }
}

async fn one_that_is_given_back_is_as_it_was(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    let before = shop.enqueue("K1", &["pick", "pick"]).await;
    shop.set_clock(day(1)).await;
    let give_back = async || {
        let [leased] = shop.lease("pick", ["K1/0"]).await;
        let twice = [(); 2].map(|()| vec![Settlement::giving_back(&leased)]);
        for (settlements, applied) in twice.into_iter().zip([1, 0]) {
            assert_eq!(exchange(&shop, settlements, []).await.settled, applied);
        }
        shop.follow_ups("K1").await
    };
    assert_eq!(give_back().await, before, "it is not as it was");

    let [failing] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&failing, Pending).await);
    shop.set_clock(day(2)).await;
    let FollowUp { attempts, error, .. } = give_back().await.remove(0);
    assert_eq!((attempts, error.as_deref()), (1, Some("it's closed")), "it is not as it was");
}

async fn racing_leases_share_no_follow_up(shop: Shop<impl Outbox>) {
    for number in 10..22 {
        shop.enqueue(&format!("K{number}"), &["pick"]).await;
    }
    let shops = [shop.another().await, shop.another().await, shop.another().await];
    let racing = shops.iter().cycle().take(6).map(|shop| shop.lease_up_to("pick", 2));
    let mut leased = futures_util::future::join_all(racing).await;
    leased.push(shop.lease_up_to("pick", 100).await);
    let mut bodies = Vec::from_iter(leased.iter().flatten().map(body));
    bodies.sort();
    let expected = Vec::from_iter((10..22).map(|number| format!("K{number}/0")));
    assert_eq!(bodies, expected, "each must be leased once");
}

async fn a_late_commit_is_still_leased<F: Outbox>(shop: Shop<F>) {
    let open = shop.uncommitted(&key("K1")).await;
    open.attempt.enqueue("pick", "late").unwrap();
    // On a single writer, no later request can commit while this one is open.
    if !F::Store::SINGLE_WRITER {
        shop.enqueue("K2", &["pick"]).await;
        let [early] = shop.lease("pick", ["K2/0"]).await;
        assert!(shop.settle(&early, Delivered).await);
    }
    open.commit().await.first();
    shop.lease("pick", ["late"]).await;
}

async fn a_lapsed_lease_cannot_settle(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    shop.enqueue("K1", &["pick", "pick"]).await;
    let [old] = shop.lease("pick", ["K1/0"]).await;
    shop.set_clock(day(0) + LEASE - MILLISECOND).await;
    shop.lease("pick", []).await;

    shop.set_clock(day(0) + LEASE).await;
    assert!(!shop.settle(&old, Delivered).await, "a lapsed lease settled");
    let [new] = shop.lease("pick", ["K1/0"]).await;
    assert_eq!((&new.follow_up.id, new.follow_up.attempts), (&old.follow_up.id, 2));
    for state in [Delivered, Dead, Pending] {
        assert!(!shop.settle(&old, state).await, "an earlier lease settled");
    }
    assert_stored_as_leased(&shop.follow_ups("K1").await[..1], [&new]);
    assert!(shop.settle(&new, Delivered).await);
    assert_eq!(shop.deliveries("K1").await, [Delivered, Pending]);
}

async fn a_failure_waits_out_its_pause(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    shop.enqueue("K1", &["pick", "pick"]).await;
    let [first] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&first, Pending).await);
    assert!(!shop.settle(&first, Delivered).await, "one lease settled twice");
    assert_eq!(shop.follow_ups("K1").await[0].error.as_deref(), Some("it's closed"));
    shop.set_clock(day(1) - MILLISECOND).await;
    shop.lease("pick", []).await;

    shop.set_clock(day(1)).await;
    let [second] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&second, Delivered).await);
    let FollowUp { state, attempts, due_at, error, .. } = shop.follow_ups("K1").await.remove(0);
    assert_eq!((state, attempts, due_at, error), (Delivered, 2, None, Some("it's closed".into())));
}

async fn a_pause_set_while_the_clock_was_ahead_starts_again(shop: Shop<impl Outbox>) {
    shop.set_clock(day(9)).await;
    shop.enqueue("K1", &["pick"]).await;
    shop.enqueue("K2", &["pick"]).await;
    shop.enqueue("K3", &["pick", "pick"]).await;
    let [_, failed, delivered] = shop.lease("pick", ["K1/0", "K2/0", "K3/0"]).await;
    assert!(shop.settle(&failed, Pending).await && shop.settle(&delivered, Delivered).await);
    shop.enqueue("K4", &["pick"]).await;

    shop.set_clock(day(0)).await;
    shop.lease("pick", ["K3/1", "K4/0"]).await;
    assert_eq!(shop.follow_ups("K1").await[0].due_at, Some(day(0) + LEASE));
    assert_eq!(shop.follow_ups("K2").await[0].due_at, Some(day(1)));
}

async fn a_dead_follow_up_blocks_the_rest_until_it_is_retried(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick", "pick"]).await;
    let [dead] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&dead, Dead).await);
    shop.lease("pick", []).await;

    assert!(shop.ledger.retry_follow_up(&dead.follow_up.id).await.unwrap());
    let [again] = shop.lease("pick", ["K1/0"]).await;
    assert_eq!(again.follow_up.attempts, 1, "a retry must start the attempts again");
    assert!(!shop.settle(&dead, Delivered).await, "an earlier lease settled");
    assert!(shop.settle(&again, Delivered).await);
    shop.lease("pick", ["K1/1"]).await;
}

async fn a_skip_lets_the_next_one_go_and_ends_the_lease(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick"; 3]).await;
    let [dead] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&dead, Dead).await);
    assert!(shop.ledger.skip_follow_up(&dead.follow_up.id).await.unwrap());

    let [under_way] = shop.lease("pick", ["K1/1"]).await;
    assert!(shop.ledger.skip_follow_up(&under_way.follow_up.id).await.unwrap());
    assert!(!shop.settle(&under_way, Pending).await, "a skipped follow-up came back");
    shop.lease("pick", ["K1/2"]).await;
    assert_eq!(shop.deliveries("K1").await, [Skipped, Skipped, Pending]);
}

async fn an_operator_reaches_only_the_first_unsettled_follow_up(shop: Shop<impl Outbox>) {
    shop.enqueue("K1", &["pick"; 3]).await;
    let [first] = shop.lease("pick", ["K1/0"]).await;
    assert!(shop.settle(&first, Delivered).await);
    let before = shop.follow_ups("K1").await;
    for id in [&*before[0].id, &before[2].id, "unknown"] {
        assert!(!shop.ledger.retry_follow_up(id).await.unwrap(), "retried out of turn");
        assert!(!shop.ledger.skip_follow_up(id).await.unwrap(), "skipped out of turn");
    }
    assert_eq!(shop.follow_ups("K1").await, before);
}

async fn lists_are_complete_over_more_than_a_page(shop: Shop<impl Outbox>) {
    let mut all = shop.enqueue("K1", &["pick"; OVER_A_PAGE as usize]).await;
    shop.enqueue("K2", &["ship", "ship"]).await;
    for (body, state) in [("K2/0", Delivered), ("K2/1", Dead)] {
        let [leased] = shop.lease("ship", [body]).await;
        assert!(shop.settle(&leased, state).await);
    }
    all.extend(shop.follow_ups("K2").await.pop());
    let (pending, dead) = all.split_at(OVER_A_PAGE as usize);

    let list =
        async |state, after, limit| shop.ledger.follow_ups(state, after, limit).await.unwrap();
    assert!(list(None, None, usize::MAX).await == all, "the list is wrong");
    assert!(list(Some(Pending), None, usize::MAX).await == pending, "the list is wrong");
    assert_eq!(list(Some(Dead), None, 1).await, dead);
    assert_eq!(list(None, Some(&all[1].id), 2).await, all[2..4]);
}

async fn the_backlog_counts_and_ages_what_is_unsettled(shop: Shop<impl Outbox>) {
    for (name, topics, number) in
        [("K1", &["pick"][..], 0), ("K2", &["pick", "ship"], 1), ("K3", &["ship", "pick"], 2)]
    {
        shop.set_clock(day(number)).await;
        shop.enqueue(name, topics).await;
    }
    let [delivered, dead] = shop.lease("pick", ["K1/0", "K2/0"]).await;
    assert!(shop.settle(&delivered, Delivered).await && shop.settle(&dead, Dead).await);

    shop.set_clock(day(5)).await;
    let backlog = shop.ledger.backlog().await.unwrap();
    let counts = backlog
        .iter()
        .map(|Backlog { topic, pending, dead, oldest, .. }| (&**topic, *pending, *dead, *oldest));
    assert_eq!(Vec::from_iter(counts), [("pick", 1, 1, 4 * DAY), ("ship", 2, 0, 4 * DAY)]);
}

async fn cleaning_takes_only_what_was_settled_long_enough_ago(shop: Shop<impl Outbox>) {
    shop.set_clock(day(0)).await;
    shop.enqueue("K1", &["pick"; 4]).await;
    shop.set_clock(day(5)).await;
    for (body, state) in [("K1/0", Delivered), ("K1/1", Delivered), ("K1/2", Dead)] {
        let [leased] = shop.lease("pick", [body]).await;
        assert!(shop.settle(&leased, state).await);
    }
    let clean =
        async |limit| shop.ledger.store().clean("pick", DAY, limit, patience()).await.unwrap();
    shop.set_clock(day(6) - MILLISECOND).await;
    assert_eq!(clean(10).await, 0, "cleaned too early");
    shop.set_clock(day(6)).await;
    assert_eq!(shop.ledger.store().clean("mail", DAY, 10, patience()).await.unwrap(), 0);
    assert_eq!([clean(1).await, clean(10).await], [1, 1]);
    assert_eq!(shop.deliveries("K1").await, [Dead, Pending]);
    shop.order(&key("K1")).await.replay();
}
