//! What support staff read and do: a message's history, filters, bulk actions, and the record of those.

use idem_core::store::{Exchange, HistoryStore, OutboxStore, Settlement, Wanted};
use idem_core::{Erase, Error, Filter, JobError, Reason, Resolution, Stuck};

use super::jobs::checkout::{Checkout, HELD, INTERRUPTED, Point, Provider};
use super::prelude::*;
use super::warehouse::*;

cases!(optional history for Fixture<Store: HistoryStore> {
    a_message_keeps_its_history_until_it_is_erased needs Clock,
    only_deliveries_that_were_started_count_as_sent needs Clock,
    a_bulk_retry_takes_what_is_stuck_and_hurries_nothing_else needs Clock,
    one_filter_lists_and_skips needs Clock,
    an_erasure_drops_unsettled_follow_ups_wherever_they_wait needs Clock,
    each_action_is_recorded_once_and_outlives_an_erasure needs Clock,
    jobs_are_listed_and_resumed_by_a_filter_and_say_why_they_stopped needs Clock,
});

trait History: Fixture<Store: HistoryStore> {}
impl<F: Fixture<Store: HistoryStore>> History for F {}

const HOUR: Duration = Duration::from_secs(60 * 60);

fn all() -> Filter {
    Filter::default()
}

async fn a_message_keeps_its_history_until_it_is_erased(shop: Shop<impl History>) {
    shop.set_clock(day(0)).await;
    let [first, second] = &shop.enqueue("K1", &["pick", "pick"]).await[..] else { unreachable!() };
    let operator = shop.ledger.acting_as("Zoë", "the warehouse is back");
    for state in [Pending, Dead] {
        let [leased] = shop.lease("pick", ["K1/0"]).await;
        shop.settle(&leased, state).await;
        assert!(operator.retry_follow_up(&first.id).await.unwrap());
    }
    shop.set_clock(day(1)).await;
    let [leased] = shop.lease("pick", ["K1/0"]).await;
    shop.settle(&leased, Delivered).await;

    let found = shop.ledger.follow_up(&first.id).await.unwrap().unwrap();
    assert_eq!(found, shop.follow_ups("K1").await[0]);
    let past = |it: &FollowUp| (it.error.clone(), it.retried_by.clone());
    let expected = (Delivered, 3, Some(day(1)), (Some("it's closed".into()), Some("Zoë".into())));
    assert_eq!(
        (found.state, found.sent, found.settled_at, past(&found)),
        expected,
        "it lost its history"
    );
    assert_eq!(shop.ledger.follow_up(&uuid(day(0))).await.unwrap(), None);

    // The second is settled only after the erasure.
    let [leased] = shop.lease("pick", ["K1/1"]).await;
    shop.settle(&leased, Dead).await;
    shop.ledger.erase(&key("K1")).await.unwrap();
    assert!(operator.skip_follow_up(&second.id).await.unwrap());
    for found in shop.follow_ups("K1").await {
        assert_eq!(past(&found), (None, None), "an error outlives the erasure");
    }
}

async fn only_deliveries_that_were_started_count_as_sent(shop: Shop<impl History>) {
    shop.set_clock(day(0)).await;
    send(&shop, &key("K1"), &vec![("", Schedule::unordered()); 4]).await;
    let (mut exchange, mut wanted) = (Exchange::default(), Wanted::new("pick".into(), 1));
    (wanted.ahead, wanted.room) = (3, usize::MAX);
    (exchange.wanted, exchange.lease) = (vec![wanted], LEASE);
    let store = shop.ledger.store();
    let leased = store.exchange(&exchange, patience()).await.unwrap().leased;
    // The relay dies with the first under way, and the last still waiting.
    let ends = [Settlement::of(&leased[1], Delivered), Settlement::giving_back(&leased[2])];
    for end in ends {
        assert_eq!(store.settle(&[end], patience()).await.unwrap(), 1);
    }
    let mut seen = Vec::new();
    for now in [day(0), day(1)] {
        shop.set_clock(now).await;
        for leased in &leased {
            let found = shop.ledger.follow_up(&leased.follow_up.id).await.unwrap().unwrap();
            seen.push((found.sent, found.leased));
        }
    }
    assert_eq!(seen[..4], [(1, true), (1, false), (0, false), (0, true)]);
    assert!(seen[4..].iter().all(|(_, leased)| !leased), "a lease that has lapsed still shows");
}

async fn a_bulk_retry_takes_what_is_stuck_and_hurries_nothing_else(shop: Shop<impl History>) {
    shop.set_clock(day(0)).await;
    for (name, state) in [("dead", Dead), ("failing", Pending), ("again", Pending)] {
        shop.set_clock(if name == "again" { day(0) - DAY / 2 } else { day(0) }).await;
        shop.enqueue(name, &["pick", "ship"]).await;
        let [leased] = shop.lease("pick", [&format!("{name}/0")]).await;
        shop.settle(&leased, state).await;
    }
    // A review has started the pause of `failing` again, so it ends with that of `again`.
    let [failing, again] = ["failing", "again"].map(|name| shop.follow_ups(name));
    let (failing, again) = (failing.await.remove(0), again.await.remove(0));
    shop.set_clock(day(1)).await;
    shop.enqueue("under way", &["pick"]).await;
    for leased in
        shop.lease_up_to("pick", 9).await.iter().filter(|it| it.follow_up.id == failing.id)
    {
        shop.settle(leased, Pending).await;
    }
    send(&shop, &key("delayed"), &[("", Schedule::after(DAY))]).await;
    shop.enqueue("due", &["pick"]).await;
    shop.set_clock(day(1) + HOUR / 30).await;

    let [pick, ship] = &shop.ledger.backlog().await.unwrap()[..] else { panic!("two topics") };
    let pending = [pick.due, pick.under_way, pick.failing, pick.delayed, pick.waiting_in_line];
    assert_eq!((pending, pick.dead, ship.waiting_in_line), ([1, 1, 2, 1, 0], 1, 3));
    assert_eq!((pick.oldest_due, ship.oldest_due), (HOUR / 30, Duration::ZERO));
    assert_eq!(pick.older_than, [5, 3, 3, 3]);
    let first = shop.follow_ups("dead").await.remove(0).id;
    let stuck = Stuck::new("pick".into(), "it's closed".into(), 2, 1, first);
    assert_eq!(shop.ledger.stuck_follow_ups(9).await.unwrap(), [stuck]);

    // The store has to check too, since a relay may take one after it was listed.
    let mut hurry = Settlement::new(again.id, Pending);
    (hurry.due_in, hurry.only_if_stuck) = (Some(Duration::ZERO), true);
    let hurried = shop.ledger.store().settle(&[hurry], patience()).await.unwrap();
    assert_eq!(hurried, 0, "a delivery under way was hurried");
    for (filter, count) in
        [(all().topic("ship"), 0), (all().dry_run(), 2), (all().topic("pick"), 2), (all(), 0)]
    {
        assert_eq!(shop.ledger.retry_matching(None, &filter).await.unwrap(), count);
    }
    shop.lease("pick", ["dead/0", "due/0", "failing/0"]).await;
}

async fn one_filter_lists_and_skips(shop: Shop<impl History>) {
    shop.set_clock(day(0)).await;
    let ids = [["A7", "", "order", "K1"], ["A7", "u1", "refund", "K2"], ["B2", "", "order", "K3"]]
        .map(id);
    for id in &ids {
        send(&shop, id, &[("", line("order/1")), ("", line("order/1")), ("", Schedule::now())])
            .await;
    }
    let keys = async |scope: Option<Scope>, filter: Filter| {
        let mut found = Vec::<FollowUp>::new();
        loop {
            let after = found.last().map(|it| it.id.clone());
            let page =
                shop.ledger.follow_ups_matching(scope.as_ref(), &filter, after.as_deref(), 2);
            match page.await.unwrap() {
                page if page.is_empty() => {
                    return String::from_iter(found.iter().map(|it| &it.request.key()[1..]));
                }
                page => found.extend(page),
            }
        }
    };
    let (account, user) = (|| Some(Scope::account("A7")), Scope::user("A7", "u1"));
    for (scope, filter, expected) in [
        (None, all(), "111222333"),
        (None, all().line("order/1").operation("order"), "1133"),
        (account(), all().topic("pick"), "111222"),
        (account(), all().line("order/1"), "1122"),
        (account(), all().topic("ship"), ""),
        (Some(user.clone()), all(), "222"),
        (None, all().stuck(), ""),
    ] {
        assert_eq!(keys(scope, filter).await, expected, "it lists the wrong follow-ups");
    }
    let [head, behind, alone] = &shop.lookup(&ids[0]).await.follow_ups[..] else { unreachable!() };
    let line = shop.ledger.line_of(behind, 9).await.unwrap();
    assert_eq!((&line[0], line.len()), (head, 4));
    assert_eq!(shop.ledger.line_of(alone, 9).await.unwrap(), std::slice::from_ref(alone));

    let unfit = shop.ledger.skip_matching(None, &all().state(State::Held)).await;
    assert!(matches!(unfit, Err(Error::InvalidArgument { .. })));
    // The user's two in the line wait behind the account's.
    assert_eq!(shop.ledger.skip_matching(Some(&user), &all()).await.unwrap(), 1);
    for filter in [all().line("order/1").dry_run(), all().line("order/1")] {
        assert_eq!(shop.ledger.skip_matching(account().as_ref(), &filter).await.unwrap(), 4);
    }
    assert_eq!(keys(None, all()).await, "1333");
    for scope in [None, account()] {
        assert_eq!(keys(scope, all().delivery(Skipped)).await, "11222");
    }
}

async fn an_erasure_drops_unsettled_follow_ups_wherever_they_wait(shop: Shop<impl History>) {
    shop.set_clock(day(0)).await;
    let ids =
        [["A7", "u1", "order", "K1"], ["A7", "u2", "order", "K2"], ["A7", "u1", "order", "K3"]]
            .map(id);
    let (user, hers) = (Scope::user("A7", "u1"), || ("hers", line("order/1")));
    send(&shop, &ids[0], &[hers(), hers()]).await;
    send(&shop, &ids[1], &[("his", line("order/1"))]).await;
    send(&shop, &ids[2], &[hers(), ("hers", Schedule::after(DAY))]).await;
    send(&shop, &key("K4"), &[("last", line("order/1"))]).await;
    shop.lease("pick", ["hers"]).await;

    let erase = async |plan: Erase| {
        let erased = shop.ledger.erase_with(plan).await.unwrap();
        [
            erased.requests,
            erased.unsettled_follow_ups,
            erased.dropped_follow_ups,
            erased.leased_follow_ups,
        ]
    };
    let plan = Erase::scope(user);
    assert_eq!(erase(plan.clone().dry_run()).await, [2, 4, 0, 0]);
    assert_eq!(
        erase(Erase::request(ids[2].clone()).including_unsettled().dry_run()).await,
        [1, 0, 2, 0]
    );
    assert_eq!(erase(plan.including_unsettled()).await, [2, 0, 4, 1]);

    shop.set_clock(day(2)).await;
    let mut warehouse = Warehouse::open(shop.relay());
    for body in ["his", "last"] {
        let call = warehouse.next().await;
        assert_eq!(call.message.body, body, "an erased body was delivered");
        call.accept();
    }
    shop.until_deliveries("K4", &[Delivered]).await;
    for id in [&ids[0], &ids[2]] {
        assert!(shop.lookup(id).await.follow_ups.iter().all(|it| it.state == Skipped));
    }
}

async fn each_action_is_recorded_once_and_outlives_an_erasure(shop: Shop<impl History>) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let message = shop.enqueue("K1", &["pick"]).await.remove(0).id;
    let held = checkout.held(&key("K2"), Point::AfterEffect).await;
    checkout.accept(&key("K3")).await.first();
    shop.record(Receipt::new(&key("K4"), State::Held)).await;
    let operator = shop.ledger.acting_as("Zoë", "it's a test");
    let form = |id: &str| operator.clone().with_action_id(id);

    let unnamed = shop.ledger.acting_as("", "no name").void(&key("K5")).await;
    assert!(matches!(unnamed, Err(Error::InvalidArgument { .. })));
    let mistyped = operator.void_checked(&id(["A7", "", "create_ordr", "K1"])).await;
    assert!(matches!(mistyped, Err(Error::InvalidArgument { .. })));
    for _ in 0..2 {
        form("a").void_checked(&id(["B2", "", "create_order", "K5"])).await.unwrap();
    }
    form("b").retry_follow_up(&message).await.unwrap();
    form("c").retry_matching(None, &all().topic("pick")).await.unwrap();
    let again = [
        form("b").retry_follow_up(&message).await.err(),
        form("c").skip_matching(None, &all()).await.err(),
    ];
    assert!(
        again.iter().all(|it| matches!(it, Some(Error::ActionRepeated))),
        "a form was sent twice"
    );
    for id in ["d", "changes nothing"] {
        form(id).skip_follow_up(&message).await.unwrap();
    }
    checkout.pass(HOUR).await;
    form("e").resolve(&held, Resolution::Fail, "Zoë", "no charge").await.unwrap();
    form("f").cancel_job(&key("K3"), "Zoë", "not wanted").await.unwrap();
    let held = shop.lookup(&key("K4")).await;
    form("g").resolve(&held, Resolution::DidNotHappen, "Zoë", "no order").await.unwrap();
    form("h").erase(&key("K1")).await.unwrap();
    form("i").erase_scope(&Scope::account("A7")).await.unwrap();

    let reader = shop.another().await.ledger.clone();
    let mut actions = reader.actions(None, None, 4).await.unwrap();
    actions.extend(reader.actions(None, actions.last().map(|it| &*it.id), 9).await.unwrap());
    let summaries = actions.iter().map(|it| {
        let target =
            it.target.key.as_ref().or(it.target.topic.as_ref()).or(it.target.account.as_ref());
        format!("{} {} {}", it.action, target.unwrap(), it.count.unwrap())
    });
    let expected = "erase A7 2, erase K1 1, did_not_happen K4 1, cancel K3 1, fail K2 1, skip K1 1, retry pick 0, retry K1 1, void K5 1";
    assert_eq!(Vec::from_iter(summaries).join(", "), expected, "it has the wrong actions");
    let void = actions.pop().unwrap();
    assert_eq!((&*void.by, &*void.why, void.at), ("Zoë", "it's a test", day(0)));
    assert_eq!(reader.actions(Some("B2"), None, 9).await.unwrap(), [void]);
}

async fn jobs_are_listed_and_resumed_by_a_filter_and_say_why_they_stopped(
    shop: Shop<impl History>,
) {
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let job = checkout.job().with_attempts(1);
    let at = |account, key| id([account, "", "create_order", key]);
    for (id, point, error, answer, reason) in [
        (at("A7", "K1"), Point::InConfirm, JobError::not_yet(HOUR), INTERRUPTED, Reason::NotYet),
        (at("A7", "K2"), Point::InConfirm, "busy".into(), HELD, Reason::OutOfAttempts),
        (at("A7", "K3"), Point::AfterEffect, JobError::hold("odd"), HELD, Reason::InDoubt),
        (at("B2", "K4"), Point::InConfirm, "busy".into(), HELD, Reason::OutOfAttempts),
        (at("B2", "K5"), Point::BeforeEffect, JobError::fail("no"), "job_failed", Reason::Code),
    ] {
        checkout.fail_at(point, error);
        checkout.run_as(&job, &id).await.is(answer);
        assert_eq!(checkout.status(&id).await.reason, Some(reason));
    }
    let waiting = checkout.status(&at("A7", "K1")).await;
    assert_eq!(
        (waiting.payload.as_deref(), waiting.waiting_step.as_deref()),
        (Some("5"), Some("confirm"))
    );
    assert_eq!(
        Vec::from_iter(waiting.history.iter().map(|it| it.result.as_deref())),
        [Some("1"), Some("0")]
    );
    assert!(
        waiting
            .history
            .iter()
            .all(|it| Some(day(0)) <= it.begun_at && it.finished_at >= Some(day(0)))
    );
    for (id, happened) in [(at("A7", "K3"), None), (at("B2", "K5"), Some(false))] {
        let history = checkout.status(&id).await.history;
        assert_eq!(Vec::from_iter(history.iter().map(|it| it.happened)), [Some(true), happened]);
    }

    let keys = async |scope: Option<&Scope>, filter: Filter| {
        let mut jobs = shop.ledger.jobs_matching(scope, &filter, None, 2).await.unwrap();
        let after = jobs.get(1).map(|it| it.id.clone());
        if after.is_some() {
            jobs.extend(
                shop.ledger.jobs_matching(scope, &filter, after.as_ref(), 9).await.unwrap(),
            );
        }
        String::from_iter(jobs.iter().map(|it| &it.id.key()[1..]))
    };
    let account = Scope::account("A7");
    assert_eq!(keys(None, all()).await, "1234");
    assert_eq!(keys(None, all().state(State::Failed).operation("create_order")).await, "5");
    assert_eq!(keys(None, all().operation("refund")).await, "");
    assert_eq!(keys(Some(&account), all().state(State::Held)).await, "23");
    for (scope, filter, count) in [(None, all().dry_run(), 2), (Some(&account), all(), 1)] {
        assert_eq!(
            shop.ledger.resume_matching(scope, &filter, "Zoë", "mended").await.unwrap(),
            count
        );
    }
    assert_eq!(keys(None, all().state(State::Held)).await, "34");
}
