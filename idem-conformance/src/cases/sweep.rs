//! A sweep drops contents and changes no answer. A stamp gives old requests a deadline.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use idem_core::store::{Change, Selection};
use tokio::sync::{Notify, oneshot};

use super::prelude::*;

cases!(optional sweep for Fixture<Store: RecordStore> {
    a_sweep_drops_the_contents_and_changes_no_answer needs Clock,
    a_sweep_leaves_what_has_not_expired needs Clock,
    more_than_a_page_with_one_deadline_is_swept needs Clock,
    several_processes_sweep_beside_live_traffic needs Clock,
    the_periodic_sweep_repeats_and_stops_when_told needs Clock,
    a_stamp_counts_from_creation_and_moves_no_deadline needs Clock,
    each_change_tests_its_own_condition needs Clock,
    only_completed_and_failed_records_lapse_and_expire needs Clock,
});

async fn a_sweep_drops_the_contents_and_changes_no_answer(shop: Shop<impl Records>) {
    let id = key("K1");
    shop.set_clock(day(0)).await;
    let number = shop.keeping(DAY).place(&id).await;
    shop.set_clock(day(3)).await;
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    assert_eq!(shop.contents(&id).await, [true; 3]);

    assert_eq!(shop.ledger.sweep().await.unwrap(), 1);
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    shop.assert_tombstone(&id).await;
    assert_eq!(shop.ledger.sweep().await.unwrap(), 0);

    // A swept key stays expired, even if the clock steps back to before its deadline.
    shop.set_clock(day(0)).await;
    shop.assert_expired(&id, number, [day(0), day(1)]).await;
    shop.rows().await.are(&[number], 1);
}

async fn a_sweep_leaves_what_has_not_expired(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let due = shop.keeping(DAY).place(&key("due")).await;
    let nearly = shop.keeping(DAY + MILLISECOND).place(&key("nearly")).await;
    let lasting = shop.place(&key("lasting")).await;
    shop.ledger.void(&key("void")).await.unwrap();

    shop.set_clock(day(1)).await;
    assert_eq!(shop.keeping(MILLISECOND).ledger.sweep().await.unwrap(), 1);
    shop.assert_tombstone(&key("due")).await;
    assert_eq!(shop.order(&key("nearly")).await.replay(), nearly);
    assert_eq!(shop.order(&key("lasting")).await.replay(), lasting);
    shop.order(&key("void")).await.is("voided");
    shop.rows().await.are(&[due, nearly, lasting], 4);
}

async fn more_than_a_page_with_one_deadline_is_swept(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let mut numbers = Vec::new();
    for n in 0..OVER_A_PAGE {
        numbers.push(shop.order(&key(&format!("K{n}"))).await.first());
    }
    assert_eq!(shop.keeping(DAY).ledger.stamp().await.unwrap(), OVER_A_PAGE);

    shop.set_clock(day(1)).await;
    let ledger = shop.ledger.clone();
    let ledger = ledger.with_progress(|size| assert!(size < OVER_A_PAGE, "one page had them all"));
    assert_eq!(ledger.sweep().await.unwrap(), OVER_A_PAGE, "the sweep missed some");
    assert_eq!(ledger.sweep().await.unwrap(), 0);
    shop.rows().await.are(&numbers, numbers.len());
}

async fn several_processes_sweep_beside_live_traffic(shop: Shop<impl Records>) {
    let (shop, mut numbers) = (shop.keeping(DAY), Vec::new());
    let sweepers = join_all((0..3).map(|_| shop.another())).await;
    let keys = |round| (0..10).map(move |n| key(&format!("K{n}-{round}")));
    shop.set_clock(day(0)).await;
    for id in keys(0) {
        numbers.push(shop.place(&id).await);
    }
    for round in 1..=3 {
        shop.set_clock(day(round)).await;
        let traffic = async {
            for (old, new) in keys(round - 1).zip(keys(round)) {
                shop.order(&old).await.is("expired");
                numbers.push(shop.place(&new).await);
                shop.order(&new).await.is("replay");
            }
        };
        let sweeps = join_all(sweepers.iter().map(|sweeper| sweeper.ledger.sweep()));
        let (swept, ()) = join(sweeps, traffic).await;
        assert_eq!(swept.into_iter().map(|swept| swept.unwrap()).sum::<u64>(), 10);
        for id in keys(round - 1) {
            shop.assert_tombstone(&id).await;
        }
    }
    shop.rows().await.are(&numbers, 40);
}

async fn the_periodic_sweep_repeats_and_stops_when_told(shop: Shop<impl Records>) {
    shop.set_clock(day(0)).await;
    let mut numbers = Vec::new();
    for days in 1..=3 {
        numbers.push(shop.keeping(DAY * days).place(&key(&format!("K{days}"))).await);
    }
    // Each key expires only after its sweeper's first round. The first sweeper pauses briefly, so it
    // must come round again. The second pauses for a day, and must still stop when it is told to.
    for (pause, days) in [(MILLISECOND * 10, 1), (DAY, 2)] {
        let (page, (stop, stopped)) = (Arc::new(Notify::new()), oneshot::channel());
        let report = page.clone();
        let ledger = shop.ledger.clone().with_progress(move |_| report.notify_one());
        let task = tokio::spawn(ledger.sweep_every(pause, stopped));
        page.notified().await;
        shop.set_clock(day(days)).await;
        while shop.contents(&key(&format!("K{days}"))).await != [false; 3] {
            page.notified().await;
        }
        stop.send(()).unwrap();
        task.await.unwrap();
        shop.set_clock(day(days + 1)).await;
    }
    assert_eq!(shop.ledger.sweep().await.unwrap(), 1);
    shop.rows().await.are(&numbers, 3);
}

async fn a_stamp_counts_from_creation_and_moves_no_deadline(shop: Shop<impl Records>) {
    let pay = id(["A7", "", "pay", "K1"]);
    shop.set_clock(day(0)).await;
    let (old, exempt) = (shop.place(&key("old")).await, shop.place(&pay).await);
    let dated = shop.keeping(DAY * 9).place(&key("dated")).await;
    shop.ledger.void(&key("void")).await.unwrap();
    shop.set_clock(day(3)).await;
    let recent = shop.place(&key("recent")).await;

    assert_eq!(shop.ledger.stamp().await.unwrap(), 0);
    let ledger = shop.keeping(DAY * 2).ledger.clone().with_retention_for("pay", None);
    assert_eq!([ledger.stamp().await.unwrap(), ledger.stamp().await.unwrap()], [2, 0]);
    shop.assert_expired(&key("old"), old, [day(0), day(2)]).await;
    for (id, deadline) in [
        (key("recent"), Some(day(5))),
        (key("dated"), Some(day(9))),
        (pay, None),
        (key("void"), None),
    ] {
        assert_eq!(shop.lookup(&id).await.expires_at, deadline, "{id:?}");
    }
    shop.rows().await.are(&[old, exempt, dated, recent], 5);
}

/// Another process may change a record between the scan that chose it and the change.
async fn each_change_tests_its_own_condition(shop: Shop<impl Records>) {
    let [absent, erased, lasting, live, void] = ["a", "e", "la", "li", "v"].map(key);
    shop.set_clock(day(0)).await;
    let numbers = [
        shop.place(&erased).await,
        shop.place(&lasting).await,
        shop.keeping(DAY * 9).place(&live).await,
    ];
    shop.ledger.erase(&erased).await.unwrap();
    shop.ledger.void(&void).await.unwrap();

    shop.set_clock(day(1)).await;
    for (change, ids) in [
        (Change::Stamp(DAY), vec![&absent, &erased, &live, &void]),
        (Change::Expire, vec![&absent, &erased, &lasting, &live, &void]),
        (Change::Erase, vec![&absent, &erased, &void]),
        (Change::Delete { created_by: day(1) }, vec![&absent, &lasting, &live]),
        (Change::Delete { created_by: day(0) - DAY }, vec![&erased, &void]),
    ] {
        let ids: Vec<_> = ids.into_iter().cloned().collect();
        let changed = shop.ledger.store().change(change, &ids, patience()).await.unwrap();
        assert_eq!(changed, 0, "{change:?} ignored its condition");
    }
    shop.assert_expired(&erased, numbers[0], [day(0), day(0)]).await;
    assert_eq!(shop.order(&lasting).await.replay(), numbers[1]);
    assert_eq!(shop.order(&live).await.replay(), numbers[2]);
    shop.order(&void).await.is("voided");
    shop.rows().await.are(&numbers, 4);
}

async fn only_completed_and_failed_records_lapse_and_expire(shop: Shop<impl Records>) {
    use State::*;
    let states = [Completed, Expired, Failed, Held, Running, Voided];
    let (ids, store) = (states.map(|state| key(state.as_str())), shop.ledger.store());
    shop.set_clock(day(0)).await;
    for (id, state) in ids.iter().zip(states) {
        let mut receipt = Receipt::new(id, state);
        (receipt.keep, receipt.payload) = (Some(DAY), Some(b"5".to_vec()));
        shop.record(receipt).await;
    }
    shop.set_clock(day(1)).await;

    let lapsed = store.scan(Selection::Lapsed { from: day(0) }, 9, patience()).await.unwrap();
    let mut lapsed = Vec::from_iter(lapsed.entries.iter().map(|entry| entry.id.key()));
    lapsed.sort_unstable();
    assert_eq!(lapsed, ["completed", "failed"], "the wrong records have lapsed");
    let expired = store.change(Change::Expire, &ids, patience()).await.unwrap();
    assert_eq!(expired, 2, "the wrong records were expired");
    for (id, state) in ids.iter().zip(states) {
        let record = shop.read(id).await.record.expect("a record");
        let expected =
            if matches!(state, Completed | Failed) { (Expired, false) } else { (state, true) };
        assert_eq!((record.header.state, record.payload.is_some()), expected, "{state:?}");
    }
    shop.rows().await.are(&[], states.len());
}
