//! A job with follow-ups is stopped at every step boundary and inside every step, and recovered.
//! The counts come from the orders table, the provider and the follow-ups' receiver.

use std::collections::HashMap;

use idem_core::store::OutboxStore;
use idem_core::{Message, Relay};
use tokio::sync::mpsc;

use super::jobs::checkout::{Checkout, HELD, LEASE, Point, Provider, SHORT_LEASE, Sale};
use super::prelude::*;

cases!(optional job_crashes for Fixture<Store: JobStore + OutboxStore> {
    a_provider_with_keys_charges_once needs Clock,
    a_provider_with_a_probe_charges_once needs Clock,
    a_provider_with_neither_charges_once_or_the_job_is_held needs Clock,
    a_lookup_shows_a_running_job_as_of_one_moment needs Clock,
});

trait Full: Fixture<Store: JobStore + OutboxStore> {}
impl<F: Fixture<Store: JobStore + OutboxStore>> Full for F {}

async fn a_provider_with_keys_charges_once(shop: Shop<impl Full>) {
    stop_everywhere(shop, Provider::Keys).await;
}

async fn a_provider_with_a_probe_charges_once(shop: Shop<impl Full>) {
    stop_everywhere(shop, Provider::Probe).await;
}

async fn a_provider_with_neither_charges_once_or_the_job_is_held(shop: Shop<impl Full>) {
    stop_everywhere(shop, Provider::Neither).await;
}

/// A step commits its record, its checkpoint and its follow-up together, and the end deletes the
/// checkpoints. A store that reads them apart is caught only now and then, so this runs many jobs.
async fn a_lookup_shows_a_running_job_as_of_one_moment(shop: Shop<impl Full>) {
    let mut checkout = Checkout::new(shop, Provider::Keys).await;
    checkout.announce = |tx, step| Ok(tx.enqueue("warehouse", step)?);
    let watcher = checkout.shop.another().await;
    for id in (0..40).map(|number| key(&format!("K{number}"))) {
        let running = checkout.spawn(checkout.job(), &id);
        while !running.is_finished() {
            let found = watcher.lookup(&id).await;
            let steps = found.job.map(|job| job.steps).unwrap_or_default();
            let announced = steps.iter().filter(|step| *step != "charge").count();
            assert_eq!(found.follow_ups.len(), announced, "follow-ups do not match {steps:?}");
            tokio::task::yield_now().await;
        }
        running.await.unwrap().first();
    }
}

#[track_caller]
fn stop_everywhere(shop: Shop<impl Full>, provider: Provider) -> impl Future<Output = ()> {
    step(async move {
        use Point::*;
        let mut checkout = Checkout::new(shop, provider).await;
        checkout.announce = |tx, step| Ok(tx.enqueue("warehouse", step)?);
        let (other, mut ids) = (checkout.another().await.with_lease(SHORT_LEASE), Vec::new());

        // A worker recovers these, with no retry.
        let local = [BeforeReserve, InReserve, BeforeCharge, BeforeConfirm, InConfirm, BeforeEnd];
        for point in [BeforeEffect, AfterEffect].into_iter().chain(local) {
            let id = key(&format!("{point:?}"));
            checkout.crash(&id, point).await;
            checkout.pass(LEASE * 2).await;
            let held = other.work_off(other.worker(), &id).await.state == State::Held;
            assert_eq!(
                held,
                provider == Provider::Neither && !local.contains(&point),
                "at {point:?}"
            );
            ids.push(id);
        }

        // A retry recovers these, since a run that is dropped early leaves nothing for a worker to
        // find. A stage is the number of steps recorded, and whether a call is in doubt. The polls
        // that a run takes vary, so the drops are repeated until each stage has been hit.
        let mut missed = vec![(0, false), (1, false), (2, true), (2, false), (3, false)];
        while !missed.is_empty() {
            assert!(ids.len() < 1000, "no run was dropped at {missed:?}");
            for (polls, when) in (1..).flat_map(|n| [(n, When::AtOnce), (n, When::OnceWoken)]) {
                let id = key(&format!("K{}", ids.len()));
                ids.push(id.clone());
                if let Some(answer) = drop_after(polls, when, checkout.run(&id)).await {
                    answer.first();
                    break;
                }
                let left = other.shop.lookup(&id).await.job;
                let stage = left.map(|job| (job.steps.len(), job.key_in_doubt.is_some()));
                missed.retain(|&missed| Some(missed) != stage);
                retry(&other, &id).await;
            }
        }
        audit(&other, &ids).await;
    })
}

/// Runs the job until it ends. A dropped run's last commit may land after the clock has moved, which
/// renews its lease, so the clock moves again before each try.
#[track_caller]
fn retry(checkout: &Checkout<impl Full>, id: &RequestId) -> impl Future<Output = ()> {
    step(async move {
        for _ in 0..RETRIES {
            checkout.pass(LEASE).await;
            let answer = checkout.run(id).await;
            if !answer.error().is_some_and(|error| error.is_retryable()) {
                return drop(answer.one_of(&["first", "replay", HELD]));
            }
        }
        panic!("{id:?} was never recovered");
    })
}

#[track_caller]
fn audit(checkout: &Checkout<impl Full>, ids: &[RequestId]) -> impl Future<Output = ()> {
    step(async move {
        let (mut delivered, mut orders) =
            (deliver(checkout).await, checkout.shop.rows().await.orders);
        let (charges, mut held) = (checkout.world().charges.clone(), 0);
        for id in ids {
            let found = checkout.shop.lookup(id).await;
            let charged = Vec::from_iter((0..charges.len()).filter(|&n| charges[n].0 == *id));
            let told = delivered.remove(id).unwrap_or_default();
            if let Some((reserved, charge, confirmed)) = found.value::<Sale>().unwrap() {
                assert_eq!(charged, [charge], "{id:?} has the wrong charges");
                assert_eq!(told, ["reserve", "confirm"], "{id:?} has the wrong follow-ups");
                let before = orders.len();
                orders.retain(|order| ![reserved, confirmed].contains(order));
                assert_eq!(before - orders.len(), 2, "{id:?} lost a write");
            } else {
                assert_eq!((found.state, checkout.provider), (State::Held, Provider::Neither));
                assert!(charged.len() <= 1 && found.job.unwrap().key_in_doubt.is_some(), "{id:?}");
                assert_eq!(told, ["reserve"], "{id:?} has the wrong follow-ups");
                held += 1;
            }
        }
        assert_eq!(orders.len(), held, "expected no other write than each held job's reservation");
    })
}

/// Each request's follow-ups as they arrived, at a receiver that knows a repeat by its id.
#[track_caller]
fn deliver(
    checkout: &Checkout<impl Full>,
) -> impl Future<Output = HashMap<RequestId, Vec<String>>> {
    step(async move {
        let (ledger, (sender, mut inbox)) = (&checkout.shop.ledger, mpsc::unbounded_channel());
        let relay = Relay::new(ledger).topic("warehouse", move |message: Message<String>| {
            let sent = sender.send(message).map_err(|_| "the receiver is gone".into());
            async { sent }
        });
        let drained = until(async || {
            // A settlement that the database aborted leaves its message leased, until time passes.
            checkout.pass(MILLISECOND * 250).await;
            let backlog = ledger.backlog().await.unwrap();
            backlog.is_empty().then_some(()).ok_or("some follow-ups were never delivered")
        });
        relay.with_poll(MILLISECOND * 20).run(drained).await;

        let (mut seen, mut delivered) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        while let Ok(message) = inbox.try_recv() {
            if !seen.contains(&message.id) {
                seen.push(message.id);
                delivered.entry(message.request).or_default().push(message.body);
            }
        }
        delivered
    })
}
