//! Lists, searches and counts are complete, in order, and never leave their scope.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use idem_core::store::Selection;
use idem_core::{Filter, Forget, Summary};

use super::prelude::*;

cases!(optional listing for Fixture<Store: RecordStore> {
    the_newest_come_first_in_pages_and_equal_payloads_are_marked needs Clock,
    pages_come_in_byte_order_and_stay_in_scope,
    a_cursor_from_another_scope_shows_nothing_of_it,
    a_search_matches_the_whole_reference,
    a_key_is_found_under_every_user_and_operation_of_its_scope,
    finding_a_key_skips_the_other_keys_of_an_operation,
    states_are_the_same_before_and_after_a_sweep needs Clock,
    a_page_reads_no_more_than_it_returns,
    a_list_of_one_operation_seeks_it_under_each_user,
    a_list_since_a_time_starts_at_that_millisecond needs Clock,
    a_list_waits_on_no_writer,
    a_scan_keeps_to_its_limit_and_selection needs Clock,
    more_than_a_page_is_listed_counted_erased_and_forgotten needs Clock,
});

/// In byte order, which no language's collation gives.
const SORTED: [[&str; 4]; 12] = [
    ["A6", "u1", "pay", "K1"],
    ["A7", "", "Pay", "K1"],
    ["A7", "", "pay", "K1"],
    ["A7", "U2", "pay", "K1"],
    ["A7", "u1", "pay", "K1"],
    ["A7", "u1", "pay", "K1 "],
    ["A7", "u1", "pay", "Z"],
    ["A7", "u1", "pay", "a"],
    ["A7", "u10", "pay", "K1"],
    ["A7", "é", "pay", "K1"],
    ["A7 ", "", "pay", "K1"],
    ["a7", "u1", "pay", "K1"],
];

/// Places the [`SORTED`] orders, last first, all with the reference `R`.
#[track_caller]
fn fill(shop: &Shop<impl Records>) -> impl Future<Output = Vec<i64>> {
    step(async move {
        let mut numbers = Vec::new();
        for parts in SORTED.into_iter().rev() {
            numbers.push(shop.place_as(&id(parts), "R").await);
        }
        numbers
    })
}

fn ids(page: std::result::Result<Vec<Summary>, idem_core::Error>) -> Vec<RequestId> {
    page.unwrap().into_iter().map(|summary| summary.id).collect()
}

/// One page of a list, which must also be that page of a search for `R`.
#[track_caller]
fn page(
    shop: &Shop<impl Records>,
    scope: &Scope,
    after: Option<&RequestId>,
    limit: usize,
) -> impl Future<Output = Vec<RequestId>> {
    step(async move {
        let listed = ids(shop.ledger.list(scope, None, after, limit).await);
        assert_eq!(ids(shop.ledger.search(scope, "R", after, limit).await), listed);
        listed
    })
}

async fn pages_come_in_byte_order_and_stay_in_scope(shop: Shop<impl Records>) {
    let (numbers, sorted) = (fill(&shop).await, SORTED.map(id));
    for (scope, expected) in [
        (Scope::account("A7"), &sorted[1..10]),
        (Scope::user("A7", "u1"), &sorted[4..8]),
        (Scope::account("A"), &[]),
    ] {
        let mut after = None;
        for chunk in expected.chunks(2).chain([&[][..]]) {
            assert_eq!(page(&shop, &scope, after, 2).await, chunk, "the wrong page");
            after = chunk.last();
        }
        let counts = shop.ledger.stats(Some(&scope)).await.unwrap();
        assert_eq!(counts.values().sum::<u64>(), expected.len() as u64);
    }
    shop.rows().await.are(&numbers, 12);
}

async fn a_cursor_from_another_scope_shows_nothing_of_it(shop: Shop<impl Records>) {
    let (numbers, sorted) = (fill(&shop).await, SORTED.map(id));
    for (scope, own) in [(Scope::account("A7"), 1..10), (Scope::user("A7", "u1"), 4..8)] {
        let before = [id(["A6", "", "a", "a"]), sorted[own.start - 1].clone()];
        for cursor in &before {
            assert_eq!(page(&shop, &scope, Some(cursor), 99).await, sorted[own.clone()]);
        }
        for cursor in [&sorted[own.end], &id(["a7", "", "a", "a"])] {
            assert_eq!(page(&shop, &scope, Some(cursor), 99).await, []);
        }
    }
    shop.rows().await.are(&numbers, 12);
}

async fn a_search_matches_the_whole_reference(shop: Shop<impl Records>) {
    let references = ["order/1", "order/10", "ORDER/1", "order/1 ", "order/_", "%", "' OR ''='"];
    let mut numbers = vec![shop.order(&key("none")).await.first()];
    for reference in references {
        numbers.push(shop.place_as(&key(reference), reference).await);
    }
    for reference in references {
        let found = shop.ledger.search(&Scope::account("A7"), reference, None, 9).await;
        assert_eq!(ids(found), [key(reference)], "the wrong matches");
    }
    shop.rows().await.are(&numbers, 8);
}

async fn a_key_is_found_under_every_user_and_operation_of_its_scope(shop: Shop<impl Records>) {
    let (numbers, sorted, account) = (fill(&shop).await, SORTED.map(id), Scope::account("A7"));
    for (scope, key, after, limit, expected) in [
        (&account, "K1", None, 9, &[1, 2, 3, 4, 8, 9][..]),
        (&account, "K1", Some(&sorted[2]), 3, &[3, 4, 8]),
        (&Scope::user("A7", "u1"), "K1", None, 9, &[4]),
        (&account, "K1 ", None, 9, &[5]),
        (&account, "K", None, 9, &[]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|&n| sorted[n].clone()));
        assert_eq!(ids(shop.ledger.find(scope, key, after, limit).await), expected);
    }
    for key in ["", "é"] {
        let refused = shop.ledger.find(&account, key, None, 9).await;
        assert_eq!(refused.unwrap_err().code(), "invalid_id");
    }
    shop.rows().await.are(&numbers, 12);
}

async fn finding_a_key_skips_the_other_keys_of_an_operation(shop: Shop<impl Records>) {
    let mut numbers = Vec::new();
    for n in 0..OVER_A_PAGE {
        numbers.push(shop.place(&key(&format!("K{n:03}"))).await);
    }
    let read = Arc::new(AtomicU64::new(0));
    let count = read.clone();
    let ledger = shop.ledger.clone().with_progress(move |rows| _ = count.fetch_add(rows, SeqCst));
    // In the first page, at its end, just after it, and further on.
    for name in ["K000", "K008", "K009", "K300", "K509"] {
        let elsewhere = id(["A7", "u1", "pay", name]);
        numbers.push(shop.place(&elsewhere).await);
        let found = ledger.find(&Scope::account("A7"), name, None, 9).await;
        assert_eq!(ids(found), [key(name), elsewhere]);
        assert!(read.swap(0, SeqCst) <= 40, "it read too much to find {name}");
    }
    shop.rows().await.are(&numbers, numbers.len());
}

async fn states_are_the_same_before_and_after_a_sweep(shop: Shop<impl Records>) {
    let (ledger, scope) = (&shop.ledger, Scope::account("A7"));
    shop.set_clock(day(0)).await;
    let numbers = [shop.keeping(DAY).place(&key("K1")).await, shop.place(&key("K2")).await];
    ledger.void(&key("K3")).await.unwrap();
    ledger.void(&id(["A8", "", "pay", "K1"])).await.unwrap();

    shop.set_clock(day(1)).await;
    for swept in [1, 0] {
        let mut counts = ledger.stats(None).await.unwrap();
        for (state, name) in
            [(State::Expired, "K1"), (State::Completed, "K2"), (State::Voided, "K3")]
        {
            assert_eq!(ids(ledger.list(&scope, Some(state), None, 1).await), [key(name)]);
            assert_eq!(counts.remove(&("create_order".into(), state)), Some(1));
        }
        assert_eq!(Vec::from_iter(counts), [(("pay".into(), State::Voided), 1)]);

        let found = ledger.search(&scope, "order/1", None, 9).await.unwrap().remove(0);
        assert_eq!((found.state, found.reference.as_deref()), (State::Expired, Some("order/1")));
        assert_eq!((found.created_at, found.expires_at), (day(0), Some(day(1))));
        assert_eq!(ledger.sweep().await.unwrap(), swept);
    }
    shop.rows().await.are(&numbers, 4);
}

async fn a_page_reads_no_more_than_it_returns(shop: Shop<impl Records>) {
    let (numbers, sorted) = (fill(&shop).await, SORTED.map(id));
    let voided = [["A6", "u1"], ["A7", ""], ["A7", "u1"], ["A7", "é"], ["A7 ", ""]]
        .map(|[account, user]| id([account, user, "pay", "V"]));
    for id in &voided {
        shop.ledger.void(id).await.unwrap();
    }
    let read = Arc::new(AtomicU64::new(0));
    let count = read.clone();
    let ledger = shop.ledger.clone().with_progress(move |rows| _ = count.fetch_add(rows, SeqCst));
    let (account, user) = (Scope::account("A7"), Scope::user("A7", "u1"));
    for (scope, state, after, limit, expected) in [
        (&account, None, None, 2, &sorted[1..3]),
        (&account, Some(State::Voided), None, 9, &voided[1..4]),
        (&account, Some(State::Voided), Some(&voided[1]), 1, &voided[2..3]),
        (&user, Some(State::Voided), None, 9, &voided[2..3]),
        (&account, Some(State::Running), None, 9, &[]),
        (&account, Some(State::Held), None, 9, &[]),
        (&account, Some(State::Failed), None, 9, &[]),
        (&account, Some(State::NotRecorded), None, 9, &[]),
    ] {
        assert_eq!(ids(ledger.list(scope, state, after, limit).await), expected, "{state:?}");
        assert_eq!(read.swap(0, SeqCst), expected.len() as u64, "it read too much for {state:?}");
    }
    shop.rows().await.are(&numbers, 17);
}

async fn a_list_of_one_operation_seeks_it_under_each_user(shop: Shop<impl Records>) {
    let (mut numbers, mut wanted) = (Vec::new(), Vec::new());
    for user in ["", "u1", "u1 "] {
        for (operation, keys) in [("buy", 40), ("pay", 2), ("pay ", 40)] {
            for n in 0..keys {
                let id = id(["A7", user, operation, &format!("K{n:02}")]);
                numbers.push(shop.place(&id).await);
                wanted.extend((operation == "pay").then_some(id));
            }
        }
    }
    let read = Arc::new(AtomicU64::new(0));
    let count = read.clone();
    let ledger = shop.ledger.clone().with_progress(move |rows| _ = count.fetch_add(rows, SeqCst));
    let (account, user) = (Scope::account("A7"), Scope::user("A7", "u1"));
    let pay = Filter::default().operation("pay");
    // Each further user costs two pages of 8: one to find the user, and one at the operation.
    for (scope, after, limit, expected, most) in [
        (&account, None, 9, &wanted[..], 9 + 4 * 8),
        (&account, None, 2, &wanted[..2], 2),
        (&account, Some(&wanted[2]), 2, &wanted[3..5], 2 + 2 * 8),
        (&user, None, 9, &wanted[2..4], 9),
    ] {
        assert_eq!(ids(ledger.list_matching(scope, &pay, after, limit).await), expected);
        assert!(read.swap(0, SeqCst) <= most, "it read through other operations");
    }
    let voided = [id(["A7", "", "buy", "V"]), id(["A7", "u1", "pay", "V"])];
    for id in &voided {
        ledger.void(id).await.unwrap();
    }
    let found = ledger.list_matching(&account, &pay.state(State::Voided), None, 1).await;
    assert_eq!(ids(found), voided[1..]);
    shop.rows().await.are(&numbers, numbers.len() + 2);
}

async fn a_list_since_a_time_starts_at_that_millisecond(shop: Shop<impl Records>) {
    let mut numbers = Vec::new();
    for (name, time) in [("K2", day(1) - MILLISECOND), ("K3", day(1)), ("K1", day(2))] {
        shop.set_clock(time).await;
        numbers.push(shop.place(&key(name)).await);
    }
    let (account, recent) = (Scope::account("A7"), Filter::default().since(day(1)));
    let found = shop.ledger.list_matching(&account, &recent, None, 2).await;
    assert_eq!(ids(found), [key("K1"), key("K3")]);
    shop.rows().await.are(&numbers, 3);
}

async fn a_list_waits_on_no_writer(shop: Shop<impl Records>) {
    let other = shop.another().await;
    let done = shop.place_as(&key("K1"), "R").await;
    let open = shop.uncommitted(&key("K2")).await;
    open.attempt.set_reference("R").unwrap();
    for reader in [&shop, &other] {
        assert_eq!(page(reader, &Scope::account("A7"), None, 9).await, [key("K1")]);
    }
    drop(open);
    shop.rows().await.are(&[done], 1);
}

/// The ledger checks what a scan returns, so a store that returned too much would only be slow.
async fn a_scan_keeps_to_its_limit_and_selection(shop: Shop<impl Records>) {
    let (ids, mut numbers) = (["K1", "K2", "K3", "K4", "K5"].map(key), Vec::new());
    shop.set_clock(day(0)).await;
    for (id, days) in ids.iter().zip([4, 3, 2, 1, 9]) {
        numbers.push(shop.keeping(DAY * days).place_as(id, "R").await);
    }
    numbers.push(shop.place_as(&id(["A8", "", "pay", "K1"]), "R").await);

    shop.set_clock(day(4)).await;
    for (selection, expected) in [
        (Selection::All { after: &ids[0] }, &[1, 2][..]),
        (Selection::Reference { reference: "R", after: &ids[0] }, &[1, 2]),
        (Selection::Reference { reference: "R", after: &ids[3] }, &[4]),
        (Selection::Lapsed { from: day(2) }, &[2, 1]),
        (Selection::Lapsed { from: day(4) }, &[0]),
    ] {
        let scan = shop.ledger.store().scan(selection, 2, patience()).await.unwrap();
        let found = Vec::from_iter(scan.entries.iter().map(|entry| &entry.id));
        assert_eq!(found, Vec::from_iter(expected.iter().map(|&n| &ids[n])), "{selection:?}");
        assert_eq!(scan.now, day(4));
    }
    shop.rows().await.are(&numbers, 6);
}

async fn more_than_a_page_is_listed_counted_erased_and_forgotten(shop: Shop<impl Records>) {
    let (ledger, scope) = (&shop.ledger, Scope::account("A7"));
    let keys = Vec::from_iter((0..OVER_A_PAGE as u32).map(|n| dated_key(day(0) + MILLISECOND * n)));
    shop.set_clock(day(1)).await;
    let mut numbers = vec![shop.place_as(&id(["A8", "", "create_order", "K1"]), "R").await];
    for id in &keys {
        numbers.push(shop.place_as(id, "R").await);
    }
    assert!(page(&shop, &scope, None, usize::MAX).await == keys, "the list is not complete");
    assert_eq!(Vec::from_iter(ledger.stats(None).await.unwrap().into_values()), [OVER_A_PAGE + 1]);

    let last = &keys[keys.len() - 1..];
    ledger.erase(&last[0]).await.unwrap();
    assert_eq!(ids(ledger.list(&scope, Some(State::Expired), None, 1).await), last);
    assert_eq!(ledger.erase_scope(&scope).await.unwrap().requests, OVER_A_PAGE - 1);
    let forgotten = ledger.forget(Forget::older_than(Duration::ZERO)).await.unwrap();
    assert_eq!(forgotten.refused, OVER_A_PAGE);
    assert_eq!(page(&shop, &scope, None, 9).await, []);
    shop.rows().await.are(&numbers, 1);
}

async fn the_newest_come_first_in_pages_and_equal_payloads_are_marked(shop: Shop<impl Records>) {
    // Oldest first, each with its day and its quantity. Those of one day are in the order of ids.
    let orders = [
        (["A7", "", "create_order", "K9"], 0, 5),
        (["A7", "", "create_order", "K2"], 1, 6),
        (["A7", "", "refund", "K2"], 1, 5),
        (["A7", "u1", "create_order", "K3"], 1, 7),
        (["B2", "", "create_order", "K4"], 2, 5),
        (["A7", "", "create_order", "K1"], 3, 5),
    ];
    for (parts, on, quantity) in orders {
        shop.set_clock(day(on)).await;
        shop.order_for(&id(parts), quantity).await.first();
    }
    let pages = async |scope: Scope, filter: Filter| {
        let mut all = Vec::<Summary>::new();
        loop {
            let page = shop.ledger.list_matching(&scope, &filter, all.last().map(|it| &it.id), 1);
            let Some(next) = page.await.unwrap().pop() else { return all };
            all.push(next);
        }
    };
    let (account, newest) = (|| Scope::account("A7"), || Filter::default().newest());
    for (scope, filter, expected) in [
        (account(), newest(), &[5, 3, 2, 1, 0][..]),
        (account(), Filter::default().since(day(1)), &[5, 3, 2, 1]),
        (account(), newest().operation("create_order"), &[5, 3, 1, 0]),
        (account(), newest().key("K2"), &[2, 1]),
        (Scope::user("A7", "u1"), newest(), &[3]),
    ] {
        let found = Vec::from_iter(pages(scope, filter).await.into_iter().map(|it| it.id));
        let expected = Vec::from_iter(expected.iter().map(|&n| id(orders[n].0)));
        assert_eq!(found, expected, "it is not newest first");
    }

    let twins = |page: Vec<Summary>| Vec::from_iter(page.into_iter().map(|it| it.same_payload_as));
    let page = shop.ledger.list_matching(&account(), &newest(), None, 9).await.unwrap();
    assert_eq!(twins(page), [Some(key("K9")), None, None, None, Some(key("K1"))]);
    let page = shop.ledger.list_matching(&account(), &newest(), None, 1).await.unwrap();
    assert_eq!(twins(page), [Some(key("K9"))], "a twin on the next page is not marked");
}
