//! A provider answers while something else keeps the job from the database.
//!
//! These test the ledger, in real time, so they are no part of `suite!`. This crate runs them once,
//! on a store whose `lock_job` gives up after [`TRY`].

use idem_core::Job;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::jobs::checkout::{Checkout, HELD, INTERRUPTED, LEASE, Point, Provider, Sale};
use super::prelude::*;

cases!(optional outwaiting for Fixture<Store: JobStore> {
    an_answer_outwaits_a_busy_database_and_a_queueing_taker needs Clock,
    an_answer_that_comes_after_the_lease_lapsed_is_kept needs Clock,
    an_answer_is_stored_even_at_the_time_limit needs Clock,
    an_answer_does_not_wait_for_ever needs Clock,
});

/// How long the store waits for a job's lock.
pub const TRY: Duration = Duration::from_millis(600);

/// The lease or other limit that a case lets pass.
const LIMIT: Duration = Duration::from_secs(1);

/// Runs the job until the provider has made its charge, and gives what lets it answer.
#[track_caller]
fn charged<F: Jobs>(
    checkout: &Checkout<F>,
    job: Job<F::Store, u32, Sale>,
    id: &RequestId,
) -> impl Future<Output = (JoinHandle<Answer<Sale>>, oneshot::Sender<()>)> {
    step(async move {
        let (reached, answer) = checkout.gate(Point::AfterEffect);
        let mut owner = checkout.spawn(job, id);
        tokio::select! {
            _ = reached => (owner, answer),
            early = &mut owner => panic!("got {:?} before the charge", early.unwrap()),
        }
    })
}

async fn an_answer_outwaits_a_busy_database_and_a_queueing_taker(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let other = checkout.another().await;
    let (owner, answer) = charged(&checkout, checkout.job().with_lease(LIMIT), &id).await;
    let lock = checkout.lock_out(&id).await;
    answer.send(()).unwrap();
    checkout.pass(LEASE).await;

    let freed = async {
        // Past the lease, and past the tries that every write gets.
        sleep(LIMIT + TRY * 3 + TRY / 2).await;
        drop(lock);
        owner.await.unwrap().first()
    };
    let mut sale = None;
    let near = checkout.worker().run(async { sale = Some(freed.await) });
    other.worker().run(near).await;
    checkout.assert_only(sale.unwrap()).await;
}

async fn an_answer_that_comes_after_the_lease_lapsed_is_kept(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let (owner, answer) = charged(&checkout, checkout.job().with_lease(LIMIT), &id).await;
    let lock = checkout.lock_out(&id).await;
    sleep(LIMIT).await;
    answer.send(()).expect("the call was dropped");
    sleep(MOMENT).await;
    drop(lock);
    checkout.assert_only(owner.await.unwrap().first()).await;
}

async fn an_answer_is_stored_even_at_the_time_limit(shop: Shop<impl Jobs>) {
    let (checkout, id) = (Checkout::new(shop, Provider::Neither).await, key("K1"));
    let (owner, answer) = charged(&checkout, checkout.job().with_time_limit(LIMIT), &id).await;
    let lock = checkout.lock_out(&id).await;
    answer.send(()).unwrap();
    sleep(LIMIT + MOMENT).await;
    drop(lock);
    drop(owner.await.unwrap().one_of(&[INTERRUPTED, "first"]));

    assert_eq!(checkout.status(&id).await.key_in_doubt, None, "the answer was dropped");
    let sale = checkout.run(&id).await.one_of(&["first", "replay"]).unwrap().value;
    checkout.assert_only(sale).await;
}

async fn an_answer_does_not_wait_for_ever(shop: Shop<impl Jobs>) {
    let shop = shop.with(|ledger| ledger.with_hold_limit(LIMIT));
    let checkout = Checkout::new(shop, Provider::Neither).await;
    let (job, id) = (checkout.job().with_lease(LIMIT), key("K1"));
    let (owner, answer) = charged(&checkout, job, &id).await;
    let lock = checkout.lock_out(&id).await;
    answer.send(()).unwrap();
    owner.await.unwrap().is(INTERRUPTED);

    drop(lock);
    checkout.pass(LEASE).await;
    checkout.run(&id).await.is(HELD);
    checkout.shop.rows().await.are(&[1], 1);
}
