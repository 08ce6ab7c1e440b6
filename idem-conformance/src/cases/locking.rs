//! `lock` and `claim`, called straight on the store. The default `claim` is built from `lock` and `read`.

use std::pin::pin;

use futures_util::future::{join, join_all, maybe_done, try_join_all};
use idem_core::Error;
use idem_core::store::{Claim, Claimed, Deadlines};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::prelude::*;
use crate::modes::Transaction;
use crate::polling::{ENOUGH_POLLS, PATIENCE, Progress, advance};
use crate::shop::HOLD_LIMIT;

cases!(required locking for Fixture {
    a_lock_keeps_locks_and_claims_waiting_until_it_ends,
    a_store_reads_while_it_has_the_lock,
    a_claim_sees_a_commit_made_at_any_of_its_awaits,
    claims_that_keep_trying_never_win_a_committed_key,
    another_key_is_waited_for_past_the_duplicates_deadline,
    only_a_single_writer_refuses_another_key_and_not_before_its_deadline,
});

#[derive(Debug, Clone, Copy)]
enum Call {
    Lock,
    Claim,
}

/// `None` if a claim finds a record.
async fn take<F: Fixture>(
    shop: &Shop<F>,
    call: Call,
    id: &RequestId,
    deadlines: Deadlines,
) -> std::result::Result<Option<Transaction<F>>, Error> {
    let store = shop.ledger.store();
    match call {
        Call::Lock => store.lock(id, deadlines).await.map(Some),
        Call::Claim => match store.claim(&Claim::new(id, None, deadlines)).await? {
            Claimed::Won(transaction, _) => Ok(Some(transaction)),
            Claimed::Found(_) => Ok(None),
        },
    }
}

async fn a_lock_keeps_locks_and_claims_waiting_until_it_ends(shop: Shop<impl Fixture>) {
    let (other, id) = (shop.another().await, key("K1"));
    for (rival, call) in [(&shop, Call::Lock), (&other, Call::Lock), (&other, Call::Claim)] {
        let lock = shop.lock(&id).await;
        let mut second = pin!(take(rival, call, &id, patient()));
        assert!(ends_at_once(second.as_mut()).await.is_none(), "{call:?} did not wait for a lock");
        shop.ledger.store().rollback(lock).await.unwrap();
        assert!(second.await.unwrap().is_some(), "a lock left a record");
    }
    shop.assert_nothing_happened(&id).await;
}

async fn a_store_reads_while_it_has_the_lock(shop: Shop<impl Fixture>) {
    let id = key("K1");
    let lock = shop.lock(&id).await;
    assert!(shop.read(&id).await.record.is_none(), "a lock was read as a record");
    shop.ledger.store().commit(lock, Receipt::new(&id, State::Voided)).await.unwrap();

    let lock = shop.lock(&id).await;
    let state = shop.read(&id).await.record.map(|record| record.header.state);
    assert_eq!(state, Some(State::Voided), "a lock hid the record");
    drop(lock);
    shop.rows().await.are(&[], 1);
}

/// A duplicate is stopped after one poll, another after two, and so on until one is waiting. The
/// first attempt commits while it is stopped. So for one of the duplicates, the commit falls after
/// it has looked for a record and before it takes the lock.
async fn a_claim_sees_a_commit_made_at_any_of_its_awaits(shop: Shop<impl Fixture>) {
    let (other, mut numbers) = (shop.another().await, Vec::new());
    for polls in 1..=ENOUGH_POLLS {
        let id = key(&format!("K{polls}"));
        let first = shop.uncommitted(&id).await;
        let (mut duplicate, mut asleep) = (pin!(other.order(&id)), false);
        for _ in 0..polls {
            match advance(duplicate.as_mut()).await {
                Progress::Done(answer) => panic!("expected it to wait, got {}", answer.kind()),
                Progress::Woken => continue,
                Progress::Asleep => asleep = true,
            }
            break;
        }
        // The commit may need something that the stopped duplicate has.
        let mut commit = pin!(maybe_done(first.commit()));
        ends_at_once(commit.as_mut()).await;
        let ((), answer) = join(commit.as_mut(), duplicate).await;
        let number = commit.take_output().expect("it has ended").first();

        assert_ne!(answer.kind(), "first", "the claim did not look again once it had the lock");
        assert_eq!(answer.replay(), number);
        numbers.push(number);
        if asleep {
            break;
        }
    }
    shop.rows().await.are(&numbers, numbers.len());
}

/// A store may have no await between its look for a record and its lock. Only another thread can then
/// commit between the two, so rivals keep trying while the first attempt commits.
async fn claims_that_keep_trying_never_win_a_committed_key(shop: Shop<impl Fixture>) {
    let (rivals, mut numbers) = (join_all((0..3).map(|_| shop.another())).await, Vec::new());
    // In a quick store that gap is hard to hit. Counting time as well as rounds gives it more tries.
    let started = Instant::now();
    while numbers.len() < 30 || started.elapsed() < MOMENT * 3 {
        let id = key(&format!("K{}", numbers.len()));
        let first = shop.uncommitted(&id).await;
        let (trying, mut tried) = tokio::sync::mpsc::channel::<()>(1);
        let tasks = Vec::from_iter(rivals.iter().map(|rival| {
            let (rival, id, mut trying) = (rival.clone(), id.clone(), Some(trying.clone()));
            tokio::spawn(async move {
                loop {
                    let once = Deadlines::new(Instant::now(), Instant::now(), HOLD_LIMIT);
                    match take(&rival, Call::Claim, &id, once).await {
                        Err(error) if error.is_retryable() => drop(trying.take()),
                        taken => return taken.map(|won| won.is_some()),
                    }
                    yield_now().await;
                }
            })
        }));
        drop(trying);
        tried.recv().await;
        numbers.push(first.commit().await.first());
        for won in try_join_all(tasks).await.unwrap() {
            assert!(!won.unwrap(), "the claim did not look again once it had the lock");
        }
    }
    shop.rows().await.are(&numbers, numbers.len());
}

/// Opens transactions until the store has no room for more, as with a single writer or a pool.
async fn another_key_is_waited_for_past_the_duplicates_deadline(shop: Shop<impl Fixture>) {
    for call in [Call::Lock, Call::Claim] {
        let mut open = Vec::new();
        for number in 0..12 {
            let id = key(&format!("{call:?} {number}"));
            let deadlines = Deadlines::new(Instant::now(), patience(), HOLD_LIMIT);
            let mut next = pin!(take(&shop, call, &id, deadlines));
            let Some(taken) = ends_at_once(next.as_mut()).await else {
                drop(open);
                next.await.expect("it gave up on another key before Deadlines::store");
                break;
            };
            open.push(taken.expect("it gave up on another key before Deadlines::store"));
        }
    }
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn only_a_single_writer_refuses_another_key_and_not_before_its_deadline<F: Fixture>(
    shop: Shop<F>,
) {
    let other = shop.another().await;
    let first = shop.uncommitted(&key("K1")).await;
    for call in [Call::Lock, Call::Claim] {
        let tries = [(&shop, "same"), (&other, "other")].map(async |(shop, store)| {
            let (id, asked) = (key(&format!("{call:?} {store}")), Instant::now());
            let wait = if F::Store::SINGLE_WRITER { MOMENT * 2 } else { PATIENCE };
            let taken =
                take(shop, call, &id, Deadlines::new(asked, asked + wait, HOLD_LIMIT)).await;
            let refusal = taken.err().map(|error| error.code());
            assert_eq!(refusal, F::Store::SINGLE_WRITER.then_some("store_busy"), "{call:?}");
            // A database may round the wait down.
            let early = refusal.is_some() && asked.elapsed() < wait * 9 / 10;
            assert!(!early, "{call:?} gave up on another key before Deadlines::store");
        });
        join_all(tries).await;
    }
    let number = first.commit().await.first();
    shop.rows().await.are(&[number], 1);
}
