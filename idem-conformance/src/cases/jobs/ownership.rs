//! A job has one owner at a time, and only that owner writes or sends.

use std::sync::mpsc;

use futures_util::future::{Either, select};
use idem_core::store::{Claim, Deadlines, Detail};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::*;

pub(super) async fn a_taker_waits_for_a_local_step_and_sees_its_commit(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let other = checkout.another().await;
    let owner = checkout.pause(&id, Point::InReserve).await;
    checkout.pass(LEASE).await;
    let taker = other.waiter(&id).await;

    // The step's commit renews the lease. Whoever ends the job, the step is not run again.
    let answers = [owner.wake().await, taker.await.unwrap()];
    for answer in answers {
        drop(answer.one_of(&["first", "replay", "in_progress"]));
    }
    assert_eq!(checkout.shop.writes(), 2);
    checkout.assert_only(checkout.run(&id).await.replay()).await;
}

pub(super) async fn a_job_is_taken_over_when_its_lease_lapses_and_no_sooner(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    checkout.crash(&id, Point::BeforeCharge).await;
    let (other, abandoned) = (checkout.another().await, checkout.status(&id).await);
    assert!(abandoned.owner.is_some());
    assert_eq!(abandoned.due_at, Some(day(0) + LEASE));

    checkout.pass(LEASE - MILLISECOND).await;
    other.run(&id).await.is("in_progress");
    other.look_for_jobs().await;
    assert_eq!(checkout.status(&id).await, abandoned);

    checkout.pass(MILLISECOND).await;
    let found = other.work_off(other.worker(), &id).await;
    let (reserved, _, confirmed): Sale = found.value().unwrap().unwrap();
    checkout.shop.rows().await.are(&[reserved, confirmed], 3);
    assert_eq!(checkout.sent(), (1, 1));
    assert_eq!(found.created_at, Some(day(0)), "a step moved the creation time");
    assert!(found.job.unwrap().fence > abandoned.fence);
}

pub(super) async fn the_heartbeat_keeps_the_lease(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Keys).await, key("K1"));
    let other = checkout.another().await;
    // The steps run first, under the long lease. On a busy machine they could outlast the short one.
    checkout.crash(&id, Point::BeforeEnd).await;
    checkout.pass(LEASE).await;
    let (reached, wake) = checkout.gate(Point::BeforeEnd);
    let owner = checkout.spawn(checkout.job().with_lease(MOMENT), &id);
    reached.await.unwrap();

    for _ in 0..2 {
        checkout.pass(LEASE).await;
        let renewed = Some(checkout.now() + MOMENT);
        checkout.until(&id, |found| found.job.as_ref().unwrap().due_at == renewed).await;
        other.run(&id).await.is("in_progress");
    }
    wake.send(()).unwrap();
    checkout.assert_only(owner.await.unwrap().first()).await;
}

pub(super) async fn a_paused_owner_commits_and_sends_nothing_after_a_takeover(
    shop: Shop<impl Jobs>,
) {
    use Point::*;
    let checkout = Checkout::new(shop.clone(), Provider::Keys).await;
    let (other, mut orders) = (checkout.another().await, Vec::new());
    for point in [BeforeReserve, BeforeCharge, AfterEffect, BeforeConfirm, BeforeEnd] {
        let id = key(&format!("{point:?}"));
        let old = checkout.pause(&id, point).await;
        checkout.pass(LEASE).await;
        // The job is still running when its old owner wakes, so its state cannot stop that owner.
        // Only the `fence`, which each takeover raises, can.
        let new = other.pause(&id, point).await;

        let before = (checkout.status(&id).await, checkout.sent(), shop.writes());
        old.wake().await.is("in_progress");
        assert_eq!((checkout.status(&id).await, checkout.sent(), shop.writes()), before);

        let (reserved, _, confirmed) = new.wake().await.first();
        orders.extend([reserved, confirmed]);
        shop.rows().await.are(&orders, orders.len() / 2);
        assert_eq!(checkout.sent().1, orders.len() / 2);
    }
}

pub(super) async fn a_call_frozen_past_its_lease_goes_no_further(shop: Shop<impl Jobs>) {
    let checkout = Checkout::new(shop, Provider::Probe).await;
    for lease in [1, 4, 16, 64].map(|times| MOMENT * times) {
        let (id, job) = (key(&format!("{lease:?}")), checkout.job().with_lease(lease));
        let ((reached, wake), started) = (checkout.gate(Point::BeforeEffect), Instant::now());
        // A runtime whose only thread is blocked is as still as a stopped process, heartbeat and all.
        let process = Builder::new_current_thread().enable_all().build().unwrap();
        let (tasks, owner, its_id) = (process.handle().clone(), checkout.clone(), id.clone());
        let running = async move { owner.another().await.run_as(&job, &its_id).await };
        let frozen = spawn_blocking(move || process.block_on(running));
        let Either::Right((_, frozen)) = select(frozen, reached).await else { continue };
        let ((thaw, thawed), (stopping, stopped)) = (mpsc::channel::<()>(), oneshot::channel());
        tasks.spawn(async move { (stopping.send(()), thawed.recv()) });
        if stopped.await.is_err() || started.elapsed() >= lease / 3 {
            // The freeze may have caught a heartbeat that has the record's lock, so that nobody can
            // take over. A longer lease has fewer heartbeats, so try that.
            drop((thaw, wake));
            drop(frozen.await);
            continue;
        }
        sleep(lease).await;
        checkout.pass(LEASE * 2).await;
        let taker = checkout.with_lease(SHORT_LEASE);
        let sale: Sale = taker.work_off(taker.worker(), &id).await.value().unwrap().unwrap();

        wake.send(()).unwrap();
        drop(thaw);
        assert_eq!(frozen.await.unwrap().replay(), sale);
        let charges = &checkout.world().charges;
        return assert_eq!(charges.iter().filter(|(request, _)| *request == id).count(), 1);
    }
    panic!("no run reached its call within a third of its lease");
}

pub(super) async fn of_two_takers_one_runs_the_job(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let takers = [checkout.another().await, checkout.another().await];
    let owner = checkout.pause(&id, Point::InReserve).await;
    checkout.pass(LEASE).await;
    let abandoned = checkout.status(&id).await;

    // Both find the job due, and then queue for the lock that its owner has.
    let (reached, wake) = checkout.gate(Point::BeforeCharge);
    let race = select(takers[0].waiter(&id).await, takers[1].waiter(&id).await);
    owner.crash().await;

    let (loser, winner) = race.await.factor_first();
    loser.unwrap().is("in_progress");
    reached.await.unwrap();
    assert_eq!(checkout.status(&id).await.fence, abandoned.fence + 1);
    wake.send(()).unwrap();
    checkout.assert_only(winner.await.unwrap().first()).await;
}

/// The ledger asks again for a lock that it did not get. It can do so only if the store gives up at
/// the deadline, with an error that says why.
pub(super) async fn a_lock_on_a_job_gives_up_at_its_deadline(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    checkout.accept(&id).await.first();
    let lock = checkout.lock_out(&id).await;
    let asked = Instant::now();
    let deadlines = Deadlines::new(asked, asked + MOMENT, LEASE);
    let claim = Claim::new(&id, None, deadlines);
    let refused = checkout.shop.ledger.store().lock_job(&claim, Detail::Journal).await;
    assert_eq!(refused.err().map(|error| error.code()), Some("store_busy"));
    assert!(asked.elapsed() >= MOMENT * 9 / 10, "the lock did not get its whole wait");
    drop(lock);
    checkout.assert_only(checkout.run(&id).await.first()).await;
}
